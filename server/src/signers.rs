//! Tells the database which keys and trust roots the documents know, so that signers are shown by those alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Discovery, Document, KnownAnchor, PolicySet};
use countersign_store::{SignerName, Store, in_time};
use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::engine::Materials;
use crate::fleet::{Fleet, Snapshot};

/// A key in a KMS, or a root from TUF, may change with no new revision.
const RENEW_INTERVAL: Duration = Duration::from_secs(30);

pub struct Signers {
    store: Store,
    fleet: Arc<Fleet>,
    materials: Materials,
    /// This is the last one made, with the fingerprint of the documents that it was made from.
    discovery: Mutex<Option<(Arc<PolicySet>, Arc<Discovery>)>>,
    /// This is the revision whose names this replica has last stored.
    named: Mutex<Option<i64>>,
}

impl Signers {
    pub fn new(store: Store, fleet: Arc<Fleet>, materials: Materials) -> Self {
        Self { store, fleet, materials, discovery: Mutex::default(), named: Mutex::default() }
    }

    pub async fn discovery(&self, snapshot: &Arc<Snapshot>) -> anyhow::Result<Arc<Discovery>> {
        let mut last = self.discovery.lock().await;
        if let Some((_, discovery)) =
            last.as_ref().filter(|(policies, _)| Arc::ptr_eq(policies, &snapshot.policies))
        {
            return Ok(Arc::clone(discovery));
        }
        let source = Arc::clone(snapshot);
        let made = spawn_blocking(move || {
            let documents: Vec<&Document> = source.documents().collect();
            Discovery::new(&documents, &source.policies)
        });
        let discovery = made
            .await?
            .map_err(|problems| anyhow::anyhow!("cannot gather the known signers: {problems:?}"))?;
        let discovery = Arc::new(discovery);
        *last = Some((Arc::clone(&snapshot.policies), Arc::clone(&discovery)));
        Ok(discovery)
    }

    /// Returns once the names are those of the revision that this replica has.
    pub async fn catch_up(&self) -> anyhow::Result<()> {
        let mut named = self.named.lock().await;
        let snapshot = self.fleet.now();
        if *named != Some(snapshot.revision) {
            self.store_names(&snapshot).await?;
            *named = Some(snapshot.revision);
        }
        Ok(())
    }

    pub async fn keep_naming(&self) {
        let mut changes = self.fleet.subscribe();
        loop {
            if let Err(error) = self.catch_up().await {
                tracing::debug!("cannot store the signers' names: {error:#}");
            }
            if timeout(RENEW_INTERVAL, changes.changed()).await.is_err() {
                *self.named.lock().await = None;
            }
        }
    }

    async fn store_names(&self, snapshot: &Arc<Snapshot>) -> anyhow::Result<()> {
        let discovery = self.discovery(snapshot).await?;
        let sources: HashMap<_, _> = discovery
            .anchors
            .iter()
            .flat_map(KnownAnchor::sources)
            .map(|(source, key)| (key, source))
            .collect();
        let fetch = async |(key, source)| Some((key, self.materials.at_hand(source, key).await?));
        let fetched = join_all(sources.into_iter().map(fetch)).await.into_iter().flatten().collect();

        let mut names = Vec::new();
        let mut applied = Vec::new();
        for anchor in &discovery.anchors {
            let present = anchor.names(&fetched);
            // A root has a new id with each update from TUF, while a KMS key with a new id is another key.
            if !anchor.is_key() || present.is_none() {
                applied.push(anchor.terms());
            }
            for (id, name) in present.unwrap_or_default() {
                names.push(SignerName { id, terms: anchor.terms(), name: crate::wire::storable(&name) });
            }
        }
        // Of a key's names the first is kept, and one that was chosen for it reads best.
        names.sort_by_key(|signer| signer.name.contains('/'));
        Ok(in_time(self.store.save_signer_names(snapshot.revision, &names, &applied)).await?)
    }
}
