//! `revoke`: makes a Revocation, and says what it hits and who has not heard of it.

use std::time::Duration;

use countersign_decision::{Outcome, Reason};
use countersign_policy::{Document, DocumentId, Kind, PolicySet};
use futures::TryStreamExt as _;
use serde_json::Value;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::access::Caller;
use super::documents::{Change, Edit};
use super::preview::{Affected, Comparison, Moment, Preview, Subjects};
use super::{App, Error, Result};
use crate::fleet::Snapshot;
use crate::workload::{self, Judged, Unjudged};

const HEARING_TIME: Duration = Duration::from_secs(3);
const HEARING_POLL: Duration = Duration::from_millis(100);
const COUNT_TIME: Duration = Duration::from_secs(30);
/// After that, for what the cache can answer. With both, the answer still comes within a command's minute.
const LISTING_TIME: Duration = Duration::from_secs(20);

/// What came of `revoke`.
pub struct Revoked {
    pub revision: i64,
    pub change: Change,
    pub hits: Hits,
    /// These shims have not heard of the revocation yet.
    pub unheard: Vec<String>,
}

/// The running workloads that a revocation hits.
#[derive(Default)]
pub struct Hits {
    pub affected: Vec<Affected>,
    /// These workloads may be hit too.
    pub unjudged: Unjudged,
}

impl App {
    pub async fn revoke(&self, caller: &Caller, body: &Value, dry_run: bool) -> Result<Revoked> {
        let author = &caller.author_of_change(dry_run)?;
        let document = Document::from_body(body).map_err(Error::UnfitDocuments)?;
        let id = document.id().clone();
        if id.kind != Kind::Revocation {
            return Err(Error::input("the document is not a Revocation"));
        }
        let snapshot = self.fleet.now();
        let mut edit = Edit::begin(self).await?;
        edit.put(document.clone(), None);
        let after = edit.policies().map_err(Error::UnfitDocuments)?;
        let change = edit.change(&id);
        // It takes effect first, since listing what it hits can take a while.
        let revision = if dry_run { edit.abandon() } else { edit.commit(self, author, "revoke").await? };

        let tell_shims = async { dry_run || self.tell_shims_of_indexes(&after).await };
        let list_hits = async {
            // Listing would take cores from telling the shims.
            if !dry_run {
                timeout(HEARING_TIME, self.await_shims(revision)).await.ok();
            }
            self.hits(&snapshot, &after, &document).await
        };
        let (hits, has_read_indexes) = tokio::join!(list_hits, tell_shims);
        let mut hits = match hits {
            Ok(hits) => hits,
            Err(error) if dry_run => return Err(error.into()),
            // It has taken effect, so a list that cannot be made is no failure to revoke.
            Err(error) => {
                tracing::warn!("cannot list what a revocation hits: {error}");
                Hits::cut_short()
            }
        };
        hits.unjudged.is_cut_short |= !has_read_indexes;
        let unheard = if dry_run { Vec::new() } else { self.unheard_shims(revision).await? };
        Ok(Revoked { revision, change, hits, unheard })
    }

    async fn hits(
        &self,
        snapshot: &Snapshot,
        after: &PolicySet,
        revocation: &Document,
    ) -> countersign_store::Result<Hits> {
        let deadline = Instant::now() + COUNT_TIME;
        let alone = without_other_revocations(snapshot, revocation);
        let preview = Preview {
            app: self,
            snapshot,
            before: &snapshot.policies,
            after,
            relabelled: None,
            subjects: Subjects::All,
            moment: Moment::Running,
            deadline,
        };
        let listing = async {
            let mut hits = Hits::default();
            let mut comparisons = preview.compare(snapshot.clusters.keys().copied());
            while let Some(comparison) = comparisons.try_next().await? {
                hits.unjudged += Unjudged::of(&comparison.after);
                if is_hit(&preview, &comparison, alone.as_ref().unwrap_or(after)).await {
                    hits.affected.push(Affected::of(&comparison));
                }
            }
            Ok(hits)
        };
        timeout_at(deadline + LISTING_TIME, listing).await.unwrap_or_else(|_| Ok(Hits::cut_short()))
    }

    /// The background does the same, but the command should not return before it is done.
    /// Says whether every image could be read.
    async fn tell_shims_of_indexes(&self, after: &PolicySet) -> bool {
        let read = timeout(COUNT_TIME, self.engine.read_verified_images(&self.store, after, None)).await;
        self.engine.announce_revoked_indexes(&self.store, &self.fleet).await;
        read.unwrap_or(false)
    }

    /// Returns once every shim has the revision. It tries again after an error, so it needs a timeout.
    async fn await_shims(&self, revision: i64) {
        while !self.store.shims_behind(revision).await.is_ok_and(|behind| behind.is_empty()) {
            sleep(HEARING_POLL).await;
        }
    }

    async fn unheard_shims(&self, revision: i64) -> Result<Vec<String>> {
        self.store.shims_behind(revision).await.map_err(|error| {
            tracing::warn!("cannot tell which shims have heard of a revocation: {error}");
            Error::RevocationUnconfirmed { revision }
        })
    }
}

impl Hits {
    fn cut_short() -> Self {
        Self { affected: Vec::new(), unjudged: Unjudged::cut_short() }
    }
}

/// Returns the fleet's policies with this as their only revocation, or None if it is the only one anyway.
fn without_other_revocations(snapshot: &Snapshot, revocation: &Document) -> Option<PolicySet> {
    let is_revocation = |id: &DocumentId| id.kind == Kind::Revocation;
    let stored = snapshot.documents();
    if !stored.clone().any(|other| is_revocation(other.id()) && other.id() != revocation.id()) {
        return None;
    }
    let others = stored.filter(|document| !is_revocation(document.id()));
    block_in_place(|| PolicySet::new(others.chain([revocation]))).ok()
}

/// `alone` has the new revocation and no other.
async fn is_hit(preview: &Preview<'_>, comparison: &Comparison<'_>, alone: &PolicySet) -> bool {
    // An image that cannot be read may list a revoked digest, so it is denied from now on too.
    let (before, after) = comparison.outcomes();
    if before != Outcome::Deny && after == Outcome::Deny && Unjudged::of(&comparison.after).timed_out == 0 {
        return true;
    }
    let revoked = count_revoked(&comparison.after);
    if revoked == 0 {
        return false;
    }
    if revoked > count_revoked(&comparison.before) {
        return true;
    }
    // It was revoked already, which may be the work of another revocation.
    let item = &comparison.item;
    count_revoked(&item.judge(preview.judge_by(alone), item.judged_now()).await) > 0
}

fn count_revoked(judged: &[Judged]) -> usize {
    workload::findings(judged).filter(|finding| finding.reason == Reason::Revoked).count()
}
