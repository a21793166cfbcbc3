//! Every way to look at adoption gives the same figures, and they are right.

use std::collections::{BTreeMap, BTreeSet};

use countersign_client::Access;
use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, Finding, Outcome};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::grafana;
use crate::support::*;

const STATES: [&str; 5] = ["passing", "failing", "excepted", "uncovered", "unknown"];
const CLUSTERS: [&str; 3] = ["prod", "silent", "staging"];

fn warning(workload: &str, hours: i64) -> Event {
    let finding = Finding {
        policy: "signed".into(),
        image: "app".into(),
        reason: "no-signature".into(),
        outcome: Outcome::Warn.into(),
        ..Finding::default()
    };
    Event {
        id: rand::random::<u128>().to_string(),
        time: Some(to_timestamp(hours_ago(hours))),
        workload_name: workload.into(),
        outcome: Outcome::Warn.into(),
        findings: vec![finding],
        ..Event::default()
    }
}

/// By dimension and name: the total, and then each of [`STATES`].
type Counts = BTreeMap<(&'static str, String), [u64; 6]>;

/// Plays a seeded history of changes, and counts its end without the service.
fn play(fleet: &Fleet) -> (Counts, usize) {
    let (good, bad, vendor) =
        (fleet.signed("web").tagged(), fleet.unsigned("legacy").tagged(), fleet.unsigned("vendor").tagged());
    let missing = good.replace(":v1", ":gone");
    // In order of precedence.
    let images = [
        (bad.as_str(), "failing"),
        (&missing, "unknown"),
        (&vendor, "excepted"),
        (&good, "passing"),
        (&good, "passing"),
        ("elsewhere.test/app", "uncovered"),
    ];
    let (mut random, mut counts, mut findings) = (StdRng::seed_from_u64(4), Counts::new(), 0);
    for cluster in CLUSTERS {
        let (mut reporter, mut live) = (Reporter::join(fleet, cluster), BTreeMap::new());
        for _ in 0..90 {
            let namespace = *["shop", "billing", "search"].choose(&mut random).unwrap();
            let (name, team) = (
                format!("app-{}", random.random_range(0..15)),
                *["checkout", "platform", "unowned"].choose(&mut random).unwrap(),
            );
            let count = random.random_range(1..=2);
            let chosen: Vec<&str> = images.sample(&mut random, count).map(|(image, _)| *image).collect();
            let item = item(namespace, &name, team, &chosen);
            if random.random_bool(0.2) {
                live.remove(&(namespace, name));
                reporter.sync(Vec::new(), Vec::from_iter(item.id));
            } else {
                live.insert((namespace, name), (team, chosen));
                reporter.sync(vec![item], Vec::new());
            }
        }
        reporter.report((0..50).map(|_| warning("crash-loop", 0)).chain([warning("old", 24 * 40)]).collect());

        for ((namespace, _), (team, chosen)) in live {
            let (_, known) = images.into_iter().find(|(image, _)| chosen.contains(image)).unwrap();
            let state = if cluster == "silent" && known != "failing" { "unknown" } else { known };
            let policy = (known != "uncovered").then_some(("policy", "signed"));
            for (dimension, name) in
                [("cluster", cluster), ("namespace", namespace), ("team", team), ("fleet", "fleet")]
                    .into_iter()
                    .chain(policy)
            {
                let row = counts.entry((dimension, name.to_owned())).or_default();
                row[0] += 1;
                row[1 + STATES.iter().position(|known| *known == state).unwrap()] += 1;
            }
            findings += usize::from(known == "failing");
        }
    }
    fleet.sql("UPDATE inventories SET whole_at = now() - interval '1 hour' WHERE cluster_id = (SELECT id FROM clusters WHERE name = 'silent')");
    eventually("the scan", || fleet.sql("SELECT count(*) FROM reporting.workloads WHERE awaits_scan") == "0");
    let unfolded = "SELECT FROM tallies WHERE NOT folded UNION ALL SELECT FROM event_totals WHERE NOT folded";
    eventually("the totals to be folded", || fleet.sql(&format!("SELECT EXISTS ({unfolded})")) == "f");
    (counts, findings)
}

fn lines(rows: impl Iterator<Item = Vec<String>>) -> BTreeSet<String> {
    rows.map(|row| row[..7].join(" ")).collect()
}

#[test]
fn the_command_line_the_page_the_metrics_and_grafana_agree_with_a_count_of_our_own() {
    let vendor = json!({"policy": "signed", "reason": "The vendor signs from its next release", "expires": hours_ago(-48), "images": ["**/vendor"]});
    let options = ["--refresh-figures-after=100ms", "--scan-rate=1000"];
    let mut fleet = Fleet::start_with(&options, &[signed("warn"), ours("Exception", "vendor", vendor)]);
    let (counts, findings) = play(&fleet);
    let page = fleet.signed_in_page();
    let text = text_of(&browse(&page.url, &["--dump-dom"]).unwrap());

    for dimension in ["fleet", "cluster", "namespace", "team", "policy"] {
        let rows =
            || counts.iter().filter(|((of, _), _)| *of == dimension).map(|((_, name), row)| (name, row));
        let expected = lines(rows().map(|(name, row)| {
            [name.clone()].into_iter().chain(row.map(|count| count.to_string())).collect()
        }));
        let csv = fleet.cli(&format!("adoption --by {dimension} -o csv")).replace('"', "");
        assert_eq!(
            lines(csv.lines().skip(1).map(|line| line.split(',').map(str::to_owned).collect())),
            expected
        );
        let history = format!(
            "SELECT concat_ws(' ', name, total, passing, failing, excepted, uncovered, unknown) FROM reporting.history WHERE dimension = '{dimension}'"
        );
        eventually("today's history", || {
            fleet.sql(&history).lines().map(str::to_owned).collect::<BTreeSet<_>>() == expected
        });
        if matches!(dimension, "cluster" | "team" | "policy") {
            assert_eq!(
                lines(
                    grafana::sql_panel(&fleet.database, "adoption.json", &format!("By {dimension}"))
                        .into_iter()
                ),
                expected
            );
        }
        for (name, row) in rows() {
            if let Some((metric, _)) = [("workloads", "cluster"), ("policy_workloads", "policy")]
                .into_iter()
                .find(|(_, of)| *of == dimension)
            {
                eventually("the gauges", || {
                    STATES.map(|state| fleet.metric(metric, &[(dimension, name), ("state", state)]))
                        == row[1..]
                });
            }
            if matches!(dimension, "cluster" | "team") {
                let figures: Vec<String> = row[1..].iter().map(u64::to_string).collect();
                assert_contains(
                    &text,
                    &format!(
                        "{name}{} {}",
                        if name == "silent" || dimension == "team" { " stale" } else { "" },
                        figures.join(" ")
                    ),
                );
            }
        }
    }
    assert_eq!(fleet.json("findings").as_array().unwrap().len(), findings);
    assert_eq!(grafana::sql_panel(&fleet.database, "containers.json", "Open findings").len(), findings);
    let listed = browse(&format!("{}/findings", page.url), &["--dump-dom"]).unwrap();
    assert_eq!(listed.matches("pill failing").count(), findings);
    assert_eq!(
        fleet.sql("SELECT workloads, fixes FROM reporting.images_to_sign"),
        format!("{findings}|{findings}")
    );
    fleet.apply(&[ours("Rollout", "next", json!({"waves": [{"name": "all"}]}))]);
    fleet.cli("rollout status next");
    grafana::assert_every_panel_answers(&fleet);

    // Old events go, and their counts stay. Fifty warnings about one workload are one workload.
    fleet.sql("UPDATE events SET stored_at = time");
    fleet.service.restart_with(&[], &[]).unwrap();
    eventually("old events to go", || fleet.sql("SELECT count(*) FROM reporting.events") == "150");
    assert_eq!(
        fleet.sql(
            "SELECT sum(warnings), sum(workloads_warned) FROM reporting.daily_events WHERE policy = 'signed'"
        ),
        "153|6"
    );
}

#[test]
fn grafana_offers_the_namespaces_and_teams_that_only_events_name() {
    let fleet = Fleet::start(&[signed("warn")]);
    for (cluster, namespace, team) in [("prod", "shop", "checkout"), ("staging", "search", "platform")] {
        let recent = Event { namespace: namespace.into(), team: team.into(), ..warning("gone", 1) };
        let old = Event { namespace: "archive".into(), team: "disbanded".into(), ..warning("old", 24 * 40) };
        Reporter::join(&fleet, cluster).report(vec![recent, old]);
    }
    let choices =
        |variable, clusters| grafana::choices(&fleet.database, "containers.json", variable, clusters);
    assert_eq!(choices("namespace", None), ["search", "shop"]);
    assert_eq!(choices("namespace", Some("'prod'")), ["shop"]);
    assert_eq!(choices("team", None), ["checkout", "platform"]);
    assert_eq!(choices("team", Some("'staging'")), ["platform"]);
}

#[test]
fn html_and_formulas_stay_text() {
    let markup = "<img src=x id=injected>";
    let authority = json!({"static": {"action": "fail", "message": "<script>document.title='run'</script>"}});
    let exception = json!({"policy": "p", "reason": format!("=1+1 {markup}\u{0}"), "expires": hours_ago(-1), "namespaces": ["other"]});
    let fleet = Fleet::start(&[policy("p", "warn", "**", authority), ours("Exception", "e", exception)]);
    let mut reporter = Reporter::join(&fleet, "prod");
    reporter.sync(vec![item("@SUM(1)", "=cmd|' /C calc'!A0\0", markup, &["app"])], Vec::new());
    reporter.report(vec![Event { user: " -2+3\n=1".into(), ..warning("a", 0) }]);
    eventually("the finding", || fleet.json("findings") != json!([]));

    assert_contains(&fleet.cli("findings -o csv"), r#""'@SUM(1)","Deployment","'=cmd|' /C calc'!A0 ""#);
    assert_contains(&fleet.cli("events -o csv"), r#""' -2+3 =1""#);
    assert_contains(&fleet.cli("exceptions -o csv"), r#""'=1+1 <img"#);
    let page = fleet.signed_in_page();
    for path in ["/", "/findings", "/findings?team=%22%3E%3Cimg%20src=x%20id=injected%3E"] {
        let dom = browse(&format!("{}{path}", page.url), &["--dump-dom"]).unwrap();
        assert!(
            dom.contains("img src=x id=injected")
                && !dom.contains("id=\"injected\"")
                && !dom.contains("<script"),
            "{dom}"
        );
    }
}

#[test]
fn the_page_needs_a_token_and_is_clear_when_empty() {
    let fleet = Fleet::start(&[]);
    assert_contains(&browse(&fleet.signed_in_page().url, &["--dump-dom"]).unwrap(), "No clusters yet");
    fleet.cli("cluster add prod --out join.yaml");
    let [admin, cluster] = [fleet.service.admin_file(), fleet.service.home().join("join.yaml")]
        .map(|file| Access::read(&file).unwrap().token);
    let (client, url) = (http::client(None).unwrap(), format!("http://{}", fleet.service.http_address));
    let log_in =
        |token: &str| http::send(client.post(format!("{url}/login")).form(&[("token", token)])).unwrap();
    let cookie = log_in(&admin).headers["set-cookie"].to_str().unwrap().to_owned();
    assert_contains(&cookie, "HttpOnly");
    assert_eq!(log_in(&cluster).status, 401);
    for path in ["/", "/findings"] {
        let status = |cookie: &str| {
            http::send(client.get(format!("{url}{path}")).header("cookie", cookie)).unwrap().status.as_u16()
        };
        let token_as_cookie = format!("{}={admin}", cookie.split_once('=').unwrap().0);
        assert_eq!([status(&cookie), status(&token_as_cookie), status("")], [200, 401, 401]);
    }
}
