//! `images` and its groupings in a large fleet, beside one a tenth its size.

use std::time::Duration;

use anyhow::{Context as _, ensure};

use crate::bench::{Size, alternate};
use crate::lab::Central;
use crate::load::Latencies;
use crate::report::{Figure, Row, Target};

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

/// `sides` are the large fleet's and the small one's.
pub fn run(size: &Size, sides @ [large, _]: [&Central; 2]) -> anyhow::Result<Vec<Row>> {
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

fn list(central: &Central, command: &str) -> anyhow::Result<()> {
    let listed = central.service()?.cli(&Vec::from_iter(command.split(' ')), "")?.ok()?;
    ensure!(listed.lines().count() > 1, "`{command}` listed nothing");
    Ok(())
}
