//! Asks the service, and keeps the mutating call's answer for the validating call that follows.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::v1::{self, DecideRequest, ImageVerdict};
use countersign_workload::{Digest, ImageSlot};
use prost::Message as _;
use tokio::time::{Instant, timeout_at};

use super::{Call, degraded};
use crate::cluster_state::Service;
use crate::metrics::Metrics;

/// Long enough for the other mutating webhooks to run in between.
const KEPT_FOR: Duration = Duration::from_secs(5);
const KEPT_BYTES: u64 = 8 << 20;

pub(super) struct Decisions {
    service: Service,
    metrics: Metrics,
    kept: moka::sync::Cache<Digest, Arc<Decision>>,
}

pub(super) struct Decision {
    pub revision: i64,
    /// One for each image asked about, in order.
    pub verdicts: Vec<ImageVerdict>,
    /// Made without the service.
    pub degraded: bool,
}

impl Decisions {
    pub fn new(service: Service, metrics: Metrics) -> Self {
        let weigh = |_: &Digest, decision: &Arc<Decision>| {
            let bytes: usize = decision.verdicts.iter().map(ImageVerdict::encoded_len).sum();
            (bytes + 512).try_into().unwrap_or(u32::MAX)
        };
        let kept = moka::sync::Cache::builder()
            .max_capacity(KEPT_BYTES)
            .weigher(weigh)
            .time_to_live(KEPT_FOR)
            .build();
        Self { service, metrics, kept }
    }

    pub async fn ask(&self, call: &Call<'_>, images: &[ImageSlot], resolve_tags: bool) -> Arc<Decision> {
        let question =
            DecideRequest { uid: call.request.uid.clone(), resolve_tags, ..question(call, images) };
        let mut request = tonic::Request::new(question);
        request.set_timeout(call.deadline.saturating_duration_since(Instant::now()));
        let cause = match timeout_at(call.deadline, self.service.clone().decide(request)).await {
            Ok(Ok(reply)) if reply.get_ref().verdicts.len() == images.len() => {
                let v1::DecideResponse { revision, verdicts } = reply.into_inner();
                return Arc::new(Decision { revision, verdicts, degraded: false });
            }
            Ok(Ok(_)) => "its answer does not fit the question".to_owned(),
            Ok(Err(status)) => countersign_proto::describe(&status),
            Err(_) => "it did not answer in time".to_owned(),
        };
        tracing::warn!(uid = call.request.uid, "deciding without the service: {cause}");
        self.metrics.degraded.add(1, &[]);
        let verdicts = images.iter().map(|slot| degraded::verdict(call, &slot.image)).collect();
        Arc::new(Decision { revision: call.state.revision, verdicts, degraded: true })
    }

    /// `images` and `results` are as patched, so only the object that was judged finds the decision.
    pub fn keep(
        &self,
        call: &Call<'_>,
        images: &[ImageSlot],
        results: Option<&str>,
        decision: Arc<Decision>,
    ) {
        if !(call.is_hurried && decision.degraded) {
            self.kept.insert(key(call, images, results), decision);
        }
    }

    pub fn recall(&self, call: &Call<'_>, images: &[ImageSlot]) -> Option<Arc<Decision>> {
        self.kept
            .get(&key(call, images, call.subject.results()))
            .filter(|decision| decision.revision >= call.state.revision)
    }
}

/// The hash of all that the service is told, so nothing that a decision rests on is left out.
/// The annotation only tells apart like Pods that got different answers.
fn key(call: &Call<'_>, images: &[ImageSlot], results: Option<&str>) -> Digest {
    let mut bytes = question(call, images).encode_length_delimited_to_vec();
    bytes.extend(results.unwrap_or_default().bytes());
    Digest::sha256(&bytes)
}

fn question(Call { request, subject, .. }: &Call<'_>, images: &[ImageSlot]) -> DecideRequest {
    let owner = subject.new.controller().map(|owner| {
        let field = |name| owner.get(name).and_then(|value| value.as_str()).unwrap_or_default().to_owned();
        v1::Owner { api_version: field("apiVersion"), kind: field("kind"), name: field("name") }
    });
    let user = &request.user_info;
    DecideRequest {
        operation: request.operation.clone(),
        resource: Some(v1::Resource {
            group: request.resource.group.clone(),
            version: request.resource.version.clone(),
            resource: request.resource.resource.clone(),
            subresource: request.sub_resource.clone(),
            kind: request.kind.kind.clone(),
        }),
        namespace: request.namespace.clone(),
        user: Some(v1::User {
            name: user.username.clone(),
            uid: user.uid.clone(),
            groups: user.groups.clone(),
        }),
        labels: subject.new.labels(),
        owner,
        images: images.iter().map(|slot| slot.image.clone()).collect(),
        ..DecideRequest::default()
    }
}
