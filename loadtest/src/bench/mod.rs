//! `bench`: each experiment measures beside its baseline, in alternating rounds.

mod api_server;
mod beside_cosign;
mod cold_demo;
mod cosign;
mod decide;
mod disturbed;
mod idle_fleet;
mod ingest;
mod repeat;
mod revision;
mod sboms;
mod scale;
mod shim_memory;
mod size;

use std::path::PathBuf;

use anyhow::Context as _;
use clap::ValueEnum;
use serde_json::json;

use size::{Preset, Size};

use crate::lab::{Lab, usage};
use crate::load::Latencies;
use crate::report::{self, Row, chart, progress};

#[derive(clap::Args)]
pub struct Args {
    /// The same as --size quick
    #[arg(long, conflicts_with = "size")]
    quick: bool,
    /// How much to run
    #[arg(long, value_enum, default_value = "full")]
    size: Preset,
    /// Run only these experiments
    #[arg(long, value_enum, value_delimiter = ',', value_name = "NAME")]
    only: Vec<Experiment>,
    /// Also write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draw them as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Experiment {
    /// First and repeat admissions, beside cosign
    Cosign,
    /// Pod creation, beside empty webhooks and with the service far away
    ApiServer,
    /// Warm decisions: throughput, and many policies
    Decide,
    /// One new image from many clusters at once
    Herd,
    /// Warm admissions during a scan, and with a registry hanging
    Disturbed,
    /// A rolling restart under a connected fleet
    Restart,
    /// Event ingest, beside plain INSERT
    Ingest,
    /// The shim's memory
    ShimMemory,
    /// The service's memory, with many large SBOMs at once
    Sboms,
    /// One `apply` beside very many Exceptions
    Revision,
    /// Very many idle clusters, and a revocation
    IdleFleet,
    /// A large fleet, beside one a tenth its size
    Scale,
    /// The demo in a fresh clone, beside the last release's; not at a smaller size, unless named
    ColdDemo,
}

/// A target that is missed is a result, and shows in the table. Only a wrong answer is an error.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let (preset, json) = (if args.quick { Preset::Quick } else { args.size }, args.json.as_deref());
    report::check_writable(json).and(report::check_writable(args.chart.as_deref()))?;
    if cfg!(debug_assertions) {
        progress("this is a debug build, so its times say nothing; use `cargo xtask bench`");
    }
    let (size, mut rows) = (&Size::of(preset), Vec::new());
    let lab = &Lab::start(size.fleet.images)?;
    let mut chosen = Experiment::value_variants().to_vec();
    if !args.only.is_empty() {
        chosen.retain(|experiment| args.only.contains(experiment));
    } else if !matches!(preset, Preset::Full) {
        chosen.retain(|experiment| *experiment != Experiment::ColdDemo);
    }
    let result = chosen.into_iter().try_for_each(|experiment| {
        let value = experiment.to_possible_value().context("an experiment has no name")?;
        progress(value.get_help().map(ToString::to_string).unwrap_or_default());
        experiment
            .run(lab, size, &mut rows)
            .with_context(|| format!("the experiment {} failed", value.get_name()))
    });
    progress("Done");
    if rows.iter().any(|row| !row.parts.is_empty()) {
        report::print(format!("{}\n", report::table(rows.iter().flat_map(|row| &row.parts))));
    }
    report::print(report::table(&rows));
    report::write(json, json!({"size": preset, "hardware": usage::hardware(), "rows": rows}))?;
    report::write(args.chart.as_deref(), chart::svg(&rows))?;
    result.map(|()| true)
}

impl Experiment {
    fn run(self, lab: &Lab, size: &Size, rows: &mut Vec<Row>) -> anyhow::Result<()> {
        match self {
            Self::Cosign => rows.extend(beside_cosign::run(lab, size)?),
            Self::ApiServer => rows.extend(api_server::run(lab, size)?),
            Self::Decide => rows.extend([decide::throughput(lab, size)?, decide::many_policies(lab, size)?]),
            Self::Herd => rows.push(decide::herd(lab, size)?),
            Self::Disturbed => rows.extend(disturbed::scan_and_hang(lab, size)?),
            Self::Restart => rows.extend(disturbed::rolling_restart(lab, size)?),
            Self::Ingest => rows.extend(ingest::run(lab, size)?),
            Self::ShimMemory => rows.extend(shim_memory::run(lab, size)?),
            Self::Sboms => rows.extend(sboms::run(lab, size)?),
            Self::Revision => rows.push(revision::run(lab, size)?),
            Self::IdleFleet => rows.extend(idle_fleet::run(lab, size)?),
            Self::ColdDemo => rows.push(cold_demo::run()?),
            Self::Scale => scale::run(lab, size, rows)?,
        }
        Ok(())
    }
}

/// Takes turns between `N` sides, so that a slow minute of the machine's falls on all alike.
fn alternate<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<Latencies>,
) -> anyhow::Result<[Latencies; N]> {
    let mut sides = [(); N].map(|()| Latencies::default());
    for _ in 0..rounds {
        for (side, latencies) in sides.iter_mut().enumerate() {
            latencies.add(measure(side)?);
        }
    }
    Ok(sides)
}
