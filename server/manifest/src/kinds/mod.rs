//! The built-in kinds whose defaults are known, and the parts that they share.

mod access;
mod apps;
mod batch;
mod config;
mod container;
mod network;
mod pod;
mod pod_spec;
mod volume;

use crate::Resource;
use crate::shape::{Field::*, Shape};

/// By group and kind, all at version `v1`. Each lists `metadata` as `Kept`, since `complete` has
/// already normalised it, as it does for every kind.
const KINDS: &[(&str, &str, &Shape)] = &[
    ("", "ConfigMap", &config::CONFIG_MAP),
    ("", "Namespace", &config::NAMESPACE),
    ("", "PersistentVolumeClaim", &volume::CLAIM),
    ("", "Pod", &pod::POD),
    ("", "PodTemplate", &apps::POD_TEMPLATE),
    ("", "ReplicationController", &apps::REPLICATION_CONTROLLER),
    ("", "Secret", &config::SECRET),
    ("", "Service", &network::SERVICE),
    ("", "ServiceAccount", &access::SERVICE_ACCOUNT),
    ("apps", "DaemonSet", &apps::DAEMON_SET),
    ("apps", "Deployment", &apps::DEPLOYMENT),
    ("apps", "ReplicaSet", &apps::REPLICA_SET),
    ("apps", "StatefulSet", &apps::STATEFUL_SET),
    ("batch", "CronJob", &batch::CRON_JOB),
    ("batch", "Job", &batch::JOB),
    ("networking.k8s.io", "Ingress", &network::INGRESS),
    ("networking.k8s.io", "NetworkPolicy", &network::NETWORK_POLICY),
    (access::RBAC, "ClusterRole", &access::ROLE),
    (access::RBAC, "ClusterRoleBinding", &access::BINDING),
    (access::RBAC, "Role", &access::ROLE),
    (access::RBAC, "RoleBinding", &access::BINDING),
];

pub fn shape_of(resource: &Resource) -> Option<&'static Shape> {
    KINDS
        .iter()
        .find(|(group, kind, _)| {
            *group == resource.group && *kind == resource.kind && resource.version == "v1"
        })
        .map(|(_, _, shape)| *shape)
}

pub const METADATA: Shape = Shape::of(&[
    ("labels", Strings),
    ("annotations", Strings),
    ("managedFields", Kept),
    ("ownerReferences", Nested(&Shape::of(&[("controller", Kept), ("blockOwnerDeletion", Kept)]))),
]);

const SELECTOR: Shape = Shape::of(&[("matchLabels", Strings)]);
const RESOURCES: Shape = Shape::of(&[("limits", Quantities), ("requests", Quantities)]);
/// A reference to a ConfigMap or a Secret, or to some of its keys.
const SOURCE: Shape = Shape::of(&[("optional", Kept), ("items", Nested(&FILE))]);
const FILE: Shape = Shape::of(&[
    ("mode", Kept),
    ("fieldRef", Nested(&FIELD_REF)),
    ("resourceFieldRef", Nested(&RESOURCE_REF)),
]);
const FIELD_REF: Shape = Shape::of(&[("apiVersion", Text("v1"))]);
const RESOURCE_REF: Shape = Shape::of(&[("divisor", Quantity)]).then(|reference| {
    crate::json::default(reference, "divisor", "0");
});

/// The shape of a whole object with this `spec`. A macro, since the table must be a constant.
macro_rules! object_with {
    ($spec:expr) => {
        Shape::of(&[("metadata", Kept), ("spec", Always(&$spec)), ("status", Json("{}"))])
    };
}
use object_with;
