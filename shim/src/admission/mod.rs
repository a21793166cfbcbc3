//! The two webhooks. The mutating one pins and annotates; the validating one alone denies, warns
//! and records.

mod annotation;
mod decisions;
mod degraded;
mod mutate;
mod pull_secrets;
mod review;
mod subject;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use axum::routing::post;
use countersign_proto::v1::Owner;
use countersign_workload::Labels;
use tokio::time::Instant;

use decisions::Decisions;
pub use pull_secrets::PullSecrets;
use review::{Answer, Review};
use subject::Subject;

use crate::cluster_state::{ClusterState, CurrentState, Service};
use crate::directory::Directory;
use crate::events::Recorder;
use crate::metrics::Metrics;

/// How long the API server waits for each webhook.
pub const WEBHOOK_TIME: Duration = Duration::from_secs(10);
/// Kept back for writing the event and answering.
const ANSWER_TIME: Duration = Duration::from_millis(1500);
/// An update carries two objects of up to 3 MiB each.
const MAX_REVIEW_BYTES: usize = 8 << 20;

pub struct Webhooks {
    state: CurrentState,
    decisions: Decisions,
    directory: Arc<Directory>,
    recorder: Arc<Recorder>,
    metrics: Metrics,
}

#[derive(Clone, Copy)]
enum Phase {
    Mutate,
    Validate,
}

/// One call that has something to judge.
struct Call<'a> {
    request: &'a review::Request,
    subject: Subject,
    state: &'a ClusterState,
    namespace_labels: Option<Labels>,
    owner: Owner,
    deadline: Instant,
    /// The caller allowed less than the usual time, so running out of it shows no outage.
    is_hurried: bool,
}

pub fn routes(webhooks: Webhooks) -> Router {
    let route = |phase| {
        post(move |State(webhooks): State<Arc<Webhooks>>, RawQuery(query), body| async move {
            webhooks.handle(phase, query.as_deref(), body).await
        })
    };
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(Arc::new(webhooks))
}

impl Webhooks {
    pub fn new(
        service: Service,
        pull_secrets: Option<PullSecrets>,
        directory: Arc<Directory>,
        state: CurrentState,
        recorder: Arc<Recorder>,
        metrics: Metrics,
    ) -> Self {
        Self {
            state,
            directory,
            decisions: Decisions::new(service, pull_secrets, metrics.clone()),
            recorder,
            metrics,
        }
    }

    async fn handle(&self, phase: Phase, query: Option<&str>, body: Bytes) -> Response {
        let time = time_allowed(query);
        let deadline = Instant::now() + time - ANSWER_TIME.min(time / 2);
        let mut request = match Review::parse(&body) {
            Ok(request) => request,
            Err(error) => {
                return (StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}\n"))
                    .into_response();
            }
        };
        let Some(state) = self.state.borrow().clone() else {
            return (StatusCode::SERVICE_UNAVAILABLE, "the shim has not reached the service yet\n")
                .into_response();
        };
        self.metrics.request(match phase {
            Phase::Mutate => "mutate",
            Phase::Validate => "validate",
        });
        let answer = match Subject::take_from(&mut request, &state) {
            None => Answer::default(),
            Some(subject) => {
                let (namespace_labels, owner) = tokio::join!(
                    self.directory.labels(&request.namespace),
                    self.directory.top_owner(&request.namespace, &subject.new, subject.old.is_none())
                );
                let call = Call {
                    namespace_labels,
                    owner,
                    request: &request,
                    subject,
                    state: &state,
                    deadline,
                    is_hurried: time < WEBHOOK_TIME,
                };
                match phase {
                    Phase::Mutate => mutate::answer(call, &self.decisions).await,
                    Phase::Validate => validate::answer(&call, &self.decisions, &self.recorder).await,
                }
            }
        };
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
