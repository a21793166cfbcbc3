//! The webhooks. The mutating one pins and annotates; the validating ones alone deny, warn and record.

mod admitted;
mod annotation;
mod break_glass;
mod caller;
mod context;
mod decisions;
mod exceptions;
mod mutate;
mod object;
mod ownership;
mod policies;
mod pull_secrets;
mod question;
mod record;
mod review;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};

use countersign_support::telemetry;
use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument as _, Span, field};

pub use annotation::judged_digests;
pub use break_glass::{ANNOTATION as BREAK_GLASS, BreakGlass, reason_in as break_glass_reason};
pub use caller::routes;
use context::Context;
pub use decisions::Decisions;
use object::ReviewedObject;
pub use policies::ObjectService;
pub use pull_secrets::PullSecrets;
pub use question::ImageService;
pub use review::NODE_GROUPS;
use review::{Answer, Review};

use crate::cluster::call_check;
use crate::cluster::directory::Directory;
use crate::cluster::native::handover::Handover;
use crate::cluster::registration::Configuration;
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
    pub validating: Arc<Configuration>,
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
    object: ReviewedObject,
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
        let is_excluded = !request.namespace.is_empty() && !state.scope.covers(&request.namespace, None);
        let answer = match phase {
            _ if is_excluded => Some(Answer::default()),
            Phase::Policies(id) => {
                policies::answer(self, context, &id, Review::attributes(&body), objects).await
            }
            Phase::Mutate | Phase::Validate => Some(self.answer_for_images(&phase, context, objects).await),
        };
        let Some(answer) = answer else {
            return (
                StatusCode::SERVICE_UNAVAILABLE,
                "the shim does not know this webhook, and the service gives no answer\n",
            )
                .into_response();
        };
        if let Some(why) = answer.denials.first() {
            tracing::info!("denied: {why:?}");
        }
        axum::Json(answer.into_review(&request.uid)).into_response()
    }

    async fn answer_for_images(
        &self,
        phase: &Phase,
        context: &Context<'_>,
        objects: [Option<Value>; 2],
    ) -> Answer {
        let Some(object) = ReviewedObject::new(context, objects) else { return Answer::default() };
        let call = Call { context, object };
        match phase {
            Phase::Mutate => mutate::answer(call, &self.decisions).await,
            _ => validate::answer(&call, &self.decisions, &self.recorder).await,
        }
    }
}

/// Refuses the dry run by which a shim checks that the API server calls it.
async fn answer_call_check(body: Bytes) -> Response {
    let Ok(request) = Review::parse(&body) else { return StatusCode::BAD_REQUEST.into_response() };
    let answer = Answer { denials: vec![call_check::ANSWER.to_owned()], ..Answer::default() };
    axum::Json(answer.into_review(&request.uid)).into_response()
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
