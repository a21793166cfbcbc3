//! A CEL policy stays enforced while its delivery changes, and whatever its exceptions.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const NO_BAD_KEY: &str = "!has(object.data) || !('bad' in object.data)";
/// The service evaluates this, and an API server refuses a list of mixed types.
const MIXED_LIST: &str = "!has(object.data) || object.data.all(k, !(k in ['bad', 1]))";

fn keys(expression: &str, action: &str) -> [Value; 2] {
    let policy = with(requiring(expression), "/matchConstraints", matching("", "configmaps"));
    let not_default = json!({"namespaceSelector": {"matchLabels": {"judged": "yes"}}});
    cel_policy("keys", policy, json!({"validationActions": [action], "matchResources": not_default}))
}

fn bad(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"bad": ""}})
}

fn join(fleet: &Fleet) -> Member {
    let cluster = fleet.join_with_widgets(&[]);
    cluster.kubectl(&format!("label namespace {} judged=yes", cluster.namespace)).admitted();
    cluster
}

/// Has a tenant offer bad objects without a pause, and asserts that each one is denied.
fn assert_no_gap(cluster: &Member, tenant: &Tenant, meanwhile: impl FnOnce()) {
    let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", cluster.namespace);
    let is_done = AtomicBool::new(false);
    let statuses = std::thread::scope(|scope| {
        let offers = scope.spawn(|| {
            let mut statuses = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                statuses.push(tenant.post(&path, &bad("offer")));
            }
            statuses
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        is_done.store(true, Ordering::Relaxed);
        let statuses = offers.join().unwrap();
        let admitted = statuses.iter().filter(|status| **status == 201).count();
        assert_eq!(admitted, 0, "of {} offers", statuses.len());
        outcome.unwrap();
        statuses
    });
    assert!(!statuses.is_empty() && statuses.iter().all(|status| *status == 422), "{statuses:?}");
}

fn is_installed(cluster: &Member) -> bool {
    cluster.kubectl("get validatingadmissionpolicybinding/keys").0.is_ok()
}

#[test]
fn no_bad_object_gets_in_while_the_delivery_changes_either_way() {
    let fleet = Fleet::start(&keys(NO_BAD_KEY, "Deny"));
    let cluster = join(&fleet);
    let tenant = Tenant::of(&cluster);
    await_answer(&cluster, &bad("probe"), "denied request");
    assert_no_gap(&cluster, &tenant, || {
        fleet.apply(&[native("keys")]);
        eventually("the API server to take over", || is_installed(&cluster) && !cluster.has_policy_webhook());
        await_answer(&cluster, &bad("probe"), "is invalid: : ValidatingAdmissionPolicy");
        fleet.cli("delete rollout keys");
        eventually("the webhook to take over", || !is_installed(&cluster) && cluster.has_policy_webhook());
        await_answer(&cluster, &bad("probe"), "policies.countersign.dev\" denied the request");
    });
}

#[test]
fn a_policy_that_the_cluster_refuses_keeps_its_webhook_and_fails_doctor() {
    let fleet = Fleet::start(&[]);
    let cluster = join(&fleet);
    let tenant = Tenant::of(&cluster);
    tenant.create(&bad("old")).admitted();
    fleet.apply(&keys(MIXED_LIST, "Deny"));
    await_answer(&cluster, &bad("probe"), "denied request");
    fleet.await_failing(&["prod/old"]);
    assert_no_gap(&cluster, &tenant, || {
        fleet.apply(&[native("keys")]);
        eventually("the refusal to be known", || fleet.try_cli("get vap").stderr.contains("keys in prod"));
        assert_exit(&fleet.try_cli("doctor"), 1, "the cluster prod refuses it");
    });
    assert_contains(&fleet.cli("get vap"), "installed in 0 of 1 clusters");
    let modes = || {
        let views = ["readiness", "results", "findings"];
        views.map(|view| {
            fleet.sql(&format!("SELECT DISTINCT mode FROM reporting.{view} WHERE policy = 'keys'"))
        })
    };
    assert_eq!(modes(), ["refused"; 3]);
    assert_eq!(fleet.json("findings")[0]["mode"], "refused");
    let page = fleet.open("/cluster?name=prod", &fleet.cookie_of(None)).text();
    assert!(page.contains(">refused<") && !page.contains(">enforce<"), "{page}");

    assert_no_gap(&cluster, &tenant, || {
        fleet.apply(&keys(NO_BAD_KEY, "Deny"));
        eventually("the mended policy to take over", || {
            is_installed(&cluster) && !cluster.has_policy_webhook()
        });
    });
    assert_eq!(modes(), ["enforce"; 3]);
    assert_exit(&fleet.try_cli("doctor"), 0, "");
}

#[test]
fn a_change_of_delivery_that_no_webhook_could_cover_is_refused() {
    let fleet = Fleet::start(&keys(NO_BAD_KEY, "Deny"));
    let [policy, _] = keys("authorizer.path('/a').check('get').allowed()", "Deny");
    let native_only = with(policy, "/spec/background", false.into());
    assert_exit(&fleet.try_apply(&[native_only.clone(), native("keys")]), 1, "change the delivery first");
    fleet.apply(&[native("keys")]);
    fleet.apply(&[native_only]);
}

#[test]
fn it_enforces_with_300_grandfathered_workloads_and_with_5000_exceptions() {
    let fleet = Fleet::start(&[]);
    let cluster = join(&fleet);
    let tenant = Tenant::of(&cluster);
    let path = format!("/api/v1/namespaces/{}/configmaps", cluster.namespace);
    let name = |number: u32| format!("settings-of-a-workload-with-quite-a-long-name-{number}");
    for number in 0..300 {
        assert_eq!(tenant.post(&path, &bad(&name(number))), 201);
    }
    fleet.apply(&[&keys(NO_BAD_KEY, "Warn")[..], &[native("keys")]].concat());
    await_answer(&cluster, &bad("new"), "Warning");
    eventually("the promotion", || fleet.try_cli("promote keys --grandfather 7d").is_ok());
    let assert_native_enforcement = |excepted: Value| {
        let waited = wait_for("the API server to enforce it", || {
            let said = cluster.kubectl_with("apply --dry-run=server -f -", &excepted).0;
            (said.is_ok() && !said.stderr.contains("keys") && !cluster.has_policy_webhook()).then_some(())
        });
        assert!(waited.is_ok(), "{:?}", fleet.try_cli("get vap"));
        await_answer(&cluster, &bad("new"), "is invalid: : ValidatingAdmissionPolicy");
        assert!(!tenant.create(&bad("new")).0.is_ok());
        assert_contains(&fleet.cli("get vap"), "installed in 1 of 1 clusters");
    };
    assert_native_enforcement(bad(&name(299)));
    assert_eq!(fleet.sql("SELECT count(*) FROM reporting.exceptions"), "300");

    let more = (300..5000).map(|number| {
        let scope = json!({"namespaces": [cluster.namespace], "workload": {"kind": "ConfigMap", "name": name(number)}});
        exception_to("keys", &format!("old-{number}"), scope)
    });
    fleet.apply(&Vec::from_iter(more));
    assert_native_enforcement(bad(&name(4999)));
}

#[test]
fn a_refused_version_that_no_webhook_can_serve_leaves_the_last_one_in_force() {
    let native_only = |expression: &str, binding: &str| {
        let [policy, bound] =
            keys(&format!("{expression} || authorizer.path('/a').check('get').allowed()"), "Deny");
        vec![
            with(policy, "/spec/background", false.into()),
            with(bound, "/metadata/name", binding.into()),
            native("keys"),
        ]
    };
    let apply = |fleet: &Fleet, documents: Vec<Value>| {
        let arguments = ["apply", "--owner=git", "--prune", "--force", "-f", "-"];
        fleet.service.cli(&arguments, &json!(documents).to_string()).unwrap().ok().unwrap();
    };
    let fleet = Fleet::start(&[]);
    let cluster = join(&fleet);
    let tenant = Tenant::of(&cluster);
    apply(&fleet, native_only(NO_BAD_KEY, "keys"));
    eventually("the denials to begin", || {
        let answer = cluster.kubectl_with("create --as=tenant --dry-run=server -f -", &bad("probe"));
        answer.0.stderr.contains("denied request")
    });
    assert_no_gap(&cluster, &tenant, || {
        apply(&fleet, native_only(MIXED_LIST, "renamed"));
        eventually("the refusal to be known", || fleet.try_cli("get vap").stderr.contains("keys in prod"));
    });
    assert!(is_installed(&cluster));
}
