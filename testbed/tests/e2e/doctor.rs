//! `doctor`.

use crate::support::*;

/// Each as `STATUS AREA SUBJECT`, and the exit code. Whatever is not well must have a fix.
fn doctor(fleet: &Fleet) -> (Vec<String>, Option<i32>) {
    let output = fleet.try_cli("doctor -o json");
    let line = |check: &Value| {
        assert_eq!(check["status"] == "ok", check["fix"] == "", "{check}");
        ["status", "area", "subject"].map(|field| check[field].as_str().unwrap()).join(" ")
    };
    (parse(&output.stdout).as_array().unwrap().iter().map(line).collect(), output.code)
}

#[track_caller]
fn assert_finds(fleet: &Fleet, line: &str, code: i32) {
    let found =
        wait_for(line, || Some(doctor(fleet)).filter(|(lines, _)| lines.iter().any(|found| found == line)));
    assert_eq!(found.unwrap_or_else(|_| panic!("expected {line:?} in {:#?}", doctor(fleet))).1, Some(code));
}

#[test]
fn it_finds_each_part_that_is_not_well() {
    let mut postgres = Postgres::start().unwrap();
    let mut fleet = Fleet::start_on(postgres.new_database().unwrap(), &[], &[]);
    let registry = fleet.proxy.address;
    fleet.apply(&[policy("signed", "warn", &format!("{registry}/**"), key(&RELEASE))]);
    let mut member = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    assert_finds(&fleet, "ok cluster prod", 0);
    let (lines, _) = doctor(&fleet);
    assert!(lines.len() == 7 && lines.iter().all(|line| line.starts_with("ok ")), "{lines:#?}");

    fleet.cli("cluster add idle --out idle.yaml");
    assert_finds(&fleet, "warn cluster idle", 0);
    fleet.fail_with(503);
    assert_finds(&fleet, &format!("fail registry {registry}"), 1);
    fleet.fail_with(401);
    drop(member.create(&workload("Deployment", "web", &fleet.unsigned("app").tagged())));
    assert_finds(&fleet, &format!("warn registry {registry}"), 0);

    member.shim.stop(SIGTERM).unwrap();
    postgres.query(&fleet.database, "UPDATE clusters SET shim_version = '99.0.0'").unwrap();
    assert_contains(&fleet.cli("doctor"), "fix: Upgrade the service");
    postgres
        .query(&fleet.database, "UPDATE clusters SET last_seen = last_seen - interval '5 minutes'")
        .unwrap();
    assert_finds(&fleet, "fail cluster prod", 1);
    postgres.stop();
    assert_finds(&fleet, "fail database Postgres", 1);
    fleet.service.stop(SIGTERM).unwrap();
    assert_exit(&fleet.try_cli("doctor"), 2, "See that the service runs");
}
