//! A team hears when its exception ends.

use super::*;

#[test]
fn admission_findings_and_the_policy_report_say_when_an_exception_ends() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = join_reporting(&fleet);
    install_crd(cluster.cluster(), "wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    cluster.kubectl(&format!("label namespace {} team=shop", cluster.namespace)).admitted();
    let image = fleet.unsigned("app").tagged();
    let ending_in = |name: &str, days: i64| {
        let scope =
            json!({"namespaces": [cluster.namespace], "workload": {"kind": "Deployment", "name": name}});
        with(
            exception_to("signed", name, scope),
            "/spec/expires",
            json!(format!("{:.0}", hours_ago(-24 * days))),
        )
    };
    for name in ["old", "soon", "late"] {
        cluster.create(&workload("Deployment", name, &image)).warned("no signature", "signed");
    }
    fleet.apply(&[ending_in("soon", 13), ending_in("late", 15)]);
    fleet.await_failing(&["prod/old"]);
    cluster.reach(fleet.json("promote signed --grandfather 90d")["revision"].as_u64().unwrap());
    fleet.await_failing(&[]);

    let findings = fleet.json("findings --state excepted");
    let end_of = |name: &str| {
        let finding = findings.as_array().unwrap().iter().find(|finding| finding["name"] == name).unwrap();
        let end = finding["exceptionEnds"].as_str().unwrap();
        assert_contains(finding["message"].as_str().unwrap(), end);
        end.to_owned()
    };
    for (name, is_told) in [("old", true), ("soon", true), ("late", false)] {
        let answer = cluster.kubectl(&format!("rollout restart deployment/{name}"));
        let opening = format!("exception ends {}: no signature", end_of(name));
        assert!(answer.0.is_ok(), "{}", answer.0.stderr);
        assert_eq!(
            Vec::from_iter(answer.warnings().iter().map(|warning| warning.starts_with(&opening))),
            vec![true; is_told.into()]
        );
    }
    let allowed = || fleet.events().iter().filter(|event| event["result"] == "allow").count();
    eventually("three events that allow", || allowed() == 3);

    let report = || cluster.get("policyreports")["items"].get(0).cloned().unwrap_or_default();
    eventually("the report", || {
        report()["results"].as_array().is_some_and(|results| results.len() == 2)
            && report()["summary"]["fail"] == 0
            && report()["results"][0]["message"].as_str().unwrap().contains(&end_of("old"))
    });
    assert_contains(report()["results"][1]["message"].as_str().unwrap(), &end_of("soon"));

    let soon = fleet.json("exceptions --team shop")[0].take();
    let namespace = &cluster.namespace;
    assert_eq!(
        json!([soon["name"], soon["scope"], soon["teams"], soon["workloads"]]),
        json!([
            "soon",
            format!("namespaces={namespace} workload=Deployment/soon"),
            ["shop"],
            [format!("prod/{namespace}/Deployment/soon")]
        ])
    );
    for (filter, slip) in [
        ("--team shpo", "the team \"shpo\""),
        ("-n nowhere", "the namespace \"nowhere\""),
        ("--policy sign", "no policy is named"),
    ] {
        for command in ["exceptions", "findings", "events"] {
            assert_exit(&fleet.try_cli(&format!("{command} {filter}")), 0, slip);
        }
    }
}
