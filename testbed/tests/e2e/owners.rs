//! An Exception for a workload belongs to that workload, whatever owner another object claims.

use crate::support::*;

const MADE_UP: &str = "11111111-2222-3333-4444-555555555555";

fn excepting(cluster: &Member, kind: &str, name: &str) -> Value {
    let scope = json!({"namespaces": [cluster.namespace], "workload": {"kind": kind, "name": name}});
    exception_to("signed", name, scope)
}

fn owned_by(object: Value, api_version: &str, kind: &str, name: &str, uid: &Value) -> Value {
    let owner =
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
    with(object, "/metadata/ownerReferences", json!([owner]))
}

fn no_pods() -> Value {
    with(requiring("false"), "/matchConstraints", matching("", "pods"))
}

#[track_caller]
fn assert_denied(answer: Answer, why: &str) {
    assert_contains(&answer.denied("no signature", "signed"), why);
}

#[test]
fn nobody_else_gets_a_deployments_exception() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "Deployment", "legacy")]));
    let deployment = workload("Deployment", "legacy", &fleet.unsigned("legacy").pinned());
    let uid = tenant.create(&deployment).admitted()["metadata"]["uid"].take();
    eventually("its Pod", || !cluster.pods_of("legacy").is_empty());
    let replica_set = cluster.get("replicasets")["items"][0]["metadata"].take();
    let replica_set_name = replica_set["name"].as_str().unwrap();

    let image = fleet.unsigned("stowaway").pinned();
    let made_up = json!(MADE_UP);
    let claims = [
        ("apps/v1", "Deployment", "legacy", &made_up, "there is no Deployment/legacy with that uid"),
        ("example.test/v1", "Deployment", "legacy", &uid, "is not in that API group"),
        ("apps/v1", "Deployment", "legacy", &uid, "Kubernetes makes no Pod for a Deployment"),
        ("apps/v1", "ReplicaSet", replica_set_name, &replica_set["uid"], "not from Kubernetes' controller"),
        ("apps/v1", "ReplicaSet", replica_set_name, &made_up, ""),
    ];
    for (api_version, kind, name, uid, why) in claims {
        assert_denied(tenant.create(&owned_by(pod(&image), api_version, kind, name, uid)), why);
    }
    for kind in ["ReplicaSet", "Job"] {
        let stowaway = owned_by(workload(kind, "stowaway", &image), "apps/v1", "Deployment", "legacy", &uid);
        assert_denied(tenant.create(&stowaway), "The exception for its owner does not count");
    }

    // The shim alone knows the difference too.
    fleet.service.stop(SIGKILL).unwrap();
    assert!(
        tenant.create(&owned_by(pod(&image), "apps/v1", "Deployment", "legacy", &uid)).denial().is_some()
    );
    tenant.kubectl("scale deployment/legacy --replicas=2").admitted();
    eventually("its second Pod", || cluster.pods_of("legacy").len() == 2);
}

#[test]
fn a_replica_set_that_was_not_judged_passes_no_exception_on_to_its_pods() {
    let fleet = Fleet::start(&[signed("enforce"), settings(json!({"workloads": "skip"}))]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "CronJob", "nightly")]));
    let cron_job = workload("CronJob", "nightly", &fleet.unsigned("nightly").pinned());
    let uid = tenant.create(&cron_job).admitted()["metadata"]["uid"].take();

    let stowaway = workload("ReplicaSet", "stowaway", &fleet.unsigned("stowaway").pinned());
    tenant.create(&owned_by(stowaway, "batch/v1", "CronJob", "nightly", &uid)).admitted();
    eventually("its Pod to be denied", || fleet.events().iter().any(|event| event["result"] == "deny"));
    assert!(cluster.pods_of("stowaway").is_empty());

    tenant.kubectl("create job by-hand --from=cronjob/nightly").admitted();
    eventually("the Pod of a Job made from the CronJob", || !cluster.pods_of("nightly").is_empty());
}

#[test]
fn a_custom_owner_is_checked_where_the_shim_may_read_it() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_with_widgets(&["--no-inventory"]);
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "Widget", "database")]));
    let uid = cluster.create(&widget("database", json!({}))).admitted()["metadata"]["uid"].take();
    let image = fleet.unsigned("database").pinned();
    let run = |api_version, uid: &Value| {
        tenant.create(&owned_by(pod(&image), api_version, "Widget", "database", uid))
    };

    run("example.test/v1", &uid).admitted();
    run("example.test/v1", &json!(MADE_UP)).admitted();
    assert_denied(run("other.test/v1", &uid), "has no such kind");

    cluster.kubectl("create role widgets --verb=get --resource=widgets").admitted();
    cluster.kubectl(&format!("create rolebinding widgets --role=widgets --user={SHIM_USER}")).admitted();
    eventually("a made-up uid to be denied", || run("example.test/v1", &json!(MADE_UP)).denial().is_some());
    run("example.test/v1", &uid).admitted();
}

#[test]
fn an_owner_that_cannot_be_looked_up_is_a_fault() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "StatefulSet", "legacy")]));
    let mut role = cluster.get("clusterrole/countersign-shim");
    role["rules"].as_array_mut().unwrap().retain(|rule| !rule.to_string().contains("statefulsets"));
    cluster.kubectl_with("replace -f -", &role).admitted();
    let may_read = format!("auth can-i get statefulsets --as={SHIM_USER}");
    eventually("the shim to lose its right", || !cluster.kubectl(&may_read).0.is_ok());

    tenant.create(&workload("StatefulSet", "legacy", &fleet.unsigned("legacy").pinned())).admitted();
    let event =
        fleet.events_up_to(&json!("legacy-0")).into_iter().find(|event| event["name"] == "legacy-0").unwrap();
    assert_eq!(
        (&event["result"], &event["findings"][0]["reason"]),
        (&json!("deny"), &json!("owner-unknown"))
    );
}

#[test]
fn a_cel_policys_exception_is_its_owners_in_both_deliveries() {
    let fleet = Fleet::start(&cel_policy("signed", no_pods(), json!({})));
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "Deployment", "legacy")]));
    let uid = tenant.create(&workload("Deployment", "legacy", "app")).admitted()["metadata"]["uid"].take();
    let assert_only_its_own_pods_run = |replicas: usize| {
        tenant.kubectl(&format!("scale deployment/legacy --replicas={replicas}")).admitted();
        eventually("its Pods", || cluster.pods_of("legacy").len() == replicas);
        let replica_set = cluster.get("replicasets")["items"][0]["metadata"].take();
        for (api_version, kind, name, uid) in [
            ("apps/v1", "Deployment", "legacy", &uid),
            ("example.test/v1", "Deployment", "legacy", &uid),
            ("apps/v1", "ReplicaSet", replica_set["name"].as_str().unwrap(), &replica_set["uid"]),
        ] {
            let answer = tenant.create(&owned_by(pod("app"), api_version, kind, name, uid));
            assert_contains(&answer.0.stderr, "denied request");
        }
    };
    assert_only_its_own_pods_run(1);

    cluster.reach(fleet.apply(&[native("signed")]));
    let waited = wait_for("its webhook to go", || (!cluster.has_policy_webhook()).then_some(()));
    assert!(waited.is_ok(), "{:?}", fleet.try_cli("get vap"));
    assert_only_its_own_pods_run(2);
    let namesake = tenant.create(&workload("ReplicaSet", "legacy-5d4f8b", "app"));
    assert_contains(&namesake.0.stderr, "this name would pass for one that Kubernetes gives");
}

#[test]
fn an_excepted_job_that_is_deleted_lets_its_pods_go() {
    let fleet = Fleet::start(&cel_policy("signed", no_pods(), json!({})));
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "Job", "legacy")]));
    tenant.create(&workload("Job", "legacy", "app")).admitted();
    eventually("its Pod", || !cluster.pods_of("legacy").is_empty());
    tenant.kubectl("delete job/legacy").admitted();
    eventually("its Pod's finalizer to go", || cluster.pods_of("legacy").is_empty());
}

#[test]
fn a_custom_owners_exception_reaches_the_pods_of_its_replica_set_in_both_deliveries() {
    let fleet = Fleet::start(&cel_policy("signed", no_pods(), json!({})));
    let cluster = fleet.join_with_controllers("prod");
    install_crd(cluster.cluster(), "example.test", "v1", "Widget");
    let tenant = Tenant::of(&cluster);
    cluster.reach(fleet.apply(&[excepting(&cluster, "Widget", "web")]));
    let uid = cluster.create(&widget("web", json!({}))).admitted()["metadata"]["uid"].take();
    let replica_set =
        owned_by(workload("ReplicaSet", "web-a1", "app"), "example.test/v1", "Widget", "web", &uid);
    tenant.create(&replica_set).admitted();
    eventually("its Pod", || cluster.pods_of("web-a1").len() == 1);

    cluster.reach(fleet.apply(&[native("signed")]));
    eventually("its webhook to go", || !cluster.has_policy_webhook());
    tenant.kubectl("scale replicaset/web-a1 --replicas=2").admitted();
    eventually("its second Pod", || cluster.pods_of("web-a1").len() == 2);
}
