//! The webhooks' routes, which only the API server gets through.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse as _, Response};
use axum::routing::post;
use serde::Deserialize;

use super::{Phase, Webhooks, answer_call_check};
use crate::cluster::registration::{Configuration, Ending};

/// An update carries two objects of up to 3 MiB each.
const MAX_REVIEW_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
struct PolicyPath {
    id: String,
}

/// A call in progress. Unless it is answered, the API server may quote its path to the requester.
struct OpenCall {
    configuration: Arc<Configuration>,
    ending: Ending,
    is_answered: bool,
}

pub fn routes(webhooks: Webhooks, mutating: Arc<Configuration>, validating: Arc<Configuration>) -> Router {
    let images = |phase| {
        post(move |State(webhooks): State<Arc<Webhooks>>, RawQuery(query), headers, body| async move {
            webhooks.handle(phase, query, &headers, body).await
        })
    };
    let policies = post(
        |State(webhooks): State<Arc<Webhooks>>, Path(PolicyPath { id }), RawQuery(query), headers, body| async move {
            webhooks.handle(Phase::Policies(id), query, &headers, body).await
        },
    );
    let endpoints = [
        ("/mutate", images(Phase::Mutate), &mutating),
        ("/validate", images(Phase::Validate), &validating),
        ("/policies/{id}", policies, &validating),
        ("/call-check", post(answer_call_check), &validating),
    ];
    let mut router = Router::new();
    for (path, handler, configuration) in endpoints {
        let guarded = handler.route_layer(from_fn_with_state(Arc::clone(configuration), require_api_server));
        router = router.route(&format!("{path}/{{secret}}"), guarded.clone()).route(path, guarded);
    }
    router.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES)).with_state(Arc::new(webhooks))
}

/// Turns any other caller away before its body is read.
async fn require_api_server(
    State(configuration): State<Arc<Configuration>>,
    request: Request,
    next: Next,
) -> Response {
    let ending = Ending::of_path(request.uri().path());
    if !configuration.accounts_for(&ending).await {
        return (StatusCode::FORBIDDEN, "only the cluster's API server may call this port\n").into_response();
    }
    let mut call = OpenCall { configuration, ending, is_answered: false };
    let response = next.run(request).await;
    call.is_answered = response.status().is_success();
    response
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if !self.is_answered {
            self.configuration.expose(&self.ending);
        }
    }
}
