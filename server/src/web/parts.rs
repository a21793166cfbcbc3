//! Pieces that several pages have.

use countersign_store::{Counts, ListedEvent, Readiness};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{chart, links};
use crate::app::browse::MOST_COUNTED;

/// A row has a cell for each heading. On a narrow screen each row is a block, and its cells have their headings beside them.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody {
                @for row in rows {
                    tr { @for (heading, cell) in headings.iter().zip(row) { td data-label=(heading) { div { (cell) } } } }
                }
            }
        }
    }
}

pub(super) fn section(title: &str, content: &Markup) -> Markup {
    html! { section { h2 { (title) } (content) } }
}

pub(super) fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

pub(super) fn text(text: impl AsRef<str>) -> Markup {
    html! { (text.as_ref()) }
}

/// A count, which leads to the list of just what it counts.
pub(super) fn figure(count: i64, list: &str) -> Markup {
    html! { @if count == 0 { span.muted { "0" } } @else { a href=(list) data-count=(count) { (count) } } }
}

/// This is for a count that went no further than a list does.
pub(super) fn capped_figure(count: usize, list: &str) -> Markup {
    if count >= MOST_COUNTED as usize {
        return html! { a href=(list) { "More than " (MOST_COUNTED - 1) } };
    }
    figure(count as i64, list)
}

/// `state` is that of a workload, and gives the colour.
pub(super) fn pill(state: &str, words: &str) -> Markup {
    html! { span class=(format!("pill {state}")) { (words) } }
}

pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(format!("{time:.0}")) { (time.strftime("%F %R UTC")) } }
}

pub(super) fn last_report(last: Option<Timestamp>) -> Markup {
    html! { @if let Some(last) = last { "last reported " (time(last)) } @else { "has never reported" } }
}

pub(super) fn workload(key @ [cluster, namespace, kind, name]: [&str; 4]) -> Markup {
    html! { a href=(links::workload(key)) { (kind) "/" (name) } small { (cluster) @if !namespace.is_empty() { " · " (namespace) } } }
}

pub(super) fn tiles(counts: &Counts, filter: &[(&str, &str)]) -> Markup {
    html! {
        .tiles {
            @for (state, count) in counts.states() {
                a class=(format!("tile {state}")) href=(links::workloads(&[filter, &[("state", state)]].concat())) data-count=(count) {
                    b { (count) } (state)
                }
            }
        }
    }
}

/// Each row has what it is of, its counts, and the filter that finds its workloads.
pub(super) fn standings<'a>(
    heading: &str,
    rows: impl IntoIterator<Item = (Markup, &'a Counts, (&'a str, &'a str))>,
) -> Markup {
    let row = |(name, counts, filter): (Markup, &Counts, (&str, &str))| {
        let [passing, failing, excepted, uncovered, unknown] = counts
            .states()
            .map(|(state, count)| figure(count, &links::workloads(&[filter, ("state", state)])));
        [name, chart::bar(counts), passing, failing, excepted, uncovered, unknown]
    };
    let headings = [heading, "Share", "passing", "failing", "excepted", "uncovered", "unknown"];
    html! { .standings { (table(headings, rows.into_iter().map(row))) } }
}

/// `subject` gives the first cell, which names the policy or the cluster.
pub(super) fn readiness(heading: &str, rows: &[Readiness], subject: impl Fn(&Readiness) -> Markup) -> Markup {
    let row = |row: &Readiness| {
        let Readiness { policy, cluster, mode, ready, reasons, failing_restarts, counts } = row;
        let verdict = match (mode.as_str(), ready) {
            ("off", _) => pill("uncovered", "off"),
            (_, true) => pill("passing", "ready"),
            (_, false) => pill(if *failing_restarts > 0 { "failing" } else { "unknown" }, "not ready"),
        };
        let list = |state| links::workloads(&[("cluster", cluster), ("policy", policy), ("state", state)]);
        [
            subject(row),
            html! { span { (mode) } },
            html! { (verdict) @for reason in reasons { small { (reason) } } },
            figure(counts.failing, &list("failing")),
            figure(counts.excepted, &list("excepted")),
            figure(counts.unknown, &list("unknown")),
        ]
    };
    table([heading, "Mode", "Ready to enforce?", "failing", "excepted", "unknown"], rows.iter().map(row))
}

pub(super) fn events<'a>(events: impl IntoIterator<Item = &'a ListedEvent>) -> Markup {
    let row = |ListedEvent { cluster, event, .. }: &ListedEvent| {
        let state = match event.result.as_str() {
            "deny" => "failing",
            "warn" => "unknown",
            _ => "excepted",
        };
        [
            workload([cluster, &event.namespace, &event.workload_kind, &event.workload_name]),
            html! { (event.team) small { (event.username) } },
            html! {
                (pill(state, &event.result)) " " (event.kind) "/" (event.name)
                @for finding in &event.findings {
                    p { (finding.message) @if !finding.exception.is_empty() { " Let in by " (finding.exception) "." } }
                }
            },
            time(event.time),
        ]
    };
    html! { .wide-third { (table(["Workload", "Team and user", "Cause and fix", "When"], events.into_iter().map(row))) } }
}

/// A form with one button, and these hidden fields.
pub(super) fn button(action: &str, fields: &[(&str, &str)], label: &str) -> Markup {
    html! {
        form.inline method="post" action=(action) {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button { (label) }
        }
    }
}
