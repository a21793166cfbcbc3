//! `revoke`: makes a Revocation, and says what it hits and who has not heard of it.

use std::time::Duration;

use countersign_policy::{Document, Kind, Reason, Selection};
use countersign_proto::v1::{RevokeRequest, RevokeResponse};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::Api;
use super::edit::Edit;
use super::errors::{database, unfit};
use crate::scan::Impact;

const HEARING_TIME: Duration = Duration::from_secs(3);
const HEARING_POLL: Duration = Duration::from_millis(100);
const COUNT_TIME: Duration = Duration::from_secs(30);
/// After that, for what the cache can answer. With both, the answer still comes within a command's minute.
const LISTING_TIME: Duration = Duration::from_secs(20);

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

        let (deadline, clusters) =
            (Instant::now() + COUNT_TIME, Vec::from_iter(snapshot.clusters.keys().copied()));
        let impact = Impact {
            store: &self.store,
            engine: &self.engine,
            snapshot: &snapshot,
            after: &after,
            selection: Selection::All,
            is_of_running: true,
            sieve: None,
            deadline,
        };
        let mut incomplete = false;
        let affected = impact.collect(&clusters, |shift| {
            let reasons = || {
                shift.after.iter().flat_map(|judged| &judged.verdict.findings).map(|finding| finding.reason)
            };
            incomplete |= reasons().any(Reason::is_fault);
            std::future::ready(reasons().any(|reason| reason == Reason::Revoked).then(|| shift.describe()))
        });
        let affected = match timeout_at(deadline + LISTING_TIME, affected).await.ok().transpose() {
            Ok(affected) => affected,
            Err(error) if request.dry_run => return Err(database(error)),
            // It has taken effect, so a list that cannot be made is no failure to revoke.
            Err(error) => {
                tracing::warn!("cannot list what a revocation hits: {error}");
                None
            }
        };
        let (incomplete, affected) = (incomplete || affected.is_none(), affected.unwrap_or_default());

        let (give_up, mut unheard) = (Instant::now() + HEARING_TIME, Vec::new());
        while !request.dry_run && Instant::now() < give_up {
            unheard = match self.store.shims_behind(revision).await {
                Ok(behind) => behind,
                Err(error) => {
                    tracing::warn!("cannot tell which shims have heard of a revocation: {error}");
                    return Err(Status::unavailable(format!(
                        "it is revoked, as revision {revision}, but it is not known which shims have heard of it; see `countersign doctor`"
                    )));
                }
            };
            if unheard.is_empty() {
                break;
            }
            sleep(HEARING_POLL).await;
        }
        Ok(RevokeResponse { revision, changes, affected, incomplete, unheard })
    }
}
