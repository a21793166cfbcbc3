//! What tags point to, kept for a moment so that a burst of Pods asks once.

use std::sync::Arc;
use std::time::Duration;

use countersign_policy::Fault;
use countersign_verify::Client;
use countersign_workload::{Digest, ImageRef, Repository};
use moka::future::Cache;

const MAX_TAGS: u64 = 50_000;

pub(super) struct TagCache {
    client: Arc<Client>,
    digests: Cache<(Repository, Option<String>), Digest>,
}

impl TagCache {
    pub fn new(client: Arc<Client>, lifetime: Duration) -> Self {
        Self { client, digests: Cache::builder().max_capacity(MAX_TAGS).time_to_live(lifetime).build() }
    }

    pub async fn resolve(&self, image: ImageRef) -> Result<Digest, Fault> {
        let key = (image.repository().clone(), image.tag().map(str::to_owned));
        if let Some(digest) = self.digests.get(&key).await {
            return Ok(digest);
        }
        let (client, digests) = (Arc::clone(&self.client), self.digests.clone());
        super::detached(async move { digests.try_get_with(key, client.resolve(&image)).await }).await
    }
}
