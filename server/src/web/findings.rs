//! Each workload that does not pass, with its reason and its fix.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;
use countersign_store::OpenFinding;
use maud::html;
use serde::Deserialize;

use super::layout;
use crate::app::access::Principal;
use crate::app::reports::{FINDING_STATES, filter};
use crate::app::{App, Result};

const MOST_SHOWN: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    cluster: String,
    namespace: String,
    team: String,
    policy: String,
    state: String,
}

pub(super) async fn page(
    State(app): State<Arc<App>>,
    Extension(principal): Extension<Arc<Principal>>,
    Query(asked): Query<Asked>,
) -> Result<Html<String>> {
    let fields = [
        ("cluster", &asked.cluster),
        ("namespace", &asked.namespace),
        ("team", &asked.team),
        ("policy", &asked.policy),
    ];
    let filter = filter(asked.cluster.trim(), asked.namespace.trim(), asked.team.trim(), asked.policy.trim());
    let state = FINDING_STATES.into_iter().find(|state| *state == asked.state).unwrap_or("failing");
    let found = app.view(&principal)?.findings(&filter, state, Some(MOST_SHOWN as u32 + 1)).await?;

    let content = html! {
        form.filter action="findings" {
            @for (name, value) in fields { label { (name) input name=(name) value=(value) placeholder="any"; } }
            label { "state" select name="state" { @for choice in FINDING_STATES { option selected[choice == state] { (choice) } } } }
            button { "Filter" }
        }
        @if found.len() > MOST_SHOWN {
            p.notice { "These are the first " (MOST_SHOWN) ". Narrow the filter, or use " code { "countersign findings -o csv" } "." }
        }
        section {
            @if found.is_empty() { p.empty { "No " (state) " findings here." } } @else {
                table #findings {
                    tr { th { "Workload" } th { "Team" } th { "Policy" } th { "Reason and fix" } th { "Since" } }
                    @for finding in found.iter().take(MOST_SHOWN) {
                        tr {
                            td { (finding.kind) "/" (finding.name) small { (finding.cluster) " · " (finding.namespace) } }
                            td { (finding.team) }
                            td { (finding.policy) small { (finding.mode) } }
                            td.wide {
                                span class=(format!("pill {state}")) { (finding.reason) }
                                @if !finding.container.is_empty() { " in container " code { (finding.container) } }
                                @if !finding.exception.is_empty() { ", excepted by " (finding.exception) }
                                p { (finding.message) }
                                small { (verdict(finding)) }
                            }
                            td { @if let Some(since) = finding.since { (since.strftime("%F")) small { (since.strftime("%R UTC")) } } }
                        }
                    }
                }
            }
        }
    };
    Ok(layout::page(&principal, "Findings", &content))
}

/// Says which verdict fails, and when that was last checked.
fn verdict(finding: &OpenFinding) -> String {
    let subject = match finding.verdict.as_str() {
        "running" => "As it runs. ",
        "restart" => "As it would restart. ",
        "both" => "As it runs, and as it would restart. ",
        _ => "",
    };
    let checked = finding.checked.map(|time| time.strftime("%F %R UTC"));
    match (checked, finding.unchecked) {
        (Some(time), true) => format!("{subject}Not checked since {time}."),
        (Some(time), false) => format!("{subject}Checked {time}."),
        (None, _) => subject.to_owned(),
    }
}
