//! Policies and Kubernetes objects.

use super::*;

pub fn policy(name: &str, mode: &str, glob: &str, authority: Value) -> Value {
    json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": name},
        "spec": {"mode": mode, "images": [{"glob": glob}], "authorities": [authority]},
    })
}

pub fn key(signer: &Signer) -> Value {
    json!({"name": "release", "key": {"data": signer.public_key}})
}

pub fn always(action: &str) -> Value {
    json!({"static": {"action": action}})
}

/// The policy `signed`: every image on loopback must be signed by [`RELEASE`].
pub fn signed(mode: &str) -> Value {
    policy("signed", mode, "127.0.0.1:*/**", key(&RELEASE))
}

pub fn ours(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "countersign.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn settings(spec: Value) -> Value {
    ours("ClusterSettings", "default", spec)
}

/// A Pod with a name of its own.
pub fn pod(image: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{:08x}", rand::random::<u32>())},
        "spec": {"containers": [{"name": "app", "image": image}]},
    })
}

pub const WORKLOAD_KINDS: [&str; 7] =
    ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "ReplicationController"];

pub fn workload(kind: &str, name: &str, image: &str) -> Value {
    let labels = json!({"app": name});
    let mut template = json!({"metadata": {"labels": labels}, "spec": pod(image)["spec"]});
    if kind.ends_with("Job") {
        template["spec"]["restartPolicy"] = "Never".into();
    }
    let (api_version, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": template})),
        "CronJob" => {
            ("batch/v1", json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}}))
        }
        "ReplicationController" => ("v1", json!({"selector": labels, "template": template})),
        _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn with_results(mut object: Value, results: &str) -> Value {
    object["metadata"]["annotations"][RESULTS] = results.into();
    object
}

/// The first container's image, in a Pod or a workload.
pub fn image_of(object: &Value) -> &str {
    let mut templates = ["", "/spec/template", "/spec/jobTemplate/spec/template"].into_iter();
    templates
        .find_map(|at| object.pointer(&format!("{at}/spec/containers/0/image")))
        .unwrap()
        .as_str()
        .unwrap()
}

/// The entries of the results annotation, or null.
pub fn results_of(object: &Value) -> Value {
    object["metadata"]["annotations"][RESULTS]
        .as_str()
        .map_or(Value::Null, |text| parse(text)["containerResults"].take())
}

/// The value with one field set. `pointer` is a JSON pointer whose parent exists.
pub fn with(mut value: Value, pointer: &str, field: Value) -> Value {
    let (parent, name) = pointer.rsplit_once('/').unwrap();
    value.pointer_mut(parent).unwrap()[name.replace("~1", "/")] = field;
    value
}

/// Trusts [`SUBJECT`] from [`ISSUER`], by the `TrustRoot` named `private`.
pub fn keyless() -> Value {
    json!({"name": "ci", "keyless": {"trustRootRef": "private", "identities": [{"subject": SUBJECT, "issuer": ISSUER}]}})
}

/// The same identity, for cosign.
pub fn identity_flags() -> [String; 2] {
    [format!("--certificate-identity={SUBJECT}"), format!("--certificate-oidc-issuer={ISSUER}")]
}

pub fn trust_root(spec: Value) -> Value {
    json!({"apiVersion": "policy.sigstore.dev/v1alpha1", "kind": "TrustRoot", "metadata": {"name": "private"}, "spec": spec})
}

pub fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// An Exception whose end is too far off to be told. `scope` has the fields that say what it covers.
pub fn exception_to(policy: &str, name: &str, scope: Value) -> Value {
    let mut spec =
        json!({"policy": policy, "reason": "Old", "expires": format!("{:.0}", hours_ago(-30 * 24))});
    spec.as_object_mut().unwrap().extend(scope.as_object().unwrap().clone());
    ours("Exception", name, spec)
}

pub fn breaking_glass(object: Value) -> Value {
    with(object, "/metadata/annotations", json!({"countersign.dev/break-glass": "incident 7"}))
}
