//! Nothing is lost: not to a command, a full disk, a wrong clock, a stuck lock or a large fleet.

mod clocks;
mod locks;
mod removed_cluster;
mod spool;
mod summary;

use countersign_client::{Access, Connection};

use crate::support::*;

/// A fleet in which the policy `banned` denies every image.
fn fleet_that_denies() -> Fleet {
    Fleet::start(&[policy("banned", "enforce", "**", always("fail"))])
}

/// Joins a cluster in which the user `tenant` has only `edit`.
fn join_with_tenant(fleet: &Fleet, name: &str) -> Member {
    let member = fleet.join(name);
    Tenant::of(&member);
    member
}

fn run_as_tenant(member: &Member, image: &str) -> Answer {
    member.kubectl_with("create --as tenant --validate=false -o json -f -", &pod(image))
}

/// Has the tenant try so many Pods, each of which must be denied.
#[track_caller]
fn deny_pods(member: &Member, count: usize) {
    let pods: Vec<Value> = (0..count).map(|_| pod("app")).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": pods});
    let said = member.kubectl_with("create --as tenant --validate=false -f -", &list).0.stderr;
    assert_eq!(said.matches("denied the request").count(), count, "{said}");
}

#[track_caller]
fn await_events(fleet: &Fleet, count: usize) {
    let waited = wait_for("the events", || (fleet.events().len() == count).then_some(()));
    assert!(waited.is_ok(), "expected {count} events, found {}", fleet.events().len());
}

/// Adds a cluster, for a test that plays its shim.
fn connect_as_shim(fleet: &Fleet, name: &str) -> Connection {
    fleet.cli(&format!("cluster add {name} --out {name}.yaml"));
    connect(&fleet.service.home().join(format!("{name}.yaml")))
}

fn connect(config: &std::path::Path) -> Connection {
    let access = Access::read(config).unwrap();
    block_on(async { access.connect().unwrap() })
}

fn block_on<T>(call: impl Future<Output = T>) -> T {
    http::runtime().unwrap().block_on(call)
}

/// What `doctor` says of a subject, or null.
fn diagnosis(fleet: &Fleet, subject: &str) -> Value {
    let checks = fleet.json("doctor");
    checks.as_array().unwrap().iter().find(|check| check["subject"] == subject).cloned().unwrap_or_default()
}
