//! A rollout that runs itself, wave by wave.

mod halting;
mod progress;
mod run;

use crate::support::*;

fn plan(policy: &str, waves: Value) -> Value {
    ours("Rollout", policy, json!({"waves": waves}))
}

fn in_env(name: &str) -> Value {
    json!({"matchLabels": {"env": name}})
}

/// A cluster with no controllers, whose label `env` is its name.
fn join(fleet: &Fleet, name: &str, options: &[&str]) -> Member {
    let cluster = Cluster::start(Controllers::Off).unwrap();
    Member::on(cluster, &fleet.service, name, &[&format!("env={name}")], options)
}

fn states(fleet: &Fleet) -> Vec<String> {
    let waves = fleet.json("rollout status");
    waves.as_array().unwrap().iter().map(|wave| wave["state"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn await_states(fleet: &Fleet, expected: &[&str]) {
    let waited = wait_for("the waves", || (states(fleet) == expected).then_some(()));
    assert!(
        waited.is_ok(),
        "expected {expected:?}:\n{}{}",
        fleet.cli("rollout status"),
        fleet.cli("history")
    );
}

#[track_caller]
fn await_status(fleet: &Fleet, part: &str) {
    wait_for("the status", || fleet.cli("rollout status").contains(part).then_some(())).ok();
    assert_contains(&fleet.cli("rollout status"), part);
}

/// Each as `ACTOR ACTION`, the first one first.
fn steps(fleet: &Fleet) -> Vec<String> {
    let line =
        |entry: &Value| format!("{} {}", entry["actor"].as_str().unwrap(), entry["action"].as_str().unwrap());
    let lines = fleet.json("audit").as_array().unwrap().iter().rev().map(line).collect::<Vec<_>>();
    lines.into_iter().filter(|line| line.contains(" rollout ")).collect()
}

#[track_caller]
fn await_told(receiver: &Receiver, part: &str) {
    wait_for("a message", || json!(receiver.taken()).to_string().contains(part).then_some(())).ok();
    assert_contains(&json!(receiver.taken()).to_string(), part);
}
