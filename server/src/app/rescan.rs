//! `rescan`: has workloads judged again, with new evidence.

use std::time::Duration;

use countersign_workload::ImageRef;
use moka::sync::Cache;

use super::access::{Principal, Right};
use super::{App, Error, Result};

/// A second click within this time starts no second scan.
const RECHECK_PAUSE: Duration = Duration::from_secs(10);

/// The repositories that have just been asked for.
pub struct Rechecks(Cache<String, ()>);

impl Default for Rechecks {
    fn default() -> Self {
        Self(Cache::builder().time_to_live(RECHECK_PAUSE).build())
    }
}

impl App {
    /// Has the workloads of an image's repository scanned again, and does not wait. A team may ask for its own images.
    pub async fn recheck(&self, principal: &Principal, image: &str) -> Result<()> {
        principal.require(Right::RequestException)?;
        self.view(principal)?.image(image).await?;
        let image = image
            .parse::<ImageRef>()
            .map_err(|error| Error::input(format!("that is not an image: {error}")))?;
        let repository = image.repository().to_string();
        if self.rechecks.0.entry_by_ref(&repository).or_insert(()).is_fresh() {
            let store = self.store.clone();
            tokio::spawn(async move {
                if let Err(error) = store.request_rescan(Some(&repository)).await {
                    tracing::warn!("cannot have {repository} scanned again: {error}");
                }
            });
        }
        Ok(())
    }

    /// With an image, only the workloads that use its repository are scanned. Returns how many will be.
    pub async fn rescan(&self, principal: &Principal, image: Option<ImageRef>) -> Result<u64> {
        principal.require(Right::Administer)?;
        let repository = image.map(|image| image.repository().to_string());
        // In a large fleet it may outlast the call, and must not stop halfway.
        let store = self.store.clone();
        let asked = tokio::spawn(async move { store.request_rescan(repository.as_deref()).await });
        Ok(asked.await.map_err(Error::internal)??)
    }
}
