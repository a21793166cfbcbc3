//! The latest warnings and denials. A workload that was denied is in no inventory, so only this shows it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;
use countersign_store::{EventFilter, ListedEvent};
use futures::TryStreamExt as _;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout;
use crate::app::access::Principal;
use crate::app::reports::filter;
use crate::app::{App, Result};

const MOST_SHOWN: u32 = 200;
const RESULTS: [&str; 3] = ["deny", "warn", "break-glass"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    cluster: String,
    namespace: String,
    team: String,
    result: String,
}

pub(super) async fn page(
    State(app): State<Arc<App>>,
    Extension(principal): Extension<Arc<Principal>>,
    Query(asked): Query<Asked>,
) -> Result<Html<String>> {
    let fields = [("cluster", &asked.cluster), ("namespace", &asked.namespace), ("team", &asked.team)];
    let result = RESULTS.into_iter().find(|result| *result == asked.result).unwrap_or("deny");
    let filter = EventFilter {
        place: filter(asked.cluster.trim(), asked.namespace.trim(), asked.team.trim(), ""),
        result: Some(result.to_owned()),
        ..EventFilter::default()
    };
    let events: Vec<ListedEvent> = match app.view(&principal)?.list_events(filter, Some(MOST_SHOWN)).await {
        Err(crate::app::Error::NoCluster(_)) => Vec::new(),
        listing => listing?.try_collect().await?,
    };

    let content = html! {
        form.filter action="events" {
            @for (name, value) in fields { label { (name) input name=(name) value=(value) placeholder="any"; } }
            label { "result" select name="result" { @for choice in RESULTS { option selected[choice == result] { (choice) } } } }
            button { "Filter" }
        }
        @if events.len() == MOST_SHOWN as usize {
            p.notice { "These are the latest " (MOST_SHOWN) ". Narrow the filter, or use " code { "countersign events -o csv" } "." }
        }
        section {
            @if events.is_empty() { p.empty { "No such events here." } } @else {
                table #events {
                    tr { th { "Object" } th { "Team" } th { "Reason and fix" } th { "When" } }
                    @for event in &events { (row(event)) }
                }
            }
        }
    };
    Ok(layout::page(&principal, "Events", &content))
}

fn row(ListedEvent { cluster, event, .. }: &ListedEvent) -> Markup {
    html! {
        tr {
            td { (event.kind) "/" (event.name) small { (cluster) " · " (event.namespace) } }
            td { (event.team) small { (event.username) } }
            td.wide { @for finding in &event.findings { p { (finding.message) } } }
            td { (event.time.strftime("%F")) small { (event.time.strftime("%R UTC")) } }
        }
    }
}
