//! One policy: its figures, its waves, and where it is ready to enforce.

use axum::response::Response;
use countersign_store::{Readiness, WaveState, WaveStatus};
use maud::{Markup, html};

use super::standings::standing_of;
use crate::app::access::Right;
use crate::app::{Error, Result};
use crate::web::list::List;
use crate::web::parts::{self, pill, section, table, text};
use crate::web::visit::Visit;
use crate::web::{layout, links};

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let name = visit.field("name");
    let view = visit.view()?;
    let (summaries, mut readiness, waves) = tokio::try_join!(
        view.policy_summaries(),
        view.readiness_rows(Some(name), None),
        view.stored_waves(Some(name))
    )?;
    let policy = summaries.iter().find(|policy| policy.name == name).ok_or(Error::NothingThere("policy"))?;

    let list = List { visit: &visit, path: "policy", inputs: &[("q", "cluster")], choice: None };
    readiness.retain(|row| list.finds([&row.cluster]));
    readiness.sort_by_key(|row| (row.ready, std::cmp::Reverse(row.failing_restarts)));
    if visit.wants_csv() {
        let record = |row: Readiness| [row.cluster, row.mode, row.ready.to_string(), row.reasons.join("; ")];
        return list.download(["cluster", "mode", "ready", "reasons"], readiness.into_iter().map(record));
    }
    let cluster = |row: &Readiness| html! { a href=(links::cluster(&row.cluster)) { (row.cluster) } };
    let content = html! {
        p { "Its mode is " (standing_of(policy)) ". See its " a href=(links::link("events", &[("policy", name)])) { "events" } "." }
        @if policy.is_scanned {
            (parts::tiles(&policy.counts, &[("policy", name)]))
        } @else {
            p.notice { "It judges only at admission, as with " code { "background: false" } ", so it has events and no figures." }
        }
        @if !waves.is_empty() { (section("Waves", &wave_rows(&visit, &waves))) }
        h2 { "Readiness by cluster" }
        (list.render(readiness.len(), u32::MAX, &parts::readiness("Cluster", list.page_of(&readiness), cluster)))
    };
    Ok(layout::page(&visit, &format!("Policy {name}"), &content))
}

fn wave_rows(visit: &Visit, waves: &[WaveStatus]) -> Markup {
    let row = |wave: &WaveStatus| {
        let colour = match wave.state {
            WaveState::Done | WaveState::Soaking => "passing",
            WaveState::Running => "excepted",
            WaveState::Pending => "uncovered",
            WaveState::Waiting | WaveState::Paused => "unknown",
            WaveState::Halted => "failing",
        };
        [
            html! { (wave.wave) small { (wave.enforcing.len()) " of " (wave.clusters.len()) " enforcing" } },
            pill(colour, wave.state.as_str()),
            html! {
                @for reason in wave.conditions.iter().chain(wave.holdups.iter().map(|holdup| &holdup.text)) { p { (reason.replace('`', "")) } }
                @if wave.awaits_approval && visit.may(Right::Administer) {
                    (parts::button("approve-wave", &[("policy", &wave.policy), ("name", &wave.wave)], "Approve"))
                }
            },
            wave.until.map_or_else(|| text(""), parts::time),
        ]
    };
    html! { .wide-third { (table(["Wave", "State", "Waiting for", "Until"], waves.iter().map(row))) } }
}
