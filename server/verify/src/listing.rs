//! The referrers of one digest in one repository, among which every kind of signature is listed.

use std::sync::Arc;

use countersign_workload::Digest;
use tokio::sync::OnceCell;

use crate::found::Found;
use crate::notation::Envelopes;
use crate::registry::oci::Descriptor;
use crate::registry::{Client, Route};

/// Each part is fetched when an authority first asks for it.
pub(crate) struct Listing {
    pub client: Arc<Client>,
    pub route: Route,
    pub digest: Digest,
    referrers: OnceCell<(Vec<Descriptor>, Found)>,
    pub envelopes: OnceCell<Arc<Envelopes>>,
}

impl Listing {
    pub fn new(client: Arc<Client>, route: Route, digest: Digest) -> Arc<Self> {
        Arc::new(Self { client, route, digest, referrers: OnceCell::new(), envelopes: OnceCell::new() })
    }

    /// Returns them with the troubles that may have hidden more.
    pub async fn referrers(&self) -> &(Vec<Descriptor>, Found) {
        let list = || async {
            let mut troubles = Found::default();
            let referrers = self.client.referrers(&self.route, &self.digest).await;
            for error in referrers.errors {
                troubles.note::<()>(Err(error));
            }
            (referrers.manifests, troubles)
        };
        self.referrers.get_or_init(list).await
    }
}
