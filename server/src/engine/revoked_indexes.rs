//! Finds the indexes that list a revoked digest. A shim reads no registry, so it is told of each as if
//! that index were revoked itself, and then no pass that it remembers admits one in an outage.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::{Reason, Revoked};
use countersign_policy::PolicySet;
use countersign_store::Store;
use countersign_verify::Reach;
use countersign_workload::Digest;
use futures::{StreamExt as _, stream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Engine;
use super::lease::attempt;
use crate::fleet::Fleet;

/// Anyone can make more indexes of a revoked image, and a shim's state must stay small.
const MAX_ANNOUNCED: u32 = 1000;
const PARALLEL_IMAGES: usize = 16;
/// How soon an index that an admission, a scan or another replica has read is announced.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon an image that could not be read is tried again.
const READ_INTERVAL: Duration = Duration::from_secs(60);
const QUERY_TIME: Duration = Duration::from_secs(5);
const STORED_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Clone, PartialEq, Eq)]
pub struct RevokedIndex {
    pub digest: Digest,
    /// The revoked digest that it lists.
    pub member: Digest,
}

impl Engine {
    pub fn revoked_indexes(&self) -> watch::Receiver<Arc<[RevokedIndex]>> {
        self.revoked_indexes.subscribe()
    }

    /// Keeps [`Engine::revoked_indexes`] current. `rate` is in requests a second to one registry.
    pub async fn follow_revocations(&self, store: &Store, fleet: &Fleet, rate: NonZeroU32) {
        let read = async {
            let mut snapshots = fleet.subscribe();
            loop {
                let snapshot = fleet.now();
                let revoked = revoked_digests(&snapshot.policies);
                self.read_verified_images(store, &snapshot.policies, Some(rate)).await;
                attempt(store.prune_index_members(STORED_FOR, &revoked)).await;
                let changed = snapshots.wait_for(|newer| revoked_digests(&newer.policies) != revoked);
                timeout(READ_INTERVAL, changed).await.ok();
            }
        };
        let announce = async {
            loop {
                self.announce_revoked_indexes(store, fleet).await;
                sleep(ANNOUNCE_INTERVAL).await;
            }
        };
        tokio::join!(read, announce);
    }

    /// Reads the images that were verified before a digest was revoked, since a shim may remember their
    /// passes though no inventory shows them. Returns false if an outage kept any from being read.
    pub async fn read_verified_images(
        &self,
        store: &Store,
        policies: &PolicySet,
        scan_rate: Option<NonZeroU32>,
    ) -> bool {
        if revoked_digests(policies).is_empty() {
            return true;
        }
        let Some(unread) = attempt(store.unread_images()).await else { return false };
        let reach = Reach { scan_rate, ..self.reach(policies) };
        let mut results = stream::iter(unread)
            .map(|(repository, digest)| self.indexes.members(reach.clone(), repository, digest))
            .buffer_unordered(PARALLEL_IMAGES);
        let mut is_complete = true;
        while let Some(result) = results.next().await {
            if result.is_err_and(|fault| fault.reason == Reason::RegistryUnreachable) {
                is_complete = false;
            }
        }
        is_complete
    }

    /// While Postgres is away, the last list stands.
    pub async fn announce_revoked_indexes(&self, store: &Store, fleet: &Fleet) {
        let _only_one = self.announcing.lock().await;
        let revoked = revoked_digests(&fleet.now().policies);
        if revoked.is_empty() {
            return;
        }
        let listing = timeout(QUERY_TIME, store.indexes_listing(&revoked, MAX_ANNOUNCED));
        let Ok(Ok(pairs)) = listing.await else { return };
        let found: Arc<[_]> =
            pairs.into_iter().map(|(member, digest)| RevokedIndex { digest, member }).collect();
        if *self.revoked_indexes.borrow() != found {
            self.revoked_indexes.send_replace(found);
        }
    }
}

fn revoked_digests(policies: &PolicySet) -> Vec<Digest> {
    let digests = policies.revocations().filter_map(|revocation| match &revocation.revoked {
        Revoked::Digest(digest) => Some(digest.clone()),
        Revoked::Signer(_) => None,
    });
    digests.collect()
}
