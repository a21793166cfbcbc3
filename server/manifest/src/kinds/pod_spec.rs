//! The defaults that Pods and Pod templates share.

use super::container::{CONTAINER, SECURITY_CONTEXT};
use super::volume::VOLUME;
use super::{METADATA, RESOURCES, SELECTOR};
use crate::json;
use crate::shape::{Field::*, PLAIN, Shape};

pub const TEMPLATE: Shape = Shape::of(&[("metadata", Always(&METADATA)), ("spec", Always(&POD_SPEC))]);

pub const POD_SPEC: Shape = Shape::of(&[
    ("affinity", Nested(&AFFINITY)),
    ("automountServiceAccountToken", Kept),
    ("containers", Nested(&CONTAINER)),
    ("dnsConfig", Nested(&Shape::of(&[("options", Nested(&Shape::of(&[("value", Kept)])))]))),
    ("dnsPolicy", Text("ClusterFirst")),
    ("enableServiceLinks", Kept),
    ("ephemeralContainers", Nested(&CONTAINER)),
    ("hostUsers", Kept),
    ("initContainers", Nested(&CONTAINER)),
    ("nodeSelector", Strings),
    ("overhead", Quantities),
    ("priority", Kept),
    ("resources", Nested(&RESOURCES)),
    ("restartPolicy", Text("Always")),
    ("schedulerName", Text("default-scheduler")),
    ("securityContext", Always(&SECURITY_CONTEXT)),
    ("setHostnameAsFQDN", Kept),
    ("shareProcessNamespace", Kept),
    ("terminationGracePeriodSeconds", Number(30)),
    ("tolerations", Nested(&Shape::of(&[("tolerationSeconds", Kept)]))),
    ("topologySpreadConstraints", Nested(&SELECTS_PODS)),
    ("volumes", Nested(&VOLUME)),
])
.then(|spec| json::mirror(spec, "serviceAccountName", "serviceAccount"));

const AFFINITY: Shape = Shape::of(&[
    (
        "nodeAffinity",
        Nested(&Shape::of(&[(PREFERRED, Nested(&Shape::of(&[("preference", Always(&PLAIN))])))])),
    ),
    ("podAffinity", Nested(&POD_AFFINITY)),
    ("podAntiAffinity", Nested(&POD_AFFINITY)),
]);

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const POD_AFFINITY: Shape = Shape::of(&[
    (PREFERRED, Nested(&Shape::of(&[("podAffinityTerm", Always(&SELECTS_PODS))]))),
    ("requiredDuringSchedulingIgnoredDuringExecution", Nested(&SELECTS_PODS)),
]);

const SELECTS_PODS: Shape =
    Shape::of(&[("labelSelector", Nested(&SELECTOR)), ("namespaceSelector", Nested(&SELECTOR))]);
