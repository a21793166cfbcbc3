//! The shim without the service gives the answer that the service would.

use countersign_client::Access;

use crate::support::*;

#[test]
fn a_failure_ends_the_pass_that_a_policy_gave_under_its_old_name() {
    let named = |name: &str| policy(name, "enforce", "127.0.0.1:*/**", key(&RELEASE));
    let mut fleet = Fleet::start(&[named("old")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    cluster.run(&image.pinned()).admitted();
    fleet.apply(&[named("new")]);
    fleet.cli("delete cip old");
    cluster.reach(fleet.metric("revision", &[]));

    fleet.registry.delete_tag(&image.repository, &image.attachment_tag(".sig")).unwrap();
    fleet.service.stop(SIGKILL).unwrap();
    fleet.sql("DELETE FROM evidence");
    cluster.run(&image.pinned()).admitted();
    fleet.service.resume().unwrap();
    eventually("the service to deny it", || cluster.run(&image.pinned()).0.stderr.contains("no signature"));

    fleet.service.stop(SIGKILL).unwrap();
    cluster.run(&image.pinned()).denied("Countersign unreachable", "new");
}

#[test]
fn a_replica_that_has_lost_postgres_takes_no_shim_back_to_warn() {
    let mut fleet = Fleet::start(&[signed("warn")]);
    let role = format!("replica_{:08x}", rand::random::<u32>());
    fleet.sql(&format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'secret'"));
    let database =
        format!("--database-url=postgres://{role}:secret@{}", fleet.database.split_once('@').unwrap().1);
    let mut replica = Service::start(&[&database, &fleet.insecure_flag()], None).unwrap();
    let urls =
        [&fleet.service, &replica].map(|service| format!("--advertise-url=https://{}", service.address));
    for service in [&mut fleet.service, &mut replica] {
        service.restart_with(&[&urls[0], &urls[1]], &[]).unwrap();
    }
    let mut cluster = fleet.join("prod");
    eventually("the replica to know the cluster", || {
        replica.cli(&["cluster", "list"], "").unwrap().stdout.contains("prod")
    });
    fleet.sql(&format!("ALTER ROLE {role} NOLOGIN; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"));

    let address = format!("https://{}", fleet.service.address);
    let admin = Access { address, ..Access::read(&fleet.service.admin_file()).unwrap() };
    std::fs::write(fleet.service.admin_file(), admin.to_yaml()).unwrap();
    fleet.cli("promote signed --force");
    let revision = fleet.metric("revision", &[]);
    // Its stream may be with the replica, and then it must first come back to the one that knows.
    replica.process().unwrap().signal(SIGSTOP).unwrap();
    cluster.shim.restart_with(&[]).unwrap();
    cluster.reach(revision);
    replica.process().unwrap().signal(SIGCONT).unwrap();
    fleet.service.stop(SIGKILL).unwrap();

    let image = fleet.unsigned("app").pinned();
    let start = std::time::Instant::now();
    while start.elapsed().as_secs() < 5 {
        cluster.run(&image).denied("Countersign unreachable", "signed");
    }
    assert_eq!(cluster.shim.revision(), Some(revision));

    fleet.service.resume().unwrap();
    eventually("the shim to leave the replica", || cluster.run(&image).0.stderr.contains("no signature"));
}

#[test]
fn a_cel_webhook_that_the_shim_does_not_know_follows_its_failure_policy() {
    let mut fleet = Fleet::start(&cel_policy("small", requiring("object.spec.size < 10"), json!({})));
    let cluster = fleet.join_with_widgets(&["--no-inventory", "--rotate-webhook-secret-after=1h"]);
    let big = widget("big", json!({"size": 50}));
    await_answer(&cluster, &big, "denied request");
    fleet.service.stop(SIGKILL).unwrap();

    // Another shim has heard of a later revision, in which the webhook has another id.
    let mut configuration = cluster.get("validatingwebhookconfiguration/countersign");
    configuration["metadata"]["annotations"]["countersign.dev/revision"] = "99".into();
    for webhook in configuration["webhooks"].as_array_mut().unwrap() {
        let name = webhook["name"].as_str().unwrap().to_owned();
        if let Some(id) = name.strip_suffix(".policies.countersign.dev") {
            let url = webhook["clientConfig"]["url"].as_str().unwrap().replace(&format!("/{id}"), "/later");
            webhook["clientConfig"]["url"] = url.into();
            webhook["name"] = "later.policies.countersign.dev".into();
        }
    }
    cluster.kubectl_with("replace -f -", &configuration).admitted();
    eventually("the API server to call the new webhook", || {
        let answer = cluster.dry_run(&big);
        assert!(!answer.0.is_ok(), "{:?}", answer.0);
        answer
            .0
            .stderr
            .contains("later.policies.countersign.dev\" denied the request: Countersign unreachable")
    });
}

#[test]
fn an_unparsable_image_is_only_warned_about_where_nothing_enforces() {
    let stage = json!({"namespaceSelector": {"matchLabels": {"tier": "core"}}, "mode": "enforce"});
    let mut fleet = Fleet::start(&[signed("warn"), ours("Rollout", "signed", json!({"stages": [stage]}))]);
    let cluster = fleet.join("prod");
    cluster.run("Not/An:Image!").warned("invalid image reference", "");
    fleet.service.stop(SIGKILL).unwrap();
    cluster.run("Not/An:Image!").warned("invalid image reference", "");
}

#[test]
fn a_failing_workload_under_a_selector_can_be_relabelled_with_or_without_the_service() {
    let selector =
        json!([{"version": "v1", "resource": "pods", "selector": {"matchLabels": {"checked": "yes"}}}]);
    let mut fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    let image = fleet.unsigned("app").pinned();
    for (name, checked) in [("inside", "yes"), ("outside", "no")] {
        let metadata = json!({"name": name, "labels": {"checked": checked}});
        cluster.create(&with(pod(&image), "/metadata", metadata)).admitted();
    }
    cluster.reach(fleet.apply(&[with(signed("enforce"), "/spec/match", selector)]));
    let come_under_it = || cluster.kubectl("label pod/outside --overwrite checked=yes --dry-run=server");
    eventually("the denials to begin", || come_under_it().denial().is_some());
    cluster.kubectl("label pod/inside first=yes").admitted();

    fleet.service.stop(SIGKILL).unwrap();
    cluster.kubectl("label pod/inside second=yes").admitted();
    come_under_it().denied("Countersign unreachable", "signed");
}
