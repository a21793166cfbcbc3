//! A message as Slack's incoming webhooks take it, or as JSON that is signed as in Standard Webhooks.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{ChannelFormat, Topic};
use countersign_store::{Message, Notice};
use countersign_workload::text::{count, one_line, shorten};
use jiff::Timestamp;
use serde_json::{Value, json};
use url::Url;

const SLACK_NOTICES: usize = 10;
/// Slack takes 3,000 characters in a block, and escaping can make five of one.
const SLACK_LINE_LENGTH: usize = 600;

pub(super) fn body(format: ChannelFormat, message: &Message, topic: Topic, page: &Url) -> String {
    let summary = summary(message, topic);
    let link = link(page, topic, &message.team, &message.notices);
    match format {
        ChannelFormat::Slack => for_slack(message, &summary, &link),
        ChannelFormat::Json => as_json(message, &summary, &link),
    }
    .to_string()
}

pub(super) fn headers(
    id: &str,
    body: &str,
    key: Option<&[u8]>,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let timestamp = now.as_second().to_string();
    let signature = key.map(|key| {
        let signed = format!("{id}.{timestamp}.{body}");
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
        ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag)))
    });
    let mut headers = vec![("webhook-id", id.to_owned()), ("webhook-timestamp", timestamp)];
    headers.extend(signature);
    headers
}

fn summary(Message { team, total, .. }: &Message, topic: Topic) -> String {
    let (what, noun) = match topic {
        Topic::Failing => ("Newly failing", "finding"),
        Topic::Denials => ("Denied", "workload"),
        Topic::Expiring => ("Ending soon", "deadline"),
        Topic::Answers => ("Answered", "request"),
        Topic::Rollouts => ("Rollout", "notice"),
        Topic::BreakGlass => ("Break glass was used", "workload"),
        Topic::Revocations => ("Trust has changed", "revocation"),
        Topic::Requests => ("Waiting for an admin", "request"),
        Topic::SilentClusters => ("Silent", "cluster"),
        Topic::EnforcementEnded => ("Enforcement has ended", "change"),
    };
    let whose = if team.is_empty() { String::new() } else { format!(" of {}", one_line(team)) };
    format!("{what}: {}{whose}", count(*total, noun))
}

fn link(page: &Url, topic: Topic, team: &str, notices: &[Notice]) -> Url {
    let names_a_workload = notices.iter().any(|notice| !notice.namespace.is_empty());
    let (path, filter) = match topic {
        Topic::Failing | Topic::Rollouts | Topic::Revocations => ("findings", ("state", "failing")),
        // A workload whose signature is about to end still passes.
        Topic::Expiring if names_a_workload => ("workloads", ("state", "")),
        Topic::Expiring => ("findings", ("state", "excepted")),
        Topic::Denials => ("events", ("result", "deny")),
        Topic::BreakGlass => ("events", ("result", "break-glass")),
        Topic::Answers | Topic::Requests => ("exceptions", ("status", "")),
        Topic::SilentClusters => ("clusters", ("state", "stale")),
        Topic::EnforcementEnded => return page.clone(),
    };
    let mut link = page.join(path).unwrap_or_else(|_| page.clone());
    link.query_pairs_mut()
        .extend_pairs([("team", team), filter].iter().filter(|(_, value)| !value.is_empty()));
    link
}

fn as_json(message: &Message, summary: &str, link: &Url) -> Value {
    let item = |Notice { cluster, namespace, kind, name, detail, count, .. }: &Notice| json!({"cluster": cluster, "namespace": namespace, "kind": kind, "name": name, "detail": detail, "count": count});
    json!({
        "type": format!("countersign.{}", message.topic.replace('-', "_")),
        "timestamp": message.made_at,
        "data": {
            "topic": message.topic, "team": message.team, "summary": summary, "link": link.as_str(),
            "total": message.total, "items": Vec::from_iter(message.notices.iter().map(item)),
        },
    })
}

/// All that comes from users is `plain_text`. `text` is for phones' banners, and for receivers that know no blocks.
fn for_slack(message: &Message, summary: &str, link: &Url) -> Value {
    let mut lines = vec![summary.to_owned()];
    lines.extend(message.notices.iter().take(SLACK_NOTICES).map(line));
    if message.total > SLACK_NOTICES {
        lines.push(format!("And {} more.", message.total - SLACK_NOTICES));
    }
    let lines: Vec<String> = lines.iter().map(|line| escaped(&shorten(line, SLACK_LINE_LENGTH))).collect();
    let link = escaped(link.as_str());

    let plain =
        |line| json!({"type": "section", "text": {"type": "plain_text", "text": line, "emoji": false}});
    let mut blocks: Vec<Value> = lines.iter().map(plain).collect();
    blocks.push(
        json!({"type": "section", "text": {"type": "mrkdwn", "text": format!("<{link}|Open Countersign>")}}),
    );
    json!({"text": format!("{}\n{link}", lines.join("\n")), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
}

fn line(Notice { cluster, namespace, kind, name, detail, count, .. }: &Notice) -> String {
    let parts = [cluster, namespace, kind, name].map(String::as_str);
    let subject = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/");
    // Other notices are repeated by our own watch, which says nothing of how often they happen.
    let times = if *count > 1 && !namespace.is_empty() { format!(" ({count} times)") } else { String::new() };
    one_line(&if subject.is_empty() { detail.clone() } else { format!("{subject}{times}: {detail}") })
}

/// Slack's mentions and links all begin with `<`.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_that_ends_links_to_a_list_that_has_its_passing_workload() {
        let page = Url::parse("https://countersign.example/").unwrap();
        let of_exception = Notice::default();
        let of_workload = Notice { namespace: "shop".to_owned(), ..Notice::default() };
        let query = |notice| link(&page, Topic::Expiring, "shop", &[notice]).query().unwrap().to_owned();
        assert_eq!(query(of_exception), "team=shop&state=excepted");
        assert_eq!(query(of_workload), "team=shop");
    }

    /// The values are those that the Standard Webhooks libraries test with.
    #[test]
    fn a_signature_is_that_of_standard_webhooks() {
        let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let now = Timestamp::from_second(1_614_265_330).unwrap();
        let headers = headers("msg_p5jXN8AQM9LWM0D4loKWxJek", r#"{"test": 2432232314}"#, Some(&key), now);
        assert_eq!(headers[2].1, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
