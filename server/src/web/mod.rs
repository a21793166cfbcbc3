//! The web page. It is rendered here, has no script, and is built on the same use cases as the command line.

mod actions;
mod chart;
mod errors;
mod layout;
mod links;
mod list;
mod pages;
mod parts;
mod session;
mod sign_in;
mod transport;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};

pub use transport::Entrance;

use crate::app::App;

const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn routes(app: Arc<App>, entrance: Entrance) -> Router {
    Router::new()
        .route("/", get(pages::overview::page))
        .route("/workloads", get(pages::workloads::page))
        .route("/findings", get(pages::workloads::findings))
        .route("/workload", get(pages::workload::page))
        .route("/images", get(pages::images::page))
        .route("/image", get(pages::image::page))
        .route("/clusters", get(pages::standings::clusters))
        .route("/cluster", get(pages::cluster::page))
        .route("/teams", get(pages::standings::teams))
        .route("/policies", get(pages::standings::policies))
        .route("/policy", get(pages::policy::page))
        .route("/events", get(pages::events::page))
        .route("/exceptions", get(pages::exceptions::page))
        .route("/audit", get(pages::audit::page))
        .route("/request-exception", post(actions::request_exception))
        .route("/answer-request", post(actions::answer_request))
        .route("/approve-wave", post(actions::approve_wave))
        .route("/check-again", post(actions::check_again))
        .route_layer(from_fn_with_state(Arc::clone(&app), session::require))
        .route("/login", get(sign_in::page).post(sign_in::with_token))
        .route_layer(from_fn(errors::answer_in_time))
        .route("/sign-in", get(sign_in::begin))
        .route("/callback", get(sign_in::finish))
        .route("/logout", post(session::sign_out))
        .method_not_allowed_fallback(errors::wrong_method)
        .route_layer(from_fn(session::refuse_foreign_forms))
        .route_layer(from_fn_with_state(entrance, transport::require_confidential))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .fallback(errors::not_found)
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
