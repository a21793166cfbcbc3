//! The shim's serving certificate. A cluster's shims share one CA, so neither a restart nor a rotation
//! changes the webhooks' `caBundle`.

use std::path::Path;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use countersign_support::files::write_private;
use countersign_support::pki::Identity;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::replica::store::SharedStore;

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

pub struct Certificates {
    store: SharedStore,
    ca: Identity,
    host: String,
    tls: RustlsConfig,
    bundle: watch::Sender<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredCa {
    certificate: String,
    key: String,
}

impl Certificates {
    pub async fn open(state_dir: &Path, store: SharedStore, host: String) -> anyhow::Result<Self> {
        let path = state_dir.join("ca.json");
        let stored = std::fs::read(&path).ok().and_then(|content| serde_json::from_slice(&content).ok());
        let stored = stored.map(|StoredCa { certificate, key }| Identity { certificate, key });
        // A damaged CA is replaced: registration gives the API server the new one.
        let own = match stored.filter(is_usable) {
            Some(ca) => ca,
            None => {
                let ca = Identity::new_ca("Countersign shim CA")?;
                let stored = StoredCa { certificate: ca.certificate.clone(), key: ca.key.clone() };
                write_private(&path, &serde_json::to_vec(&stored)?)
                    .unwrap_or_else(|error| tracing::warn!("cannot write {}: {error}", path.display()));
                ca
            }
        };
        let ca = store.shared_ca(&own).await.filter(is_usable).unwrap_or(own);
        let Identity { certificate, key } = ca.issue(vec![host.clone()], LIFETIME)?;
        let tls = RustlsConfig::from_pem(certificate.into(), key.into()).await?;
        Ok(Self { bundle: watch::Sender::new(ca.certificate.clone()), tls, store, ca, host })
    }

    /// The CA's certificate.
    pub fn bundle(&self) -> watch::Receiver<String> {
        self.bundle.subscribe()
    }

    pub fn tls(&self) -> RustlsConfig {
        self.tls.clone()
    }

    /// Also puts the shared CA back if it was deleted, and takes it if it is another.
    pub async fn rotate(&mut self, after: Duration) {
        let mut issued = Instant::now();
        loop {
            tokio::time::sleep(after.min(CHECK_INTERVAL)).await;
            let other = self
                .store
                .shared_ca(&self.ca)
                .await
                .filter(|ca| ca.certificate != self.ca.certificate && is_usable(ca));
            if other.is_some() || issued.elapsed() >= after.min(LIFETIME / 2) {
                match self.renew(other).await {
                    Ok(()) => issued = Instant::now(),
                    Err(error) => tracing::error!("cannot renew the serving certificate: {error:#}"),
                }
            }
        }
    }

    async fn renew(&mut self, ca: Option<Identity>) -> anyhow::Result<()> {
        self.ca = ca.unwrap_or_else(|| self.ca.clone());
        let Identity { certificate, key } = self.ca.issue(vec![self.host.clone()], LIFETIME)?;
        self.bundle.send_replace(self.ca.certificate.clone());
        Ok(self.tls.reload_from_pem(certificate.into(), key.into()).await?)
    }
}

fn is_usable(ca: &Identity) -> bool {
    ca.issue(Vec::new(), LIFETIME).is_ok()
}
