//! `rescan`: has workloads judged again, with new evidence.

use countersign_workload::ImageRef;

use super::access::{Principal, Right};
use super::{App, Error, Result};

impl App {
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
