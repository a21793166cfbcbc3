//! What the service has told the shim about its cluster, kept current and kept on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_client::pace::Retry;
use countersign_client::{Connection, take_cluster_policies};
use countersign_decision::{ClusterPolicies, PolicyOutline, Readers};
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::{self, WatchRequest};
use countersign_support::files::write_private;
use countersign_workload::{LabelSelector, NamespaceScope, Reads};
use prost::Message as _;
use tokio::sync::watch;

use super::service_pod;
use crate::replica::store::SharedStore;

const WRITE_TIME: Duration = Duration::from_secs(1);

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

pub struct Follower {
    service: Service,
    kubernetes: kube::Client,
    file: PathBuf,
    own_namespace: String,
    current: watch::Sender<Option<Arc<ClusterState>>>,
    pub is_following: watch::Sender<bool>,
}

impl Follower {
    /// Starts from the state folder or from the summary in the cluster, whichever is of the later revision.
    pub async fn open(state_dir: &Path, service: Service, store: &SharedStore) -> Self {
        let (file, own_namespace) = (state_dir.join("cluster-state.pb"), store.namespace.clone());
        let copies = [store.read(SUMMARY_PART).await, std::fs::read(&file).ok()].into_iter().flatten();
        // An empty file decodes too, and would read as "nothing enforces".
        let copies = copies
            .filter_map(|bytes| v1::ClusterState::decode(bytes.as_slice()).ok())
            .filter(|state| state.settings.is_some());
        let remembered = copies.max_by_key(|state| state.revision);
        let current =
            watch::Sender::new(remembered.map(|state| Arc::new(ClusterState::new(state, &own_namespace))));
        let kubernetes = store.kubernetes.clone();
        Self { service, kubernetes, file, own_namespace, current, is_following: watch::Sender::new(false) }
    }

    pub fn subscribe(&self) -> CurrentState {
        self.current.subscribe()
    }

    pub async fn follow(&self) {
        let mut retry = Retry::default();
        let mut logged = String::new();
        loop {
            let result = self.watch().await;
            if self.is_following.send_replace(false) {
                retry = Retry::default();
                logged.clear();
            }
            let cause = result.err().map(|status| countersign_client::describe(&status));
            if let Some(cause) = cause.filter(|cause| *cause != logged) {
                tracing::warn!("cannot follow the service, and will keep trying: {cause}");
                logged = cause;
            }
            retry.wait().await;
        }
    }

    async fn watch(&self) -> Result<(), tonic::Status> {
        // A replica that has lost its database must not take this shim back to an earlier revision.
        let revoked_at = self.current.borrow().as_ref().map_or(0, |state| state.revision);
        let request = WatchRequest { shim_version: env!("CARGO_PKG_VERSION").to_owned(), revoked_at };
        let mut states = self.service.clone().watch(request).await?.into_inner();
        let mut is_service_here = None;
        while let Some(mut state) = states.message().await? {
            self.note_service_namespace(&mut state, &mut is_service_here).await;
            self.is_following.send_replace(true);
            tracing::info!("following revision {}", state.revision);
            let (file, bytes) = (self.file.clone(), state.encode_to_vec());
            // On disk first, since the service is then told that this shim has the revision.
            if let Ok(Ok(Err(error))) = tokio::time::timeout(
                WRITE_TIME,
                tokio::task::spawn_blocking(move || write_private(&file, &bytes)),
            )
            .await
            {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
            self.current.send_replace(Some(Arc::new(ClusterState::new(state, &self.own_namespace))));
        }
        Ok(())
    }

    /// A stream's Pod is looked for only until there is an answer, since a replica that is being deleted
    /// may go on streaming. With no answer, what was known stands.
    async fn note_service_namespace(&self, state: &mut v1::ClusterState, is_here: &mut Option<bool>) {
        let Some(pod) = state.service_pod.take() else { return };
        if is_here.is_none() {
            *is_here = service_pod::is_here(&self.kubernetes, &pod).await;
        }
        let known = self.current.borrow().as_ref().and_then(|state| state.service_namespace.clone());
        let namespace = match is_here {
            Some(true) => Some(pod.namespace),
            Some(false) => None,
            None => known.clone(),
        };
        if let Some(namespace) = namespace.as_ref().filter(|_| namespace != known) {
            tracing::info!("the service runs in this cluster, so nothing is judged in {namespace}");
        }
        state.service_namespace = namespace.unwrap_or_default();
    }
}
