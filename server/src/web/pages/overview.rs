//! The front page: how far the fleet or the team has come, what needs attention, and who is furthest behind.

use axum::response::Response;
use countersign_store::{ImageToSign, Trouble, WaveState};
use countersign_workload::text::count;
use maud::{Markup, html};

use super::standings;
use crate::app::Result;
use crate::app::adoption::PacedAdoption;
use crate::app::overview::{Attention, Overview};
use crate::web::parts::{self, capped_figure, figure, section, table};
use crate::web::visit::Visit;
use crate::web::{chart, layout, links};

const LIST_LENGTH: usize = 10;

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let Overview { fleet, clusters, teams, policies, trend, images, attention } =
        visit.view()?.overview().await?;
    let content = html! {
        @if let Some(fleet) = fleet.filter(|_| !clusters.is_empty()) {
            (headline(&fleet))
            (parts::tiles(&fleet.adoption.counts, &[]))
            @if let Some(oldest) = attention.reports.iter().filter_map(|report| report.last_report).min() {
                p.muted { "Every cluster in these figures has reported since " (parts::time(oldest)) "." }
            }
            .columns {
                (section("Needs attention", &needs_attention(&attention)))
                (section("Workloads by day", &chart::trend(&trend)))
                (section("Teams furthest behind", &html! { (standings::of_teams(first(&teams))) (all(teams.len(), "teams")) }))
                (section("Clusters furthest behind", &html! { (standings::of_clusters(first(&clusters))) (all(clusters.len(), "clusters")) }))
                (section("Policies", &html! { (standings::of_policies(first(&policies))) (all(policies.len(), "policies")) }))
                (section("Sign these first", &to_sign(&images, attention.unchecked)))
            }
        } @else if visit.principal.teams.is_empty() {
            p.empty { "No clusters yet. Add one with " code { "countersign cluster add NAME --out JOINFILE" } " and start its shim." }
        } @else {
            (parts::empty("No workload is your team's yet. One is by its own team label, or else by its namespace's."))
        }
    };
    Ok(layout::page(&visit, "Overview", &content))
}

fn first<T>(rows: &[T]) -> &[T] {
    rows.get(..LIST_LENGTH).unwrap_or(rows)
}

fn all(count: usize, list: &str) -> Markup {
    html! { @if count > LIST_LENGTH { p { a href=(list) data-count=(count) { "All " (count) " " (list) } } } }
}

fn headline(PacedAdoption { percent, weekly_change, done_on, .. }: &PacedAdoption) -> Markup {
    let Some(percent) = percent else { return html! { p.headline { "No policy covers a workload yet." } } };
    html! {
        p.headline {
            // It must not say 100% while one workload fails.
            b { (format!("{:.1}%", (10.0 * percent).floor() / 10.0)) } " of the covered workloads pass. "
            @match (weekly_change, done_on) {
                _ if *percent >= 100.0 => {},
                (Some(change), Some(day)) => (format!("At {change:+.1} points a week, all would by {day}.")),
                (Some(change), None) => (format!("At {change:+.1} points a week, there is no date to give.")),
                (None, _) => "A week of history will show the pace.",
            }
        }
    }
}

fn needs_attention(
    Attention { denied_restarts, unchecked, reports, exceptions, requests, waves }: &Attention,
) -> Markup {
    let mut items = Vec::new();
    let only = |trouble: Trouble| links::workloads(&[("only", trouble.as_str())]);
    if *denied_restarts > 0 {
        items.push(html! { li.failing { "Workloads that would be denied on restart: " (capped_figure(*denied_restarts, &only(Trouble::Denied))) } });
    }
    if *unchecked > 0 {
        items.push(html! { li.unknown { "Workloads whose images cannot be checked: " (capped_figure(*unchecked, &only(Trouble::Unchecked))) } });
    }
    for wave in waves {
        let (class, what) = match wave.state {
            WaveState::Halted => ("failing", "has halted"),
            _ if wave.late_since.is_none() => continue,
            _ if wave.awaits_approval => ("excepted", "waits for an approval"),
            _ => ("unknown", "is due and not done"),
        };
        items.push(html! { li class=(class) { "The wave " (wave.wave) " of " a href=(links::policy(&wave.policy)) { (wave.policy) } " " (what) "." } });
    }
    let stale = Vec::from_iter(reports.iter().filter(|report| report.stale));
    for report in stale.iter().take(3) {
        let name = &report.cluster;
        items.push(html! { li.unknown { "The cluster " a href=(links::cluster(name)) { (name) } " is stale, and " (parts::last_report(report.last_report)) "." } });
    }
    if stale.len() > 3 {
        items.push(html! { li.unknown { "Stale clusters in all: " (figure(stale.len() as i64, "clusters?state=stale")) } });
    }
    let expiring = exceptions.iter().filter(|exception| exception.expiring).count();
    if expiring > 0 {
        items.push(html! { li.excepted { "Exceptions that end within 7 days: " (figure(expiring as i64, "exceptions?status=expiring")) } });
    }
    let waiting = requests.len();
    if waiting > 0 {
        items.push(html! { li.excepted { a href="exceptions" { (count(waiting, "request")) " for an exception" } ", not yet answered." } });
    }
    if items.is_empty() {
        parts::empty("Nothing.")
    } else {
        html! { ul.attention { @for item in items { (item) } } }
    }
}

fn to_sign(images: &[ImageToSign], unchecked: usize) -> Markup {
    let row = |ImageToSign { repository, workloads, fixes }: &ImageToSign| {
        let list = |only| links::workloads(&[("unsigned", repository), ("only", only)]);
        [
            html! { code { (repository) } },
            figure(*workloads, &list("")),
            figure(*fixes, &list(Trouble::OneSignature.as_str())),
        ]
    };
    html! {
        @if unchecked > 0 { p.notice { "Some images cannot be checked now, so this list may be short or out of date." } }
        @if !images.is_empty() {
            (table(["Repository", "Used by", "Would fix"], images.iter().map(row)))
        } @else if unchecked == 0 {
            (parts::empty("No workload waits for a signature."))
        }
    }
}
