//! `countersign adoption`.

use countersign_proto::v1::{Adoption, GetAdoptionRequest};
use serde::Serialize;

use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote, reports};

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to count workloads by
    #[arg(long, default_value = "cluster", value_parser = ["cluster", "namespace", "team", "policy", "fleet"])]
    by: String,
    /// Only in clusters with these labels, such as env=staging or countersign.dev/cluster=NAME
    #[arg(long, default_value = "", hide_default_value = true, value_name = "SELECTOR")]
    clusters: String,
    /// Show the weekly change, and the day on which all would pass at that pace
    #[arg(long)]
    trend: bool,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Trend(Adoption);

pub(super) async fn run(
    remote: &Remote,
    Args { by, clusters, trend, output }: Args,
) -> anyhow::Result<Answer> {
    if trend || !clusters.is_empty() {
        remote.require_support_for("--clusters and --trend").await?;
    }
    let has_history = clusters.is_empty() || by == "cluster" || by == "fleet";
    let rows =
        remote.call(reports::client(remote).get_adoption(GetAdoptionRequest { by, clusters })).await?.items;
    if trend {
        let lacks_pace = rows.iter().any(|row| row.weekly_change.is_none());
        output.list(&Vec::from_iter(rows.into_iter().map(Trend)))?;
        if !has_history {
            output::note(
                "There is no pace to tell from: with --clusters, only --by cluster and --by fleet have a history.",
            );
        } else if lacks_pace {
            output::note(
                "There is no pace to tell from until a policy has covered some workloads for a week.",
            );
        }
    } else {
        output.list(&rows)?;
    }
    reports::point_out_scan(remote).await?;
    Ok(Answer::Yes)
}

impl Tabular for Adoption {
    const HEADER: &[&str] =
        &["NAME", "TOTAL", "PASSING", "FAILING", "EXCEPTED", "UNCOVERED", "UNKNOWN", "STALE", "PERCENT"];
    const NONE: &str = "No workloads yet. They appear once a cluster's shim is running.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![cells(self, "%")]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![cells(self, "")]
    }
}

fn cells(row: &Adoption, unit: &str) -> Vec<String> {
    let counts = [row.total, row.passing, row.failing, row.excepted, row.uncovered, row.unknown];
    let mut cells = vec![row.name.clone()];
    cells.extend(counts.map(|count| count.to_string()));
    cells.push(if row.stale { "yes" } else { "no" }.to_owned());
    // It is rounded down, so that 100 means that all pass.
    cells.push(
        row.percent
            .map(|percent| format!("{:.1}{unit}", (10.0 * percent).floor() / 10.0))
            .unwrap_or_default(),
    );
    cells
}

impl Tabular for Trend {
    const HEADER: &[&str] = &[
        "NAME",
        "TOTAL",
        "PASSING",
        "FAILING",
        "EXCEPTED",
        "UNCOVERED",
        "UNKNOWN",
        "STALE",
        "PERCENT",
        "A WEEK",
        "DONE",
    ];
    const NONE: &str = Adoption::NONE;
    const CSV_HEADER: &[&str] = &[
        "name",
        "total",
        "passing",
        "failing",
        "excepted",
        "uncovered",
        "unknown",
        "stale",
        "percent",
        "weekly_change",
        "done_on",
    ];

    fn rows(&self) -> Vec<Vec<String>> {
        let Self(row) = self;
        let change = row.weekly_change.map(|change| format!("{change:+.1}")).unwrap_or_default();
        let done = match (&row.done_on, row.weekly_change) {
            _ if row.percent == Some(100.0) => "done",
            (Some(day), _) => day,
            (None, Some(_)) => "never at this pace",
            (None, None) => "no pace",
        };
        vec![[cells(row, "%"), vec![change, done.to_owned()]].concat()]
    }

    fn records(&self) -> Vec<Vec<String>> {
        let Self(row) = self;
        let change = row.weekly_change.map(|change| format!("{change:.1}")).unwrap_or_default();
        vec![[cells(row, ""), vec![change, row.done_on.clone().unwrap_or_default()]].concat()]
    }
}
