//! The read-only web page. It is rendered here, and has no script.

mod chart;
mod findings;
mod layout;
mod overview;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use maud::html;

use crate::app::{self, App};
use crate::fleet::Fleet;

const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

#[derive(Clone)]
struct Site {
    app: Arc<App>,
    fleet: Arc<Fleet>,
}

/// The database could not be read.
struct Unavailable;

pub fn routes(app: Arc<App>) -> Router {
    let site = Site { fleet: Arc::clone(&app.fleet), app };
    Router::new()
        .route("/", get(overview::page))
        .route("/findings", get(findings::page))
        .route_layer(from_fn_with_state(site.clone(), session::require))
        .route("/login", post(session::log_in))
        .route("/logout", post(session::log_out))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .layer(map_response(harden))
        .with_state(site)
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl From<app::Error> for Unavailable {
    /// The page only reads, so only the database can fail it, and the cause is in the log by now.
    fn from(_: app::Error) -> Self {
        Self
    }
}

impl IntoResponse for Unavailable {
    fn into_response(self) -> Response {
        let body = html! { p.empty { "The service cannot read its database. Admission goes on; try this page again soon." } };
        (StatusCode::SERVICE_UNAVAILABLE, layout::page("Unavailable", &body)).into_response()
    }
}
