//! The shim's serving certificate. Its CA stays in the state folder, so neither a restart nor a
//! rotation changes the webhooks' `caBundle`.

use std::path::Path;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use countersign_support::files::write_private;
use countersign_support::pki::Identity;
use serde::{Deserialize, Serialize};

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const ROTATE_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Certificates {
    ca: Identity,
    host: String,
    tls: RustlsConfig,
}

#[derive(Serialize, Deserialize)]
struct StoredCa {
    certificate: String,
    key: String,
}

impl Certificates {
    pub async fn open(state_dir: &Path, host: String) -> anyhow::Result<Self> {
        let path = state_dir.join("ca.json");
        let stored = std::fs::read(&path).ok().and_then(|content| serde_json::from_slice(&content).ok());
        let stored = stored.map(|StoredCa { certificate, key }| Identity { certificate, key });
        // A damaged CA is replaced: registration gives the API server the new one.
        let ca = match stored.filter(|ca| ca.issue(Vec::new(), LIFETIME).is_ok()) {
            Some(ca) => ca,
            None => {
                let ca = Identity::new_ca("Countersign shim CA")?;
                let stored = StoredCa { certificate: ca.certificate.clone(), key: ca.key.clone() };
                write_private(&path, &serde_json::to_vec(&stored)?)?;
                ca
            }
        };
        let Identity { certificate, key } = ca.issue(vec![host.clone()], LIFETIME)?;
        Ok(Self { tls: RustlsConfig::from_pem(certificate.into(), key.into()).await?, ca, host })
    }

    pub fn ca(&self) -> &str {
        &self.ca.certificate
    }

    pub fn tls(&self) -> RustlsConfig {
        self.tls.clone()
    }

    pub async fn rotate(&self) {
        loop {
            tokio::time::sleep(ROTATE_AFTER).await;
            if let Err(error) = self.renew().await {
                tracing::error!("cannot renew the serving certificate: {error:#}");
            }
        }
    }

    async fn renew(&self) -> anyhow::Result<()> {
        let Identity { certificate, key } = self.ca.issue(vec![self.host.clone()], LIFETIME)?;
        Ok(self.tls.reload_from_pem(certificate.into(), key.into()).await?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn the_ca_outlives_restarts_and_renewals_unless_it_is_damaged() {
        countersign_support::process::init_tls();
        let folder = tempfile::tempdir().unwrap();
        let open = || Certificates::open(folder.path(), "shim.test".into());
        let first = open().await.unwrap();
        let served = first.tls().get_inner();
        first.renew().await.unwrap();
        assert!(!Arc::ptr_eq(&served, &first.tls().get_inner()));
        assert_eq!(open().await.unwrap().ca(), first.ca());

        std::fs::write(folder.path().join("ca.json"), r#"{"certificate": "x", "key": "y"}"#).unwrap();
        assert_ne!(open().await.unwrap().ca(), first.ca());
    }
}
