//! What `apply`, `rollback`, `lint` and `doctor` say of an Exception's reach.

use crate::support::*;

fn legacy() -> Value {
    json!({"kind": "Deployment", "name": "legacy"})
}

#[test]
fn one_that_anyone_could_use_is_refused_with_the_way_to_narrow_it() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let whole =
        "this covers the whole policy signed; name clusters, namespaces or images, or switch the policy off";
    let anywhere = "any namespace could use this, with a Deployment named legacy; list the workload's own";
    for (scope, said) in [
        (json!({"workload": legacy()}), anywhere),
        (json!({"workload": legacy(), "clusters": ["prod"], "namespaces": ["shop", "*"]}), anywhere),
        (json!({"clusterSelector": {}}), whole),
        (json!({"namespaces": ["*"]}), whole),
        (json!({"images": ["**"]}), whole),
        (json!({"images": ["127.0.0.1:*/**"], "namespaces": ["**"]}), whole),
        (
            json!({"clusterSelector": {"matchExpressions": [{"key": "countersign.dev/cluster", "operator": "Exists"}]}}),
            whole,
        ),
    ] {
        let documents = [signed("enforce"), exception_to("signed", "wide", scope)];
        assert_exit(&fleet.try_apply(&documents), 1, said);
        assert_exit(
            &fleet.service.cli(&["lint", "-f", "-"], &json!(documents).to_string()).unwrap(),
            0,
            said,
        );
    }
    assert_exit(&fleet.try_cli("get exception wide"), 1, "no Exception is named");

    let roles = json!({"matchConstraints": matching("rbac.authorization.k8s.io", "clusterroles"), "validations": [{"expression": "false"}]});
    fleet.apply(&cel_policy("roles", roles, json!({})));
    fleet.apply(&[
        exception_to("signed", "a", json!({"workload": legacy(), "namespaces": ["shop-*"]})),
        exception_to("signed", "b", json!({"clusters": ["prod"]})),
        exception_to("signed", "c", json!({"images": ["127.0.0.1:*/vendor/**"]})),
        exception_to("roles", "d", json!({"workload": {"kind": "ClusterRole", "name": "legacy"}})),
    ]);
}

#[test]
fn a_stored_one_keeps_its_effect_through_apply_and_rollback_with_a_warning() {
    let narrow = exception_to("signed", "wide", json!({"namespaces": ["shop"]}));
    let wide = with(narrow.clone(), "/spec/namespaces", json!(["*"]));
    let mut fleet = Fleet::start(&[signed("enforce"), narrow]);
    // The first release accepted it.
    fleet.service.stop(SIGTERM).unwrap();
    fleet.sql(&format!("UPDATE documents SET body = $${wide}$$ WHERE kind = 'Exception'"));
    fleet.service.resume().unwrap();
    let cluster = fleet.join("prod");
    let (tenant, image) = (Tenant::of(&cluster), fleet.unsigned("app").pinned());
    tenant.run(&image).admitted();

    let warning = "It stays in effect, but a new one like it is refused";
    assert_exit(&fleet.try_apply(&[signed("enforce"), wide.clone()]), 0, warning);
    let extended = with(wide.clone(), "/spec/expires", "2099-01-01".into());
    assert_exit(&fleet.try_apply(&[extended]), 1, "this covers the whole policy");
    let listed =
        fleet.json("doctor").as_array().unwrap().iter().find(|check| check["area"] == "exception").cloned();
    assert_eq!(
        listed.map(|check| [check["status"].clone(), check["subject"].clone()]).unwrap(),
        ["warn", "wide"]
    );

    fleet.cli("delete exception wide");
    eventually("the denials to begin", || tenant.run(&image).denial().is_some());
    assert_exit(&fleet.try_cli("rollback 1"), 0, warning);
    eventually("the exception to hold again", || tenant.run(&image).0.is_ok());
}

#[test]
fn one_that_matches_nothing_is_applied_with_a_warning() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster =
        Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &["env=prod"], &[]);
    let image = fleet.unsigned("app");
    drop(cluster.create(&workload("Deployment", "legacy", &image.tagged())));
    fleet.await_failing(&["prod/legacy"]);

    let here = json!([cluster.namespace]);
    let (no_cluster, no_workload) = ("this matches no cluster", "this matches no workload");
    for (scope, said) in [
        (json!({"namespaces": here, "workload": legacy(), "clusters": ["prod"]}), ""),
        (json!({"namespaces": ["test-*"]}), ""),
        (json!({"images": [format!("{}/app:*", image.host)]}), ""),
        (json!({"images": [format!("{}/app@{}", image.host, image.digest)]}), ""),
        (json!({"clusters": ["prdo"]}), no_cluster),
        (json!({"clusterSelector": {"matchLabels": {"env": "prdo"}}}), no_cluster),
        (json!({"namespaces": ["tset-*"]}), no_workload),
        (json!({"namespaces": here, "workload": {"kind": "Deployment", "name": "legcay"}}), no_workload),
        (json!({"namespaces": here, "workload": {"kind": "deployment", "name": "legacy"}}), no_workload),
        (json!({"namespaces": here, "images": [format!("{}/other**", image.host)]}), no_workload),
    ] {
        let output = fleet.try_apply(&[exception_to("signed", "old", scope.clone())]);
        assert_exit(&output, 0, said);
        assert_eq!(output.stderr.contains("this matches no"), !said.is_empty(), "{scope}: {output:?}");
    }
}
