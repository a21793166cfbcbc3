//! Deployments, Jobs and the like, and GitOps applying them again.

use crate::support::*;

const APPLY: &str = "apply -o json -f -";
const SERVER_SIDE: &str = "apply --server-side -o json -f -";

/// Applies `manifest` again, and checks that the stored object's spec and annotations stay.
#[track_caller]
fn assert_reapplying_changes_nothing(cluster: &Member, apply: &str, manifest: &Value) {
    let what =
        format!("{}/{}", manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
    let before = cluster.get(&what);
    cluster.kubectl_with(apply, manifest).admitted();
    let after = cluster.get(&what);
    for part in ["/spec", "/metadata/generation", "/metadata/annotations"] {
        assert_eq!(after.pointer(part), before.pointer(part), "{what}{part}");
    }
}

#[test]
fn every_kind_is_judged_and_under_pin_is_pinned() {
    let fleet = Fleet::start(&[signed("enforce"), settings(json!({"workloads": "pin"}))]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    for kind in WORKLOAD_KINDS {
        cluster.create(&workload(kind, "bad", &bad.tagged())).denied("no signature", "signed");
        let stored = cluster.create(&workload(kind, "good", &good.tagged())).admitted();
        assert_eq!(
            (image_of(&stored), &results_of(&stored)[0]["result"]),
            (good.pinned().as_str(), &json!("allow"))
        );
        let change = format!("set image {kind}/good app={}", bad.tagged());
        // A Job's template cannot change at all.
        assert!(kind == "Job" || cluster.kubectl(&change).denial().is_some(), "{kind}");
    }
}

#[test]
fn under_check_and_skip_workloads_stay_as_written_and_their_pods_are_judged() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_with_controllers("prod");
    let bad = fleet.unsigned("bad");
    for mode in ["check", "skip"] {
        cluster.reach(fleet.apply(&[settings(json!({"workloads": mode}))]));
        for (kind, apply) in
            [("Deployment", APPLY), ("Job", APPLY), ("Deployment", SERVER_SIDE), ("Job", SERVER_SIDE)]
        {
            let name = format!("{mode}-{}-{}", kind.to_lowercase(), apply.len());
            let image = fleet.signed(&name);
            let manifest = workload(kind, &name, &image.tagged());
            let stored = cluster.kubectl_with(apply, &manifest).admitted();
            assert_eq!((image_of(&stored), results_of(&stored)), (image.tagged().as_str(), Value::Null));
            eventually("a Pod", || !cluster.pods_of(&name).is_empty());
            assert_eq!(image_of(&cluster.pods_of(&name)[0]), image.pinned());

            fleet.unsigned(&name);
            assert_reapplying_changes_nothing(&cluster, apply, &manifest);
        }
        let answer = cluster.create(&workload("Deployment", "bad", &bad.tagged()));
        assert_eq!(answer.denial().is_some(), mode == "check");
    }
    let is_denied_pod = |event: &Value| event["kind"] == "Pod" && event["result"] == "deny";
    eventually("a Pod of the skipped Deployment to be denied", || fleet.events().iter().any(is_denied_pod));
    assert_eq!(cluster.pods_of("bad"), [] as [Value; 0]);
}

#[test]
fn under_pin_applying_again_changes_nothing_and_there_is_one_replica_set() {
    let fleet = Fleet::start(&[signed("enforce"), settings(json!({"workloads": "pin"}))]);
    let cluster = fleet.join_with_controllers("prod");
    for (kind, apply) in
        [("Deployment", APPLY), ("Job", APPLY), ("Deployment", SERVER_SIDE), ("Job", SERVER_SIDE)]
    {
        let name = format!("{}-{}", kind.to_lowercase(), apply.len());
        let image = fleet.signed(&name);
        let manifest = workload(kind, &name, &image.tagged());
        assert_eq!(image_of(&cluster.kubectl_with(apply, &manifest).admitted()), image.pinned());
        eventually("a Pod", || !cluster.pods_of(&name).is_empty());

        fleet.signed(&name);
        assert_reapplying_changes_nothing(&cluster, apply, &manifest);
        if kind == "Deployment" {
            // The controller has seen all that came before once it has made the second Pod.
            cluster.kubectl(&format!("scale deployment/{name} --replicas=2")).admitted();
            eventually("a second Pod", || cluster.pods_of(&name).len() == 2);
            assert_eq!(
                cluster.get(&format!("replicasets -l app={name}"))["items"].as_array().unwrap().len(),
                1
            );
        }
        assert!(cluster.pods_of(&name).iter().all(|pod| image_of(pod) == image.pinned()));
        cluster.kubectl(&format!("delete {kind}/{name} --cascade=foreground --timeout=60s")).admitted();
    }
    let marker = pod(&fleet.unsigned("marker").tagged());
    assert_eq!(cluster.post(&marker), 403);
    assert_eq!(fleet.events_up_to(&marker["metadata"]["name"]).len(), 1);
}

#[test]
fn without_controllers_applying_again_does_not_even_write() {
    let fleet = Fleet::start(&[signed("enforce"), settings(json!({"workloads": "pin"}))]);
    let cluster = fleet.join("prod");
    for (name, apply) in [("client", APPLY), ("server", SERVER_SIDE)] {
        let image = fleet.signed(name);
        let manifests = [
            pod(&image.tagged()),
            workload("Deployment", name, &image.tagged()),
            workload("Job", name, &image.tagged()),
        ];
        let versions = || {
            manifests.each_ref().map(|manifest| {
                cluster.kubectl_with(apply, manifest).admitted()["metadata"]["resourceVersion"].take()
            })
        };
        let first = versions();
        fleet.unsigned(name);
        assert_eq!(versions(), first, "{apply}");
    }
}

#[test]
fn a_workload_that_now_fails_can_be_scaled_relabelled_and_finalised() {
    let fleet = Fleet::start(&[]);
    let mut cluster = fleet.join("prod");
    let image = fleet.unsigned("app").tagged();
    let mut suspended = workload("Job", "app", &image);
    suspended["spec"]["suspend"] = true.into();
    for mut manifest in [workload("Deployment", "app", &image), suspended, pod(&image)] {
        manifest["metadata"] = json!({"name": "app", "finalizers": ["example.com/a", "example.com/b"]});
        cluster.create(&manifest).admitted();
    }
    cluster.reach(fleet.apply(&[signed("enforce"), settings(json!({"workloads": "pin"}))]));
    cluster.kubectl("rollout restart deployment/app").denied("no signature", "signed");

    for round in 0..2 {
        cluster
            .kubectl(&format!(r#"patch deployment/app -p {{"spec":{{"replicas":{}}}}}"#, round + 2))
            .admitted();
        for what in ["deployment/app", "job/app", "pod/app"] {
            cluster.kubectl(&format!("label {what} --overwrite round={round}")).admitted();
            cluster
                .kubectl(&format!(
                    r#"patch {what} --type=json -p [{{"op":"remove","path":"/metadata/finalizers/0"}}]"#
                ))
                .admitted();
            assert_eq!(image_of(&cluster.get(what)), image);
        }
        // The second round shows that it works with the shim down too.
        cluster.shim.stop(SIGTERM).ok();
    }
    assert_eq!(fleet.events().len(), 1);
}
