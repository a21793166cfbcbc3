//! Teams and the platform team are told, through receivers that stand in for Slack and for a JSON webhook.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use super::*;

const MARKUP: &str = "<!channel>&<https://evil.test|*here*>";

#[test]
fn with_two_replicas_and_a_receiver_that_fails_each_message_arrives_once() {
    let [flaky, slack, dead] = [false, true, false].map(Receiver::start);
    let checkout = |format: &str| json!({"format": format, "teams": ["checkout"]});
    let channels = [
        flaky.channel("flaky", checkout("json")),
        slack.channel("slack", checkout("slack")),
        dead.channel("dead", json!({"format": "json"})),
    ];
    let mut fleet = Fleet::start(&[channels.concat(), vec![signed("warn")]].concat());
    let second = fleet.another_replica();
    let mut prod = Reporter::join(&fleet, "prod");
    prod.sync(vec![item("shop", MARKUP, "checkout", &[&fleet.unsigned("web").tagged()])], Vec::new());
    for _ in 0..5 {
        prod.report(Vec::from_iter((0..100).map(|_| denial("checkout", "shop", "loop", "signed"))));
    }
    prod.report(vec![denial("finance", "bank", "ledger", "signed")]);

    eventually("Slack's messages", || slack.taken().len() == 2);
    let said = slack.taken().into_iter().find(|body| body.to_string().contains("Newly failing")).unwrap();
    let blocks = list(&said["blocks"]);
    assert_contains(
        blocks[1]["text"]["text"].as_str().unwrap(),
        "&lt;!channel&gt;&amp;&lt;https://evil.test|*here*&gt;",
    );
    assert_eq!(json!([blocks[1]["text"]["type"], said["mrkdwn"]]), json!(["plain_text", false]));
    assert!(!said.to_string().contains("<!") && !json!(slack.taken()).to_string().contains("ledger"));

    eventually("a second attempt", || flaky.attempts().len() > 2);
    let doctor = fleet.try_cli("doctor");
    assert_exit(&doctor, 1, "the receiver answered 503");
    let shown = [
        doctor.stdout,
        fleet.cli("get -o yaml"),
        fleet.service.process().unwrap().log(),
        second.process().unwrap().log(),
    ];
    assert!(!shown.concat().contains(URL_SECRET));

    // The loop goes on, and the replica that has heard of it dies.
    prod.report(vec![denial("checkout", "shop", "loop", "signed")]);
    let link = slack
        .taken()
        .iter()
        .find_map(|body| Some(body["text"].as_str()?.split_once("/events?")?.1.replace("&amp;", "&")));
    let cookie = fleet.cookie_for(&fleet.add_token("dev", "--role viewer --team checkout"));
    assert_contains(&fleet.open(&format!("/events?{}", link.unwrap()), &cookie).text(), "the image of loop");
    fleet.service.stop(SIGTERM).unwrap();
    flaky.is_up.store(true, Ordering::SeqCst);
    flaky.await_topics(&["denials", "failing"]);
    assert_eq!(
        json!([flaky.about("denials")["total"], flaky.about("denials")["items"][0]["count"]]),
        json!([1, 500])
    );
    assert_eq!(flaky.about("failing")["items"][0]["name"], MARKUP);
    assert_eq!(BTreeSet::from_iter(flaky.attempts().into_iter().map(|attempt| attempt.id)).len(), 2);
    eventually("the repeat to be sorted", || fleet.sql("SELECT count(*) FROM notices") == "0");
    assert_eq!(fleet.sql("SELECT count(*) FROM channel_items WHERE NOT is_told"), "0");
    assert_eq!(slack.taken().len(), 2);
}

#[test]
fn the_platform_team_and_a_team_each_hear_of_their_own_topics() {
    let [platform, team] = [true, true].map(Receiver::start);
    let topics = ["break-glass", "enforcement-ended", "requests", "revocations", "silent-clusters"];
    let channels = [
        platform.channel("platform", json!({"format": "json", "topics": topics})),
        team.channel("team", json!({"format": "json", "teams": ["checkout"]})),
    ];
    let fleet =
        Fleet::start_with(&["--stale-after=2s"], &[channels.concat(), vec![signed("enforce")]].concat());
    let mut prod = Reporter::join(&fleet, "prod");
    prod.add_namespace("shop", "checkout");
    let broken_glass = |user: &str| {
        let mut event = Event {
            user: user.into(),
            outcome: Outcome::Allow.into(),
            ..denial("checkout", "shop", "web", "signed")
        };
        event.findings[0].exception = "break-glass".into();
        event
    };
    prod.report(["alice", "alice", "bob"].map(broken_glass).to_vec());
    fleet.add_token("dev", "--role viewer --team checkout");
    let request =
        fleet.json("--config dev exceptions request --policy signed -n shop --reason vendor --expires 3d");
    fleet.cli(&format!("exceptions approve {} -m granted", request["name"].as_str().unwrap()));
    fleet.cli(&format!("revoke --digest sha256:{}", "0".repeat(64)));
    fleet.cli("demote signed");

    platform.await_topics(&topics);
    team.await_topics(&["answers", "expiring"]);
    assert_eq!(platform.about("break-glass")["total"], 2);
    assert_contains(&team.about("answers").to_string(), "admin has approved it. granted");
}

#[test]
fn a_receiver_must_pass_the_address_guard_and_not_be_in_clear() {
    let receiver = Receiver::start(true);
    let [url, channel, _] = receiver.channel("team", json!({"format": "json"}));
    let fleet = Fleet::start(&[url.clone(), channel]);
    fleet.cli(&format!("revoke --digest sha256:{}", "0".repeat(64)));
    eventually("an attempt", || fleet.sql("SELECT count(*) FROM outbox WHERE failures > 0") == "1");
    assert_exit(&fleet.try_cli("doctor"), 1, "Registry");
    assert!(receiver.attempts().is_empty());

    fleet.sql("UPDATE outbox SET made_at = now() - interval '4 days', due = now()");
    eventually("it to be given up", || fleet.sql("SELECT is_given_up FROM outbox") == "t");
    assert_exit(&fleet.try_cli("doctor"), 1, "1 message undelivered");
    let in_clear = with(url, "/stringData/url", json!("http://hooks.test/a"));
    assert_exit(&fleet.try_apply(&[in_clear]), 1, "plain HTTP is only for loopback");
}
