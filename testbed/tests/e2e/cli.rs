//! The command line: its output and its exit codes.

use crate::support::*;

#[test]
fn a_batch_is_one_revision_or_none() {
    let fleet = Fleet::start(&[]);
    let cli = |command: &str, input: &str| {
        fleet.service.cli(&command.split(' ').collect::<Vec<_>>(), input).unwrap()
    };
    let folder = fleet.service.home().join("policies");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("a.json"), signed("warn").to_string()).unwrap();
    let settings = "apiVersion: countersign.dev/v1\nkind: ClusterSettings\nmetadata: {name: default}\nspec:\n  noMach: warn\n";
    std::fs::write(folder.join("b.yaml"), settings).unwrap();
    for command in ["lint -f policies", "apply -f policies"] {
        assert_exit(
            &cli(command, ""),
            1,
            r#"policies/b.yaml:5: error: spec.noMach: unknown field; did you mean "noMatch"?"#,
        );
    }

    std::fs::write(folder.join("b.yaml"), settings.replace("noMach", "noMatch")).unwrap();
    assert_exit(&cli("lint -f policies", ""), 0, "2 documents, 0 errors");
    assert_exit(&cli("apply -f policies --dry-run", ""), 0, "ClusterImagePolicy/signed created (dry run)");
    assert_eq!(parse(&fleet.cli("get -o json")), json!([]));
    assert_exit(
        &cli("apply -f policies", ""),
        0,
        "ClusterSettings/default created\nThe fleet is at revision 1.",
    );
    assert_exit(
        &cli("apply -f policies", ""),
        0,
        "ClusterSettings/default unchanged\nThe fleet is at revision 1.",
    );
    assert_exit(&cli("apply -f -", &fleet.cli("get -o yaml")), 0, "The fleet is at revision 1.");
    assert_eq!(parse(&fleet.cli("get cip signed -o json")), signed("warn"));

    assert_exit(
        &cli("delete policy signed", ""),
        0,
        "ClusterImagePolicy/signed deleted\nThe fleet is at revision 2.",
    );
    for command in ["delete policy signed", "get policy signed"] {
        assert_exit(&cli(command, ""), 1, r#"no ClusterImagePolicy is named "signed""#);
    }
    assert_exit(&cli("apply -f missing.yaml", ""), 2, "cannot read missing.yaml");
}

#[test]
fn clusters_are_added_once_and_listed() {
    let mut fleet = Fleet::start(&[signed("warn")]);
    let _prod = Member::join(&fleet.service, "prod", &["env=prod"], Controllers::Off);
    let add = || {
        fleet.cli("cluster add dev --out dev.yaml");
        std::fs::read_to_string(fleet.service.home().join("dev.yaml")).unwrap()
    };
    assert_eq!(add(), add());
    fleet.cli("token add enrol --role enrol --out enrol.yaml");
    for (command, code, said) in [
        ("cluster add prod --label env=dev --out prod.yaml", 1, "the cluster prod exists with other labels"),
        ("--config enrol.yaml cluster add dev --out mine.yaml", 1, "the cluster dev exists"),
        ("cluster add Test --out -", 1, r#""Test" is not valid"#),
        ("cluster add test --out dev.yaml", 1, "dev.yaml exists"),
        ("cluster add test --out missing/test.yaml", 2, "cannot write missing/test.yaml"),
    ] {
        assert_exit(&fleet.service.cli(&command.split(' ').collect::<Vec<_>>(), "").unwrap(), code, said);
    }
    let listed = || {
        let clusters = parse(&fleet.cli("cluster list -o json"));
        clusters
            .as_array()
            .unwrap()
            .iter()
            .map(|cluster| json!([cluster["name"], cluster["labels"], cluster["revision"]]))
            .collect::<Value>()
    };
    eventually("the list", || listed() == json!([["dev", {}, null], ["prod", {"env": "prod"}, 1]]));

    fleet.service.stop(SIGTERM).unwrap();
    assert_exit(
        &fleet.service.cli(&["cluster", "list"], "").unwrap(),
        2,
        "cannot reach the service at https://127.0.0.1:",
    );
}

#[test]
fn check_gives_the_services_verdict_with_no_service() {
    let (store, home) = (Store::start(), scratch_dir("check").unwrap());
    let (good, bad) = (store.signed("good"), store.unsigned("bad"));
    std::fs::write(home.path().join("app.json"), workload("CronJob", "nightly", &bad.tagged()).to_string())
        .unwrap();
    let check = |mode, arguments: &[&str]| {
        let mut command = countersign(home.path()).unwrap();
        run(
            command.args(["check", "-f", "-", &store.insecure_flag()]).args(arguments),
            &signed(mode).to_string(),
        )
        .unwrap()
    };
    assert_exit(
        &check("enforce", &[&good.tagged()]),
        0,
        &format!(
            "allow  {}\n       policy signed (enforce): passed\n         authority release: passed",
            good.pinned()
        ),
    );
    assert_exit(&check("warn", &[&bad.tagged()]), 0, "warn: no signature");
    assert_exit(&check("enforce", &[&good.tagged(), &bad.tagged()]), 1, "deny: no signature");
    assert_exit(&check("enforce", &["--resource", "app.json"]), 1, "in CronJob/nightly");
    assert_eq!(
        parse(&check("enforce", &["-o", "json", &bad.tagged()]).stdout)[0]["findings"][0]["reason"],
        "no-signature"
    );
    store.fail_with(500);
    assert_exit(&check("enforce", &[&good.tagged()]), 2, "registry unreachable");
}

#[track_caller]
fn assert_lints_clean(path: &std::path::Path) {
    let output = run(countersign(&std::env::temp_dir()).unwrap().args(["lint", "-f"]).arg(path), "").unwrap();
    assert_exit(&output, 0, "0 errors, 0 warnings");
}

#[test]
fn the_examples_are_valid() {
    assert_lints_clean(&tools::repository_root().join("examples"));
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn a_third_partys_example_is_valid() {
    assert_lints_clean(&shared_data("examples/inline-key.yaml"));
}
