//! What an index lists: from memory, else from Postgres, else from the registry.

use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Fault, Fingerprint};
use countersign_store::Store;
use countersign_verify::Reach;
use countersign_workload::{Digest, Repository};

use super::lease::attempt;
use super::memo::Memo;

/// The content never changes, so this only frees the memory of images that are no longer used.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
pub(super) const DIGEST_BYTES: usize = 128;

pub(super) struct Indexes {
    store: Option<Store>,
    memory: Memo<Arc<[Digest]>>,
}

impl Indexes {
    pub fn new(store: Option<Store>) -> Self {
        Self { store, memory: Memo::new(KEPT_FOR, |members| DIGEST_BYTES * members.len()) }
    }

    /// An image that is no index has none.
    pub async fn members(
        &self,
        reach: Reach,
        repository: Repository,
        digest: Digest,
    ) -> Result<Arc<[Digest]>, Fault> {
        // Callers that share a load share its fault, so another repository or login gets a load of its own.
        let key = reach.private_to_login(Fingerprint::of_bytes(format!("{repository}@{digest}").as_bytes()));
        self.memory.get(key, load(self.store.clone(), reach, repository, digest)).await
    }
}

async fn load(
    store: Option<Store>,
    reach: Reach,
    repository: Repository,
    digest: Digest,
) -> Result<Arc<[Digest]>, Fault> {
    if let Some(store) = &store
        && let Some(Some(stored)) = attempt(store.index_members(&digest)).await
    {
        return Ok(stored.into());
    }
    let members = countersign_verify::index_members(&reach, &repository, &digest).await?;
    if let Some(store) = &store {
        attempt(store.save_index_members(&digest, &members)).await;
    }
    Ok(members.into())
}
