//! ValidatingAdmissionPolicies, and a custom resource to try them on.

use super::*;

pub const WIDGETS: &str = "/apis/example.test/v1/namespaces";

fn admission(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn matching(group: &str, resource: &str) -> Value {
    json!({"resourceRules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}]})
}

/// A policy and a binding of one name. Unless the specs say otherwise, it denies Widgets.
pub fn cel_policy(name: &str, mut policy: Value, mut binding: Value) -> [Value; 2] {
    policy.as_object_mut().unwrap().entry("matchConstraints").or_insert(matching("example.test", "widgets"));
    binding.as_object_mut().unwrap().entry("validationActions").or_insert(json!(["Deny"]));
    binding["policyName"] = name.into();
    [
        admission("ValidatingAdmissionPolicy", name, policy),
        admission("ValidatingAdmissionPolicyBinding", name, binding),
    ]
}

pub fn requiring(expression: &str) -> Value {
    json!({"validations": [{"expression": expression}]})
}

pub fn widget(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

/// A namespaced custom resource with any fields.
pub fn install_crd(cluster: &Cluster, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.kubectl(&["apply", "-f", "-"], &crd.to_string()).unwrap().ok().unwrap();
    eventually("the new kind", || cluster.kubectl(&["get", &plural], "").unwrap().is_ok());
}

/// `countersign check --resource`, with its JSON output.
pub fn check_manifests(documents: &[Value], manifests: &[Value]) -> Output {
    let home = scratch_dir("check").unwrap();
    std::fs::write(home.path().join("manifests.json"), json!(manifests).to_string()).unwrap();
    let arguments = ["check", "-f", "-", "--resource", "manifests.json", "-o", "json"];
    run(countersign(home.path()).unwrap().args(arguments), &json!(documents).to_string()).unwrap()
}

pub fn native(policy: &str) -> Value {
    ours("Rollout", policy, json!({"delivery": "native"}))
}

/// Waits until a dry run of `object` says this, or says nothing if `said` is empty.
#[track_caller]
pub fn await_answer(cluster: &Member, object: &Value, said: &str) {
    let holds = |text: &str| if said.is_empty() { text.is_empty() } else { text.contains(said) };
    let waited = wait_for("an answer", || holds(&cluster.dry_run(object).0.stderr).then_some(()));
    assert!(waited.is_ok(), "expected {said:?}, got {:?}", cluster.dry_run(object).0.stderr);
}

impl Fleet {
    /// A cluster with Widgets, whose shim may list them. `options` are the shim's.
    pub fn join_with_widgets(&self, options: &[&str]) -> Member {
        let cluster = Cluster::start(Controllers::Off).unwrap();
        install_crd(&cluster, "example.test", "v1", "Widget");
        install_crd(&cluster, "gateway-operator.konghq.com", "v1beta1", "DataPlane");
        for command in [
            "create clusterrole scanned --verb=list --resource=widgets,dataplanes,secrets,configmaps",
            "create clusterrolebinding scanned --clusterrole=scanned --serviceaccount=countersign-system:countersign-shim",
        ] {
            cluster.kubectl(&command.split(' ').collect::<Vec<_>>(), "").unwrap().ok().unwrap();
        }
        Member::on(cluster, &self.service, "prod", &[], options)
    }
}

impl Member {
    pub fn has_policy_webhook(&self) -> bool {
        let configuration = self.get("validatingwebhookconfiguration/countersign");
        configuration["webhooks"].to_string().contains(".policies.countersign.dev")
    }
}
