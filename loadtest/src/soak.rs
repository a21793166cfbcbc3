//! `soak`: a busy fleet for a long time, to see that nothing grows.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use countersign_support::process::parse_time;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::lab::site::{self, NAMESPACE, Site};
use crate::lab::usage::{self, Usage};
use crate::lab::{self, Central, Lab};
use crate::load::{self, Latencies, block_on};
use crate::report::{self, Figure, Row, Target, progress};
use crate::simulated::made_up::{self, Inventory};

const SAMPLES: u32 = 120;
const SAMPLES_IN_A_REVISION: u32 = 10;
const IMAGES: usize = 5000;
const WORKLOADS: usize = 20;
/// Of so many admissions, one comes with a warning, one with a changed workload, and one with a real Pod.
const SIDE_WORK_EVERY: usize = 50;
const FLAT: Target = Target::AtMost(1.1);

#[derive(clap::Args)]
pub struct Args {
    /// How long to go on
    #[arg(long = "for", default_value = "20m", value_name = "TIME", value_parser = parse_time)]
    time: Duration,
    /// Simulated shims, beside the real one
    #[arg(long, default_value_t = 1000, value_name = "N")]
    clusters: usize,
    /// Admissions a second
    #[arg(long, default_value_t = 250, value_name = "N")]
    rate: u32,
    /// Also write every sample as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    seconds: u64,
    service: Usage,
    shim: Usage,
    database_connections: u64,
}

/// Whether all stayed flat and no admission failed.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    report::check_writable(args.json.as_deref())?;
    let lab = Lab::start(IMAGES)?;
    // Short lifetimes, so that the caches turn over many times.
    let central = lab.bare_central(1, &["--refresh-pass-after=2m", "--scan-every=2m"])?;
    central.apply(&lab.policies(lab::USUAL_POLICIES, "warn"))?;
    let (inventory, signed) =
        (Inventory { workloads: WORKLOADS, images: &lab.catalog.images }, lab.catalog.signed(IMAGES));
    let (site, fleet) = (Site::start(&central)?, central.populate(args.clusters, inventory)?);
    let unsigned =
        lab.catalog.images.iter().find(|image| !image.is_signed).context("every image is signed")?;
    let pod = block_on(site.deploy(NAMESPACE, "web", &unsigned.written))?;
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");

    let mut turn = 0;
    let mut busy = |_| {
        turn += 1;
        let (admit, shim) = (fleet.admit(turn, &signed), fleet.shim(rand::random::<u16>().into()));
        let side_work =
            turn.is_multiple_of(SIDE_WORK_EVERY).then_some(shim).transpose().ok().flatten().map(|shim| {
                let changed = made_up::pick(&signed, turn).map(|image| made_up::workload(0, image));
                (
                    inventory.warnings(shim.number, std::iter::once(Timestamp::now())),
                    changed,
                    site.create_pod(&pod),
                    shim,
                )
            });
        async move {
            admit.await?;
            if let Some((events, changed, create_pod, shim)) = side_work {
                tokio::try_join!(
                    shim.upload(events),
                    shim.send_inventory(Vec::from_iter(changed)),
                    create_pod
                )?;
            }
            Ok(())
        }
    };
    let (started, mut samples, mut all) = (Instant::now(), Vec::new(), Latencies::default());
    for number in 1..=SAMPLES {
        let left = (args.time * number / SAMPLES).saturating_sub(started.elapsed());
        all.add(load::steady(args.rate, left, &mut busy)?);
        block_on(site::answer(site.cluster.request(reqwest::Method::DELETE, &pods)))?;
        // As Prometheus would scrape them.
        central.metric("decisions_total").and(site.shim.metric("countersign_shim_requests_total", &[]))?;
        let sample = Sample::take(&central, &site, started)?;
        if number.is_multiple_of(SAMPLES_IN_A_REVISION) {
            let (service, shim) = (sample.service.memory, sample.shim.memory);
            progress(format!(
                "service {service:.0} MiB, shim {shim:.0} MiB, {} admissions, {} failed",
                all.count(),
                all.failed
            ));
            central.revise()?;
        }
        samples.push(sample);
    }
    all.first_failure.iter().for_each(progress);
    let mut rows = growth(&samples)?;
    rows.push(
        Row::new("failures", "Failed admissions", Figure::Count(all.failed), Target::AtMost(0.0))
            .count("admissions", all.count()),
    );
    report::print(report::table(&rows));
    report::write(
        args.json.as_deref(),
        json!({"hardware": usage::hardware(), "rows": rows, "samples": samples}),
    )?;
    Ok(rows.iter().all(|row| row.holds))
}

impl Sample {
    fn take(central: &Central, site: &Site, started: Instant) -> anyhow::Result<Self> {
        Ok(Self {
            seconds: started.elapsed().as_secs(),
            service: Usage::of(central.service()?.process()?)?,
            shim: Usage::of(site.shim.process()?)?,
            database_connections: central
                .count("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")?,
        })
    }
}

/// The last quarter's median beside the second's. In the first, caches fill.
fn growth(samples: &[Sample]) -> anyhow::Result<Vec<Row>> {
    let quarters: Vec<_> = samples.chunks(samples.len().div_ceil(4).max(1)).collect();
    ensure!(quarters.len() == 4, "there are too few samples");
    let row = |id, work, read: fn(&Sample) -> f64, figure: fn(f64) -> Figure| {
        let median = |quarter: usize| {
            let mut values: Vec<f64> =
                quarters.get(quarter).into_iter().copied().flatten().map(read).collect();
            values.sort_by(f64::total_cmp);
            figure(values.get(values.len() / 2).copied().unwrap_or_default())
        };
        Row::new(id, work, median(3), FLAT).against("second quarter", median(1))
    };
    let count = |value| Figure::Count(value as u64);
    Ok(vec![
        row("service-memory", "Service memory", |sample| sample.service.memory, Figure::Mebibytes),
        row("service-descriptors", "Service descriptors", |sample| sample.service.descriptors as f64, count),
        row("service-connections", "Service connections", |sample| sample.service.sockets as f64, count),
        row(
            "database-connections",
            "Postgres connections",
            |sample| sample.database_connections as f64,
            count,
        ),
        row("shim-memory", "Shim memory", |sample| sample.shim.memory, Figure::Mebibytes),
        row("shim-descriptors", "Shim descriptors", |sample| sample.shim.descriptors as f64, count),
        row("shim-connections", "Shim connections", |sample| sample.shim.sockets as f64, count),
    ])
}
