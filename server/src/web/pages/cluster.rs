//! One cluster: whether it reports, its figures, and which policies are ready there.

use axum::response::Response;
use countersign_store::Readiness;
use maud::html;

use crate::app::{Error, Result};
use crate::web::parts::{self, section};
use crate::web::visit::Visit;
use crate::web::{layout, links};

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let name = visit.field("name");
    let view = visit.view()?;
    let (clusters, reports, counted, mut readiness) = tokio::try_join!(
        view.list_clusters(),
        view.cluster_reports(),
        view.furthest_behind("cluster"),
        view.readiness_rows(None, Some(name))
    )?;
    let (cluster, contact) =
        clusters.iter().find(|(cluster, _)| cluster.name == name).ok_or(Error::NothingThere("cluster"))?;
    let counts = counted.into_iter().find(|row| row.name == name).map(|row| row.counts).unwrap_or_default();
    readiness.sort_by_key(|row| (row.ready, std::cmp::Reverse(row.failing_restarts)));

    let policy = |row: &Readiness| html! { a href=(links::policy(&row.policy)) { (row.policy) } };
    let content = html! {
        @for report in reports.iter().filter(|report| report.cluster == name) {
            p.notice[report.stale] { "It " @if report.stale { "is stale, and " } (parts::last_report(report.last_report)) "." }
        }
        @if let Some(contact) = contact {
            @if contact.call_failure.is_some() { p.notice { "Its API server cannot call its shim, so nothing is judged there. See " code { "countersign doctor" } "." } }
            p { "Its shim has version " (contact.shim_version) ", and was last heard from " (parts::time(contact.time)) "." }
        }
        p {
            @for (key, value) in &cluster.labels { code { (key) "=" (value) } " · " }
            a href=(links::link("events", &[("cluster", name)])) { "Events" } " · " a href=(links::link("images", &[("cluster", name)])) { "Images" }
        }
        (parts::tiles(&counts, &[("cluster", name)]))
        @if readiness.is_empty() {
            (section("Policies", &parts::empty("No policy is in this cluster.")))
        } @else {
            (section("Policies", &parts::readiness("Policy", &readiness, policy)))
        }
    };
    Ok(layout::page(&visit, &format!("Cluster {name}"), &content))
}
