//! Borrows a workload's login from its cluster, for a scan or a preview that a registry has refused.
//!
//! The shim may be connected to another replica, so the login comes by way of Postgres. It is sealed to
//! a key that is made for that one request, and never leaves this replica's memory.

use std::sync::Arc;
use std::time::Duration;

use countersign_store::{ClusterId, Sealed, Store, WorkloadKey};
use countersign_workload::{Credential, ImageRef, Repository};
use moka::future::Cache;
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke as _, HpkePublicKey};
use tokio::time::{sleep, timeout};

use super::lease::attempt;

/// A shim looks for requests every second.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for one command, which judges a workload several times.
const KEPT_FOR: Duration = Duration::from_secs(20);
const MAX_KEPT: u64 = 10_000;
const PURPOSE: &[u8] = b"countersign login";

pub struct Loans {
    store: Option<Store>,
    kept: Cache<(ClusterId, WorkloadKey, Repository), Arc<[Credential]>>,
}

impl Loans {
    pub(super) fn new(store: Option<Store>) -> Self {
        Self { store, kept: Cache::builder().max_capacity(MAX_KEPT).time_to_live(KEPT_FOR).build() }
    }

    /// There are none if the workload has none, or its shim does not answer.
    pub async fn borrow(
        &self,
        cluster: ClusterId,
        workload: WorkloadKey,
        image: &ImageRef,
    ) -> Arc<[Credential]> {
        let Some(store) = &self.store else { return Arc::default() };
        let key = (cluster, workload.clone(), image.repository().clone());
        let ask = async { ask(store, cluster, &workload, image).await.unwrap_or_default().into() };
        self.kept.get_with(key, Box::pin(ask)).await
    }
}

/// Seals a shim's answer for the replica that asked.
pub fn seal(public_key: Vec<u8>, logins: &[Credential]) -> anyhow::Result<Sealed> {
    let (key, logins) = SUITE.seal(PURPOSE, &[], &serde_json::to_vec(logins)?, &HpkePublicKey(public_key))?;
    Ok(Sealed { key: key.0, logins })
}

async fn ask(
    store: &Store,
    cluster: ClusterId,
    workload: &WorkloadKey,
    image: &ImageRef,
) -> Option<Vec<Credential>> {
    let (public_key, private_key) = SUITE.generate_key_pair().ok()?;
    let id = attempt(store.request_login(cluster, workload, &image.to_string(), &public_key.0)).await?;
    let Ok(Some(sealed)) = timeout(ANSWER_TIME, await_answer(store, id)).await else {
        attempt(store.withdraw_login_request(id)).await;
        return None;
    };
    let json =
        SUITE.open(&EncapsulatedSecret(sealed.key), PURPOSE, &[], &sealed.logins, &private_key).ok()?;
    serde_json::from_slice(&json).ok()
}

async fn await_answer(store: &Store, id: i64) -> Option<Sealed> {
    loop {
        sleep(POLL_INTERVAL).await;
        if let Some(sealed) = attempt(store.take_login(id)).await? {
            return Some(sealed);
        }
    }
}
