//! The list of workloads. Every figure leads here, with the filter that finds what it counts.

use axum::response::Response;
use countersign_store::{ListedWorkload, Trouble, WorkloadFilter};
use maud::{Markup, html};

use crate::app::Result;
use crate::app::browse::MOST_COUNTED;
use crate::app::reports::FINDING_STATES;
use crate::web::layout;
use crate::web::list::{DOWNLOAD_LIMIT, List, PAGE_LENGTH};
use crate::web::parts::{self, pill, table};
use crate::web::visit::Visit;

const INPUTS: [(&str, &str); 5] = [
    ("q", "name or image"),
    ("cluster", "cluster"),
    ("namespace", "namespace"),
    ("team", "team"),
    ("policy", "policy"),
];

/// The same list, which begins with those that fail.
pub(in crate::web) async fn findings(mut visit: Visit) -> Result<Response> {
    visit.query.entry("state".to_owned()).or_insert_with(|| "failing".to_owned());
    page(visit).await
}

pub(in crate::web) async fn page(mut visit: Visit) -> Result<Response> {
    if let Some(name) = visit.query.remove("name") {
        visit.query.entry("q".to_owned()).or_insert(name);
    }
    let list =
        List { visit: &visit, path: "workloads", inputs: &INPUTS, choice: Some(("state", &FINDING_STATES)) };
    let filter = WorkloadFilter {
        place: visit.place_in_any_case().await?,
        state: visit.choice("state", &FINDING_STATES),
        text: visit.typed("q"),
        image: visit.typed("image"),
        unsigned: visit.typed("unsigned"),
        only: Trouble::ALL.into_iter().find(|trouble| trouble.as_str() == visit.field("only")),
        named: None,
    };
    let view = visit.view()?;
    if visit.wants_csv() {
        let rows = view.workloads(&filter, DOWNLOAD_LIMIT, 0, DOWNLOAD_LIMIT).await?;
        let header = ["cluster", "namespace", "kind", "name", "team", "state", "reason", "message"];
        return list.download(header, rows.into_iter().map(record));
    }
    let rows = view.workloads(&filter, MOST_COUNTED, list.offset(), PAGE_LENGTH).await?;
    let matches = rows.first().map_or(0, |first| first.matches);
    Ok(layout::page(&visit, "Workloads", &list.render(matches, MOST_COUNTED, &rows_of(&rows))))
}

pub(super) fn rows_of(rows: &[ListedWorkload]) -> Markup {
    let row = |row: &ListedWorkload| {
        [
            parts::workload([&row.cluster, &row.namespace, &row.kind, &row.name]),
            parts::text(&row.team),
            html! { (pill(&row.state, &row.state)) (why(row)) @if let Some(message) = &row.message { p { (message) } } },
            html! { @if let Some(since) = row.since { (parts::time(since)) } },
        ]
    };
    html! { .wide-third #workloads { (table(["Workload", "Team", "State, cause and fix", "Since"], rows.iter().map(row))) } }
}

/// Says what no finding does.
pub(super) fn why(row: &ListedWorkload) -> Markup {
    html! {
        @if row.is_stale {
            " Its cluster is stale, and " (parts::last_report(row.last_report)) "."
        } @else if !row.is_scanned {
            " It awaits its first scan."
        } @else if row.state == "uncovered" {
            " No policy covers it."
        }
    }
}

fn record(row: ListedWorkload) -> [String; 8] {
    let reason = row.reason.unwrap_or_else(|| if row.is_stale { "stale-cluster" } else { "" }.to_owned());
    [
        row.cluster,
        row.namespace,
        row.kind,
        row.name,
        row.team,
        row.state,
        reason,
        row.message.unwrap_or_default(),
    ]
}
