//! What is known of a request beside its objects.

use countersign_proto::v1::Owner;
use countersign_workload::Labels;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::break_glass::{self, Right};
use super::ownership::{Claim, Doubt};
use super::review::Request;
use crate::cluster::directory::Directory;
use crate::service::state::ClusterState;

pub(super) struct Context<'a> {
    pub directory: &'a Directory,
    pub request: &'a Request,
    pub state: &'a ClusterState,
    /// The object's name, or else its `generateName`.
    pub name: String,
    pub team: String,
    /// The reason in the object's break-glass annotation.
    pub break_glass: Option<String>,
    pub break_glass_right: OnceCell<Right>,
    pub namespace_labels: Option<Labels>,
    /// The top owner as the object claims it, or the object itself.
    pub owner: Owner,
    pub claim: Option<Claim>,
    /// The claim is checked only if an exception depends on it.
    pub checked_owner: OnceCell<Result<Owner, Doubt>>,
    pub deadline: Instant,
    /// The caller allowed less than the usual time, so running out of it shows no outage.
    pub is_hurried: bool,
}

impl<'a> Context<'a> {
    pub async fn new(
        directory: &'a Directory,
        request: &'a Request,
        state: &'a ClusterState,
        [new, old]: &[Option<Value>; 2],
        deadline: Instant,
        is_hurried: bool,
    ) -> Self {
        let object = new.as_ref().or(old.as_ref()).unwrap_or(&Value::Null);
        let (namespace_labels, owner) = tokio::join!(
            directory.labels(&request.namespace),
            directory.top_owner(&request.namespace, object, old.is_none())
        );
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let name = text("/metadata/name").or(text("/metadata/generateName")).unwrap_or_default().to_owned();
        let team =
            directory.team(&state.settings.team_label, object, &owner, namespace_labels.as_ref()).await;
        Self {
            break_glass: new.as_ref().and_then(break_glass::reason_in),
            break_glass_right: OnceCell::new(),
            claim: Claim::of(new.as_ref(), old.as_ref(), is_controller(&request.user_info.username)),
            checked_owner: OnceCell::new(),
            directory,
            request,
            state,
            name,
            team,
            namespace_labels,
            owner,
            deadline,
            is_hurried,
        }
    }

    /// The direct owner, as the object claims it.
    pub fn controller(&self) -> Option<&Owner> {
        self.claim.as_ref().map(|claim| &claim.controller)
    }

    pub fn is_from_controller(&self) -> bool {
        is_controller(&self.request.user_info.username)
    }
}

/// Kubernetes' own controllers go by these names, which no tenant can take.
fn is_controller(user: &str) -> bool {
    let account = user.strip_prefix("system:serviceaccount:kube-system:");
    let is_built_in = |name: &str| name.ends_with("-controller") || name.ends_with("-garbage-collector");
    user == "system:kube-controller-manager" || account.is_some_and(is_built_in)
}
