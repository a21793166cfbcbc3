//! The front page: how far the fleet has come, and where to work next.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Html;
use countersign_store::{Adoption, Counts, ExceptionUse, ImageToSign, PolicyQuiet, Readiness};
use countersign_workload::text::count;
use maud::{Markup, html};

use super::chart;
use super::layout::{self, findings_link};
use crate::app::access::Principal;
use crate::app::exceptions::ListedRequest;
use crate::app::reports::Overview;
use crate::app::{App, Result};

const LIST_LENGTH: usize = 10;
/// Of clusters, and of teams.
const TABLE_LENGTH: usize = 100;

pub(super) async fn page(
    State(app): State<Arc<App>>,
    Extension(principal): Extension<Arc<Principal>>,
) -> Result<Html<String>> {
    let view = app.view(&principal)?;
    let requests = view.requests(Some(LIST_LENGTH as u32)).await?;
    let Overview { fleet, awaiting_scan, clusters, teams, trend, readiness, quiet, images, exceptions } =
        view.overview(LIST_LENGTH as u32).await?;
    let (clusters, more_clusters) = furthest_behind(clusters, "cluster");
    let (teams, more_teams) = furthest_behind(teams, "team");

    let content = html! {
        @if clusters.is_empty() && !principal.teams.is_empty() {
            p.empty { "No workload is your team's yet. One is by its own team label, or else by its namespace's." }
        } @else if clusters.is_empty() {
            p.empty { "No clusters yet. Add one with " code { "countersign cluster add NAME --out JOINFILE" } " and start its shim." }
        } @else {
            @if awaiting_scan > 0 { p.notice { (awaiting_scan) " of " (fleet.total) " workloads await a scan." } }
            .tiles #fleet {
                @for (state, count) in fleet.states() {
                    a class=(format!("tile {state}")) href=[matches!(state, "failing" | "excepted" | "unknown").then(|| findings_link(&[("state", state)]))] {
                        b { (count) } (state)
                    }
                }
            }
            section { h2 { "Workloads by day" } (chart::trend(&trend)) }
            section { h2 { "Ready to enforce?" } (grid(&clusters, &readiness, &quiet)) (more_clusters) }
            .columns {
                section #clusters { h2 { "Clusters" } (breakdown("cluster", &clusters)) (more_clusters) }
                section #teams { h2 { "Teams" } (breakdown("team", &teams)) (more_teams) }
                section { h2 { "Sign these first" } (to_sign(&images)) }
                section { h2 { "Exceptions that end within 7 days" } (expiring(&exceptions)) }
            }
        }
        @if !requests.is_empty() { section #requests { h2 { "Requests for exceptions" } (latest_requests(&requests)) } }
    };
    Ok(layout::page(&principal, "Adoption", &content))
}

/// Cuts a long list short, and gives a line that says so.
fn furthest_behind(mut rows: Vec<Adoption>, dimension: &str) -> (Vec<Adoption>, Markup) {
    let all = rows.len();
    if all <= TABLE_LENGTH {
        return (rows, html! {});
    }
    rows.sort_by_key(|row| std::cmp::Reverse((row.counts.stale, row.counts.failing, row.counts.unknown)));
    rows.truncate(TABLE_LENGTH);
    let note = html! {
        p.muted { "These " (TABLE_LENGTH) " are furthest behind. " code { "countersign adoption --by " (dimension) } " lists all " (all) "." }
    };
    (rows, note)
}

/// Clusters go down the page, since there are more of them.
fn grid(clusters: &[Adoption], readiness: &[Readiness], quiet: &[PolicyQuiet]) -> Markup {
    let cells: HashMap<_, _> = readiness.iter().map(|cell| ((&cell.cluster, &cell.policy), cell)).collect();
    let policies: BTreeSet<&String> = readiness.iter().map(|cell| &cell.policy).collect();
    let last_warned = |policy: &str| match quiet
        .iter()
        .find(|known| known.policy == policy)
        .and_then(|known| known.days_since_warned)
    {
        None => "never warned".to_owned(),
        Some(0) => "warned today".to_owned(),
        Some(days) => format!("warned {} ago", count(days.try_into().unwrap_or_default(), "day")),
    };
    html! {
        @if policies.is_empty() {
            p.empty { "No policy yet. Add one with " code { "countersign apply -f FILE" } "." }
        } @else {
            table #readiness {
                tr { th { "Cluster" } @for policy in &policies { th { (policy) small { (last_warned(policy)) } } } }
                @for cluster in clusters {
                    tr {
                        td { (cluster.name) }
                        @for policy in &policies { td { (cell(cluster, cells.get(&(&cluster.name, *policy)).copied())) } }
                    }
                }
            }
        }
    }
}

fn cell(cluster: &Adoption, cell: Option<&Readiness>) -> Markup {
    let Some(Readiness { policy, mode, counts, ready, reasons, failing_restarts, .. }) = cell else {
        return html! { span.muted { "not here" } };
    };
    let (state, words) = match (ready, counts.excepted) {
        (true, 0) => ("passing", "ready".to_owned()),
        (true, excepted) => ("excepted", format!("ready, {excepted} excepted")),
        (false, _) if *failing_restarts > 0 => ("failing", "not ready".to_owned()),
        (false, _) => ("unknown", "not ready".to_owned()),
    };
    let listed = match state {
        _ if counts.failing > 0 => "failing",
        "excepted" => "excepted",
        _ if counts.unknown > 0 => "unknown",
        _ => "failing",
    };
    html! {
        a class=(format!("pill {state}")) href=(findings_link(&[("cluster", &cluster.name), ("policy", policy), ("state", listed)])) { (words) }
        " " span.muted { (mode) }
        @for reason in reasons { small { (reason) } }
    }
}

fn breakdown(dimension: &str, rows: &[Adoption]) -> Markup {
    html! {
        @if rows.is_empty() { p.empty { "No workloads have been reported." } } @else {
            table {
                tr { th { "Name" } th {} @for (state, _) in Counts::default().states() { th.number { (state) } } }
                @for Adoption { name, counts } in rows {
                    tr {
                        td { a href=(findings_link(&[(dimension, name)])) { (name) } @if counts.stale { " " span.pill.unknown { "stale" } } }
                        td { (chart::bar(counts)) }
                        @for (_, count) in counts.states() { td.number.muted[count == 0] { (count) } }
                    }
                }
            }
        }
    }
}

fn to_sign(images: &[ImageToSign]) -> Markup {
    html! {
        @if images.is_empty() { p.empty { "No workload waits for a signature." } } @else {
            table {
                tr { th { "Repository" } th.number { "Used by" } th.number { "Would fix" } }
                @for image in images { tr { td { code { (image.repository) } } td.number { (image.workloads) } td.number { (image.fixes) } } }
            }
        }
    }
}

fn expiring(exceptions: &[ExceptionUse]) -> Markup {
    let soon: Vec<_> = exceptions.iter().filter(|exception| exception.expiring).collect();
    html! {
        @if soon.is_empty() { p.empty { "None." } } @else {
            table {
                tr { th { "Exception" } th { "Ends" } th.number { "Uses" } }
                @for exception in soon.iter().take(LIST_LENGTH) {
                    tr {
                        td { (exception.name) small { (exception.reason) } }
                        td { (exception.expires.strftime("%F %R UTC")) }
                        td.number { (exception.uses) }
                    }
                }
            }
            @if soon.len() > LIST_LENGTH { p.muted { code { "countersign exceptions" } " lists all " (soon.len()) "." } }
        }
    }
}

fn latest_requests(requests: &[ListedRequest]) -> Markup {
    html! {
        table {
            tr { th { "Request" } th { "Asks for" } th { "Status" } }
            @for ListedRequest { stored, policy, scope, reason } in requests {
                tr {
                    td { (stored.name) small { (stored.requester) " for " (stored.team) } }
                    td.wide { (policy) " until " (stored.expires.strftime("%F")) ": " (reason) small { (scope) } }
                    td { (stored.status.as_str()) small { (stored.answered_by) " " (stored.answer) } }
                }
            }
        }
    }
}
