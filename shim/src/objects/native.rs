//! Installs natively delivered policies, repairs them, and removes them when they go.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use countersign_proto::v1::{NativePolicy, NativeStatus, ReportNativeRequest};
use countersign_workload::Digest;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams, Preconditions,
};
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::counts;
use crate::admission::ObjectService;
use crate::cluster_state::{ClusterState, CurrentState};
use crate::kubernetes::{MANAGED_BY, MANAGER, cause};
use crate::owner::{Claim, Owner};
use crate::registration::confine;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
const ROUND_TIME: Duration = Duration::from_secs(60);

pub struct Installer {
    kubernetes: kube::Client,
    service: ObjectService,
    owner: Owner,
    policies: Installed,
    bindings: Installed,
}

/// The objects of one kind.
struct Installed {
    api: Api<DynamicObject>,
    resource: ApiResource,
    /// By uid, what we last wrote and the generation that it got. The API server fills in defaults, so specs cannot be compared.
    written: HashMap<String, (Digest, Option<i64>)>,
}

type Live = BTreeMap<String, DynamicObject>;

impl Installer {
    pub fn new(kubernetes: kube::Client, service: ObjectService, owner: Owner) -> Self {
        let kind = |kind, plural| {
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind),
                plural,
            );
            Installed { api: Api::all_with(kubernetes.clone(), &resource), resource, written: HashMap::new() }
        };
        let policies = kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies");
        let bindings = kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
        Self { kubernetes, service, owner, policies, bindings }
    }

    pub async fn keep_installed(&mut self, mut states: CurrentState) {
        let (mut reported, mut report_due, mut is_clean) = (None, Instant::now(), false);
        loop {
            let state =
                states.borrow_and_update().clone().filter(|state| !(is_clean && state.native.is_empty()));
            let round = async |state: &ClusterState| {
                let result = self.reconcile(state).await;
                is_clean = state.native.is_empty() && result.is_ok();
                let refused = |error: kube::Error| {
                    state.native.iter().map(|policy| status(policy, Err(cause(&error)))).collect()
                };
                let statuses: Vec<NativeStatus> = result.unwrap_or_else(refused);
                if reported.as_ref() != Some(&statuses)
                    || (report_due <= Instant::now() && !statuses.is_empty())
                {
                    reported = self.report(statuses.clone()).await.then_some(statuses);
                    report_due = Instant::now() + REPORT_INTERVAL;
                }
            };
            if let Some(state) = state {
                timeout(ROUND_TIME, { round }(&state)).await.ok();
            }
            timeout(CHECK_INTERVAL, states.changed()).await.ok();
        }
    }

    async fn reconcile(&mut self, state: &ClusterState) -> kube::Result<Vec<NativeStatus>> {
        let (mut policies, mut bindings, mut statuses) =
            (self.policies.list().await?, self.bindings.list().await?, Vec::new());
        let claim = &self.owner.claim(&self.kubernetes).await?;
        for policy in &state.native {
            let mut spec: Value = serde_json::from_str(&policy.spec_json).unwrap_or_default();
            confine(&mut spec, "/matchConstraints", state);
            let mut result =
                self.policies.ensure(&policy.name, spec, claim, policies.remove(&policy.name)).await;
            for (name, spec) in &policy.bindings {
                // A binding would put into force whatever policy has that name, ours or not.
                let (live, spec) = (bindings.remove(name), serde_json::from_str(spec).unwrap_or_default());
                if result.is_ok() {
                    result = self.bindings.ensure(name, spec, claim, live).await.and(result);
                }
            }
            statuses.push(status(policy, result));
        }
        self.bindings.remove(bindings).await?;
        self.policies.remove(policies).await?;
        Ok(statuses)
    }

    /// Whether the service has it.
    async fn report(&mut self, statuses: Vec<NativeStatus>) -> bool {
        let counts =
            if statuses.is_empty() { Ok(Default::default()) } else { counts::read(&self.kubernetes).await };
        let (api_server, mut counts) = counts
            .inspect_err(|error| tracing::warn!("cannot read the API server's metrics: {error}"))
            .unwrap_or_default();
        counts
            .retain(|count| statuses.iter().any(|status| status.installed && status.policy == count.policy));
        self.service.report_native(ReportNativeRequest { statuses, api_server, counts }).await.is_ok()
    }
}

impl Installed {
    async fn list(&self) -> kube::Result<Live> {
        Ok(self
            .api
            .list(&ListParams::default())
            .await?
            .into_iter()
            .map(|object| (object.name_any(), object))
            .collect())
    }

    async fn ensure(
        &mut self,
        name: &str,
        spec: Value,
        claim: &Claim,
        live: Option<DynamicObject>,
    ) -> Result<DynamicObject, String> {
        let hash = Digest::sha256(spec.to_string().as_bytes());
        let mut wanted = DynamicObject::new(name, &self.resource).data(json!({"spec": spec}));
        wanted.labels_mut().insert(MANAGED_BY.to_owned(), MANAGER.to_owned());
        claim.put_on(&mut wanted.metadata);
        let written = match live {
            Some(live) if !is_ours(&live) => {
                return Err(format!(
                    "the cluster has its own {} named {name}; delete it, or rename ours",
                    self.resource.kind
                ));
            }
            Some(live)
                if claim.is_on(&live.metadata)
                    && self.written.get(&live.uid().unwrap_or_default())
                        == Some(&(hash.clone(), live.metadata.generation)) =>
            {
                return Ok(live);
            }
            Some(mut live) => {
                claim.put_on(&mut live.metadata);
                self.api
                    .replace(
                        name,
                        &PostParams::default(),
                        &DynamicObject { metadata: live.metadata, ..wanted },
                    )
                    .await
            }
            None => self.api.create(&PostParams::default(), &wanted).await,
        };
        let written = written.map_err(|error| cause(&error))?;
        self.written.insert(written.uid().unwrap_or_default(), (hash, written.metadata.generation));
        Ok(written)
    }

    async fn remove(&mut self, unwanted: Live) -> kube::Result<()> {
        for (name, object) in unwanted.into_iter().filter(|(_, object)| is_ours(object)) {
            self.written.remove(&object.uid().unwrap_or_default());
            let same = Preconditions { uid: object.uid(), resource_version: None };
            self.api.delete(&name, &DeleteParams::default().preconditions(same)).await?;
        }
        Ok(())
    }
}

fn is_ours(object: &DynamicObject) -> bool {
    object.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}

fn status(policy: &NativePolicy, result: Result<DynamicObject, String>) -> NativeStatus {
    let warnings = |live: &DynamicObject| {
        let warnings = live
            .data
            .pointer("/status/typeChecking/expressionWarnings")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        warnings
            .filter_map(|warning| {
                Some(format!("{}: {}", warning.get("fieldRef")?.as_str()?, warning.get("warning")?.as_str()?))
            })
            .collect()
    };
    NativeStatus {
        policy: policy.name.clone(),
        installed: result.is_ok(),
        problems: result.as_ref().map_or_else(|cause| vec![cause.clone()], warnings),
    }
}
