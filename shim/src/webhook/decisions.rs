//! Gets the verdicts on a request's images: from the service, from memory where that gives none, and
//! then through break glass. The mutating call's decision is kept for the validating call that follows.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::NoAnswer;
use countersign_decision::{Finding, OnOutage, Request, Subject, Verdict, WorkloadName};
use countersign_workload::{Digest, ImageRef, ImageSlot};
use jiff::Timestamp;

use super::question::{ImageService, Question, Reply};
use super::{BreakGlass, Call};
use crate::metrics::Metrics;
use crate::replica::passes::Passes;

/// Long enough for the other mutating webhooks to run in between.
const KEPT_FOR: Duration = Duration::from_secs(5);
const KEPT_BYTES: u64 = 8 << 20;

pub struct Decisions {
    service: ImageService,
    passes: Arc<Passes>,
    pub(super) break_glass: BreakGlass,
    metrics: Metrics,
    kept: moka::sync::Cache<Digest, Arc<Decision>>,
}

pub(super) struct Decision {
    pub revision: i64,
    /// One for each image asked about, in order.
    pub verdicts: Vec<Verdict>,
    /// Made without the service, or from a remembered pass while a registry is away.
    pub degraded: bool,
}

impl Decisions {
    pub fn new(
        service: ImageService,
        passes: Arc<Passes>,
        break_glass: BreakGlass,
        metrics: Metrics,
    ) -> Self {
        let kept = moka::sync::Cache::builder()
            .max_capacity(KEPT_BYTES)
            .weigher(|_, decision: &Arc<Decision>| decision.bytes())
            .time_to_live(KEPT_FOR)
            .build();
        Self { service, passes, break_glass, metrics, kept }
    }

    pub(super) async fn ask(
        &self,
        call: &Call<'_>,
        images: &[ImageSlot],
        may_resolve_tags: bool,
    ) -> Arc<Decision> {
        self.decide(&Question { call, images, may_resolve_tags, are_unchanged: false }).await
    }

    /// For images that an update leaves as they were.
    pub(super) async fn reconsider(&self, call: &Call<'_>, images: &[ImageSlot]) -> Arc<Decision> {
        // What a running Pod's tag points to now does not prove what it runs.
        let may_resolve_tags = !call.object.new.is_pod();
        self.decide(&Question { call, images, may_resolve_tags, are_unchanged: true }).await
    }

    async fn decide(&self, question: &Question<'_>) -> Arc<Decision> {
        let call = question.call;
        let mut decision = self.consult(question).await;
        let findings: Vec<&Finding> =
            decision.verdicts.iter().flat_map(|verdict| &verdict.findings).collect();
        if call.revise_owner(findings).await {
            decision = self.consult(question).await;
        }
        self.metrics.degraded.add(decision.degraded.into(), &[]);

        let mut findings: Vec<&mut Finding> =
            decision.verdicts.iter_mut().flat_map(|verdict| &mut verdict.findings).collect();
        for finding in &mut findings {
            call.explain_owner(finding);
        }
        self.break_glass.soften(call, findings).await;
        Arc::new(decision)
    }

    async fn consult(&self, question: &Question<'_>) -> Decision {
        match self.service.ask(question).await {
            Ok(answer) => self.complete(question, answer),
            Err(why) => self.recall_all(question, &why),
        }
    }

    /// Remembers the service's verdicts, and fills in those that met a registry's outage.
    fn complete(&self, question: &Question<'_>, reply: Reply) -> Decision {
        let Reply { revision, mut verdicts, is_reused } = reply;
        self.metrics.reused.add(is_reused.into(), &[]);
        let call = question.call;
        let cluster = &call.state.cluster;
        let namespace = &call.request.namespace;
        let mut degraded = false;
        // Memory is held against this shim's policies, which must be the ones that the service went by.
        if revision != call.state.revision {
            return Decision { revision, verdicts, degraded };
        }
        let asked = LazyCell::new(|| Asked::new(question));
        for (slot, verdict) in question.images.iter().zip(&mut verdicts) {
            let Ok(written) = slot.image.parse::<ImageRef>() else { continue };
            // A verdict that is reused must not replace a later one.
            if call.request.dry_run != Some(true) && !is_reused {
                self.passes.learn(cluster, namespace, &written, verdict);
            }
            if !verdict.has_outage() {
                continue;
            }
            let image =
                verdict.digest.clone().map_or_else(|| written.clone(), |digest| written.pinned(digest));
            let remembered = self.passes.recall(namespace, &image);
            let remembered = remembered.as_ref().map(|(digest, remembered)| (digest, remembered));
            if let Some(filled) = cluster.fill_outages(&asked.request(slot), verdict, remembered) {
                *verdict = filled;
                degraded = true;
            }
        }
        Decision { revision, verdicts, degraded }
    }

    fn recall_all(&self, question: &Question<'_>, why: &NoAnswer) -> Decision {
        tracing::warn!("deciding without the service: {}", why.cause);
        let call = question.call;
        let cluster = &call.state.cluster;
        // A caller who allows too little time must not be able to pass that off as an outage.
        let on_outage = if call.is_hurried { OnOutage::Deny } else { cluster.on_outage };
        let asked = Asked::new(question);
        let recall = |slot: &ImageSlot| {
            let image = slot.image.parse().ok();
            let remembered = image.and_then(|image| self.passes.recall(&call.request.namespace, &image));
            let remembered = remembered.as_ref().map(|(digest, remembered)| (digest, remembered));
            cluster.recall(&asked.request(slot), remembered, &why.fault(), on_outage)
        };
        Decision {
            revision: call.state.revision,
            verdicts: question.images.iter().map(recall).collect(),
            degraded: true,
        }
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

    pub(super) fn find_kept(&self, call: &Call<'_>, images: &[ImageSlot]) -> Option<Arc<Decision>> {
        let decision = self.kept.get(&key(call, images, call.object.results()))?;
        (decision.revision >= call.state.revision).then_some(decision)
    }
}

impl Decision {
    /// About how much memory it takes.
    fn bytes(&self) -> u32 {
        const OVERHEAD: usize = 256;
        let mut bytes = 2 * OVERHEAD;
        for verdict in &self.verdicts {
            bytes += verdict.passes.iter().map(|pass| OVERHEAD + pass.result_json.len()).sum::<usize>();
            bytes += verdict.findings.iter().map(|finding| OVERHEAD + finding.message.len()).sum::<usize>();
        }
        bytes.try_into().unwrap_or(u32::MAX)
    }
}

/// A question as the decision takes it. Its object is copied once, however many images it has.
struct Asked<'a> {
    question: &'a Question<'a>,
    subject: Subject,
    workload: WorkloadName,
}

impl<'a> Asked<'a> {
    fn new(question: &'a Question<'a>) -> Self {
        let object = &question.call.object;
        let admitted_as = object.old.clone().filter(|_| question.are_unchanged);
        let subject = Subject { object: object.new.clone(), admitted_as };
        Self { question, subject, workload: question.call.excepted_workload() }
    }

    fn request<'s>(&'s self, slot: &'s ImageSlot) -> Request<'s> {
        Request {
            image: &slot.image,
            subject: &self.subject,
            place: self.question.call.place(&self.workload),
            may_resolve_tag: self.question.may_resolve_tags,
            now: Timestamp::now(),
        }
    }
}

/// The hash of all that the service is told, so nothing that a decision rests on is left out.
/// The annotation only tells apart like Pods that got different answers.
fn key(call: &Call<'_>, images: &[ImageSlot], results: Option<&str>) -> Digest {
    let claimed_uid = call.claim.as_ref().map(|claim| &claim.uid);
    let mut bytes = Question::facts_as_bytes(call, images);
    bytes.extend(serde_json::json!([results, call.break_glass, claimed_uid]).to_string().bytes());
    Digest::sha256(&bytes)
}
