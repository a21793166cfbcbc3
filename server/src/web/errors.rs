//! Pages of our own for all that goes wrong.

use std::time::Duration;

use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use tokio::time::timeout;

use super::layout;
use crate::app::{Error, ErrorKind};

const PAGE_TIME: Duration = Duration::from_secs(5);
const DOWNLOAD_TIME: Duration = Duration::from_secs(60);
const UNAVAILABLE: &str =
    "The service cannot read its database in time. Admission goes on; try this page again soon.";

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, title) = match self.kind() {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied => {
                (StatusCode::FORBIDDEN, "Not allowed")
            }
            ErrorKind::InvalidArgument => (StatusCode::BAD_REQUEST, "That cannot be done"),
            ErrorKind::AlreadyExists | ErrorKind::FailedPrecondition | ErrorKind::Aborted => {
                (StatusCode::CONFLICT, "That cannot be done")
            }
            ErrorKind::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "Too busy"),
            // The cause is in the log by now.
            ErrorKind::Unavailable | ErrorKind::Internal => {
                return page(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", UNAVAILABLE, "");
            }
        };
        page(status, title, &sentence(&self), "")
    }
}

pub(super) async fn answer_in_time(request: Request, next: Next) -> Response {
    let is_download = request.uri().query().is_some_and(|query| query.contains("format=csv"));
    let answer = timeout(if is_download { DOWNLOAD_TIME } else { PAGE_TIME }, next.run(request)).await;
    answer.unwrap_or_else(|_| page(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", UNAVAILABLE, ""))
}

pub(super) async fn not_found(uri: Uri) -> Response {
    let path = uri.path().trim_start_matches('/');
    if let Some(name) =
        path.strip_suffix('/').filter(|name| name.bytes().all(|byte| byte.is_ascii_lowercase()))
    {
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        return Redirect::to(&format!("../{name}{query}")).into_response();
    }
    let home = "../".repeat(uri.path().matches('/').count().saturating_sub(1));
    page(StatusCode::NOT_FOUND, "Not found", "There is no such page.", &home)
}

pub(super) async fn wrong_method() -> Response {
    page(
        StatusCode::METHOD_NOT_ALLOWED,
        "Nothing to show",
        "This address takes a form from one of the pages.",
        "",
    )
}

/// `home` leads from the address that was asked for to the top.
pub(super) fn page(status: StatusCode, title: &str, text: &str, home: &str) -> Response {
    let body = html! {
        main { h1 { (title) } p { (text) } p { a href=(format!("{home}./")) { "Go to the overview" } } }
    };
    (status, layout::document_below(home, title, &body)).into_response()
}

pub(super) fn sentence(error: &Error) -> String {
    let mut text = format!("{error}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}
