//! From warn to enforce, on real clusters.

use std::collections::BTreeSet;

use crate::support::*;

/// Two clusters whose workloads were there before their shims.
struct Story {
    clusters: [(&'static str, Member); 2],
    fleet: Fleet,
    legacy: Image,
}

const DEPLOYMENTS: [&str; 5] = ["good", "legacy", "idle", "fixed-tag", "broken-tag"];

impl Story {
    fn start() -> Self {
        let fleet = Fleet::start_with(&["--scan-rate=1000"], &[signed("warn")]);
        let (good, legacy) = (fleet.signed("good"), fleet.unsigned("legacy"));
        let (old_unsigned, old_signed) = (fleet.unsigned("fixed-tag"), fleet.signed("broken-tag"));
        let clusters = ["staging", "prod"].map(|name| {
            let cluster = Cluster::start(Controllers::On).unwrap();
            cluster.allow_pods_in("shop").unwrap();
            let mut manifests: Vec<Value> = DEPLOYMENTS
                .iter()
                .zip([&good, &legacy, &legacy, &old_unsigned, &old_signed])
                .map(|(name, image)| workload("Deployment", name, &image.tagged()))
                .collect();
            manifests[1]["spec"]["replicas"] = 3.into();
            manifests[2]["spec"]["replicas"] = 0.into();
            manifests.push(workload("CronJob", "nightly", &legacy.tagged()));
            let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string();
            cluster.kubectl(&["create", "--namespace=shop", "-f", "-"], &list).unwrap().ok().unwrap();
            eventually("the Pods", || {
                cluster
                    .kubectl(&["get", "pods", "--namespace=shop", "-o", "name"], "")
                    .unwrap()
                    .stdout
                    .lines()
                    .count()
                    == 6
            });

            let mut member = Member::on(cluster, &fleet.service, name, &[&format!("env={name}")], &[]);
            member.namespace = "shop".into();
            member.set_running("fixed-tag", &old_unsigned);
            member.set_running("broken-tag", &old_signed);
            (name, member)
        });
        fleet.signed("fixed-tag");
        fleet.unsigned("broken-tag");
        Self { clusters, fleet, legacy }
    }

    fn in_both(workloads: &[&str]) -> Vec<String> {
        ["prod", "staging"]
            .iter()
            .flat_map(|cluster| workloads.iter().map(move |name| format!("{cluster}/{name}")))
            .collect()
    }

    fn await_failing(&self, workloads: &[&str]) {
        self.fleet.await_failing(&Self::in_both(workloads).iter().map(String::as_str).collect::<Vec<_>>());
    }

    /// Restarts every workload, and gives those that were denied.
    fn denied_on_restart(&self) -> BTreeSet<String> {
        let mut denied = BTreeSet::new();
        for (cluster, member) in &self.clusters {
            let patch = json!({"spec": {"template": {"metadata": {"annotations": {"restarted": rand::random::<u32>().to_string()}}}}});
            let restarts = DEPLOYMENTS.map(|name| (name, format!("patch deployment/{name} -p {patch}")));
            for (name, command) in restarts
                .into_iter()
                .chain([("nightly", "create job --from=cronjob/nightly run --dry-run=server".into())])
            {
                let answer = member.kubectl(&command);
                assert!(answer.0.is_ok() || answer.denial().is_some(), "{}", answer.0.stderr);
                denied.extend(answer.denial().map(|_| format!("{cluster}/{name}")));
            }
        }
        denied
    }
}

#[test]
fn promote_names_exactly_what_breaks_and_grandfathering_breaks_nothing() {
    let story = Story::start();
    let (fleet, prod) = (&story.fleet, &story.clusters[1].1);
    fleet.cli("rescan --wait");
    story.await_failing(&["legacy", "idle", "nightly", "fixed-tag", "broken-tag"]);
    let since = || fleet.sql("SELECT since FROM reporting.findings WHERE (cluster, name) = ('prod', 'idle')");
    let first_failed = since();

    let named = names(&fleet.json("promote signed --dry-run")["wouldBeDenied"]);
    assert_eq!(named, Story::in_both(&["legacy", "idle", "nightly", "broken-tag"]).into_iter().collect());
    assert_exit(&fleet.try_cli("promote signed"), 1, "8 workloads would be denied on restart");
    assert_eq!(names(&fleet.json("promote signed --dry-run --clusters env=prod")["wouldBeDenied"]).len(), 4);
    let preview =
        fleet.service.cli(&["apply", "--dry-run", "-f", "-"], &signed("enforce").to_string()).unwrap();
    assert_exit(&preview, 1, "-  mode: warn\n  +  mode: enforce");
    assert_exit(&preview, 1, "would change for 8 workloads");
    assert_eq!(fleet.json("history").as_array().unwrap().len(), 1);

    fleet.cli("promote signed --force");
    fleet.apply(&[signed("warn")]);
    assert_eq!(story.denied_on_restart(), named);
    assert_eq!(since(), first_failed);

    fleet.cli("demote signed");
    prod.dry_run(&pod(&story.legacy.tagged())).warned("no signature", "signed");
    fleet.fail_with(503);
    assert_exit(&fleet.try_cli("promote signed --grandfather 30d"), 1, "cannot be resolved");
    fleet.recover();
    assert_contains(&fleet.cli("promote signed --grandfather 30d --dry-run -o yaml"), "kind: Exception");
    fleet.cli("promote signed --grandfather 30d");
    story.await_failing(&[]);
    assert_eq!(story.denied_on_restart(), BTreeSet::new());
    eventually("a Pod that needs its Deployment's exception", || prod.pods_of("legacy").len() > 3);
    prod.create(&workload("Deployment", "new", &story.legacy.tagged())).denied("no signature", "signed");
    prod.kubectl(&format!("set image deployment/idle app={}", fleet.unsigned("other").tagged()))
        .denied("no signature", "signed");
    eventually("the uses to be recorded", || {
        fleet.json("exceptions").as_array().unwrap().iter().filter(|exception| exception["uses"] != 0).count()
            >= 6
    });

    let mut exceptions = fleet.json("get exceptions").as_array().unwrap().clone();
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3);
    exceptions.iter_mut().for_each(|exception| exception["spec"]["expires"] = soon.to_string().into());
    fleet.apply(&exceptions);
    // The restarts have swapped what the two tags' Pods run.
    story.await_failing(&["legacy", "idle", "nightly", "broken-tag"]);
    assert_eq!(story.denied_on_restart(), named);
    assert_eq!(since(), first_failed);

    RELEASE.sign(&story.legacy, Bundle).unwrap();
    fleet.cli(&format!("rescan {} --wait", story.legacy.tagged()));
    story.await_failing(&["broken-tag"]);
}

#[test]
fn findings_open_and_close_by_themselves_and_reach_those_with_only_kubectl() {
    let fleet = Fleet::start_with(
        &["--scan-every=1s", "--refresh-pass-after=1s", "--keep-failure-for=1s"],
        &[signed("warn")],
    );
    let mut cluster = fleet.join_scanned("prod");
    install_crd(cluster.cluster(), "wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    let image = fleet.unsigned("app");
    cluster.kubectl(&format!("label namespace {} team=shop", cluster.namespace)).admitted();
    cluster.create(&workload("StatefulSet", "app", &image.tagged())).warned("no signature", "signed");
    fleet.await_failing(&["prod/app"]);
    assert_eq!(fleet.json("findings --team shop")[0]["kind"], "StatefulSet");

    let reports = |cluster: &Member| cluster.get("policyreports")["items"].take();
    eventually("a report", || reports(&cluster)[0]["results"][0]["resources"][0]["name"] == "app");
    eventually("an Event", || {
        cluster.kubectl("describe statefulset/app").0.stdout.contains("PolicyViolation")
    });

    RELEASE.sign(&image, Legacy).unwrap();
    fleet.await_failing(&[]);
    eventually("the report to go", || reports(&cluster) == json!([]));
    fleet.registry.delete_tag("app", &image.attachment_tag(".sig")).unwrap();
    fleet.await_failing(&["prod/app"]);

    // A gap on either side: the shim misses a deletion, and then the service loses what it was told.
    cluster.shim.stop(SIGKILL).unwrap();
    cluster.kubectl("delete statefulset/app").admitted();
    cluster.create(&workload("CronJob", "later", &image.tagged())).admitted();
    cluster.shim.resume().unwrap();
    fleet.await_failing(&["prod/later"]);
    fleet.sql("DELETE FROM inventories; DELETE FROM workloads");
    fleet.await_failing(&["prod/later"]);

    fleet.fail_with(503);
    eventually("the fault", || fleet.json("findings --state unknown")[0]["reason"] == "registry-unreachable");
    assert_eq!(fleet.json("findings")[0]["reason"], "no-signature");
}

#[test]
fn a_policy_without_background_makes_events_but_no_findings_and_holds_back_promote() {
    let fleet = Fleet::start(&[with(
        policy("banned", "warn", "**", always("fail")),
        "/spec/background",
        false.into(),
    )]);
    let mut cluster = fleet.join_scanned("prod");
    cluster.create(&workload("CronJob", "app", "app")).warned("not allowed", "banned");
    fleet.events_up_to(&json!("app"));
    eventually("the scan", || fleet.json("adoption")[0]["uncovered"] == 1);
    assert_eq!(fleet.json("findings"), json!([]));
    assert_exit(&fleet.try_cli("findings --policy baned"), 0, "no policy is named \"baned\"");
    assert_eq!(fleet.try_cli("findings --policy banned").stderr.lines().count(), 1);
    let readiness = fleet.json("readiness banned")[0].take();
    assert_eq!(readiness["ready"], false);
    assert_contains(&readiness["reasons"].to_string(), "`background: false`");
    let denied = "1 workload would be denied on restart; fix that, or use --grandfather";
    assert_eq!(fleet.json("promote banned --dry-run")["blockers"], json!([readiness["reasons"][0], denied]));
    cluster.shim.stop(SIGKILL).unwrap();
    fleet.sql("UPDATE inventories SET whole_at = now() - interval '6 minutes'");
    assert_exit(&fleet.try_cli("promote banned"), 1, "the cluster prod is stale");
}

#[test]
fn a_rollout_goes_by_namespace_and_exceptions_each_cover_their_own_scope() {
    let stage =
        |tier: &str, mode: &str| json!({"namespaceSelector": {"matchLabels": {"tier": tier}}, "mode": mode});
    let stages = json!([{"clusterSelector": {"matchLabels": {"env": "other"}}, "mode": "off"}, stage("core", "enforce"), stage("sandbox", "off")]);
    let fleet = Fleet::start(&[
        policy("banned", "warn", "**", always("fail")),
        ours("Rollout", "banned", json!({"stages": stages})),
    ]);
    let cluster = fleet.join("prod");
    let label = |tier: &str| {
        cluster.kubectl(&format!("label --overwrite namespace {} tier={tier}", cluster.namespace)).admitted()
    };
    cluster.run("app").warned("not allowed", "banned");
    label("sandbox");
    cluster.run("app").admitted();
    label("core");
    cluster.run("app").denied("not allowed", "banned");

    let exception = |name: &str, workload: &str, image: &str, clusters: &str| {
        let scope = json!({"kind": "Deployment", "name": workload});
        ours(
            "Exception",
            name,
            json!({"policy": "banned", "reason": "Vendor", "expires": "2999-01-01", "clusters": [clusters], "namespaces": [cluster.namespace], "workload": scope, "images": [image]}),
        )
    };
    fleet.apply(&[
        exception("a", "web", "nginx", "prod"),
        exception("b", "cache", "redis", "prod"),
        exception("c", "web", "redis", "other"),
    ]);
    for (name, image, is_excepted) in
        [("web", "nginx", true), ("cache", "redis", true), ("web", "redis", false), ("cache", "nginx", false)]
    {
        let answer = cluster.dry_run(&workload("Deployment", name, image));
        assert_eq!((answer.0.is_ok(), answer.warnings().len()), (is_excepted, 0), "{name} {image}");
    }
    assert_exit(
        &fleet.try_apply(&[ours("Exception", "d", json!({"policy": "banned", "namespaces": ["a"]}))]),
        1,
        "spec.expires: this field is required",
    );
}

#[test]
fn prune_rollback_and_history_keep_to_what_is_theirs() {
    let fleet = Fleet::start(&[policy("by-hand", "warn", "**", always("pass"))]);
    let sync = |documents: &[Value]| {
        fleet
            .service
            .cli(&["apply", "--owner=git", "--prune", "-f", "-"], &json!(documents).to_string())
            .unwrap()
    };
    let listed = || {
        fleet
            .json("get")
            .as_array()
            .unwrap()
            .iter()
            .map(|document| {
                format!(
                    "{:.3}/{}",
                    document["kind"].as_str().unwrap(),
                    document["metadata"]["name"].as_str().unwrap()
                )
            })
            .collect::<Vec<_>>()
    };
    let [a, b] = ["a", "b"].map(|name| policy(name, "warn", "**", always("pass")));
    sync(&[a.clone(), b]).ok().unwrap();
    fleet.cli("promote a");
    sync(&[a.clone(), fleet.json("get rollout a")]).ok().unwrap();
    sync(&[a]).ok().unwrap();
    assert_exit(&sync(&[]), 1, "no documents found");
    assert_eq!(listed(), ["Clu/a", "Clu/by-hand", "Rol/a"]);

    assert_exit(
        &fleet.try_cli("rollback 2"),
        0,
        "ClusterImagePolicy/b created\nRollout/a deleted\nThe fleet is at revision 5.",
    );
    assert_exit(&fleet.try_cli("rollback 6"), 1, "there is no revision 6");
    let history = fleet.json("history");
    assert_eq!(
        json!([history[0]["action"], history[1]["changes"], history[2]["action"], history[2]["author"]]),
        json!(["rollback 2", ["ClusterImagePolicy/b deleted"], "promote a", "admin"])
    );

    fleet.apply(&[policy("anyone", "warn", "**", json!({"keyless": {}}))]);
    assert_exit(&fleet.try_cli("promote anyone --force"), 1, "anyone's signature would pass");
}

#[test]
fn check_stages_an_image_policy_by_the_labels_of_a_namespace_that_it_is_given() {
    let stage = json!({"namespaceSelector": {"matchLabels": {"tier": "prod"}}, "mode": "enforce"});
    let documents = [
        policy("banned", "warn", "**", always("fail")),
        ours("Rollout", "banned", json!({"stages": [stage]})),
    ];
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"tier": "prod"}}});
    let pod = with(pod("app"), "/metadata/namespace", "shop".into());
    assert_exit(&check_manifests(&documents, std::slice::from_ref(&pod)), 0, "static-fail");
    assert_exit(&check_manifests(&documents, &[namespace, pod]), 1, "static-fail");
}

#[test]
fn promote_waits_for_a_scan_that_is_behind_but_not_for_a_workload_that_has_just_come() {
    let fleet = Fleet::start(&[policy("banned", "warn", "**", always("fail"))]);
    let cluster = fleet.join_scanned("prod");
    for name in ["new", "old"] {
        cluster.create(&workload("CronJob", name, "app")).warned("not allowed", "banned");
    }
    fleet.await_failing(&["prod/new", "prod/old"]);
    let denied = "2 workloads would be denied on restart; fix that, or use --grandfather";
    let behind = "the cluster prod is not scanned yet; see `countersign rescan --wait`";
    for (unscanned, waited, blockers) in [
        ("name = 'new'", "0 seconds", json!([denied])),
        ("name = 'new'", "11 seconds", json!([behind, denied])),
        ("true", "-1 hour", json!([behind, denied])),
    ] {
        // The lease keeps the scan away. A much longer one would be taken for a clock that stepped back.
        fleet.sql(&format!(
            "UPDATE workloads SET revision = -1, leased_until = now() + interval '29 seconds', due = now() - interval '{waited}' WHERE {unscanned}"
        ));
        // It must not start their wait anew.
        fleet.cli("rescan");
        assert_eq!(fleet.json("promote banned --dry-run")["blockers"], blockers, "{unscanned}, {waited}");
    }
}
