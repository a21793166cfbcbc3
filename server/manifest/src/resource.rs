//! Which resource a manifest belongs to, as discovery would say.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

/// The built-in kinds that have no namespace, by group.
const CLUSTER_SCOPED: &[(&str, &[&str])] = &[
    ("", &["ComponentStatus", "Namespace", "Node", "PersistentVolume"]),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("authentication.k8s.io", &["SelfSubjectReview", "TokenReview"]),
    ("authorization.k8s.io", &["SelfSubjectAccessReview", "SelfSubjectRulesReview", "SubjectAccessReview"]),
    ("certificates.k8s.io", &["CertificateSigningRequest", "ClusterTrustBundle"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IPAddress", "IngressClass", "ServiceCIDR"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("resource.k8s.io", &["DeviceClass", "ResourceSlice"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    (
        "storage.k8s.io",
        &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"],
    ),
];

/// Endings and their plurals; the first that fits wins. They give every built-in plural.
const ENDINGS: &[(&str, &str)] = &[
    ("endpoints", "endpoints"),
    ("s", "ses"),
    ("x", "xes"),
    ("ch", "ches"),
    ("sh", "shes"),
    ("ay", "ays"),
    ("ey", "eys"),
    ("oy", "oys"),
    ("y", "ies"),
];

/// None without `apiVersion` and `kind`. A CustomResourceDefinition among `others` settles its
/// kind; for any other kind that is not built in, the plural is guessed and it is namespaced.
pub fn resource_of(object: &Value, others: &[Value]) -> Option<Resource> {
    let (api_version, kind) = (text(object, "/apiVersion")?, text(object, "/kind")?);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let (plural, is_namespaced) =
        others.iter().find_map(|other| defined_by(other, group, kind)).unwrap_or_else(|| {
            let is_cluster_scoped =
                CLUSTER_SCOPED.iter().any(|(name, kinds)| *name == group && kinds.contains(&kind));
            (plural_of(kind), !is_cluster_scoped)
        });
    Some(Resource { group: group.into(), version: version.into(), kind: kind.into(), plural, is_namespaced })
}

/// Whether a built-in kind of this name has no namespace.
pub fn is_cluster_scoped(kind: &str) -> bool {
    CLUSTER_SCOPED.iter().any(|(_, kinds)| kinds.contains(&kind))
}

/// The plural of the kind and whether it is namespaced, if this is its definition.
fn defined_by(definition: &Value, group: &str, kind: &str) -> Option<(String, bool)> {
    let field = |pointer| text(definition, pointer);
    let defines = field("/apiVersion")?.starts_with("apiextensions.k8s.io/")
        && field("/kind")? == "CustomResourceDefinition"
        && field("/spec/group")? == group
        && field("/spec/names/kind")? == kind;
    defines.then_some((field("/spec/names/plural")?.to_owned(), field("/spec/scope") != Some("Cluster")))
}

fn plural_of(kind: &str) -> String {
    let singular = kind.to_lowercase();
    ENDINGS
        .iter()
        .find_map(|(ending, plural)| Some(format!("{}{plural}", singular.strip_suffix(ending)?)))
        .unwrap_or_else(|| format!("{singular}s"))
}

fn text<'a>(object: &'a Value, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}
