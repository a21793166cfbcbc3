//! Pod creation through a real API server.

use anyhow::Context as _;
use countersign_client::Access;
use countersign_testbed::wait_for;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use reqwest::Method;
use serde_json::json;

use super::{Size, alternate};
use crate::lab::empty_webhooks::{self, EmptyWebhooks};
use crate::lab::relay::{ROUND_TRIP, Relay};
use crate::lab::site::{NAMESPACE, Site, Template};
use crate::lab::{self, Central, Lab};
use crate::load::{self, Latencies, block_on};
use crate::report::{Figure, Row, Target};

/// Only the empty webhooks are called for it.
const BASELINE: &str = "baseline";
const OURS: &str = "images.countersign.dev";
const CALL_TIME: &str = "apiserver_admission_webhook_admission_duration_seconds";
/// A burst has this many Pods under way at once.
const PARALLEL_PODS: usize = 32;

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let central = lab.central("enforce")?;
    central
        .apply(&[lab::settings(json!({"excludeNamespaces": ["kube-system", "openshift-*", BASELINE]}))])?;
    let mut site = Site::start(&central)?;
    site.cluster.allow_pods_in(BASELINE)?;
    let webhooks = EmptyWebhooks::start()?;
    webhooks.register(&site, BASELINE)?;
    let image = lab.catalog.signed(1).pop().context("there is no image")?.written;
    let ours = block_on(site.deploy(NAMESPACE, "web", &image))?;
    let theirs = block_on(site.deploy(BASELINE, "web", &image))?;
    wait_for("the empty webhooks", || block_on(site.create_pod(&theirs)).ok())?;
    let round = |site: &Site, template| {
        load::steady(size.pod_rate, size.round_time, |_| site.create_pod(template))?.all_right()
    };
    round(&site, &ours).and(round(&site, &theirs))?;
    let [checked, empty] =
        alternate(2 * size.rounds, |side| round(&site, if side == 0 { &ours } else { &theirs }))?;

    let mut rows = vec![
        Row::new("pod-p50", "Pod creation through an API server, p50", &checked, Target::AtMost(1.15))
            .against("empty webhooks", &empty)
            .count("microsecondsPerShimCall", mean_microseconds(&site, OURS)?)
            .count("microsecondsPerEmptyCall", mean_microseconds(&site, empty_webhooks::NAME)?),
        Row::new("pod-p99", "Pod creation through an API server, p99", &checked, Target::AtMost(1.5))
            .tail_against("empty webhooks", &empty),
        burst(&central, &site, size, &image)?,
    ];

    let relay = Relay::start(central.service()?.address)?;
    let access = Access { address: lab::url(relay.address), ..Access::read(&site.shim.join_file())? };
    std::fs::write(site.shim.join_file(), access.to_yaml())?;
    site.shim.restart_with(&[])?;
    wait_for("the shim", || block_on(site.create_pod(&ours)).ok())?;
    let far_away = |id, work, most, next: fn(&Template) -> Template| {
        let decisions = central.metric("decisions_total")?;
        let [far, near] = alternate(size.rounds, |side| {
            relay.set_far(side == 0);
            // No round may begin with the last one's answer.
            let template = ours.with_new_label();
            load::steady(size.pod_rate, size.round_time, |_| site.create_pod(&next(&template)))?.all_right()
        })?;
        let row = Row::new(id, work, &far, Target::AtMost(most))
            .against("no delay", &near)
            .valued(round_trips(&far, &near), " round trips")
            .count("pods", far.count() + near.count())
            .count("decisions", central.metric("decisions_total")? - decisions);
        anyhow::Ok(row)
    };
    rows.push(far_away(
        "pod-far",
        "Pods of one ReplicaSet, with the service 30 ms away",
        0.1,
        Template::clone,
    )?);
    rows.push(far_away(
        "pod-far-new",
        "Pods that are each a new question, likewise",
        1.5,
        Template::with_new_label,
    )?);
    Ok(rows)
}

/// Counts the calls to the service for the Pods of a new ReplicaSet.
fn burst(central: &Central, site: &Site, size: &Size, image: &str) -> anyhow::Result<Row> {
    let template = block_on(site.deploy(NAMESPACE, "burst", image))?;
    let before = central.metric("decisions_total")?;
    let pods = stream::iter(0..size.burst).map(|_| site.create_pod(&template));
    block_on(pods.buffer_unordered(PARALLEL_PODS).try_collect::<()>())?;
    let calls = Figure::Count(central.metric("decisions_total")? - before);
    let work = format!("Calls to the service for {} Pods of one ReplicaSet, in a burst", size.burst);
    Ok(Row::new("burst", work, calls, Target::AtMost(10.0)))
}

/// It goes by the means, since a median would hide the few Pods that do wait.
fn round_trips(far: &Latencies, near: &Latencies) -> f64 {
    (far.mean() - near.mean()) / (ROUND_TRIP.as_secs_f64() * 1000.0)
}

/// Of a call to the webhook, as the API server itself has timed it.
fn mean_microseconds(site: &Site, webhook: &str) -> anyhow::Result<u64> {
    let page = site.cluster.api(Method::GET, "/metrics", None)?.text();
    let total = |part: &str| {
        let (series, name) = (format!("{CALL_TIME}_{part}{{"), format!("name={webhook:?}"));
        let lines = page.lines().filter(|line| line.starts_with(&series) && line.contains(&name));
        lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum::<f64>()
    };
    Ok((1e6 * total("sum") / total("count")) as u64)
}
