//! Asks the service, and keeps the mutating call's answer for the validating call that follows.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::{Connection, NoAnswer, call_by};
use countersign_decision::Covered;
use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::{self, DecideRequest, DecideResponse, ImageVerdict, Outcome};
use countersign_workload::{Digest, ImageSlot, Workload};
use prost::Message as _;

use super::degraded::Offline;
use super::record::denies;
use super::{BreakGlass, Call, PullSecrets};
use crate::metrics::Metrics;
use crate::replica::passes::Passes;
use crate::service::state::Service;

/// Long enough for the other mutating webhooks to run in between.
const KEPT_FOR: Duration = Duration::from_secs(5);
const KEPT_BYTES: u64 = 8 << 20;

pub struct Decisions {
    connection: Connection,
    passes: Arc<Passes>,
    pub(super) break_glass: BreakGlass,
    pull_secrets: Option<PullSecrets>,
    metrics: Metrics,
    kept: moka::sync::Cache<Digest, Arc<Decision>>,
}

pub(super) struct Decision {
    pub revision: i64,
    /// One for each image asked about, in order.
    pub verdicts: Vec<ImageVerdict>,
    /// Made without the service, or from a remembered pass while a registry is away.
    pub degraded: bool,
}

impl Decisions {
    pub fn new(
        connection: Connection,
        passes: Arc<Passes>,
        break_glass: BreakGlass,
        pull_secrets: Option<PullSecrets>,
        metrics: Metrics,
    ) -> Self {
        let weigh = |_: &Digest, decision: &Arc<Decision>| {
            let bytes: usize = decision.verdicts.iter().map(ImageVerdict::encoded_len).sum();
            (bytes + 512).try_into().unwrap_or(u32::MAX)
        };
        let kept = moka::sync::Cache::builder()
            .max_capacity(KEPT_BYTES)
            .weigher(weigh)
            .time_to_live(KEPT_FOR)
            .build();
        Self { connection, passes, break_glass, pull_secrets, metrics, kept }
    }

    pub(super) async fn ask(
        &self,
        call: &Call<'_>,
        images: &[ImageSlot],
        resolve_tags: bool,
    ) -> Arc<Decision> {
        self.decide(call, DecideRequest { resolve_tags, ..question(call, images) }).await
    }

    /// For images that an update leaves as they were.
    pub(super) async fn reconsider(&self, call: &Call<'_>, images: &[ImageSlot]) -> Arc<Decision> {
        let unchanged_images = (0..).take(images.len()).collect();
        // What a running Pod's tag points to now says nothing of what it runs.
        let resolve_tags = !call.subject.new.is_pod();
        self.decide(call, DecideRequest { resolve_tags, unchanged_images, ..question(call, images) }).await
    }

    async fn decide(&self, call: &Call<'_>, mut question: DecideRequest) -> Arc<Decision> {
        question.uid = call.request.uid.clone();
        question.revoked_at = call.state.revoked_at();
        let mut decision = self.consult(call, &mut question).await;
        let findings: Vec<_> = decision.verdicts.iter().flat_map(|verdict| &verdict.findings).collect();
        if call.revise_owner(findings).await {
            decision = self.consult(call, &mut question).await;
        }
        self.metrics.degraded.add(decision.degraded.into(), &[]);

        let mut findings: Vec<_> =
            decision.verdicts.iter_mut().flat_map(|verdict| &mut verdict.findings).collect();
        findings.iter_mut().for_each(|finding| call.explain_owner(finding));
        self.break_glass.soften(call, findings).await;
        for verdict in &mut decision.verdicts {
            if verdict.outcome() == Outcome::Deny && !verdict.findings.iter().any(denies) {
                verdict.set_outcome(Outcome::Warn);
            }
        }
        Arc::new(decision)
    }

    /// Gives the service's verdicts, or in an outage the shim's own.
    async fn consult(&self, call: &Call<'_>, question: &mut DecideRequest) -> Decision {
        question.owner = Some(call.excepted_as());
        let reply = self.send_with_logins(call, question).await;
        let (may_pin, is_unchanged) = (question.resolve_tags, !question.unchanged_images.is_empty());
        let offline = |why| Offline { call, passes: &self.passes, why, may_pin, is_unchanged };
        let mut decision = match &reply {
            Ok(DecideResponse { revision, verdicts }) => {
                Decision { revision: *revision, verdicts: verdicts.clone(), degraded: false }
            }
            Err(why) => {
                tracing::warn!("deciding without the service: {}", why.cause);
                Decision {
                    revision: call.state.revision,
                    verdicts: question.images.iter().map(|image| offline(why).verdict(image)).collect(),
                    degraded: true,
                }
            }
        };
        let registry_away = NoAnswer { cause: String::new(), is_outage: true };
        let is_current = reply.is_ok() && decision.revision == call.state.revision;
        for (image, verdict) in question.images.iter().zip(&mut decision.verdicts).filter(|_| is_current) {
            if call.request.dry_run != Some(true) {
                self.passes.learn(call.state, &call.request.namespace, image, verdict);
            }
            if let Some(mended) = offline(&registry_away).mend(image, verdict) {
                *verdict = mended;
                decision.degraded = true;
            }
        }
        decision
    }

    async fn send_with_logins(
        &self,
        call: &Call<'_>,
        question: &mut DecideRequest,
    ) -> Result<DecideResponse, NoAnswer> {
        let Some(secrets) = &self.pull_secrets else { return self.send(call, question).await };
        question.logins = secrets.logins(call, &question.images).await;
        let reply = self.send(call, question).await?;
        let refused: Vec<&String> = question
            .images
            .iter()
            .zip(&reply.verdicts)
            .filter(|(_, verdict)| verdict.wants_login)
            .map(|(image, _)| image)
            .collect();
        if refused.is_empty() {
            return Ok(reply);
        }
        refused.into_iter().for_each(|image| secrets.note_asked(image));
        let logins = secrets.logins(call, &question.images).await;
        if logins == question.logins {
            return Ok(reply);
        }
        question.logins = logins;
        // The service has answered, so running out of time now is no outage.
        Ok(self.send(call, question).await.unwrap_or(reply))
    }

    async fn send(&self, call: &Call<'_>, question: &DecideRequest) -> Result<DecideResponse, NoAnswer> {
        let service = || Service::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let reply = call_by(&self.connection, call.deadline, question, |request| async {
            service().decide(crate::service::link::traced(request)).await
        })
        .await?;
        let misfit =
            || NoAnswer { cause: "its answer does not fit the question".to_owned(), is_outage: true };
        if reply.verdicts.len() == question.images.len() { Ok(reply) } else { Err(misfit()) }
    }

    /// `images` and `results` are as patched, so only the object that was judged finds the decision.
    pub(super) fn keep(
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

    pub(super) fn recall(&self, call: &Call<'_>, images: &[ImageSlot]) -> Option<Arc<Decision>> {
        self.kept
            .get(&key(call, images, call.subject.results()))
            .filter(|decision| decision.revision >= call.state.revision)
    }
}

/// The hash of all that the service is told, so nothing that a decision rests on is left out.
/// The annotation only tells apart like Pods that got different answers.
fn key(call: &Call<'_>, images: &[ImageSlot], results: Option<&str>) -> Digest {
    let claimed_uid = call.claim.as_ref().map(|claim| &claim.uid);
    let mut bytes = question(call, images).encode_length_delimited_to_vec();
    bytes.extend(serde_json::json!([results, call.break_glass, claimed_uid]).to_string().bytes());
    Digest::sha256(&bytes)
}

fn question(Call { context, subject }: &Call<'_>, images: &[ImageSlot]) -> DecideRequest {
    let super::Context { request, state, owner, namespace_labels, .. } = context;
    let covered = Covered {
        namespace: &request.namespace,
        namespace_labels: namespace_labels.as_ref(),
        kinds: &[subject.new.kind()],
        labels: &subject.new.labels(),
        images: &Vec::from_iter(images.iter().map(|slot| slot.image.as_str())),
    };
    let sight = state.readers.sight_of(&covered);
    let excerpt = |object: &Workload| {
        let mut excerpt = state.reads.excerpt(object.object());
        sight.narrow(&mut excerpt);
        excerpt.to_string().into_bytes()
    };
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
        owner: Some(owner.clone()),
        namespace_labels: namespace_labels.clone().map(|values| v1::Labels { values }),
        object: Some(&subject.new).filter(|_| state.reads.any()).map(excerpt).unwrap_or_default(),
        old_object: subject.old.as_ref().filter(|_| state.reads.any()).map(excerpt).unwrap_or_default(),
        images: images.iter().map(|slot| slot.image.clone()).collect(),
        ..DecideRequest::default()
    }
}
