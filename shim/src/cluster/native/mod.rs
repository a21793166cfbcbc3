//! Installs natively delivered policies, repairs them, and removes them when they go.

mod counts;
pub mod handover;
mod installed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::v1::{NativePolicy, NativeStatus, ReportNativeRequest};
use kube::api::DynamicObject;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::cluster::kubernetes::cause;
use crate::cluster::owner::{Claim, Owner};
use crate::cluster::registration::confine;
use crate::service::state::{ClusterState, CurrentState};
use crate::webhook::ObjectService;
use handover::{Handover, Installation, SETTLE_TIME};
use installed::{Installed, Live, is_ours};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// A report that is the same as the last is sent only this often, in case the database was restored.
const REPEAT_INTERVAL: Duration = Duration::from_secs(1800);
const ROUND_TIME: Duration = Duration::from_secs(60);
/// A guard has the name of its policy, and then this.
const GUARD_SUFFIX: &str = ".exception-guard";

pub struct Installer {
    kubernetes: kube::Client,
    service: ObjectService,
    owner: Owner,
    handover: Arc<Handover>,
    policies: Installed,
    bindings: Installed,
    /// Since when each policy has been installed without a break.
    installed_since: BTreeMap<String, Instant>,
    /// Whether the cluster is known to have nothing of ours.
    is_clean: bool,
    /// The statuses that the service has, and when the counts were last read.
    reported: Option<(Vec<NativeStatus>, Instant)>,
    last_sent: Option<(ReportNativeRequest, Instant)>,
}

/// What the cluster has. An object is taken out once it is dealt with, and what is left is removed.
struct Leftovers {
    policies: Live,
    bindings: Live,
}

impl Installer {
    pub fn new(
        kubernetes: kube::Client,
        service: ObjectService,
        owner: Owner,
        handover: Arc<Handover>,
    ) -> Self {
        Self {
            policies: Installed::new(&kubernetes, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
            bindings: Installed::new(
                &kubernetes,
                "ValidatingAdmissionPolicyBinding",
                "validatingadmissionpolicybindings",
            ),
            kubernetes,
            service,
            owner,
            handover,
            installed_since: BTreeMap::new(),
            is_clean: false,
            reported: None,
            last_sent: None,
        }
    }

    pub async fn keep_installed(&mut self, mut states: CurrentState) {
        loop {
            let state = states.borrow_and_update().clone();
            if let Some(state) = state.filter(|state| !(self.is_clean && state.native.is_empty())) {
                timeout(ROUND_TIME, self.round(&state)).await.ok();
            }
            timeout(CHECK_INTERVAL, states.changed()).await.ok();
        }
    }

    async fn round(&mut self, state: &ClusterState) {
        self.is_clean = false;
        let statuses = self.reconcile(state).await.unwrap_or_else(|error| {
            state.native.iter().map(|policy| status(policy, Err(cause(&error)))).collect()
        });
        self.note(&statuses);
        let is_told = self.reported.as_ref().is_some_and(|(reported, time)| {
            *reported == statuses && (statuses.is_empty() || time.elapsed() < REPORT_INTERVAL)
        });
        if !is_told {
            self.reported = self.report(statuses.clone()).await.then(|| (statuses, Instant::now()));
            self.is_clean &= self.reported.is_some();
        }
    }

    async fn reconcile(&mut self, state: &ClusterState) -> kube::Result<Vec<NativeStatus>> {
        let mut left =
            Leftovers { policies: self.policies.list().await?, bindings: self.bindings.list().await? };
        let claim = self.owner.claim(&self.kubernetes).await?;
        let mut statuses = Vec::new();
        for policy in &state.native {
            // The guard goes first, so that no name can be taken before it stands.
            let guarded = match policy.guard.as_deref() {
                Some(guard) => self.install(state, guard, &claim, &mut left).await.map(drop),
                None => Ok(()),
            };
            let result = self.install(state, policy, &claim, &mut left).await;
            statuses.push(status(policy, result.and_then(|installed| guarded.map(|()| installed))));
        }
        let has_own = |objects: &Live| objects.values().any(is_ours);
        let is_clean = state.native.is_empty() && !has_own(&left.policies) && !has_own(&left.bindings);

        // What enforced a policy so far stays until its webhook, or its new version, is in force.
        let is_still_needed = |name: &str| {
            let policy = name.strip_suffix(GUARD_SUFFIX).unwrap_or(name);
            match statuses.iter().find(|status| status.policy == policy) {
                Some(status) => !status.installed && !self.handover.has_webhook(policy),
                None => self.handover.awaits_webhook(state, policy),
            }
        };
        left.policies.retain(|name, _| !is_still_needed(name));
        left.bindings.retain(|_, binding| !is_still_needed(policy_of(binding)));
        self.bindings.remove(left.bindings).await?;
        self.policies.remove(left.policies).await?;
        self.is_clean = is_clean;
        Ok(statuses)
    }

    async fn install(
        &mut self,
        state: &ClusterState,
        policy: &NativePolicy,
        claim: &Claim,
        left: &mut Leftovers,
    ) -> Result<DynamicObject, String> {
        let mut spec: Value = serde_json::from_str(&policy.spec_json).unwrap_or_default();
        confine(&mut spec, "/matchConstraints", state);
        let live = left.policies.remove(&policy.name);
        let has_earlier_version = live.as_ref().is_some_and(is_ours);
        let mut result = self.policies.ensure(&policy.name, spec, claim, live).await;
        let is_refused = result.is_err();
        // An earlier version is better than nothing, until a webhook evaluates the present one.
        if is_refused && (!has_earlier_version || self.handover.has_webhook(&policy.name)) {
            return result;
        }
        for (name, spec) in &policy.bindings {
            let live = left.bindings.remove(name);
            let spec: Value = serde_json::from_str(spec).unwrap_or_default();
            // The earlier version lacks the present exceptions, so it must not begin to deny.
            if !(is_refused && denies(&spec)) {
                let written = self.bindings.ensure(name, spec, claim, live).await;
                result = result.and_then(|policy| written.map(|_| policy));
            }
        }
        result
    }

    /// Tells the registrar which webhooks may go, and which must stand in.
    fn note(&mut self, statuses: &[NativeStatus]) {
        let before = std::mem::take(&mut self.installed_since);
        let mut installations = BTreeMap::new();
        for NativeStatus { policy, installed, .. } in statuses {
            if !installed {
                installations.insert(policy.clone(), Installation::Refused);
                continue;
            }
            let since = before.get(policy).copied().unwrap_or_else(Instant::now);
            self.installed_since.insert(policy.clone(), since);
            if since.elapsed() >= SETTLE_TIME {
                installations.insert(policy.clone(), Installation::InForce);
            }
        }
        self.handover.note_installations(installations);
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
        let request = ReportNativeRequest { statuses, api_server, counts };
        if self
            .last_sent
            .as_ref()
            .is_some_and(|(last, time)| *last == request && time.elapsed() < REPEAT_INTERVAL)
        {
            return true;
        }
        // A call that fails or is cut short may still have been stored.
        self.last_sent = None;
        let is_sent = self.service.report_native(request.clone()).await.is_ok();
        self.last_sent = is_sent.then(|| (request, Instant::now()));
        is_sent
    }
}

/// A shim that no longer leads must leave the word on native policies to the one that does.
impl Drop for Installer {
    fn drop(&mut self) {
        self.handover.note_installations(BTreeMap::new());
    }
}

fn policy_of(binding: &DynamicObject) -> &str {
    binding.data.pointer("/spec/policyName").and_then(Value::as_str).unwrap_or_default()
}

fn denies(binding: &Value) -> bool {
    let actions = binding.get("validationActions").and_then(Value::as_array);
    actions.into_iter().flatten().any(|action| action == "Deny")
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
