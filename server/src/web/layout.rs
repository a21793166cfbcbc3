//! What every page has.

use axum::response::{Html, IntoResponse as _, Response};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::visit::Visit;
use crate::app::access::{Principal, Right};

const SECTIONS: [(&str, &str); 6] = [
    ("./", "Overview"),
    ("workloads", "Workloads"),
    ("images", "Images"),
    ("policies", "Policies"),
    ("events", "Events"),
    ("exceptions", "Exceptions"),
];

pub(super) fn document(title: &str, body: &Markup) -> Html<String> {
    document_below("", title, body)
}

/// `home` leads from the page's address to the top.
pub(super) fn document_below(home: &str, title: &str, body: &Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Countersign" }
                link rel="stylesheet" href=(format!("{home}style.css"));
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

pub(super) fn page(visit: &Visit, title: &str, content: &Markup) -> Response {
    let body = html! {
        header {
            strong { "Countersign" }
            nav aria-label="Sections" {
                @for (address, name) in SECTIONS { a href=(address) aria-current=[(name == title).then_some("page")] { (name) } }
                @if visit.may(Right::ViewFleet) { a href="audit" aria-current=[(title == "Audit").then_some("page")] { "Audit" } }
            }
            form method="post" action="logout" { span.muted #who { (who(&visit.principal)) } " " button { "Sign out" } }
        }
        main { h1 { (title) } (content) }
        footer.muted { "As of " (Timestamp::now().strftime("%F %T UTC")) ", by each cluster's last report and each image's last check." }
    };
    document(title, &body).into_response()
}

fn who(Principal { name, teams, .. }: &Principal) -> String {
    let teams = Vec::from_iter(teams.iter().map(String::as_str)).join(", ");
    if teams.is_empty() { name.clone() } else { format!("{name} ({teams})") }
}
