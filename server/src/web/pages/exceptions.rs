//! The list of exceptions, under the requests for new ones.

use axum::response::Response;
use countersign_store::{ExceptionUse, RequestStatus};
use maud::{Markup, html};

use crate::app::access::Right;
use crate::app::exceptions::{ListedException, ListedRequest};
use crate::app::{Error, Result};
use crate::web::layout;
use crate::web::list::List;
use crate::web::parts::{self, pill, section, table};
use crate::web::visit::Visit;

/// Beside the requests that wait, it shows this many of the last that were answered.
const MOST_ANSWERED: u32 = 5;
const STATUSES: [&str; 3] = ["active", "expiring", "expired"];
const INPUTS: [(&str, &str); 5] = [
    ("q", "name, scope or reason"),
    ("cluster", "cluster"),
    ("namespace", "namespace"),
    ("team", "team"),
    ("policy", "policy"),
];

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let list =
        List { visit: &visit, path: "exceptions", inputs: &INPUTS, choice: Some(("status", &STATUSES)) };
    let view = visit.view()?;
    let mut listed = match view.exceptions(&visit.place_in_any_case().await?).await {
        Err(Error::NoCluster(_)) => Vec::new(),
        listed => listed?,
    };
    let status = visit.choice("status", &STATUSES);
    listed.retain(|one| status.as_ref().is_none_or(|status| status == status_of(&one.usage)));
    listed.retain(|one| list.finds([&one.usage.name, &one.scope, &one.usage.reason]));
    if visit.wants_csv() {
        let record = |ListedException { usage, scope, .. }: ListedException| {
            let status = status_of(&usage).to_owned();
            [usage.name, usage.policy, status, format!("{:.0}", usage.expires), scope, usage.reason]
        };
        return list.download(
            ["name", "policy", "status", "expires", "scope", "reason"],
            listed.into_iter().map(record),
        );
    }
    let requests = view.waiting_requests(Some(MOST_ANSWERED)).await?;
    let content = html! {
        @if !requests.is_empty() { (section("Requests", &request_rows(&visit, &requests))) }
        (list.render(listed.len(), u32::MAX, &rows_of(list.page_of(&listed))))
    };
    Ok(layout::page(&visit, "Exceptions", &content))
}

pub(super) fn rows_of(listed: &[ListedException]) -> Markup {
    let row = |ListedException { usage, scope, holders, .. }: &ListedException| {
        let colour = match status_of(usage) {
            "expired" => "uncovered",
            "expiring" => "unknown",
            _ => "excepted",
        };
        [
            html! { (usage.name) small { "to " (usage.policy) } },
            parts::text(Vec::from_iter(holders.teams.iter().map(String::as_str)).join(", ")),
            html! { (usage.reason) small { (scope) } },
            html! { (pill(colour, status_of(usage))) small { (parts::time(usage.expires)) } },
        ]
    };
    html! { .wide-third { (table(["Exception", "Teams", "Reason and scope", "Ends"], listed.iter().map(row))) } }
}

fn request_rows(visit: &Visit, requests: &[ListedRequest]) -> Markup {
    let row = |ListedRequest { stored, policy, scope, reason }: &ListedRequest| {
        let may_answer = stored.status == RequestStatus::Pending && visit.may(Right::Administer);
        [
            html! { (stored.name) small { (stored.requester) " for " (stored.team) } },
            html! { (policy) " until " (stored.expires.strftime("%F")) ": " (reason) small { (scope) } },
            html! {
                (stored.status.as_str()) small { (stored.answered_by) " " (stored.answer) }
                @if may_answer {
                    form.inline method="post" action="answer-request" {
                        input type="hidden" name="name" value=(stored.name);
                        input name="message" aria-label="Message" placeholder="message";
                        button name="answer" value="approve" { "Approve" }
                        button name="answer" value="reject" { "Reject" }
                    }
                }
            },
        ]
    };
    table(["Request", "Asks for", "Status"], requests.iter().map(row))
}

fn status_of(usage: &ExceptionUse) -> &'static str {
    match (usage.expired, usage.expiring) {
        (true, _) => "expired",
        (false, true) => "expiring",
        (false, false) => "active",
    }
}
