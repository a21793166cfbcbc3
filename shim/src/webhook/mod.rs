//! The webhooks. The mutating one pins and annotates; the validating ones alone deny, warn and record.

mod annotation;
mod break_glass;
mod caller;
mod context;
mod decisions;
mod degraded;
mod exceptions;
mod mutate;
mod ownership;
mod policies;
mod pull_secrets;
mod record;
mod review;
mod subject;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};

use countersign_support::telemetry;
use tokio::time::Instant;
use tracing::{Instrument as _, Span, field};

pub use break_glass::{ANNOTATION as BREAK_GLASS, BreakGlass};
pub use caller::routes;
use context::Context;
pub use decisions::Decisions;
pub use policies::Service as ObjectService;
pub use pull_secrets::PullSecrets;
use review::{Answer, Review};
use subject::Subject;

use crate::cluster::directory::Directory;
use crate::cluster::native::handover::Handover;
use crate::metrics::Metrics;
use crate::reporting::events::Recorder;
use crate::service::state::CurrentState;

/// How long the API server waits for each webhook.
pub const WEBHOOK_TIME: Duration = Duration::from_secs(10);
/// Kept back for writing the event and answering.
const ANSWER_TIME: Duration = Duration::from_millis(1500);

pub struct Webhooks {
    pub state: CurrentState,
    pub decisions: Decisions,
    pub objects: ObjectService,
    pub connection: countersign_client::Connection,
    pub directory: Arc<Directory>,
    pub handover: Arc<Handover>,
    pub recorder: Arc<Recorder>,
    pub metrics: Metrics,
}

#[derive(Clone)]
enum Phase {
    Mutate,
    Validate,
    /// With the id of the intercept.
    Policies(String),
}

impl Phase {
    fn name(&self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Policies(_) => "policies",
        }
    }
}

/// One call that has images to judge.
struct Call<'a> {
    context: &'a Context<'a>,
    subject: Subject,
}

impl<'a> std::ops::Deref for Call<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        self.context
    }
}

impl Webhooks {
    async fn handle(
        &self,
        phase: Phase,
        query: Option<String>,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Response {
        let span = tracing::info_span!(
            "admission",
            otel.kind = "server",
            webhook = phase.name(),
            uid = field::Empty
        );
        telemetry::continue_trace(&span, headers);
        self.answer(phase, time_allowed(query.as_deref()), body).instrument(span).await
    }

    async fn answer(&self, phase: Phase, time: Duration, body: Bytes) -> Response {
        let deadline = Instant::now() + time - ANSWER_TIME.min(time / 2);
        let mut request = match Review::parse(&body) {
            Ok(request) => request,
            Err(error) => {
                return (StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}\n"))
                    .into_response();
            }
        };
        Span::current().record("uid", &request.uid);
        let Some(state) = self.state.borrow().clone() else {
            return (StatusCode::SERVICE_UNAVAILABLE, "the shim has not reached the service yet\n")
                .into_response();
        };
        self.metrics.request(phase.name());
        let objects = [request.object.take(), request.old_object.take()];
        let context =
            &Context::new(&self.directory, &request, &state, &objects, deadline, time < WEBHOOK_TIME).await;
        // The API server's copy of our configuration may lag behind.
        let answer = match phase {
            _ if !request.namespace.is_empty() && !state.scope.covers(&request.namespace, None) => {
                Answer::default()
            }
            Phase::Policies(id) => {
                policies::answer(self, context, &id, Review::attributes(&body), objects).await
            }
            _ => match (Subject::new(context, objects).map(|subject| Call { context, subject }), phase) {
                (None, _) => Answer::default(),
                (Some(call), Phase::Mutate) => mutate::answer(call, &self.decisions).await,
                (Some(call), _) => validate::answer(&call, &self.decisions, &self.recorder).await,
            },
        };
        answer.denials.iter().take(1).for_each(|why| tracing::info!("denied: {why:?}"));
        axum::Json(answer.into_review(&request.uid)).into_response()
    }
}

/// The API server says how long it will wait, as `?timeout=10s`.
fn time_allowed(query: Option<&str>) -> Duration {
    let seconds = query
        .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("timeout=")?.strip_suffix('s')));
    seconds
        .and_then(|seconds| seconds.parse().ok())
        .map_or(WEBHOOK_TIME, Duration::from_secs)
        .min(WEBHOOK_TIME)
}
