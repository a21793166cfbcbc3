//! Tells shims when their passes have changed. A replica asks Postgres once for all of its shims.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_store::{ClusterId, Store, in_time};
use futures::stream::{self, Stream};
use tokio::sync::watch;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A cluster's version is None until it has been read.
type Versions = HashMap<ClusterId, watch::Sender<Option<String>>>;

#[derive(Default)]
pub struct PassVersions(Mutex<Versions>);

impl PassVersions {
    /// Gives the version as soon as it is known, and then each new one.
    pub fn of(&self, cluster: ClusterId) -> impl Stream<Item = String> + use<> {
        let mut versions = self.lock().entry(cluster).or_default().subscribe();
        versions.mark_changed();
        stream::unfold(versions, |mut versions| async move {
            loop {
                versions.changed().await.ok()?;
                let version = versions.borrow_and_update().clone();
                if let Some(version) = version {
                    return Some((version, versions));
                }
            }
        })
    }

    pub async fn keep_current(&self, store: &Store) {
        loop {
            if let Err(error) = in_time(self.refresh(store)).await {
                tracing::debug!("cannot read the versions of passes: {error}");
                // Ending the streams makes shims ask, and they then move to a replica that has its database.
                self.lock().clear();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn refresh(&self, store: &Store) -> countersign_store::Result<()> {
        self.lock().retain(|_, sender| sender.receiver_count() > 0);
        let clusters: Vec<ClusterId> = self.lock().keys().copied().collect();
        if clusters.is_empty() {
            return Ok(());
        }
        let mut stored = store.scan_versions(&clusters).await?;
        let senders = self.lock();
        for cluster in clusters {
            let version = match stored.remove(&cluster) {
                // Until then, the passes would come without their verdicts.
                Some(scan) if !scan.is_planned => continue,
                Some(scan) => Some(scan.version),
                None => Some(String::new()),
            };
            if let Some(sender) = senders.get(&cluster).filter(|sender| *sender.borrow() != version) {
                sender.send_replace(version);
            }
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Versions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
