//! Seeded fleets, in which the real programs must deny the same workloads.

use std::collections::BTreeSet;

use countersign_client::Access;
use countersign_proto::v1::{self, document_service_client::DocumentServiceClient};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::support::*;

const SEEDS: u64 = 6;
const WORKLOADS: usize = 8;

/// Three policies with rollouts and exceptions, settings, and perhaps a revocation.
fn documents(random: &mut StdRng, namespace: &str, images: &[Image]) -> Vec<Value> {
    let mut documents = vec![settings(json!({"noMatch": (["allow", "warn", "deny"].choose(random))}))];
    for name in ["a", "b", "c"] {
        let image = images.choose(random).unwrap();
        let repository = format!("{}/{}", image.host, image.repository);
        let globs = ["**".to_owned(), format!("{repository}@{}", image.digest), repository];
        let authority =
            [key(&RELEASE), key(&RELEASE), always("pass"), always("fail")].choose(random).cloned().unwrap();
        let mode = ["warn", "enforce", "enforce"].choose(random).unwrap();
        let mut policy = policy(name, mode, globs.choose(random).unwrap(), authority);
        let matches = [("", "pods"), ("apps", "deployments"), ("apps", "replicasets")];
        if let Some((group, resource)) = matches.get(random.random_range(0..6)) {
            policy["spec"]["match"] = json!([{"group": group, "version": "v1", "resource": resource}]);
        }
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        let stage = json!({"namespaceSelector": here, "mode": (["off", "warn", "enforce", "enforce"].choose(random))});
        let excepted =
            json!({"kind": "Deployment", "name": format!("web-{}", random.random_range(0..WORKLOADS))});
        documents.push(policy);
        documents.push(ours("Rollout", name, json!({"stages": [stage]})));
        documents.push(exception_to(name, name, json!({"namespaces": [namespace], "workload": excepted})));
    }
    let revoked = [
        json!({"key": RELEASE.public_key}),
        json!({"digest": images.choose(random).unwrap().digest.to_string()}),
    ];
    if let Some(revoked) = revoked.get(random.random_range(0..4)) {
        documents.push(ours("Revocation", "leak", revoked.clone()));
    }
    documents
}

/// The objects that admission sees when a Deployment starts, with the owners that its controllers give them.
fn objects_of(cluster: &Member, name: &str) -> [Value; 3] {
    let listed = |kind: &str| cluster.get(&format!("{kind} -l app={name}"))["items"][0].take();
    [cluster.get(&format!("deployment/{name}")), listed("replicasets"), listed("pods")].map(|stored| {
        let metadata = &stored["metadata"];
        let name = if stored["kind"] == "Deployment" { name.to_owned() } else { format!("{name}-new") };
        let metadata = json!({"name": name, "labels": metadata["labels"], "ownerReferences": metadata["ownerReferences"]});
        json!({"apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": metadata, "spec": stored["spec"]})
    })
}

/// The name of a Deployment that exists is refused only after admission, so that counts as admitted.
fn denied_at_admission(cluster: &Member, workloads: &[(String, [Value; 3])]) -> BTreeSet<String> {
    let is_denied = |object: &Value| {
        let resource = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
        let api = if resource == "pods" { "api/v1" } else { "apis/apps/v1" };
        let path = format!("/{api}/namespaces/{}/{resource}", cluster.namespace);
        let request = cluster.cluster().request(reqwest::Method::POST, &format!("{path}?dryRun=All"));
        let controller = "system:kube-controller-manager";
        let request =
            request.header("Impersonate-User", controller).header("Impersonate-Group", "system:masters");
        let reply = http::send(request.json(object)).unwrap();
        assert!(matches!(reply.status.as_u16(), 201 | 403 | 409), "{}", reply.text());
        reply.status == 403
    };
    let denied = workloads.iter().filter(|(_, objects)| objects.iter().any(is_denied));
    denied.map(|(name, _)| name.clone()).collect()
}

fn denied_in_preview(fleet: &Fleet, documents: &[Value]) -> BTreeSet<String> {
    let file =
        v1::File { name: "policies.json".to_owned(), content: json!(documents).to_string().into_bytes() };
    let request =
        v1::ApplyRequest { files: vec![file], dry_run: true, force: true, ..v1::ApplyRequest::default() };
    let preview = http::runtime().unwrap().block_on(async {
        let connection = Access::read(&fleet.service.admin_file()).unwrap().connect().unwrap();
        DocumentServiceClient::new(connection).apply(request).await.unwrap().into_inner()
    });
    assert!(
        !preview.affected_incomplete && preview.problems.iter().all(|problem| !problem.is_error),
        "{preview:?}"
    );
    let denied = preview.affected.into_iter().filter(|workload| workload.after() == v1::Outcome::Deny);
    denied.map(|workload| workload.name).collect()
}

#[test]
fn admission_the_restart_preview_and_check_deny_the_same_workloads() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_scanned("prod");
    let images = [fleet.signed("one"), fleet.signed("two"), fleet.unsigned("three"), fleet.unsigned("four")];
    let mut manifests = Vec::new();
    let mut workloads = Vec::new();
    for (number, image) in images.iter().cycle().take(WORKLOADS).enumerate() {
        let name = format!("web-{number}");
        let written = if number < images.len() { image.tagged() } else { image.pinned() };
        let manifest =
            with(workload("Deployment", &name, &written), "/metadata/namespace", json!(cluster.namespace));
        cluster.create(&manifest).admitted();
        eventually("its Pod", || !cluster.pods_of(&name).is_empty());
        manifests.push(manifest);
        workloads.push((name.clone(), objects_of(&cluster, &name)));
    }
    eventually("the inventory", || fleet.json("adoption")[0]["total"] == WORKLOADS);
    let folder = scratch_dir("generated").unwrap();
    let file = folder.path().join("manifests.json");
    std::fs::write(&file, json!(manifests).to_string()).unwrap();

    let mut sizes = BTreeSet::new();
    for seed in 0..SEEDS {
        let documents = documents(&mut StdRng::seed_from_u64(seed), &cluster.namespace, &images);
        let previewed = denied_in_preview(&fleet, &documents);

        let checked = fleet.run_check(&documents, &["-o", "json", "--resource", file.to_str().unwrap()], &[]);
        let checked = parse(&checked.stdout);
        let denied = checked.as_array().unwrap().iter().filter(|item| item["result"] == "deny");
        let checked = BTreeSet::from_iter(
            denied.map(|item| item["resource"].as_str().unwrap().replace("Deployment/", "")),
        );
        assert_eq!(checked, previewed, "seed {seed}");

        cluster.reach(fleet.apply(&documents));
        let waited = wait_for("the webhooks", || {
            (denied_at_admission(&cluster, &workloads) == previewed).then_some(())
        });
        assert!(
            waited.is_ok(),
            "seed {seed}: {:?} and not {previewed:?}",
            denied_at_admission(&cluster, &workloads)
        );
        sizes.insert(previewed.len());
        fleet.cli("rollback 0 --force");
        drop(fleet.try_cli("delete revocation leak"));
    }
    assert!(
        sizes.iter().any(|size| (1..WORKLOADS).contains(size)),
        "no seed tells the workloads apart: {sizes:?}"
    );
}
