//! What is known of a request beside its objects.

use countersign_proto::v1::Owner;
use countersign_workload::{Labels, Spellings, WorkloadName};
use serde_json::Value;
use tokio::time::Instant;

use super::break_glass;
use super::review::Request;
use crate::cluster_state::{ClusterState, Exception};
use crate::directory::{Directory, controller_of};

pub(super) struct Context<'a> {
    pub request: &'a Request,
    pub state: &'a ClusterState,
    /// The object's name, or else its `generateName`.
    pub name: String,
    pub team: String,
    /// The reason in the object's break-glass annotation.
    pub break_glass: Option<String>,
    pub namespace_labels: Option<Labels>,
    pub owner: Owner,
    /// Its direct owner.
    pub controller: Option<Owner>,
    pub deadline: Instant,
    /// The caller allowed less than the usual time, so running out of it shows no outage.
    pub is_hurried: bool,
}

impl<'a> Context<'a> {
    pub async fn new(
        directory: &Directory,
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
        let (text, label) =
            (|pointer| object.pointer(pointer).and_then(Value::as_str), &state.settings.team_label);
        let name = text("/metadata/name").or(text("/metadata/generateName")).unwrap_or_default().to_owned();
        let team = object.pointer("/metadata/labels").and_then(|labels| labels.get(label)?.as_str());
        let of_namespace = namespace_labels.as_ref().and_then(|labels| labels.get(label));
        let team = countersign_workload::team(team, of_namespace.map(String::as_str)).to_owned();
        Self {
            break_glass: new.as_ref().and_then(break_glass::reason_in),
            controller: controller_of(object),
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

    /// The name of a live exception that covers the object and, for an image policy, the image.
    pub fn exception(&self, policy: &str, image: Option<&Spellings>) -> Option<String> {
        let (workload, now) = (
            WorkloadName { kind: self.owner.kind.clone(), name: self.owner.name.clone() },
            jiff::Timestamp::now().as_second(),
        );
        let mut live = self
            .state
            .exceptions
            .iter()
            .filter(|exception| exception.policy == policy && now < exception.expires);
        let found = live.find(|Exception { scope, .. }| {
            scope.covers_workload(&self.request.namespace, &workload)
                && image.map_or(scope.images.is_empty(), |image| scope.covers_image(image))
        });
        found.map(|exception| exception.name.clone())
    }
}
