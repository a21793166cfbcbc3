//! Postgres behind the real PgBouncer, through a failover, and with a private CA.

use std::net::SocketAddr;
use std::time::Duration;

use crate::support::*;

fn by_way_of(url: &str, postgres: &Postgres, address: SocketAddr) -> String {
    url.replace(&postgres.address.to_string(), &address.to_string())
}

/// Starts the service, and returns what it said when it ended.
fn fail_to_start(url: &str) -> Output {
    let home = scratch_dir("service").unwrap();
    let mut command = countersign(home.path()).unwrap();
    command.args(["serve", "--database-url", url]);
    command.args(["listen", "http-listen"].map(|flag| format!("--{flag}={}", free_address().unwrap())));
    run(&mut command, "").unwrap()
}

fn works_behind_pgbouncer(mode: &str) {
    let pooler = PgBouncer::start(&POSTGRES, mode).unwrap();
    let url = by_way_of(&POSTGRES.new_database().unwrap(), &POSTGRES, pooler.address);
    let fleet = Fleet::start_on(url, &[], &[signed("warn")]);
    let other = fleet.another_replica();
    let cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    cluster.create(&workload("Deployment", "good", &fleet.signed("good").tagged())).admitted();
    cluster
        .create(&workload("Deployment", "bad", &fleet.unsigned("bad").tagged()))
        .warned("no signature", "signed");
    fleet.await_failing(&["prod/bad"]);
    fleet.events_up_to(&json!("bad"));

    // Many at once, so that their statements meet in the pooler's sessions.
    std::thread::scope(|scope| {
        for command in
            ["findings", "adoption", "events", "exceptions", "history", "doctor", "rescan", "rollback 1"]
        {
            scope.spawn(|| (0..3).for_each(|_| drop(fleet.cli(command))));
        }
    });
    let revision = fleet.json("promote signed --grandfather 1d")["revision"].as_u64().unwrap();
    eventually("the other replica to follow", || {
        other.metric("countersign_revision", &[]).unwrap() == revision
    });

    for replica in [&fleet.service, &other] {
        let log = replica.process().unwrap().log();
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    }
    let left_behind =
        "SELECT current_setting('statement_timeout'), (SELECT count(*) FROM pg_prepared_statements)";
    assert_eq!(fleet.sql(left_behind), "0|0");
}

#[test]
fn it_works_behind_pgbouncer_in_transaction_mode() {
    works_behind_pgbouncer("transaction");
}

#[test]
fn it_works_behind_pgbouncer_in_session_mode() {
    works_behind_pgbouncer("session");
}

#[test]
fn a_pooler_that_cannot_serve_gets_an_error_that_says_what_to_change() {
    let pooler = PgBouncer::start(&POSTGRES, "statement").unwrap();
    let url = by_way_of(&POSTGRES.new_database().unwrap(), &POSTGRES, pooler.address);
    assert_exit(&fail_to_start(&url), 2, "set its pool_mode to transaction or session");
}

#[test]
fn writes_go_on_after_a_failover_that_leaves_the_old_connections_open() {
    let old = Postgres::start().unwrap();
    let name = Forward::start(free_address().unwrap(), old.address).unwrap();
    let url = old.new_database().unwrap();
    let fleet = Fleet::start_on(by_way_of(&url, &old, name.address), &[], &[signed("warn")]);

    let new = old.copy().unwrap();
    old.query(&url, "ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()").unwrap();
    name.send_new_connections_to(new.address);
    eventually("a write to work", || fleet.try_apply(&[signed("enforce")]).is_ok());
    assert_eq!(new.query(&by_way_of(&url, &old, new.address), "SELECT revision FROM fleet").unwrap(), "2");
}

#[test]
fn verify_full_trusts_the_systems_cas_and_the_one_in_the_url() {
    let mut postgres = Postgres::start().unwrap();
    postgres.serve_tls(&WEB_CA.issue(vec!["127.0.0.1".into()], Duration::from_secs(3600)).unwrap()).unwrap();
    let url = postgres.new_database().unwrap() + "?sslmode=verify-full";
    let folder = scratch_dir("ca").unwrap();
    let ca = folder.path().join("ca.pem").display().to_string();
    std::fs::write(&ca, &WEB_CA.certificate).unwrap();

    assert_exit(&fail_to_start(&url), 2, "UnknownIssuer");
    let mut service = Service::start(&[&format!("--database-url={url}&sslrootcert={ca}")], None).unwrap();
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'countersign'";
    let is_encrypted = || postgres.query(&format!("{url}&sslrootcert={ca}"), encrypted).unwrap() == "t";
    assert!(is_encrypted());
    for url in [url.clone(), format!("{url}&sslrootcert=system")] {
        service.restart_with(&[&format!("--database-url={url}")], &[("SSL_CERT_FILE", &ca)]).unwrap();
        assert!(is_encrypted(), "{url}");
    }
}
