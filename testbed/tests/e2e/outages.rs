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
