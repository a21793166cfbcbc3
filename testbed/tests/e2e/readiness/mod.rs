//! It is known at all times what would not restart, and nothing comes to be denied by surprise.

mod cost;
mod deadlines;
mod generated;
mod guard;
mod steps;
mod verdicts;

use countersign_proto::v1::{Container, InventoryItem};

use crate::support::*;

/// A Deployment in `shop` whose Pods run this image, by its tag.
fn running(name: &str, image: &Image) -> InventoryItem {
    let container = Container { name: "app".into(), image: image.pinned(), ..Container::default() };
    InventoryItem { running: vec![container], ..item("shop", name, "checkout", &[&image.tagged()]) }
}

/// The CEL policy `named` and its binding: no Deployment's name may begin with `prefix`.
fn no_deployment(prefix: &str, action: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]});
    cel_documents("named", rule, &format!("!object.metadata.name.startsWith('{prefix}')"), action)
}

fn cel_documents(name: &str, rule: Value, expression: &str, action: &str) -> [Value; 2] {
    let document = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let spec =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": name, "validationActions": [action]});
    [document("ValidatingAdmissionPolicy", spec), document("ValidatingAdmissionPolicyBinding", binding)]
}

/// A cluster with no controllers, whose shim reports its workloads.
fn join_reporting(fleet: &Fleet) -> Member {
    let cluster = Cluster::start(Controllers::Off).unwrap();
    let member = Member::on(cluster, &fleet.service, "prod", &["env=prod"], &[]);
    eventually("the inventory", || fleet.sql("SELECT stale FROM reporting.clusters") == "f");
    member
}
