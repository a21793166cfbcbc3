//! `waves`: a fleet that is 60% unsigned goes to enforcing everywhere by a plan of three waves, while teams
//! sign, tags move, clusters fall silent and replicas are killed.

mod checker;
mod faults;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use countersign_support::process::parse_time;
use countersign_testbed::{Output, wait_for};
use jiff::Timestamp;
use rand::SeedableRng as _;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use checker::{Beginnings, Checker};
use faults::Faults;
use world::World;

use crate::lab::{Central, Lab, usage};
use crate::report::{self, Figure, Row, Target, progress};
use crate::simulated::Fleet;
use crate::simulated::made_up::POLICY;

/// Hours and minutes become seconds.
const SERVICE_FLAGS: [&str; 4] =
    ["--scan-every=20s", "--keep-failure-for=2s", "--keep-tag-for=1s", "--stale-after=40s"];
const REPLICAS: usize = 2;
const TICK: Duration = Duration::from_millis(250);
const RESTARTS_IN_A_TICK: usize = 10;
/// Once the teams and the faults have stopped, the waves have this long to end.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// Simulated clusters
    #[arg(long, default_value_t = 1000, value_name = "N")]
    clusters: usize,
    /// How long teams go on signing and moving tags, and faults go on coming
    #[arg(long = "for", default_value = "3m", value_name = "TIME", value_parser = parse_time)]
    time: Duration,
    /// Chooses what happens, and when
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Enforce at once by `promote --force`, to see the checker fail
    #[arg(long)]
    ignore_readiness: bool,
    /// Also write the result as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// Whether the plan came to its end, and no restart was denied.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    report::check_writable(args.json.as_deref())?;
    ensure!(args.clusters >= 3, "three waves need --clusters of 3 or more");
    let lab = Lab::start(0)?;
    let mut central = lab.bare_central(REPLICAS, &SERVICE_FLAGS)?;
    central.apply(&lab.policies(1, "warn"))?;
    let fleet = central.join(args.clusters)?;
    let mut random = StdRng::seed_from_u64(args.seed);
    let mut world = World::new(&lab.catalog, args.clusters, args.time, &mut random)?;
    fleet.each("inventories sent", args.clusters, async |cluster, shim| {
        shim.send_inventory(world.inventory(cluster)).await
    })?;
    central.await_scan()?;
    let unsigned = central.count("SELECT count(*) FROM workloads WHERE worst = 'failing'")?;

    central.apply(&[plan(&fleet)])?;
    let forced = if args.ignore_readiness { Some(force(&central)?) } else { None };
    let mut faults = Faults::new(args.clusters, args.time, &mut random);
    let mut checker = Checker::default();
    let started = Instant::now();
    let mut shown = 0;
    while started.elapsed() < args.time + PATIENCE {
        world.act(started.elapsed())?;
        faults.act(started.elapsed(), &mut central, &fleet)?;
        let restarts = world.some_workloads(RESTARTS_IN_A_TICK, &mut random);
        checker.restart(
            &fleet,
            &world,
            restarts.into_iter().filter(|(cluster, _)| !faults.is_silent(*cluster)),
        )?;
        let enforcing = central.count("SELECT coalesce(max(enforcing), 0)::bigint FROM reporting.waves")?;
        if std::mem::replace(&mut shown, enforcing) != enforcing {
            progress(format!("  {enforcing} of {} clusters enforce", args.clusters));
        }
        let has_ended = central
            .count("SELECT (bool_and(state = 'done') IS TRUE)::int::bigint FROM reporting.waves")?
            == 1;
        let is_halted = central.count("SELECT count(*) FROM reporting.waves WHERE state = 'halted'")? > 0;
        if started.elapsed() > args.time && faults.are_over() && (has_ended || is_halted) {
            break;
        }
        std::thread::sleep(TICK);
    }
    checker.restart(&fleet, &world, world.all_workloads())?;

    let beginnings = match forced {
        Some(time) => fleet.0.iter().map(|shim| (shim.name.clone(), time)).collect(),
        None => beginnings(&central)?,
    };
    let broken = checker.broken_promises(&fleet, &world, &beginnings);
    broken.iter().take(5).for_each(progress);
    let count = |id, work, count| Row::new(id, work, Figure::Count(count), Target::AtMost(0.0));
    let rows = [
        count("broken", "Restarts denied with an image from before the wave", broken.len() as u64)
            .count("restarts", checker.restarts)
            .count("deniedForNewImages", (checker.denials() - broken.len()) as u64)
            .count("workloads", world.all_workloads().count() as u64)
            .count("unsignedAtFirst", unsigned),
        count(
            "not-enforcing",
            "Clusters that admit a new unsigned image at the end",
            checker::count_lenient(&fleet, &world)?,
        )
        .count("clusters", args.clusters as u64)
        .count("steps", central.count("SELECT count(*) FROM revisions WHERE action LIKE 'rollout begin%'")?)
        .count("exceptions", central.count("SELECT count(*) FROM reporting.exceptions")?),
        count(
            "halts",
            "Halts",
            central.count("SELECT count(*) FROM revisions WHERE action LIKE 'rollout halt%'")?,
        )
        .count("tagMoves", world.moves())
        .count("silences", faults.silences())
        .count("kills", faults.kills()),
    ];
    report::print(report::table(&rows));
    let seconds = started.elapsed().as_secs();
    report::write(
        args.json.as_deref(),
        json!({"hardware": usage::hardware(), "seconds": seconds, "rows": rows}),
    )?;
    Ok(rows.iter().all(|row| row.holds))
}

fn plan(fleet: &Fleet) -> Value {
    let selector = |wave: usize| {
        let shims = fleet.0.iter().filter(|shim| world::wave_of(shim.number, fleet.0.len()) == wave);
        let names = Vec::from_iter(shims.map(|shim| &shim.name));
        json!({"matchExpressions": [{"key": "countersign.dev/cluster", "operator": "In", "values": names}]})
    };
    let waves = json!([
        {"name": "canary", "clusterSelector": selector(0), "soak": "2s"},
        {"name": "early", "clusterSelector": selector(1), "soak": "2s"},
        {"name": "rest", "grandfather": "1d"},
    ]);
    json!({"apiVersion": "countersign.dev/v1", "kind": "Rollout", "metadata": {"name": POLICY}, "spec": {"waves": waves}})
}

/// Returns when the policy began to enforce.
fn force(central: &Central) -> anyhow::Result<Timestamp> {
    // The waves' own steps may come between its preview and its change.
    let service = central.service()?;
    wait_for("promote", || service.cli(&["promote", POLICY, "--force"], "").ok().filter(Output::is_ok))?;
    Ok(Timestamp::now())
}

/// Reads when each cluster's first wave began there.
fn beginnings(central: &Central) -> anyhow::Result<Beginnings> {
    let listed = central.service()?.cli(&["get", "progress", POLICY, "-o=json"], "")?.ok()?;
    let listed: Value = serde_json::from_str(&listed)?;
    let waves =
        listed.pointer("/spec/waves").and_then(Value::as_object).context("the progress has no waves")?;
    let mut beginnings = Beginnings::new();
    for step in waves.values().filter_map(|wave| wave.get("steps")?.as_array()).flatten() {
        let time: Timestamp =
            step.get("time").and_then(Value::as_str).context("a step has no time")?.parse()?;
        for cluster in
            step.get("clusters").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
        {
            let first = beginnings.entry(cluster.to_owned()).or_insert(time);
            *first = time.min(*first);
        }
    }
    Ok(beginnings)
}
