//! A repeat admission at the real shim's HTTPS port: both webhook calls, as an API server makes them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_testbed::{http, wait_for};
use reqwest::{Client, Method};
use serde_json::{Value, json};

use super::beside_cosign::Source;
use super::{Size, alternate};
use crate::lab::Central;
use crate::lab::empty_webhooks::EmptyWebhooks;
use crate::lab::site::{self, NAMESPACE, Site};
use crate::load::{self, Latencies, block_on};
use crate::report::{Figure, Row, Target};
use crate::simulated::made_up;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1";
/// No loop of the service's upkeep runs one statement more often, in a second.
const UPKEEP_RATE: f64 = 4.0;

pub fn run(
    central: &Central,
    size: &Size,
    source: &Source,
    image: &str,
    cosign: &Latencies,
) -> anyhow::Result<Vec<Row>> {
    let site = Site::start(central)?;
    let patched = site.dry_run(&block_on(site.deploy(NAMESPACE, "web", image))?)?;
    let mut bare = patched.clone();
    bare.get_mut("metadata")
        .and_then(Value::as_object_mut)
        .and_then(|metadata| metadata.remove("annotations"));
    let (mutate_url, ca) = registered(&site, "mutating")?;
    let (validate_url, _) = registered(&site, "validating")?;
    let empty = EmptyWebhooks::start()?;
    let shim = (http::client(Some(&ca))?, [mutate_url, validate_url]);
    let baseline = (http::client(Some(&empty.ca))?, ["mutating", "validating"].map(|kind| empty.url(kind)));
    let admit = |(client, [mutate_url, validate_url]): &(Client, [String; 2]), instance: &str| {
        let [mutate, validate] = [(mutate_url, &bare), (validate_url, &patched)]
            .map(|(url, pod)| client.post(format!("{url}?timeout=10s")).json(&review(pod, instance)));
        async move {
            ensure!(
                site::answer(mutate).await?.pointer("/response/patch").is_some(),
                "the Pod was not annotated"
            );
            let answer = site::answer(validate).await?;
            let is_clean = answer.pointer("/response/allowed") == Some(&json!(true))
                && answer.pointer("/response/warnings").is_none();
            ensure!(is_clean, "the Pod was not admitted: {answer}");
            Ok(())
        }
    };
    // A workload's first Pod is written to the record, and only those after it are repeats.
    block_on(admit(&shim, ""))?;
    block_on(admit(&baseline, ""))?;
    await_upkeep(central)?;
    let (before, decisions, started) =
        (central.statements()?, central.metric("decisions_total")?, Instant::now());
    source.proxy.take_requests();
    let [latencies, of_empty] = alternate(size.rounds, |side| {
        let webhooks = if side == 0 { &shim } else { &baseline };
        load::steady(size.rate, size.round_time, |_| admit(webhooks, ""))?.all_right()
    })?;
    let decisions = central.metric("decisions_total")? - decisions;
    // Each of these is a new question to the shim, so it is the service's cache that must spare Postgres and the registry.
    load::steady(size.rate, size.round_time, |_| admit(&shim, &made_up::uid()))?.all_right()?;
    let sql = beyond_upkeep(&before, &central.statements()?, started.elapsed());
    let requests = source.proxy.take_requests().len() as u64;

    let row = Row::new(
        "repeat",
        "Repeat admission at the shim, both webhook calls",
        &latencies,
        Target::AtLeast(100.0),
    );
    let row =
        row.against("cosign", cosign).valued(cosign.percentile(50) / latencies.percentile(50), "× faster");
    Ok(vec![
        row.count("admissions", latencies.count()).count("decisions", decisions),
        Row::new("repeat-empty", "The same", &latencies, Target::AtMost(1.3))
            .against("two calls to an empty webhook", &of_empty),
        Row::new(
            "repeat-requests",
            "Registry requests for those",
            Figure::Count(requests),
            Target::AtMost(0.0),
        ),
        Row::new("repeat-sql", "SQL statements for those", Figure::Count(sql), Target::AtMost(0.0)),
    ])
}

/// A webhook's URL and CA, as the API server has them.
fn registered(site: &Site, kind: &str) -> anyhow::Result<(String, String)> {
    let path = format!("{WEBHOOKS}/{kind}webhookconfigurations/countersign");
    let configuration = block_on(site::answer(site.cluster.request(Method::GET, &path)))?;
    let field = |name: &str| {
        let value = configuration.pointer(&format!("/webhooks/0/clientConfig/{name}"));
        value.and_then(Value::as_str).context("no webhook")
    };
    let ca = String::from_utf8(BASE64_STANDARD.decode(field("caBundle")?)?)?;
    Ok((field("url")?.to_owned(), ca))
}

fn review(pod: &Value, instance: &str) -> Value {
    let mut pod = pod.clone();
    if let Some(labels) = pod.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.insert("instance".to_owned(), instance.into());
    }
    let user = made_up::admission([]).user.unwrap_or_default();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": made_up::uid(), "operation": "CREATE", "namespace": NAMESPACE, "object": pod, "dryRun": false,
        "kind": {"version": "v1", "kind": "Pod"}, "resource": {"version": "v1", "resource": "pods"},
        "userInfo": {"username": user.name, "groups": user.groups},
    }})
}

/// Until the Deployment is scanned and each periodic statement has run, the shim's heartbeat among them.
fn await_upkeep(central: &Central) -> anyhow::Result<()> {
    let periodic = [
        "UPDATE inventories i SET sequence",
        "INSERT INTO results",
        "INSERT INTO runs",
        "SELECT DISTINCT running",
        "reporting.findings",
    ];
    wait_for("the service's upkeep", || {
        let is_recorded = central.count("SELECT count(*) FROM sightings").ok()? == 0;
        let seen = central.statements().ok()?;
        let has_run = |part: &&str| seen.keys().any(|sql| sql.contains(part));
        (is_recorded && periodic.iter().all(has_run)).then_some(())
    })
}

/// The runs of statements that are new, that are about evidence, or that outpace any timer.
fn beyond_upkeep(before: &HashMap<String, i64>, after: &HashMap<String, i64>, time: Duration) -> u64 {
    let allowed = (UPKEEP_RATE * (time.as_secs_f64() + 1.0)) as i64;
    let excess = |(sql, calls): (&String, &i64)| match before.get(sql) {
        Some(earlier) if !sql.contains("evidence") => calls - earlier - allowed,
        earlier => calls - earlier.unwrap_or(&0),
    };
    after.iter().map(excess).filter_map(|calls| u64::try_from(calls).ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_timers_are_left_out_of_the_statements() {
        let counts =
            |pairs: &[(&str, i64)]| pairs.iter().map(|&(sql, calls)| (sql.to_owned(), calls)).collect();
        let before = counts(&[("poll", 10), ("hot", 10), ("read evidence", 1)]);
        let after = counts(&[("poll", 18), ("hot", 118), ("read evidence", 3), ("new", 1)]);
        assert_eq!(beyond_upkeep(&before, &after, Duration::from_secs(1)), 100 + 2 + 1);
    }
}
