//! `promote`: enforces a policy if it is ready.

use std::time::Duration;

use countersign_decision::Mode;
use countersign_policy::{Document, DocumentId, PolicySet};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::breakage::Breakage;
use super::stored::StoredResults;
use super::{ModeChange, Namespaces, Target, end_after};
use crate::app::access::Caller;
use crate::app::preview::{Affected, Lister};
use crate::app::{App, Error, Result};
use crate::record;

/// It waits this long for the scan that follows a change, and as long for the clusters to list their objects.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Promote {
    pub policy: String,
    /// This is a label selector, as the user wrote it.
    pub clusters: String,
    pub namespaces: Namespaces,
    /// What fails today gets an exception for this long.
    pub grandfather: Option<SignedDuration>,
    pub dry_run: bool,
    pub force: bool,
}

impl App {
    pub async fn promote(&self, caller: &Caller, request: &Promote, due: Instant) -> Result<ModeChange> {
        let author = &caller.author_of_change(request.dry_run)?;
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let target = Target::find(&snapshot, &request.policy, &request.clusters, &request.namespaces)?;
        let expires = request.grandfather.map(end_after).transpose()?;
        let rollout = target.rollout(Mode::Enforce)?;
        let after = snapshot.policies_with(&rollout).map_err(Error::UnfitDocuments)?;

        let patience = PATIENCE.min((due - Instant::now()) / 3);
        let patience = if request.force { Duration::ZERO } else { patience };
        if target.is_cel && target.is_scanned && !request.force {
            self.renew_findings(&target, Instant::now() + patience).await?;
        }
        record::catch_up(&self.store).await;
        // Doubts come first. A scan that ended between the two steps would otherwise leave no doubt
        // about a list that was made without its results.
        let mut blockers =
            self.settled_doubts(Some(target.policy), &target.clusters, Instant::now() + patience).await?;
        let stored = self.stored_results(&target).await?;
        let breakage = self.breakage(&target, &stored, &after, expires, due).await?;
        blockers.extend(breakage.blockers(expires.is_some()));

        let mut documents = vec![rollout];
        for exception in &breakage.exceptions {
            documents.push(Document::from_body(exception).map_err(Error::UnfitDocuments)?);
        }
        let (ended, mut warnings) = demotions(&target);
        warnings.extend(self.warnings_about(&target).await?);
        warnings.extend(breakage.newly_pinned.warnings());
        warnings.extend(breakage.warnings);
        let is_refused = !request.force && !blockers.is_empty();
        let action = if request.dry_run || is_refused { None } else { Some("promote") };
        let written = self.write(&target, documents, &ended, Vec::new(), author, action).await?;

        let others = stored.denied_otherwise();
        if !others.is_empty() {
            warnings.push(
                "the list also has what is denied already for another reason, which is not in the way"
                    .to_owned(),
            );
        }
        let denied = Affected::merged(breakage.denied.into_iter().chain(breakage.denied_jobs).chain(others));
        let one_offs = Affected::merged(breakage.one_offs);
        Ok(ModeChange { is_refused, blockers, warnings, denied, one_offs, ..written })
    }

    /// Judges images anew. For a CEL policy it goes by what is `stored`.
    pub(super) async fn breakage(
        &self,
        target: &Target<'_>,
        stored: &StoredResults<'_>,
        after: &PolicySet,
        expires: Option<Timestamp>,
        due: Instant,
    ) -> Result<Breakage> {
        if target.is_cel {
            return Ok(stored.failing_objects(expires));
        }
        let mut breakage = self.would_break(target, after, expires, due).await?;
        self.add_past_jobs(&mut breakage, target, after, expires, due).await?;
        self.correct_readiness(stored, &breakage).await?;
        Ok(breakage)
    }

    /// Objects are scanned only now and then. A cluster that does not answer is judged by its last scan.
    pub(super) async fn renew_findings(&self, target: &Target<'_>, deadline: Instant) -> Result<()> {
        let listers = self.listers().await?;
        let asked = target.clusters.iter().filter(|cluster| listers.get(&cluster.id) == Some(&Lister::Ready));
        let asked = asked.map(|cluster| (cluster.name.clone(), cluster.labels.clone())).collect();
        self.scan_objects(Vec::new(), asked, deadline).await?;
        Ok(())
    }
}

/// Returns the Demotions that lie within the target, which end. Those that reach beyond it get a warning.
fn demotions<'a>(target: &Target<'a>) -> (Vec<&'a DocumentId>, Vec<String>) {
    let mut ended = Vec::new();
    let mut warnings = Vec::new();
    for document in target.snapshot.documents() {
        let Some(demotion) = document.demotion().filter(|demotion| demotion.policy == target.policy) else {
            continue;
        };
        if target.region.includes(&demotion.region) {
            ended.push(document.id());
        } else if target.region.overlap(&demotion.region).is_some() {
            warnings.push(format!(
                "{} keeps the policy at warn where it applies; see `countersign get demotions`",
                document.id()
            ));
        }
    }
    (ended, warnings)
}
