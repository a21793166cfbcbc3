//! What every page has. Links are relative, so that a proxy may serve them under any path.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use crate::app::access::Principal;

pub(super) fn document(title: &str, body: &Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Countersign" }
                link rel="stylesheet" href="style.css";
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

pub(super) fn page(principal: &Principal, title: &str, content: &Markup) -> Html<String> {
    let body = html! {
        header {
            strong { "Countersign" }
            nav { a href="." { "Adoption" } a href="findings" { "Findings" } a href="events" { "Events" } }
            form method="post" action="logout" { span.muted #who { (who(principal)) } " " button { "Sign out" } }
        }
        main { h1 { (title) } (content) }
    };
    document(title, &body)
}

pub(super) fn findings_link(filter: &[(&str, &str)]) -> String {
    link("findings", filter)
}

pub(super) fn link(page: &str, query: &[(&str, &str)]) -> String {
    format!("{page}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

fn who(Principal { name, teams, .. }: &Principal) -> String {
    let teams = Vec::from_iter(teams.iter().map(String::as_str)).join(", ");
    if teams.is_empty() { name.clone() } else { format!("{name} ({teams})") }
}
