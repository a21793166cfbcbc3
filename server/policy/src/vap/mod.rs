//! `ValidatingAdmissionPolicy` and its binding, with Kubernetes' schema and meaning.

mod binding;
mod delivery;
mod evaluate;
mod expression;
mod matching;
mod native_exceptions;
mod policy;
mod request;
mod review;

pub use binding::{Actions, Binding, ParamRef};
pub use delivery::{Intercept, NativePolicy, ScanScope};
pub use evaluate::{Failure, FailureKind};
pub use matching::ResourceRule;
pub use policy::CelPolicy;
pub use request::{Request, ResourceName};
pub use review::{Review, Reviewed};

use std::sync::Arc;

use serde_json::Value;

use crate::fingerprint::Fingerprint;

/// A policy with the bindings that name it.
#[derive(Debug)]
pub struct Bound {
    pub policy: Arc<CelPolicy>,
    pub bindings: Vec<Arc<Binding>>,
    /// Whether the cluster's API server evaluates it.
    pub is_native: bool,
    /// Whether it is native, and the service can evaluate it where the API server does not.
    pub has_stand_in: bool,
    /// Stands for the policy, its bindings and its applied params.
    pub(crate) terms: Fingerprint,
}

impl Bound {
    pub(crate) fn terms_with(&self, params: &[Value]) -> Fingerprint {
        let bindings = Vec::from_iter(self.bindings.iter().map(|binding| (&binding.name, &binding.spec)));
        let params = self.own_params(params);
        let CelPolicy { spec, background, help, .. } = &*self.policy;
        Fingerprint::of(&(spec, background, help, self.is_native, bindings, params))
    }

    /// Picks the params of its kind. They are in order of their text, whatever order they came in.
    pub(crate) fn own_params<'a>(&self, params: &'a [Value]) -> Vec<&'a Value> {
        let Some((_, kind)) = &self.policy.param_kind else { return Vec::new() };
        let is_own = |param: &&Value| param.get("kind").is_some_and(|found| found == kind);
        let mut own: Vec<_> = params.iter().filter(is_own).collect();
        own.sort_by_cached_key(ToString::to_string);
        own
    }

    /// Whether it judges objects as they are written, so that it can keep a workload from restarting.
    pub(crate) fn judges_writes(&self) -> bool {
        self.policy.constraints.has_operation(&["CREATE", "UPDATE"])
    }

    /// Whether the service could evaluate it, with these applied params.
    pub(crate) fn suits_the_service(&self, params: &[Value]) -> bool {
        self.policy.native_only.is_none()
            && !self.policy.escapes_webhooks()
            && !self.bindings.iter().any(|binding| self.lacks_params(binding, params))
    }

    pub(crate) fn lacks_params(&self, binding: &Binding, params: &[Value]) -> bool {
        let wanted = self.policy.param_kind.as_ref().zip(binding.params.as_ref());
        wanted
            .is_some_and(|(kind, reference)| !params.iter().any(|param| reference.selects(kind, None, param)))
    }

    /// Secrets' values never leave a cluster, so a policy that needs them cannot be scanned.
    /// Nor can one for requests that leave no object to look at.
    pub fn is_scanned(&self) -> bool {
        let has_secret_params =
            self.is_native && self.policy.param_kind.as_ref().is_some_and(|(_, kind)| kind == "Secret");
        let operations: &[&str] =
            if self.policy.reads_old_object { &["CREATE"] } else { &["CREATE", "UPDATE"] };
        self.policy.background
            && self.policy.native_only.is_none()
            && !has_secret_params
            && self.policy.constraints.has_operation(operations)
    }

    /// Whether only its cluster has what it needs, such as its params or an authorizer.
    pub fn needs_its_cluster(&self) -> bool {
        self.is_native && !self.has_stand_in
    }

    pub fn may_match(&self, group: &str, resource: &str) -> bool {
        self.policy.constraints.may_match(group, resource)
    }
}
