//! The service by itself: its database, its replicas and who may call it.

use std::os::unix::fs::PermissionsExt as _;
use std::process::Command;

use countersign_proto::Access;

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
fn every_call_needs_a_token_of_the_right_role_and_tokens_are_stored_hashed() {
    let fleet = Fleet::start(&[]);
    let home = fleet.service.home();
    fleet.cli("cluster add prod --out join.yaml");
    let [admin, cluster] =
        [fleet.service.admin_file(), home.join("join.yaml")].map(|file| Access::read(&file).unwrap());
    std::fs::write(home.join("ca.pem"), &admin.ca).unwrap();
    let grpcurl = |token: &str, arguments: &[&str]| {
        let mut command = Command::new(tools::find("grpcurl").unwrap());
        command.env_clear().current_dir(home).args(["-cacert", "ca.pem", "-max-time", "3"]);
        if !token.is_empty() {
            command.args(["-H", &format!("authorization: Bearer {token}")]);
        }
        let output = run(command.arg(fleet.service.address.to_string()).args(arguments), "").unwrap();
        output.stdout + &output.stderr
    };
    assert_contains(&grpcurl("", &["grpc.health.v1.Health/Check"]), "SERVING");

    // Reflection finds the calls, so a new one is covered too.
    let services = grpcurl("", &["list"]);
    let calls: String = services
        .lines()
        .filter(|name| name.starts_with("countersign."))
        .map(|name| grpcurl("", &["list", name]))
        .collect();
    assert!(calls.lines().count() >= 9, "{calls}");
    for call in calls.lines() {
        let (right, wrong) =
            if call.contains(".AdmissionService.") { (&cluster, &admin) } else { (&admin, &cluster) };
        assert_contains(&grpcurl("", &[call]), "Unauthenticated");
        assert_contains(&grpcurl("countersign_guess", &[call]), "Unauthenticated");
        assert_contains(&grpcurl(&wrong.token, &[call]), "PermissionDenied");
        let reply = grpcurl(&right.token, &[call]);
        assert!(!reply.contains("Unauthenticated") && !reply.contains("PermissionDenied"), "{call}: {reply}");
    }

    let stored = POSTGRES.dump(&fleet.database).unwrap() + &fleet.service.process().unwrap().log();
    assert!(!stored.contains(&admin.token) && !stored.contains(&cluster.token));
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
