//! The read-only web page. It is rendered here, and has no script.

mod chart;
mod events;
mod findings;
mod layout;
mod overview;
mod session;
mod sign_in;
mod transport;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use maud::html;

pub use transport::Entrance;

use crate::app::{self, App};

const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn routes(app: Arc<App>, entrance: Entrance) -> Router {
    Router::new()
        .route("/", get(overview::page))
        .route("/findings", get(findings::page))
        .route("/events", get(events::page))
        .route_layer(from_fn_with_state(Arc::clone(&app), session::require))
        .route("/login", post(sign_in::with_token))
        .route("/sign-in", get(sign_in::begin))
        .route("/callback", get(sign_in::finish))
        .route("/logout", post(session::sign_out))
        .route_layer(from_fn(session::refuse_foreign_forms))
        .route_layer(from_fn_with_state(entrance, transport::require_confidential))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .layer(map_response(harden))
        .with_state(app)
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A page that has got this far only reads, so only the database can fail it, and the cause is in the log by now.
impl IntoResponse for app::Error {
    fn into_response(self) -> Response {
        let body = html! {
            main { p.empty { "The service cannot read its database. Admission goes on; try this page again soon." } }
        };
        (StatusCode::SERVICE_UNAVAILABLE, layout::document("Unavailable", &body)).into_response()
    }
}
