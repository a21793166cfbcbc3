//! What the service has told the shim about its cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_client::{Connection, take_cluster_policies};
use countersign_decision::{ClusterPolicies, PolicyOutline, Readers};
use countersign_proto::v1;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_workload::{LabelSelector, NamespaceScope, Reads};
use prost::Message as _;
use tokio::sync::watch;

use super::answers::Answers;

pub const SUMMARY_PART: &str = "state";

pub type Service = AdmissionServiceClient<Connection>;
/// None until there is a revision, fresh or remembered.
pub type CurrentState = watch::Receiver<Option<Arc<ClusterState>>>;

pub struct ClusterState {
    pub revision: i64,
    pub settings: v1::Settings,
    pub cluster: ClusterPolicies,
    /// What any policy reads of an object.
    pub reads: Reads,
    pub readers: Readers,
    /// The API server applies the selector, with fresher labels than the shim could have.
    pub scope: NamespaceScope,
    /// Set where the service runs in this cluster.
    pub service_namespace: Option<String>,
    pub intercepts: Vec<v1::Intercept>,
    /// The webhooks that native policies have until the API server enforces them.
    pub stand_ins: Vec<v1::Intercept>,
    pub native: Vec<v1::NativePolicy>,
    pub scanned: Vec<v1::Resource>,
    pub scan_scopes: Vec<v1::ScanScope>,
    pub param_sources: Vec<v1::ParamSource>,
    pub scan_basis: String,
    pub previews: Vec<v1::ScanPreview>,
    /// The namespaces of the shim and of the service, which no settings bring under a policy.
    exempt: Vec<String>,
    /// The state as the service sent it, for the summary in the cluster.
    pub encoded: Vec<u8>,
    pub answers: Answers,
}

impl ClusterState {
    pub fn new(mut state: v1::ClusterState, own_namespace: &str) -> Self {
        let encoded = state.encode_to_vec();
        let cluster = take_cluster_policies(&mut state);
        let settings = state.settings.unwrap_or_default();
        let service_namespace = Some(state.service_namespace).filter(|name| !name.is_empty());
        let exempt: Vec<String> =
            [own_namespace.to_owned()].into_iter().chain(service_namespace.clone()).collect();
        let excluded = [settings.exclude_namespaces.as_slice(), &exempt].concat();
        let scope = NamespaceScope { selector: LabelSelector::default(), excluded };
        Self {
            revision: state.revision,
            settings,
            reads: cluster.policies.iter().map(|policy| policy.reads).fold(Reads::default(), Reads::union),
            // The API server has applied the namespace selector by the time that it calls.
            readers: Readers::new(scope.clone(), cluster.policies.iter().map(PolicyOutline::reader)),
            cluster,
            scope,
            service_namespace,
            intercepts: state.intercepts,
            stand_ins: state.stand_ins,
            native: state.native,
            scanned: state.scanned,
            scan_scopes: state.scan_scopes,
            param_sources: state.param_sources,
            scan_basis: state.scan_basis,
            previews: state.previews,
            exempt,
            encoded,
            answers: Answers::new(state.revision),
        }
    }

    /// The namespaces that are judged, for work where no API server applies the selector.
    pub fn selected_namespaces(&self) -> NamespaceScope {
        self.namespaces_under(&self.settings)
    }

    /// The namespaces that would be judged under these settings.
    pub fn namespaces_under(&self, settings: &v1::Settings) -> NamespaceScope {
        NamespaceScope {
            selector: countersign_client::from_requirements(settings.namespace_selector.clone()),
            excluded: [settings.exclude_namespaces.as_slice(), &self.exempt].concat(),
        }
    }

    /// The webhooks for the central policies, and for those native ones that are among `served`.
    pub fn intercepts_with(&self, served: &BTreeSet<String>) -> Vec<v1::Intercept> {
        let stand_ins = self.stand_ins.iter().filter(|stand_in| is_among(stand_in, served));
        merge(self.intercepts.iter().chain(stand_ins))
    }

    /// What the webhook with this id serves. None if it is of another revision.
    pub fn intercept(&self, id: &str, served: &BTreeSet<String>) -> Option<v1::Intercept> {
        let central = self.intercepts.iter().find(|intercept| intercept.id == id);
        // A webhook that no central policy has can only have been registered to stand in.
        let stand_ins = self
            .stand_ins
            .iter()
            .filter(|stand_in| stand_in.id == id && (central.is_none() || is_among(stand_in, served)));
        merge(central.into_iter().chain(stand_ins)).pop()
    }
}

fn is_among(stand_in: &v1::Intercept, served: &BTreeSet<String>) -> bool {
    stand_in.bindings.values().any(|policy| served.contains(policy))
}

/// Joins the intercepts that have one id, and so one webhook.
fn merge<'a>(intercepts: impl Iterator<Item = &'a v1::Intercept>) -> Vec<v1::Intercept> {
    let mut by_id = BTreeMap::new();
    for intercept in intercepts {
        let merged = by_id.entry(&intercept.id).or_insert_with(|| intercept.clone());
        merged.bindings.extend(intercept.bindings.clone());
        merged.reads_namespace |= intercept.reads_namespace;
        merged.skips_spec &= intercept.skips_spec;
    }
    by_id.into_values().collect()
}
