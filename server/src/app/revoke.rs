//! `revoke`: makes a Revocation, and says what it hits and who has not heard of it.

use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{Document, Kind, Outcome, PolicySet, Selection};
use countersign_proto::v1::{Affected, RevokeRequest, RevokeResponse};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;

use super::Api;
use super::edit::Edit;
use super::errors::{database, unfit};
use crate::fleet::Snapshot;
use crate::scan::Impact;

const HEARING_TIME: Duration = Duration::from_secs(3);
const HEARING_POLL: Duration = Duration::from_millis(100);
const COUNT_TIME: Duration = Duration::from_secs(30);
/// After that, for what the cache can answer. With both, the answer still comes within a command's minute.
const LISTING_TIME: Duration = Duration::from_secs(20);

/// The running workloads that a revocation hits.
#[derive(Default)]
struct Hits {
    affected: Vec<Affected>,
    is_complete: bool,
}

impl Api {
    pub(super) async fn make_revocation(
        &self,
        author: &str,
        request: RevokeRequest,
    ) -> Result<RevokeResponse, Status> {
        let body = serde_json::from_str(&request.document)
            .map_err(|_| Status::invalid_argument("the document is not JSON"))?;
        let document = Document::from_body(&body).map_err(unfit)?;
        if document.id().kind != Kind::Revocation {
            return Err(Status::invalid_argument("the document is not a Revocation"));
        }
        let (snapshot, mut edit, id) = (self.fleet.now(), Edit::begin(self).await?, document.id().clone());
        edit.put(document, None);
        let (after, changes) = (edit.policies().map_err(unfit)?, vec![edit.change(&id)]);
        // It takes effect first, since listing what it hits can take a while.
        let revision =
            if request.dry_run { edit.abandon() } else { edit.commit(self, author, "revoke").await? };

        let tell_shims = async { request.dry_run || self.tell_shims_of_indexes(&after).await };
        let (hits, has_read_indexes) = tokio::join!(self.hits(&snapshot, &after), tell_shims);
        let Hits { affected, is_complete } = match hits {
            Ok(hits) => hits,
            Err(error) if request.dry_run => return Err(database(error)),
            // It has taken effect, so a list that cannot be made is no failure to revoke.
            Err(error) => {
                tracing::warn!("cannot list what a revocation hits: {error}");
                Hits::default()
            }
        };
        let unheard = if request.dry_run { Vec::new() } else { self.unheard_shims(revision).await? };
        let incomplete = !(is_complete && has_read_indexes);
        Ok(RevokeResponse { revision, changes, affected, incomplete, unheard })
    }

    async fn hits(&self, snapshot: &Snapshot, after: &PolicySet) -> countersign_store::Result<Hits> {
        let deadline = Instant::now() + COUNT_TIME;
        let clusters = Vec::from_iter(snapshot.clusters.keys().copied());
        let impact = Impact {
            store: &self.store,
            engine: &self.engine,
            snapshot,
            after,
            selection: Selection::All,
            is_of_running: true,
            prefilter: None,
            deadline,
        };
        let mut met_fault = false;
        let listing = impact.collect(&clusters, |shift| {
            let reasons = || {
                shift.after.iter().flat_map(|judged| &judged.verdict.findings).map(|finding| finding.reason)
            };
            met_fault |= reasons().any(Reason::is_fault);
            // An image that cannot be read may list a revoked digest, so it is denied from now on too.
            let (before, after) = shift.outcomes();
            let is_newly_denied = before != Outcome::Deny
                && after == Outcome::Deny
                && !reasons().any(|reason| reason == Reason::Timeout);
            let is_hit = is_newly_denied || reasons().any(|reason| reason == Reason::Revoked);
            std::future::ready(is_hit.then(|| shift.describe()))
        });
        let Ok(affected) = timeout_at(deadline + LISTING_TIME, listing).await else {
            return Ok(Hits::default());
        };
        Ok(Hits { affected: affected?, is_complete: !met_fault })
    }

    /// The background does the same, but the command should not return before it is done.
    /// Says whether every image could be read.
    async fn tell_shims_of_indexes(&self, after: &PolicySet) -> bool {
        let read = timeout(COUNT_TIME, self.engine.read_verified_images(&self.store, after, None)).await;
        self.engine.announce_revoked_indexes(&self.store, &self.fleet).await;
        read.unwrap_or(false)
    }

    async fn unheard_shims(&self, revision: i64) -> Result<Vec<String>, Status> {
        let give_up = Instant::now() + HEARING_TIME;
        loop {
            let behind = self.store.shims_behind(revision).await.map_err(|error| {
                tracing::warn!("cannot tell which shims have heard of a revocation: {error}");
                Status::unavailable(format!(
                    "it is revoked, as revision {revision}, but it is not known which shims have heard of it; see `countersign doctor`"
                ))
            })?;
            if behind.is_empty() || Instant::now() >= give_up {
                return Ok(behind);
            }
            sleep(HEARING_POLL).await;
        }
    }
}
