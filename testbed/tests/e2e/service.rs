//! The service by itself: its database, its replicas and who may call it.

use std::os::unix::fs::PermissionsExt as _;

use countersign_client::Access;

use crate::support::*;

#[test]
fn with_no_database_url_it_runs_its_own_postgres_through_stops_and_kills() {
    let mut service = Service::start(&[], Some(POSTGRES.programs())).unwrap();
    service.cli(&["apply", "-f", "-"], &signed("warn").to_string()).unwrap().ok().unwrap();
    let admin = std::fs::read(service.admin_file()).unwrap();
    assert_eq!(service.admin_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    // As with root's home, Postgres's user may not enter it.
    std::fs::set_permissions(service.home(), std::fs::Permissions::from_mode(0o700)).unwrap();

    let second = service.cli(&["serve", "--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"], "").unwrap();
    assert_eq!(second.code, Some(2));
    assert_contains(&second.stderr, "another process is using it");

    for signal in [SIGKILL, SIGTERM] {
        service.stop(signal).unwrap();
        service.resume().unwrap();
        assert_contains(&service.cli(&["get", "policies"], "").unwrap().ok().unwrap(), "signed");
    }
    assert_eq!(std::fs::read(service.admin_file()).unwrap(), admin);
    assert_eq!(service.stop(SIGTERM).unwrap(), Some(0));
    assert!(!service.admin_file().with_file_name("postgres/data/postmaster.pid").exists());
}

#[test]
fn replicas_share_one_ca_and_follow_each_others_revisions() {
    let fleet = Fleet::start(&[]);
    let replica = fleet.another_replica();
    assert_eq!(
        Access::read(&replica.admin_file()).unwrap().ca,
        Access::read(&fleet.service.admin_file()).unwrap().ca
    );
    let mut revisions: Vec<u64> = std::thread::scope(|scope| {
        let fleet = &fleet;
        let apply =
            |n| scope.spawn(move || fleet.apply(&[policy(&format!("p{n}"), "warn", "**", always("pass"))]));
        (0..6).map(apply).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    revisions.sort();
    assert_eq!(revisions, [1, 2, 3, 4, 5, 6]);
    eventually("the replica to follow", || replica.metric("countersign_revision", &[]).unwrap() == 6);

    // With no notification, polling finds the change.
    POSTGRES.query(&fleet.database, "UPDATE fleet SET revision = 7, stamp = gen_random_uuid()").unwrap();
    eventually("the replica to poll", || replica.metric("countersign_revision", &[]).unwrap() == 7);
}

#[test]
fn replicas_that_start_together_migrate_once_and_agree() {
    let database = format!("--database-url={}", POSTGRES.new_database().unwrap());
    let replicas = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| Service::start(&[&database], None).unwrap()))
            .map(|thread| thread.join().unwrap())
    });
    for replica in &replicas {
        replica.cli(&["get"], "").unwrap().ok().unwrap();
    }
    let cas = replicas.each_ref().map(|replica| Access::read(&replica.admin_file()).unwrap().ca);
    assert!(cas.iter().all(|ca| *ca == cas[0]));
}

#[test]
fn a_restored_dump_brings_back_the_fleet_and_shims_follow_it_backwards() {
    let mut fleet = Fleet::start(&[signed("warn")]);
    let (cluster, image) = (fleet.join("prod"), fleet.unsigned("app").pinned());
    let warned = cluster.run(&image).warned("no signature", "signed");
    fleet.events_up_to(&warned["metadata"]["name"]);
    let dump = POSTGRES.dump(&fleet.database).unwrap();
    cluster.reach(fleet.apply(&[signed("enforce")]));

    fleet.service.stop(SIGKILL).unwrap();
    let (server, name) = fleet.database.rsplit_once('/').unwrap();
    let name = name.split('?').next().unwrap();
    POSTGRES
        .query(
            &format!("{server}/postgres"),
            &format!("DROP DATABASE {name} WITH (FORCE); CREATE DATABASE {name};"),
        )
        .unwrap();
    POSTGRES.query(&fleet.database, &dump).unwrap();
    fleet.service.resume().unwrap();
    cluster.reach(1);
    let again = cluster.run(&image).warned("no signature", "signed");
    assert_eq!(fleet.events_up_to(&again["metadata"]["name"]).len(), 2);
    assert_eq!(cluster.webhook("validating")["failurePolicy"], "Ignore");
}

#[test]
fn a_replica_that_has_no_policies_yet_is_not_ready_and_decides_nothing() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut replica = fleet.another_replica();
    replica.stop(SIGKILL).unwrap();
    let (health, admin) = (format!("http://{}/readyz", replica.http_address), replica.admin_file());
    let lock = "BEGIN; LOCK documents; SELECT pg_sleep(50)";
    let holders = |condition| {
        fleet.sql(&format!(
            "SELECT count(*) FROM pg_locks WHERE relation = 'documents'::regclass AND {condition}"
        ))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| POSTGRES.query(&fleet.database, lock));
        eventually("the lock", || holders("mode = 'AccessExclusiveLock'") == "1");
        let starting = scope.spawn(|| replica.resume());
        eventually("the replica to wait", || holders("NOT granted") != "0");
        let probe = http::client(None).unwrap().get(&health).timeout(std::time::Duration::from_secs(1));
        assert!(!http::send(probe).is_ok_and(|reply| reply.status.is_success()));
        let early = scope.spawn(|| fleet.try_cli(&format!("--config {} get", admin.display())));
        fleet.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()");
        starting.join().unwrap().unwrap();
        let early = early.join().unwrap();
        assert!(!early.is_ok() || early.stdout.contains("signed"), "{early:?}");
    });
    assert_contains(&replica.cli(&["get"], "").unwrap().stdout, "signed");
}

#[test]
fn a_client_trusts_only_its_own_fleets_ca() {
    let (ours, theirs) = (Fleet::start(&[]), Fleet::start(&[]));
    let mut access = Access::read(&ours.service.admin_file()).unwrap();
    access.ca = Access::read(&theirs.service.admin_file()).unwrap().ca;
    std::fs::write(ours.service.home().join("mixed.yaml"), access.to_yaml()).unwrap();
    let output = ours.service.cli(&["--config", "mixed.yaml", "get"], "").unwrap();
    assert_eq!(output.code, Some(2));
    assert_contains(&output.stderr, "invalid peer certificate");
}
