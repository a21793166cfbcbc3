//! The lists of clusters, teams and policies, with those that are furthest behind first.

use axum::response::Response;
use countersign_store::{Adoption, Counts};
use countersign_workload::text::count;
use maud::{Markup, html};

use crate::app::Result;
use crate::app::overview::PolicySummary;
use crate::web::list::List;
use crate::web::parts::{self, pill};
use crate::web::visit::Visit;
use crate::web::{layout, links};

const HEADER: [&str; 6] = ["name", "passing", "failing", "excepted", "uncovered", "unknown"];

pub(in crate::web) async fn clusters(visit: Visit) -> Result<Response> {
    let list = List {
        visit: &visit,
        path: "clusters",
        inputs: &[("q", "name")],
        choice: Some(("state", &["stale"])),
    };
    let mut rows = visit.view()?.furthest_behind("cluster").await?;
    rows.retain(|row| row.counts.stale || visit.choice("state", &["stale"]).is_none());
    respond(&list, "Clusters", rows, of_clusters)
}

pub(in crate::web) async fn teams(visit: Visit) -> Result<Response> {
    let list = List { visit: &visit, path: "teams", inputs: &[("q", "name")], choice: None };
    respond(&list, "Teams", visit.view()?.furthest_behind("team").await?, of_teams)
}

pub(in crate::web) async fn policies(visit: Visit) -> Result<Response> {
    let list = List { visit: &visit, path: "policies", inputs: &[("q", "name")], choice: None };
    let mut rows = visit.view()?.policy_summaries().await?;
    rows.retain(|row| list.finds([&row.name]));
    if visit.wants_csv() {
        return list.download(HEADER, rows.iter().map(|row| record(&row.name, &row.counts)));
    }
    Ok(layout::page(
        &visit,
        "Policies",
        &list.render(rows.len(), u32::MAX, &of_policies(list.page_of(&rows))),
    ))
}

pub(super) fn of_clusters(rows: &[Adoption]) -> Markup {
    let name =
        |row: &Adoption| html! { a href=(links::cluster(&row.name)) { (row.name) } (staleness(&row.counts)) };
    parts::standings(
        "Cluster",
        rows.iter().map(|row| (name(row), &row.counts, ("cluster", row.name.as_str()))),
    )
}

pub(super) fn of_teams(rows: &[Adoption]) -> Markup {
    if rows.is_empty() {
        return parts::empty("No workloads have been reported.");
    }
    let name = |row: &Adoption| html! { a href=(links::workloads(&[("team", &row.name)])) { (row.name) } (staleness(&row.counts)) };
    parts::standings("Team", rows.iter().map(|row| (name(row), &row.counts, ("team", row.name.as_str()))))
}

pub(super) fn of_policies(rows: &[PolicySummary]) -> Markup {
    if rows.is_empty() {
        return html! { p.empty { "No policy yet. Add one with " code { "countersign apply -f FILE" } "." } };
    }
    let name = |row: &PolicySummary| html! { a href=(links::policy(&row.name)) { (row.name) } small { (standing_of(row)) } };
    parts::standings("Policy", rows.iter().map(|row| (name(row), &row.counts, ("policy", row.name.as_str()))))
}

/// Says in which modes a policy is, and why it may have no figures.
pub(super) fn standing_of(policy: &PolicySummary) -> String {
    let mut parts: Vec<String> = policy
        .modes
        .iter()
        .map(|mode| format!("{} in {}", mode.mode, count(mode.clusters as usize, "cluster")))
        .collect();
    if parts.is_empty() {
        parts.push("in no cluster".to_owned());
    }
    if !policy.is_scanned {
        parts.push("not scanned".to_owned());
    }
    parts.join(", ")
}

fn respond(
    list: &List<'_>,
    title: &str,
    mut rows: Vec<Adoption>,
    table: fn(&[Adoption]) -> Markup,
) -> Result<Response> {
    rows.retain(|row| list.finds([&row.name]));
    if list.visit.wants_csv() {
        return list.download(HEADER, rows.iter().map(|row| record(&row.name, &row.counts)));
    }
    Ok(layout::page(list.visit, title, &list.render(rows.len(), u32::MAX, &table(list.page_of(&rows)))))
}

fn record(name: &str, counts: &Counts) -> [String; 6] {
    let [passing, failing, excepted, uncovered, unknown] =
        counts.states().map(|(_, count)| count.to_string());
    [name.to_owned(), passing, failing, excepted, uncovered, unknown]
}

fn staleness(counts: &Counts) -> Markup {
    html! { @if counts.stale { " " (pill("unknown", "stale")) } }
}
