//! `images` and its groupings in a large fleet, beside one a tenth its size.

use std::time::Duration;

use anyhow::{Context as _, ensure};

use super::size::FleetSize;
use super::{Size, alternate};
use crate::lab::{Central, Lab};
use crate::load::Latencies;
use crate::report::{Figure, Row, Target, progress};
use crate::simulated::made_up::Inventory;
use crate::simulated::{self, Fleet};

const COMMANDS: [&str; 7] = [
    "images",
    "images --by repository",
    "images --by registry",
    "images --by signer",
    "images --state failing",
    "images --signer a",
    "images --team team-0",
];
/// The time may grow with the images, of which there are ten times as many.
const GROWTH: Target = Target::AtMost(12.0);

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let (small, _small_fleet) = grow(lab, size.fleet.tenth())?;
    let (large, _large_fleet) = grow(lab, size.fleet)?;
    let sides = [&large, &small];
    let mut rows = Vec::new();
    let mut slowest = Duration::ZERO;
    for command in COMMANDS {
        let [large, small] = alternate(size.rounds, |side| {
            let central = sides.get(side).context("there is no such side")?;
            let mut once = Latencies::default();
            once.time(|| list(central, command))?;
            Ok(once)
        })?;
        slowest = slowest.max(Duration::from_secs_f64(large.percentile(50) / 1000.0));
        rows.push(Row::new(command, format!("`{command}`"), &large, GROWTH).against("a tenth", &small));
    }
    rows.push(
        Row::new("images-slowest", "The slowest of those", Figure::from(slowest), Target::AtMost(1.0))
            .count("images", large.count("SELECT count(*) FROM reporting.images")?)
            .count("workloads", large.count("SELECT sum(workloads)::bigint FROM reporting.images")?)
            .count("runs", large.count("SELECT count(*) FROM runs")?)
            .count("runBytes", large.count("SELECT pg_total_relation_size('runs')")?),
    );
    Ok(rows)
}

/// The fleet's shims stay connected until it is dropped.
fn grow(
    lab: &Lab,
    FleetSize { clusters, workloads, images, .. }: FleetSize,
) -> anyhow::Result<(Central, Fleet)> {
    progress(format!("  {clusters} clusters of {workloads} workloads"));
    let central = lab.central("warn")?;
    let fleet = central.join(clusters)?;
    fleet.report_workloads(Inventory { workloads, images: lab.catalog.first(images) })?;
    central.await_scan()?;
    simulated::await_scan(|| Ok(central.count("SELECT count(*) FROM sightings")?.try_into()?))?;
    central.execute("VACUUM ANALYZE")?;
    Ok((central, fleet))
}

fn list(central: &Central, command: &str) -> anyhow::Result<()> {
    let listed = central.service()?.cli(&Vec::from_iter(command.split(' ')), "")?.ok()?;
    ensure!(listed.lines().count() > 1, "`{command}` listed nothing");
    Ok(())
}
