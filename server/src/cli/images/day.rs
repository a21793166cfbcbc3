//! `countersign images --on`: what ran on one day, and where the record of it has gaps.

use std::collections::{BTreeMap, BTreeSet};

use countersign_proto::from_timestamp;
use countersign_proto::v1::{
    GetGapsRequest, GetGapsResponse, ImageFilter, ImageGroup, ListRunsRequest, Run, Signer, Silence,
};
use countersign_workload::ImageRef;
use countersign_workload::text::{brief, one_line};
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::{client, describe};
use crate::app::images::IMAGE_STATES;
use crate::cli::listing::PageArgs;
use crate::cli::output::{self, Format, Tabular};
use crate::cli::{Answer, Remote};

const NOTHING_RAN: &str = "The record has nothing for that day.";

/// An image with the fields that it has in a list of the present, and its runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RanImage {
    image: String,
    tags: BTreeSet<String>,
    signers: Vec<Signer>,
    attestations: BTreeSet<String>,
    state: &'static str,
    workloads: usize,
    first_seen: Option<Timestamp>,
    last_seen: Option<Timestamp>,
    runs: Vec<Run>,
}

pub(super) async fn run(
    remote: &Remote,
    day: Date,
    filter: ImageFilter,
    by: Option<&str>,
    page: &PageArgs,
) -> anyhow::Result<Answer> {
    let has_a_row_for_each_run = by.is_none() && matches!(page.output.format, Format::Table | Format::Csv);
    let limit = if has_a_row_for_each_run { page.limit_to_ask() } else { 0 };
    let gaps = GetGapsRequest { cluster: filter.cluster.clone(), day: day.to_string() };
    let request = ListRunsRequest { filter: Some(filter), day: day.to_string(), limit };
    let mut runs = remote.collect(client(remote).list_runs(request)).await?;
    let gaps = remote.call(client(remote).get_gaps(gaps)).await?;
    runs.sort_by(|a, b| {
        (workload_of(a), a.since.and_then(from_timestamp))
            .cmp(&(workload_of(b), b.since.and_then(from_timestamp)))
    });

    match (by, page.output.format) {
        (Some(by), _) => page.show(groups(&runs, by), "first")?,
        (None, Format::Json | Format::Yaml) => page.show(images(runs), "first")?,
        (None, Format::Table) => page.show(runs, "first")?,
        // A file is passed on without the warnings, so it has a row for each gap.
        (None, Format::Csv) => page.show([gap_rows(&gaps), runs].concat(), "first")?,
    };
    point_out(&gaps);
    Ok(Answer::Yes)
}

fn point_out(GetGapsResponse { silences, record_start, behind }: &GetGapsResponse) {
    if record_start.is_some() {
        output::note(format!("warning: the record begins at {}", output::stamp(*record_start)));
    }
    for Silence { cluster, since, until } in silences {
        let end = if until.is_some() { output::stamp(*until) } else { "now".to_owned() };
        output::note(one_line(&format!(
            "warning: the cluster {cluster} was silent from {} until {end}, so what ran there may differ",
            output::stamp(*since)
        )));
    }
    if *behind {
        output::note("warning: the record is still taking in what clusters have reported; run this again");
    }
}

fn gap_rows(gaps: &GetGapsResponse) -> Vec<Run> {
    let row = |state: &str| Run { state: state.to_owned(), ..Run::default() };
    let mut rows = Vec::new();
    if gaps.record_start.is_some() {
        rows.push(Run { until: gaps.record_start, ..row("unrecorded") });
    }
    if gaps.behind {
        rows.push(row("incomplete"));
    }
    for Silence { cluster, since, until } in gaps.silences.iter().cloned() {
        rows.push(Run { cluster, since, until, ..row("silent") });
    }
    rows
}

fn workload_of(run: &Run) -> [&String; 4] {
    [&run.cluster, &run.namespace, &run.kind, &run.name]
}

fn worst_state<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> &'static str {
    IMAGE_STATES.into_iter().find(|state| runs.clone().any(|run| run.state == *state)).unwrap_or_default()
}

fn images(runs: Vec<Run>) -> Vec<RanImage> {
    let mut by_image = BTreeMap::<String, Vec<Run>>::new();
    for run in runs {
        by_image.entry(run.image.clone()).or_default().push(run);
    }
    let now = Timestamp::now();
    let image = |(image, runs): (String, Vec<Run>)| {
        let mut signers = Vec::new();
        for signer in runs.iter().flat_map(|run| &run.signers) {
            if !signers.contains(signer) {
                signers.push(signer.clone());
            }
        }
        RanImage {
            image,
            tags: runs.iter().map(|run| run.tag.clone()).filter(|tag| !tag.is_empty()).collect(),
            signers,
            attestations: runs.iter().flat_map(|run| run.attestations.clone()).collect(),
            state: worst_state(runs.iter()),
            workloads: BTreeSet::from_iter(runs.iter().map(workload_of)).len(),
            first_seen: runs.iter().filter_map(|run| from_timestamp(run.since?)).min(),
            last_seen: runs.iter().map(|run| run.until.and_then(from_timestamp).unwrap_or(now)).max(),
            runs,
        }
    };
    by_image.into_iter().map(image).collect()
}

fn groups(runs: &[Run], by: &str) -> Vec<ImageGroup> {
    let mut by_key = BTreeMap::<[String; 3], BTreeMap<&String, Vec<&Run>>>::new();
    for run in runs {
        for key in keys_of(run, by) {
            by_key.entry(key).or_default().entry(&run.image).or_default().push(run);
        }
    }
    let group = |([name, kind, issuer], images): ([String; 3], BTreeMap<&String, Vec<&Run>>)| {
        let number = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        let in_state =
            |state| number(images.values().filter(|runs| worst_state(runs.iter().copied()) == state).count());
        ImageGroup {
            name,
            kind,
            issuer,
            images: number(images.len()),
            workloads: number(
                BTreeSet::from_iter(images.values().flatten().map(|run| workload_of(run))).len(),
            ),
            passing: in_state("passing"),
            failing: in_state("failing"),
            excepted: in_state("excepted"),
            uncovered: in_state("uncovered"),
            unknown: in_state("unknown"),
        }
    };
    let mut groups: Vec<ImageGroup> = by_key.into_iter().map(group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.workloads));
    groups
}

/// Returns the name, kind and issuer of each group that a run is in.
fn keys_of(run: &Run, by: &str) -> Vec<[String; 3]> {
    let named = |name: String| vec![[name, String::new(), String::new()]];
    match (by, run.image.parse::<ImageRef>()) {
        ("signer", _) if run.signers.is_empty() => named("(none known)".to_owned()),
        ("signer", _) => {
            run.signers.iter().map(|it| [it.name.clone(), it.kind.clone(), it.issuer.clone()]).collect()
        }
        ("registry", Ok(image)) => named(image.repository().registry().to_string()),
        (_, Ok(image)) => named(image.repository().to_string()),
        (_, Err(_)) => named(run.image.clone()),
    }
}

impl Tabular for RanImage {
    const HEADER: &[&str] = Run::HEADER;
    const NONE: &str = NOTHING_RAN;

    fn rows(&self) -> Vec<Vec<String>> {
        self.runs.iter().flat_map(Run::rows).collect()
    }
}

impl Tabular for Run {
    const HEADER: &[&str] = &[
        "CLUSTER",
        "NAMESPACE",
        "WORKLOAD",
        "IMAGE",
        "TAG",
        "SIGNERS",
        "STATE",
        "LET IN BY",
        "SINCE",
        "UNTIL",
    ];
    const NONE: &str = NOTHING_RAN;
    const CSV_HEADER: &[&str] = &[
        "cluster",
        "namespace",
        "kind",
        "name",
        "team",
        "image",
        "tag",
        "signers",
        "attestations",
        "state",
        "reason",
        "exception",
        "break_glass",
        "since",
        "until",
    ];

    fn rows(&self) -> Vec<Vec<String>> {
        vec![vec![
            self.cluster.clone(),
            self.namespace.clone(),
            format!("{}/{}", self.kind, self.name),
            brief(&self.image),
            self.tag.clone(),
            describe(&self.signers, false),
            self.state.clone(),
            if self.break_glass.is_empty() { self.exception.clone() } else { "break glass".to_owned() },
            output::stamp(self.since),
            output::stamp(self.until),
        ]]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![vec![
            self.cluster.clone(),
            self.namespace.clone(),
            self.kind.clone(),
            self.name.clone(),
            self.team.clone(),
            self.image.clone(),
            self.tag.clone(),
            describe(&self.signers, true),
            self.attestations.join(","),
            self.state.clone(),
            self.reason.clone(),
            self.exception.clone(),
            self.break_glass.clone(),
            output::stamp(self.since),
            output::stamp(self.until),
        ]]
    }
}
