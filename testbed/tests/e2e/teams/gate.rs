//! `check --cluster` says what the cluster will.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use super::*;

const SEEDS: u64 = 4;
const KINDS: [&str; 5] = ["Deployment", "StatefulSet", "Job", "ReplicaSet", "Pod"];
const MANIFESTS: usize = 10;

fn check(fleet: &Fleet, flags: &str, manifests: &Value) -> Output {
    let command = format!("--config ci check --cluster prod --resource - {flags}");
    fleet.service.cli(&Vec::from_iter(command.split_whitespace()), &manifests.to_string()).unwrap()
}

/// Image and CEL policies for Pods or their owners, with rollouts, exceptions and perhaps a revocation.
fn documents(random: &mut StdRng, namespace: &str, images: &[Image], manifests: &[Value]) -> Vec<Value> {
    let mut image_policy = signed("warn");
    if random.random_bool(0.5) {
        image_policy["spec"]["match"] = json!([{"group": "", "version": "v1", "resource": "pods"}]);
    }
    let ours_only = json!({"matchLabels": {"team": "checkout"}});
    let stage = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "namespaceSelector": ours_only, "mode": (["warn", "enforce", "enforce"].choose(random))});
    let mut documents = vec![image_policy, ours("Rollout", "signed", json!({"stages": [stage]}))];

    // Whether a Pod's image has a digest depends on what admission pins.
    let expression = [
        "object.spec.containers.all(c, c.image.contains('@'))",
        "!object.spec.containers[0].image.contains('/two')",
    ];
    let for_pods =
        with(requiring(expression.choose(random).unwrap()), "/matchConstraints", matching("", "pods"));
    documents.extend(cel_policy("pods", for_pods, json!({})));
    for policy in ["signed", "pods"] {
        let excepted = manifests.choose(random).unwrap();
        let workload = json!({"kind": excepted["kind"], "name": excepted["metadata"]["name"]});
        documents.push(exception_to(
            policy,
            policy,
            json!({"namespaces": [namespace], "workload": workload}),
        ));
    }
    if random.random_bool(0.5) {
        documents.push(ours(
            "Revocation",
            "leak",
            json!({"digest": images.choose(random).unwrap().digest.to_string()}),
        ));
    }
    documents
}

/// Applies the manifests, and names those that are refused, or whose controllers' objects are.
fn denied_in(cluster: &Member, manifests: &[Value]) -> BTreeSet<String> {
    let names = |items: &Value, pointer: &str| {
        String::from_iter(
            list(&items["items"]).iter().map(|item| format!("{} ", item.pointer(pointer).unwrap())),
        )
    };
    let all = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    let applied = cluster.kubectl_with("apply -o name -f -", &all).0.stdout;
    let outcome = || {
        let pods = names(&cluster.get("pods"), "/metadata/name");
        let refused =
            names(&cluster.get("events --field-selector reason=FailedCreate"), "/involvedObject/name");
        let mut denied = BTreeSet::new();
        for name in manifests.iter().map(|manifest| manifest["metadata"]["name"].as_str().unwrap()) {
            if !applied.contains(name) || refused.contains(name) {
                denied.insert(name.to_owned());
            } else if !pods.contains(name) {
                return None;
            }
        }
        Some(denied)
    };
    wait_for("each Pod or its denial", outcome).unwrap()
}

#[test]
fn check_agrees_with_kubectl_apply_and_the_pods_admission() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_scanned("prod");
    cluster.kubectl(&format!("label namespace {} team=checkout", cluster.namespace)).admitted();
    fleet.add_token("ci", "--role viewer --team checkout");
    eventually("the namespace", || fleet.cli("--config ci cluster list").contains("prod"));
    let images = [fleet.signed("one"), fleet.signed("two"), fleet.unsigned("three")];

    let mut sizes = Vec::new();
    for seed in 0..SEEDS {
        let random = &mut StdRng::seed_from_u64(seed);
        let manifest = |number: usize| {
            let (name, image) = (format!("app-{seed}-{number}"), images.choose(random).unwrap());
            let written = if random.random_bool(0.6) { image.tagged() } else { image.pinned() };
            match KINDS[number % KINDS.len()] {
                "Pod" => with(pod(&written), "/metadata/name", json!(name)),
                kind => workload(kind, &name, &written),
            }
        };
        let manifests = Vec::from_iter((0..MANIFESTS).map(manifest));
        drop(fleet.try_cli("delete revocation leak"));
        cluster.reach(fleet.apply(&documents(random, &cluster.namespace, &images, &manifests)));

        let checked = check(&fleet, &format!("-n {} -o json", cluster.namespace), &json!(manifests));
        let items = parse(&checked.stdout);
        let denied = list(&items).iter().filter(|item| item["result"] == "deny");
        let denied = BTreeSet::from_iter(
            denied.map(|item| item["resource"].as_str().unwrap().split_once('/').unwrap().1.to_owned()),
        );
        assert_eq!(denied, denied_in(&cluster, &manifests), "seed {seed}: {items:#}");
        assert_eq!(checked.code, Some(i32::from(!denied.is_empty())));
        sizes.push(denied.len());
    }
    assert!(
        sizes.iter().all(|size| (1..MANIFESTS).contains(size)),
        "a seed does not tell them apart: {sizes:?}"
    );
}

#[test]
fn a_warning_fails_on_request_and_reports_are_well_formed() {
    let fleet = Fleet::start(&[with(
        signed("warn"),
        "/metadata/annotations",
        json!({"countersign.dev/help": "<ask> & [see](x)"}),
    )]);
    Reporter::join(&fleet, "prod").add_namespace("shop", "checkout");
    fleet.add_token("ci", "--role viewer --team checkout");
    let manifests = json!([
        workload("Deployment", "web", &fleet.signed("web").tagged()),
        workload("Job", "old", &fleet.unsigned("old").tagged())
    ]);
    assert_exit(&check(&fleet, "-n shop", &manifests), 0, "no signature");

    let junit = check(&fleet, "-n shop --fail-on warn -o junit", &manifests);
    assert_exit(&junit, 1, r#"tests="2" failures="1" errors="0""#);
    let folder = scratch_dir("junit").unwrap();
    let file = folder.path().join("report.xml");
    std::fs::write(&file, &junit.stdout).unwrap();
    // Chromium shows an element named parsererror for XML that is not well formed.
    let dom = browse(&format!("file://{}", file.display()), &["--dump-dom"]).unwrap();
    assert!(dom.contains("testcase") && !dom.contains("<parsererror"), "{dom}");

    let sarif = parse(&check(&fleet, "-n shop -o sarif", &manifests).stdout);
    let results = list(&sarif["runs"][0]["results"]);
    assert_eq!(
        json!([results.len(), results[0]["ruleId"], results[0]["level"]]),
        json!([1, "signed/no-signature", "warning"])
    );
    assert_contains(results[0]["message"]["text"].as_str().unwrap(), r"<ask> & \[see\](x)");
    for nothing in [json!({"Error": "chart not found"}), json!({"kind": "Deployment"})] {
        assert!(!check(&fleet, "-n shop", &nothing).is_ok());
    }
}

#[test]
fn a_namespace_that_is_not_the_teams_is_judged_strictly_whatever_its_manifest_says() {
    let locked = json!({"namespaceSelector": {"matchLabels": {"team": "platform"}}, "mode": "enforce"});
    let fleet = Fleet::start(&[signed("warn"), ours("Rollout", "signed", json!({"stages": [locked]}))]);
    let mut prod = Reporter::join(&fleet, "prod");
    prod.add_namespace("shop", "checkout");
    prod.add_namespace("locked", "platform");
    fleet.add_token("ci", "--role viewer --team checkout");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "locked"}});
    let manifests = json!([namespace, workload("Deployment", "web", &fleet.unsigned("web").tagged())]);
    assert_exit(&check(&fleet, "-n locked", &manifests), 1, "as strictly as any");
}

#[test]
fn with_files_cluster_labels_choose_the_stage_and_a_missing_login_is_a_note() {
    let store = Store::start();
    let stage = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "mode": "enforce"});
    let login = ours("Registry", "private", json!({"host": "r.test", "secretRef": {"name": "absent"}}));
    let documents = [signed("warn"), ours("Rollout", "signed", json!({"stages": [stage]})), login];
    let image = store.unsigned("web").tagged();
    assert_exit(&store.run_check(&documents, &[&image], &[]), 0, "note: ");
    assert_exit(
        &store.run_check(&documents, &["--cluster-label", "env=prod", &image], &[]),
        1,
        "no signature",
    );
}
