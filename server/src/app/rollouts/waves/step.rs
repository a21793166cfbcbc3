//! The next step of one plan: it starts, it halts, some clusters begin, or a wave is done.

use countersign_policy::{Document, Progress, Step, Wave};
use countersign_store::{Author, Enforcement, Notice};
use countersign_workload::text::count;
use jiff::{SignedDuration, Timestamp};
use rand::seq::SliceRandom as _;

use super::plan::names_of;
use super::survey::Holdups;
use super::{Plan, halt, progress_document};
use crate::app::documents::{Edit, PROMOTE, WAVES};
use crate::app::preview::list_of;
use crate::app::{App, Error, Result};
use crate::record;

/// The more clusters one step judges, the older its verdicts are when they take effect.
const CLUSTERS_IN_A_STEP: usize = 100;
/// People are told of a cluster that takes longer to confirm its step.
const CONFIRMATION_TIME: SignedDuration = SignedDuration::from_secs(120);

/// What one step changes.
pub(super) struct Advance {
    pub progress: Progress,
    /// This is for `history` and `audit`, after the word `rollout`.
    pub action: String,
    pub message: String,
    pub exceptions: Vec<Document>,
    pub notices: Vec<Notice>,
}

impl Advance {
    pub fn of(plan: &Plan<'_>, action: &str) -> Self {
        Self {
            progress: plan.progress.clone(),
            action: action.to_owned(),
            message: String::new(),
            exceptions: Vec::new(),
            notices: Vec::new(),
        }
    }
}

impl App {
    /// Returns what holds up the current wave.
    pub(super) async fn take_step(&self, plan: &Plan<'_>) -> Result<Holdups> {
        if !plan.has_policy() {
            return Ok(Holdups::default());
        }
        if !plan.has_started {
            self.advance(plan, Advance::of(plan, "start")).await?;
            return Ok(Holdups::default());
        }
        record::catch_up(&self.store).await;
        let enforcement =
            if plan.is_watched() { self.store.enforcement(plan.policy).await? } else { Vec::new() };
        if self.halt_if_needed(plan, &enforcement).await? {
            return Ok(Holdups::default());
        }
        let Some((wave, due)) = plan.current() else { return Ok(Holdups::default()) };
        let mut holdups = self.survey(plan, wave).await?;
        add_unconfirmed(plan, wave, &enforcement, &mut holdups);
        if plan.progress.is_held() || plan.now < due || plan.progress.awaits_approval(wave) {
            return Ok(holdups);
        }
        if !plan.clusters_left(wave).is_empty() {
            self.begin_ready_clusters(plan, wave, &mut holdups).await?;
        } else if holdups.passing.is_empty()
            && holdups.lasting.is_empty()
            && !plan.clusters_of(wave).is_empty()
        {
            self.advance(plan, finish(plan, wave)).await?;
        }
        Ok(holdups)
    }

    /// Fails with [`Error::DocumentsChanged`] if the plan was read from a fleet that is no longer as it was.
    pub(super) async fn advance(&self, plan: &Plan<'_>, advance: Advance) -> Result<()> {
        let mut edit = Edit::begin(self).await?;
        let known = &plan.snapshot.clusters;
        let clusters = edit.clusters().await?;
        let is_relabelled = clusters
            .iter()
            .any(|cluster| known.get(&cluster.id).is_some_and(|known| known.labels != cluster.labels));
        // A wave that is done holds for every cluster that it selects, so none may have joined unseen.
        let has_joined = |wave: &Wave| {
            let is_finished = advance.progress.of(wave).done != plan.progress.of(wave).done;
            is_finished
                && clusters.iter().any(|cluster| {
                    !known.contains_key(&cluster.id) && wave.region.clusters.matches(&cluster.labels)
                })
        };
        if edit.revision() != plan.snapshot.revision || is_relabelled || plan.waves().iter().any(has_joined) {
            return Err(Error::DocumentsChanged);
        }
        edit.put(progress_document(&advance.progress, plan.policy)?, Some(WAVES));
        for exception in advance.exceptions {
            edit.put(exception, Some(PROMOTE));
        }
        edit.notices = advance.notices;
        let author = Author { message: advance.message, ..Author::service() };
        edit.commit(self, &author, &format!("rollout {} {}", advance.action, plan.policy)).await?;
        Ok(())
    }

    async fn begin_ready_clusters(&self, plan: &Plan<'_>, wave: &Wave, holdups: &mut Holdups) -> Result<()> {
        let mut candidates = holdups.spare(&plan.clusters_left(wave));
        // Otherwise clusters that always fail their trial could keep the rest from having one.
        candidates.shuffle(&mut rand::rng());
        candidates.truncate(CLUSTERS_IN_A_STEP);
        if candidates.is_empty() {
            return Ok(());
        }
        let mut exceptions = self.try_clusters(plan, wave, &candidates, holdups).await?;
        let clusters = names_of(&holdups.spare(&candidates));
        if clusters.is_empty() {
            return Ok(());
        }
        exceptions.retain(|document| {
            document
                .exception()
                .is_some_and(|exception| exception.clusters.iter().all(|name| clusters.contains(name)))
        });

        let mut message = format!(
            "The wave {} enforces in {}",
            wave.name,
            list_of(clusters.iter().map(String::as_str).collect())
        );
        if !exceptions.is_empty() {
            message = format!("{message}, with {}", count(exceptions.len(), "exception"));
        }
        let mut advance = Advance { message, exceptions, ..Advance::of(plan, "begin") };
        if plan.progress.of(wave).steps.is_empty() {
            advance.notices.push(plan.news(&format!("The wave {} has begun.", wave.name)));
        }
        let step = Step { time: Timestamp::now(), revision: plan.snapshot.revision + 1, clusters };
        advance.progress.of_mut(wave).steps.push(step);
        self.advance(plan, advance).await
    }
}

/// A soak proves nothing until each cluster is known to enforce.
fn add_unconfirmed(plan: &Plan<'_>, wave: &Wave, enforcement: &[Enforcement], holdups: &mut Holdups) {
    let selected = names_of(&plan.clusters_of(wave));
    for Enforcement { cluster, confirmed_revision, .. } in enforcement {
        let Some(step) = plan.progress.of(wave).step_of(cluster).filter(|_| selected.contains(cluster))
        else {
            continue;
        };
        if *confirmed_revision >= Some(step.revision)
            || plan.progress.accepted.contains(&halt::key_of_cluster(cluster))
        {
            continue;
        }
        let is_overdue = step.time.duration_until(plan.now) > CONFIRMATION_TIME;
        let kind = if is_overdue { &mut holdups.lasting } else { &mut holdups.passing };
        kind.insert(
            cluster.clone(),
            vec![format!("no shim of the cluster {cluster} has confirmed that it enforces")],
        );
    }
}

fn finish(plan: &Plan<'_>, wave: &Wave) -> Advance {
    let is_last = plan.waves().last() == Some(wave);
    let message =
        format!("The wave {} is done{}", wave.name, if is_last { ", and it was the last" } else { "" });
    let mut advance =
        Advance { notices: vec![plan.news(&format!("{message}."))], message, ..Advance::of(plan, "finish") };
    advance.progress.of_mut(wave).done = Some(Timestamp::now());
    advance
}
