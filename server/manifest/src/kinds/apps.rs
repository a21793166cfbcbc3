//! The defaults of the controllers that keep Pods running.

use serde_json::Value;

use super::pod_spec::TEMPLATE;
use super::volume::CLAIM_TEMPLATE;
use super::{SELECTOR, object_with};
use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

const ROLLING: &str = "RollingUpdate";

pub const POD_TEMPLATE: Shape = Shape::of(&[("metadata", Kept), ("template", Always(&TEMPLATE))]);

pub const DEPLOYMENT: Shape = object_with!(Shape::of(&[
    ("progressDeadlineSeconds", Number(600)),
    ("replicas", Number(1)),
    ("revisionHistoryLimit", Number(10)),
    ("selector", Nested(&SELECTOR)),
    ("strategy", Always(&STRATEGY.then(|strategy| roll(strategy, "25%".into(), "25%".into())))),
    ("template", Always(&TEMPLATE)),
]));

pub const REPLICA_SET: Shape = object_with!(Shape::of(&[
    ("replicas", Number(1)),
    ("selector", Nested(&SELECTOR)),
    ("template", Always(&TEMPLATE)),
]));

pub const DAEMON_SET: Shape = object_with!(Shape::of(&[
    ("revisionHistoryLimit", Number(10)),
    ("selector", Nested(&SELECTOR)),
    ("template", Always(&TEMPLATE)),
    ("updateStrategy", Always(&STRATEGY.then(|strategy| roll(strategy, 0.into(), 1.into())))),
]))
.then(|set| {
    if let Some(annotations) = json::descendant(set, &["metadata", "annotations"]) {
        json::default(annotations, "deprecated.daemonset.template.generation", "1");
    }
});

pub const STATEFUL_SET: Shape = object_with!(Shape::of(&[
    ("ordinals", Nested(&Shape::of(&[("start", Number(0))]))),
    ("persistentVolumeClaimRetentionPolicy", Always(&RETENTION)),
    ("podManagementPolicy", Text("OrderedReady")),
    ("replicas", Number(1)),
    ("revisionHistoryLimit", Number(10)),
    ("selector", Nested(&SELECTOR)),
    ("serviceName", Text("")),
    ("template", Always(&TEMPLATE)),
    ("updateStrategy", Always(&PARTITIONED)),
    ("volumeClaimTemplates", Nested(&CLAIM_TEMPLATE)),
]));

pub const REPLICATION_CONTROLLER: Shape = object_with!(Shape::of(&[
    ("replicas", Number(1)),
    ("selector", Strings),
    ("template", Nested(&TEMPLATE))
]))
.then(|controller| {
    if let Some(labels) = inherit_labels(controller)
        && let Some(spec) = json::child(controller, "spec")
    {
        json::default(spec, "selector", labels);
    }
});

const STRATEGY: Shape = Shape::of(&[
    ("type", Text(ROLLING)),
    ("rollingUpdate", Nested(&Shape::of(&[("maxSurge", Kept), ("maxUnavailable", Kept)]))),
]);

const RETENTION: Shape = Shape::of(&[("whenDeleted", Text("Retain")), ("whenScaled", Text("Retain"))]);

/// A StatefulSet that names its strategy gets no `rollingUpdate`.
const PARTITIONED: Shape = Shape::of(&[("rollingUpdate", Nested(&Shape::of(&[("partition", Number(0))])))])
    .then(|strategy| {
        if !strategy.contains_key("type") {
            json::default(strategy, "type", ROLLING);
            json::default(strategy, "rollingUpdate", serde_json::json!({"partition": 0}));
        }
    });

fn roll(strategy: &mut Object, max_surge: Value, max_unavailable: Value) {
    if json::text(strategy, "type") == Some(ROLLING)
        && let Some(rolling) = json::child(strategy, "rollingUpdate")
    {
        json::default(rolling, "maxSurge", max_surge);
        json::default(rolling, "maxUnavailable", max_unavailable);
    }
}

/// Gives an object without labels those of its template. Returns the template's.
pub fn inherit_labels(object: &mut Object) -> Option<Value> {
    let labels = json::at(object, &["spec", "template", "metadata", "labels"])?.clone();
    json::default(json::child(object, "metadata")?, "labels", labels.clone());
    Some(labels)
}
