//! What every page has. Links are relative, so that a proxy may serve them under any path.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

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

pub(super) fn page(title: &str, content: &Markup) -> Html<String> {
    let body = html! {
        header {
            strong { "Countersign" }
            nav { a href="." { "Adoption" } a href="findings" { "Findings" } }
            form method="post" action="logout" { button { "Sign out" } }
        }
        main { h1 { (title) } (content) }
    };
    document(title, &body)
}

pub(super) fn findings_link(filter: &[(&str, &str)]) -> String {
    format!("findings?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(filter).finish())
}
