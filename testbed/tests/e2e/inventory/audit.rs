//! `audit`, `history REVISION`, the filters of `events`, and past exceptions.

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, Finding, Outcome};

use super::*;

#[test]
fn every_change_is_listed_with_its_author_and_message() {
    let fleet = Fleet::start(&[]);
    fleet.cli("token add dana --role admin --out dana.yaml -m hired");
    std::fs::write(fleet.service.home().join("policy.json"), signed("warn").to_string()).unwrap();
    let digest = format!("sha256:{}", "0".repeat(64));
    for command in [
        "apply -f policy.json",
        "apply -f policy.json --owner git",
        "promote signed",
        "demote signed",
        "rollback 1",
        &format!("revoke --digest {digest}"),
        "delete policy signed",
        "cluster add prod --label env=prod --out prod.yaml",
        "cluster label prod tier=1",
        "cluster rotate prod --out prod.yaml",
        "cluster remove prod",
        "token add ci --role viewer --out ci.yaml",
        "token rotate ci --out ci.yaml",
        "token revoke ci",
    ] {
        fleet.cli(&format!(
            "{command} --config dana.yaml --message why-{}",
            command.split(' ').next().unwrap()
        ));
    }
    fleet.cli("apply -f policy.json --dry-run -m never");
    assert_eq!(fleet.try_cli("token revoke nobody -m never").code, Some(1));

    let audit = fleet.json("audit");
    let line = |entry: &Value| {
        ["actor", "action", "subject", "message"].map(|field| entry[field].as_str().unwrap()).join("|")
    };
    let mut lines: Vec<String> = list(&audit).iter().rev().map(line).collect();
    assert!(lines.remove(7).starts_with("dana|revoke|Revocation/revoked-"));
    let expected = [
        "(service)|token add|admin|",
        "admin|token add|dana (admin)|hired",
        "dana|apply|ClusterImagePolicy/signed|why-apply",
        "dana|set owner|ClusterImagePolicy/signed (git)|why-apply",
        "dana|promote signed|Rollout/signed|why-promote",
        "dana|demote signed|Rollout/signed|why-demote",
        "dana|rollback 1|Rollout/signed|why-rollback",
        "dana|delete|ClusterImagePolicy/signed|why-delete",
        "dana|cluster add|prod (env=prod)|why-cluster",
        "dana|token add|cluster/prod (cluster)|why-cluster",
        "dana|cluster label|prod (env=prod,tier=1)|why-cluster",
        "dana|cluster rotate|cluster/prod (cluster)|why-cluster",
        "dana|cluster remove|prod|why-cluster",
        "dana|token add|ci (viewer)|why-token",
        "dana|token rotate|ci (viewer)|why-token",
        "dana|token revoke|ci|why-token",
    ];
    // A rollback also gives each document the owner that it had.
    lines.retain(|line| !(line.contains("set owner") && line.ends_with("why-rollback")));
    assert_eq!(lines, expected);
    let since = audit[2]["time"].as_str().unwrap();
    assert_eq!(
        texts(&fleet.json(&format!("audit --since {since}")), "action"),
        ["token revoke", "token rotate", "token add"]
    );
}

#[test]
fn a_revision_shows_its_diff_and_a_message_stays_text() {
    let fleet = Fleet::start(&[signed("warn"), secret("login", json!({"password": "hunter2"}))]);
    let message = "=1+1, \"für\" Ops\n\u{1b}[2Jnext line'; --";
    let documents = [signed("enforce"), secret("login", json!({"password": "hunter3"}))];
    fleet.apply_with(&["--message", message], &documents).ok().unwrap();

    let shown = fleet.cli("history 2");
    for part in ["Revision 2: apply by admin", "-  mode: warn", "+  mode: enforce", "Secret/login configured"]
    {
        assert_contains(&shown, part);
    }
    let all = [1, 2].map(|number| fleet.cli(&format!("history {number} -o json"))).concat();
    assert!(
        !all.contains("hunter") && !all.contains(&base64("hunter2")) && !shown.contains('\u{1b}'),
        "{all}"
    );
    assert_eq!(
        (&fleet.json("audit")[0]["message"], &fleet.json("history")[0]["message"]),
        (&json!(message), &json!(message))
    );
    assert_contains(&fleet.cli("audit -o csv --limit 1"), "\"'=1+1, \"\"für\"\" Ops  [2Jnext line'; --\"");
    assert_exit(&fleet.try_cli("history 9"), 1, "there is no revision 9");
    assert_exit(&fleet.apply_with(&["-m", &"x".repeat(2001)], &documents), 2, "up to 2000 bytes");

    fleet.cli("delete secret login --purge");
    assert_contains(&fleet.cli("history 2"), "Secret/login configured");
}

#[test]
fn events_are_found_by_time_result_reason_name_and_image() {
    let fleet = Fleet::start(&[]);
    let event = |name: &str, hours, outcome: Outcome, findings: &[(&str, &str)]| {
        let finding = |(reason, image): &(&str, &str)| Finding {
            reason: (*reason).into(),
            image: (*image).into(),
            ..Finding::default()
        };
        Event {
            id: name.into(),
            time: Some(to_timestamp(hours_ago(hours))),
            name: format!("{name}-x7k2p"),
            workload_name: format!("owner-of-{name}"),
            outcome: outcome.into(),
            findings: findings.iter().map(finding).collect(),
            ..Event::default()
        }
    };
    Reporter::join(&fleet, "prod").report(vec![
        event(
            "web",
            1,
            Outcome::Deny,
            &[("no-signature", "r.test/web:v1"), ("wrong-key", "r.test/proxy:v1")],
        ),
        event("api", 48, Outcome::Warn, &[("wrong-key", "r.test/web:v2")]),
        event("job", 120, Outcome::Warn, &[("no-signature", "r.test/job_1:v1")]),
    ]);
    for (flags, expected) in [
        ("--since 24h".to_owned(), "web"),
        (format!("--since {0} --until {0}", day(2)), "api"),
        ("--until 72h".to_owned(), "job"),
        ("--result warn".to_owned(), "api job"),
        ("--reason wrong-key".to_owned(), "web api"),
        ("--reason wrong-key --image r.test/WEB".to_owned(), "api"),
        ("--image _".to_owned(), "job"),
        ("--name of-API".to_owned(), "api"),
        ("--name b-x7".to_owned(), "web job"),
        ("--result break-glass".to_owned(), ""),
    ] {
        assert_eq!(texts(&fleet.json(&format!("events {flags}")), "id").join(" "), expected, "{flags}");
    }
    assert_exit(&fleet.try_cli("events --reason unsigned"), 0, "is no reason");
    assert_exit(&fleet.try_cli("events --since 03/01/2027"), 2, "write a day such as");
}

#[test]
fn exceptions_that_have_ended_are_listed_with_how() {
    let scope = |namespace: &str| json!({"namespaces": [namespace]});
    let kept = exception_to("signed", "kept", scope("shop"));
    let fleet =
        Fleet::start(&[signed("warn"), kept.clone(), exception_to("signed", "dropped", scope("till"))]);
    let soon = format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3));
    fleet.apply(&[with(exception_to("signed", "brief", scope("shop")), "/spec/expires", soon.into())]);
    fleet.apply(&[with(kept, "/spec/reason", "Longer".into())]);
    fleet.cli("delete exception dropped");

    let past = |flags: &str| {
        let listed = fleet.json(&format!("exceptions --past{flags}"));
        BTreeSet::from_iter(
            texts(&listed, "name")
                .into_iter()
                .zip(texts(&listed, "status"))
                .map(|(name, status)| format!("{name} {status}")),
        )
    };
    eventually("one to expire", || past("").len() == 3);
    assert_eq!(Vec::from_iter(past("")), ["brief expired", "dropped deleted", "kept replaced"]);
    assert_eq!(Vec::from_iter(past(" -n till")), ["dropped deleted"]);
}
