//! A leaked key, a stolen identity and a bad image.

use countersign_client::Access;

use crate::support::*;

fn revoke_key(fleet: &Fleet, more: &str) -> Value {
    std::fs::write(fleet.service.home().join("leaked.pub"), &RELEASE.public_key).unwrap();
    fleet.json(&format!("revoke --key leaked.pub{more}"))
}

#[test]
fn a_revoked_key_is_denied_everywhere_at_once_and_with_the_service_stopped() {
    let mut either = signed("enforce");
    either["spec"]["authorities"] = json!([key(&RELEASE), with(key(&STRANGER), "/name", "spare".into())]);
    let mut fleet = Fleet::start(std::slice::from_ref(&either));
    let clusters = [fleet.join_scanned("scanned"), fleet.join("plain")];
    let (leaked, sound) = (fleet.signed("leaked"), fleet.signed_by(&STRANGER, Legacy, "sound"));
    for cluster in &clusters {
        cluster.run(&leaked.pinned()).admitted();
        cluster.run(&sound.pinned()).admitted();
    }
    let exception = json!({"policy": "signed", "namespaces": ["test-*"], "reason": "migration", "expires": "2999-01-01T00:00:00Z"});
    let before = fleet.apply(&[ours("Exception", "all", exception)]);
    eventually("the workload to be listed", || {
        revoke_key(&fleet, " --dry-run")["affected"].as_array().unwrap().len() == 1
    });
    clusters[0].dry_run(&pod(&leaked.pinned())).admitted();

    let said = revoke_key(&fleet, "");
    assert_eq!((&said["affected"][0]["cluster"], &said["unheard"]), (&json!("scanned"), &json!([])));
    let holds = |cluster: &Member| {
        cluster.run(&leaked.pinned()).denied("revoked", "signed");
        cluster.run(&sound.pinned()).admitted();
    };
    // The second cluster is first asked with no service.
    holds(&clusters[0]);
    fleet.service.stop(SIGKILL).unwrap();
    clusters.iter().for_each(holds);

    fleet.service.resume().unwrap();
    fleet.cli(&format!("rollback {before}"));
    for documents in [json!([either, said["document"]]), json!([either])] {
        fleet
            .service
            .cli(&["apply", "--prune", "--owner=git", "-f", "-"], &documents.to_string())
            .unwrap()
            .ok()
            .unwrap();
    }
    clusters.iter().for_each(|cluster| cluster.reach(fleet.metric("revision", &[])));
    clusters.iter().for_each(holds);
}

#[test]
fn a_revoked_digest_is_denied_and_shims_that_have_not_heard_are_named() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let (cluster, mut away, image) = (fleet.join("prod"), fleet.join("away"), fleet.signed("app"));
    cluster.run(&image.tagged()).admitted();
    away.shim.stop(SIGKILL).unwrap();
    let said = fleet.json(&format!("revoke --digest {}", image.pinned()));
    assert_eq!(said["unheard"].as_array().unwrap().len(), 1);
    assert_contains(&said["unheard"].to_string(), "away");
    let is_revoked = || assert_contains(cluster.run(&image.tagged()).denial().unwrap(), "revoked: ");
    is_revoked();
    fleet.service.stop(SIGKILL).unwrap();
    is_revoked();
}

#[test]
fn signed_after_spares_nothing_whose_time_is_not_proven() {
    let store = Store::start();
    let revocation =
        ours("Revocation", "leak", json!({"key": RELEASE.public_key, "signedAfter": "2999-01-01T00:00:00Z"}));
    for format in [Legacy, Bundle] {
        let image = store.signed_by(&RELEASE, format, "app");
        assert_eq!(store.reason(&[signed("enforce"), revocation.clone()], &image), "revoked");
    }
}

#[test]
fn an_outage_hides_no_revocation_behind_an_exception_or_a_static_pass() {
    let exception = ours(
        "Exception",
        "all",
        json!({"policy": "signed", "namespaces": ["test-*"], "reason": "migration", "expires": "2999-01-01T00:00:00Z"}),
    );
    let policies = [
        policy("signed", "enforce", "**/leaked", key(&RELEASE)),
        policy("open", "enforce", "**/bad", always("pass")),
    ];
    let mut fleet = Fleet::start(&[&policies[..], &[exception]].concat());
    let (cluster, leaked, bad) = (fleet.join("prod"), fleet.signed("leaked"), fleet.unsigned("bad"));
    fleet.fail_with(503);
    assert_eq!(cluster.post(&pod(&leaked.pinned())), 201);
    revoke_key(&fleet, "");
    fleet.cli(&format!("revoke --digest {}", bad.pinned()));
    let statuses = || [leaked.pinned(), bad.tagged()].map(|image| cluster.post(&pod(&image)));
    assert_eq!(statuses(), [403, 403]);
    fleet.service.stop(SIGKILL).unwrap();
    assert_eq!(statuses(), [403, 403]);
}

#[test]
fn a_replica_that_has_lost_postgres_undoes_no_revocation() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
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
    let (mut cluster, image) = (fleet.join("prod"), fleet.signed("leaked").pinned());
    eventually("the replica to know the cluster", || {
        replica.cli(&["cluster", "list"], "").unwrap().stdout.contains("prod")
    });
    fleet.sql(&format!("ALTER ROLE {role} NOLOGIN; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"));

    let admin = Access {
        address: format!("https://{}", fleet.service.address),
        ..Access::read(&fleet.service.admin_file()).unwrap()
    };
    std::fs::write(fleet.service.admin_file(), admin.to_yaml()).unwrap();
    let revision = revoke_key(&fleet, "")["revision"].as_u64();
    // Its stream may be with the replica, and then it must first come back to the one that knows.
    replica.process().unwrap().signal(SIGSTOP).unwrap();
    cluster.shim.restart_with(&[]).unwrap();
    cluster.reach(revision.unwrap());
    replica.process().unwrap().signal(SIGCONT).unwrap();
    fleet.service.stop(SIGKILL).unwrap();
    let start = std::time::Instant::now();
    while start.elapsed().as_secs() < 5 {
        cluster.run(&image).denied("Countersign unreachable", "signed");
    }
    assert_eq!(cluster.shim.revision(), revision);
}

#[test]
fn a_revocation_that_could_hit_nothing_is_refused() {
    let fleet = Fleet::start(&[]);
    assert_exit(&fleet.try_cli("revoke --identity *@acme.example"), 1, "no wildcards");
    assert_exit(
        &fleet.try_cli("revoke --identity dev@acme.example --signed-after 2962-01-01"),
        1,
        "in the future",
    );
}

#[test]
fn check_denies_a_revoked_digest_beside_cel_policies_alone() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let revocation = ours("Revocation", "bad", json!({"digest": digest}));
    let documents = [&cel_policy("any", requiring("true"), json!({}))[..], &[revocation]].concat();
    assert_exit(&check_manifests(&documents, &[pod(&format!("r.io/app@{digest}"))]), 1, "revoked");
}
