//! `ValidatingAdmissionPolicy` and its binding, with Kubernetes' schema and meaning.

mod binding;
mod delivery;
mod evaluate;
mod expression;
mod matching;
mod policy;
mod request;
mod review;

pub use binding::{Actions, Binding, ParamRef};
pub use delivery::{Intercept, NativePolicy};
pub use evaluate::{Failure, FailureKind};
pub use matching::ResourceRule;
pub use policy::CelPolicy;
pub use request::{Request, ResourceName};
pub use review::{Review, Reviewed};

use std::sync::Arc;

/// A policy with the bindings that name it.
#[derive(Debug)]
pub struct Bound {
    pub policy: Arc<CelPolicy>,
    pub bindings: Vec<Arc<Binding>>,
    /// Whether the cluster's API server evaluates it.
    pub is_native: bool,
}

impl Bound {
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

    pub fn may_match(&self, group: &str, resource: &str) -> bool {
        self.policy.constraints.may_match(group, resource)
    }
}
