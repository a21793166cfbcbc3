//! Warn never blocks and enforce never guesses, whichever part is away.

use crate::support::*;

fn mixed() -> [Value; 2] {
    [
        policy("watched", "warn", "**/watched", key(&RELEASE)),
        policy("locked", "enforce", "**/locked", key(&RELEASE)),
    ]
}

#[test]
fn with_the_service_away_warn_admits_and_enforce_follows_on_outage() {
    let mut fleet = Fleet::start(&mixed());
    let mut cluster = fleet.join("prod");
    let (watched, locked) = (fleet.unsigned("watched").tagged(), fleet.unsigned("locked").tagged());
    fleet.service.stop(SIGKILL).unwrap();
    // A shim that starts now goes by what it remembers.
    cluster.shim.stop(SIGKILL).unwrap();
    cluster.shim.resume().unwrap();
    let admitted = cluster.run(&watched).warned("Countersign unreachable", "watched");
    assert_eq!(results_of(&admitted)[0]["degraded"], true);
    cluster.run("uncovered").admitted();
    cluster.run(&locked).denied("Countersign unreachable", "locked");

    fleet.service.resume().unwrap();
    cluster.reach(fleet.apply(&[settings(json!({"onOutage": "warn"}))]));
    fleet.service.stop(SIGKILL).unwrap();
    let last = cluster.run(&locked).warned("Countersign unreachable", "locked");

    fleet.service.resume().unwrap();
    let events = fleet.events_up_to(&last["metadata"]["name"]);
    let recorded: Vec<Value> =
        events.iter().map(|event| json!([event["result"], event["degraded"]])).collect();
    assert_eq!(json!(recorded), json!([["warn", true], ["deny", true], ["allow", true], ["warn", true]]));
}

#[test]
fn a_service_that_hangs_denies_nothing_under_warn() {
    let fleet = Fleet::start(&mixed());
    let cluster = fleet.join("prod");
    fleet.service.process().unwrap().signal(SIGSTOP).unwrap();
    cluster.run(&fleet.unsigned("watched").tagged()).warned("Countersign unreachable", "watched");
    fleet.service.process().unwrap().signal(SIGCONT).unwrap();
}

#[test]
fn with_postgres_away_the_service_decides_and_events_wait() {
    let mut postgres = Postgres::start().unwrap();
    let fleet = Fleet::start_on(postgres.new_database().unwrap(), &[], &[signed("enforce")]);
    let cluster = fleet.join("prod");
    postgres.stop();
    cluster.run(&fleet.signed("good").tagged()).admitted();
    let denied = pod(&fleet.unsigned("bad").tagged());
    cluster.create(&denied).denied("no signature", "signed");
    postgres.resume().unwrap();
    assert_eq!(fleet.events_up_to(&denied["metadata"]["name"]).len(), 1);
}

#[test]
fn with_the_shim_away_only_namespaces_that_can_enforce_refuse_pods() {
    let fleet = Fleet::start(&[signed("warn")]);
    let mut cluster = fleet.join("prod");
    assert_eq!(cluster.shim.stop(SIGTERM).unwrap(), Some(0));
    cluster.run("app").admitted();

    cluster.shim.resume().unwrap();
    cluster.reach(fleet.apply(&[signed("enforce")]));
    cluster.shim.stop(SIGKILL).unwrap();
    eventually("Pods to be refused", || cluster.run("app").0.stderr.contains("failed calling webhook"));
    for namespace in ["kube-system", "openshift-dns", "countersign-system"] {
        cluster.cluster().allow_pods_in(namespace).unwrap();
        cluster.kubectl_with(&format!("create --namespace {namespace} -f -"), &pod("app")).admitted();
    }
}

#[test]
fn a_registry_that_hangs_denies_nothing_under_warn() {
    let fleet = Fleet::start(&mixed());
    let cluster = fleet.join("prod");
    fleet.proxy.behave(Behaviour { delay: std::time::Duration::from_secs(3600), ..Behaviour::default() });
    cluster.run(&fleet.unsigned("watched").tagged()).warned("verification timed out", "watched");
}

#[test]
fn what_passed_and_what_is_excepted_get_in_during_an_outage_even_with_an_empty_state_folder() {
    let exception = json!({"policy": "signed", "images": ["**/legacy"], "reason": "migration", "expires": "2999-01-01T00:00:00Z"});
    let mut fleet = Fleet::start(&[signed("enforce"), ours("Exception", "legacy", exception)]);
    let mut cluster = fleet.join("prod");
    let (passed, unseen, legacy) = (fleet.signed("app"), fleet.signed("unseen"), fleet.unsigned("legacy"));
    let summary = || {
        cluster.get("configmap countersign-shim --namespace countersign-system")["binaryData"]["passes"]
            .take()
    };
    eventually("a summary", || {
        cluster.kubectl("get configmap countersign-shim --namespace countersign-system").0.is_ok()
    });
    let empty = summary();
    cluster.run(&passed.tagged()).admitted();
    eventually("the pass to be in the summary", || summary() != empty);
    fleet.service.stop(SIGKILL).unwrap();
    // The tag now leads to an unsigned image.
    fleet.unsigned("app");

    for forgets in [false, true] {
        cluster.shim.stop(SIGKILL).unwrap();
        if forgets {
            std::fs::remove_dir_all(cluster.shim.state_dir()).unwrap();
        }
        cluster.shim.resume().unwrap();
        assert!(image_of(&cluster.run(&passed.tagged()).admitted()).ends_with(&passed.digest.to_string()));
        assert!(cluster.run(&legacy.pinned()).0.is_ok());
        cluster.run(&unseen.pinned()).denied("Countersign unreachable", "signed");
        cluster.cluster().allow_pods_in("elsewhere").unwrap();
        cluster
            .kubectl_with("create --namespace elsewhere -f -", &pod(&passed.pinned()))
            .denied("Countersign unreachable", "signed");
    }
}

#[test]
fn with_the_registry_down_a_replacement_pod_gets_the_digest_that_last_passed() {
    let fleet = Fleet::start(&[signed("enforce"), policy("next", "warn", "**/app", key(&STRANGER))]);
    let (cluster, image) = (fleet.join_with_controllers("prod"), fleet.signed("app"));
    cluster.create(&workload("Deployment", "web", &image.tagged())).0.ok().unwrap();
    eventually("a Pod", || !cluster.pods_of("web").is_empty());
    fleet.fail_with(503);
    cluster.kubectl("delete pods --all").admitted();
    let replacement = wait_for("another Pod", || cluster.pods_of("web").pop()).unwrap();
    assert!(image_of(&replacement).ends_with(&image.digest.to_string()), "{replacement}");
}

#[test]
fn thirty_new_pods_at_once_are_all_answered_and_one_registry_failure_is_no_verdict() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let images: Vec<_> = (0..5).map(|n| fleet.signed(&format!("app-{n}"))).collect();
    fleet.fail_with(500);
    assert!(cluster.run(&images[0].pinned()).denial().is_some());
    fleet.recover();
    eventually("the image to pass", || cluster.post(&pod(&images[0].pinned())) == 201);
    std::thread::scope(|scope| {
        for image in images.iter().cycle().take(30) {
            scope.spawn(|| assert_eq!(cluster.post(&pod(&image.tagged())), 201));
        }
    });
}

#[test]
fn with_the_shim_away_a_namespace_that_only_warns_is_free_and_its_own_name_exempts_nobody() {
    let stage = json!({"stages": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "relaxed"}}, "mode": "warn"}]});
    let fleet = Fleet::start(&[signed("enforce"), ours("Rollout", "signed", stage)]);
    let (mut cluster, image) = (fleet.join("prod"), fleet.unsigned("app").pinned());
    let labels = json!({"app.kubernetes.io/name": "countersign-shim", "app.kubernetes.io/managed-by": "countersign-shim"});
    cluster
        .create(&with(pod(&image), "/metadata", json!({"name": "countersign-shim", "labels": labels})))
        .denied("no signature", "signed");
    cluster.cluster().allow_pods_in("relaxed").unwrap();
    cluster.shim.stop(SIGKILL).unwrap();
    cluster.kubectl_with("create --namespace relaxed -f -", &pod(&image)).admitted();
    assert_contains(&cluster.run(&image).0.stderr, "failed calling webhook");
}

#[test]
fn a_full_spool_stops_nothing_and_what_it_dropped_is_shown() {
    let mut fleet = Fleet::start(&[signed("warn")]);
    let (mut cluster, image) = (fleet.join("prod"), fleet.unsigned("app").pinned());
    cluster.shim.restart_with(&["--spool-bytes=2000"]).unwrap();
    fleet.service.stop(SIGKILL).unwrap();
    (0..10).for_each(|_| drop(cluster.run(&image).warned("Countersign unreachable", "signed")));
    fleet.service.resume().unwrap();
    let dropped = || fleet.json("cluster list")[0]["eventsDropped"].as_u64().unwrap() as usize;
    eventually("every event to be stored or counted", || {
        dropped() > 0 && dropped() + fleet.events().len() == 10
    });
}

#[test]
fn two_shims_rotate_certificates_with_no_failed_request_and_take_turns_to_lead() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut pair = Pair::join(&fleet.service, "prod", &["--rotate-certificate-after=1s"]);
    let (cluster, image) = (std::sync::Arc::clone(&pair.member), fleet.signed("app").pinned());
    let bundle = cluster.webhook("validating")["clientConfig"]["caBundle"].take();
    for index in [0, 1] {
        pair.without_shim(index, SIGTERM, || {
            cluster.kubectl("delete validatingwebhookconfiguration countersign").0.ok().unwrap();
            eventually("the repair", || cluster.run(&fleet.unsigned("bad").pinned()).denial().is_some());
            let start = std::time::Instant::now();
            while start.elapsed().as_secs() < 3 {
                cluster.dry_run(&pod(&image)).admitted();
            }
            assert_eq!(cluster.webhook("validating")["clientConfig"]["caBundle"], bundle);
        });
    }
    let lease = cluster.get("lease countersign-shim --namespace countersign-system");
    assert!(lease["spec"]["holderIdentity"].is_string(), "{lease}");
}

#[test]
fn shims_share_the_passes_that_no_scan_tells_of() {
    let mut fleet = Fleet::start(&[with(signed("enforce"), "/spec/background", false.into())]);
    let mut pair = Pair::join(&fleet.service, "prod", &["--no-inventory"]);
    let (cluster, images) = (std::sync::Arc::clone(&pair.member), [fleet.signed("one"), fleet.signed("two")]);
    for (index, image) in images.iter().enumerate() {
        pair.without_shim(index, SIGSTOP, || {
            eventually("the image to pass", || cluster.post(&pod(&image.tagged())) == 201)
        });
    }
    pair.shims.iter().for_each(|shim| images.iter().for_each(|image| await_remembered(shim, image)));
    fleet.service.stop(SIGKILL).unwrap();
    for (index, image) in images.iter().rev().enumerate() {
        pair.without_shim(index, SIGSTOP, || {
            eventually("the other's pass", || cluster.post(&pod(&image.tagged())) == 201)
        });
    }
}

#[test]
fn a_new_shim_that_could_not_identify_its_cluster_follows_the_service_once_it_can() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join("prod");
    cluster.cluster().kubectl(&["delete", "clusterrole", "countersign-shim"], "").unwrap().ok().unwrap();
    let new = cluster.shim.twin().unwrap();
    let process = new.spawn().unwrap();
    eventually("the shim to be refused", || process.log().contains("another Kubernetes cluster"));

    Shim::grant(cluster.cluster(), &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"])
        .unwrap();
    let revision = fleet.apply(&[signed("enforce")]);
    eventually("the new revision", || new.revision() == Some(revision));
}
