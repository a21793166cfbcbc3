//! What a cluster's shims share, in their own namespace: a lease, their CA, and a summary to start from.

use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};
use std::time::Duration;

use countersign_support::pki::Identity;
use flate2::Compression;
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt as _};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::registration::{MANAGED_BY, MANAGER, cause, has_code};

const NAME: &str = "countersign-shim";
const CA_NAME: &str = "countersign-shim-ca";
const LEASE_TIME: Duration = Duration::from_secs(15);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// A ConfigMap holds 1 MiB.
const SUMMARY_BYTES: usize = 900 << 10;
const UNPACKED_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Home {
    pub kubernetes: kube::Client,
    pub namespace: String,
    /// Stands for the fleet and the cluster's name in it, so that another's summary is not taken for ours.
    pub fleet: String,
    /// This shim, among the cluster's.
    pub shim: String,
}

pub fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(MANAGED_BY.to_owned(), MANAGER.to_owned())].into()),
        ..ObjectMeta::default()
    }
}

impl Home {
    pub fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.kubernetes.clone(), &self.namespace)
    }

    /// A shim that runs outside its cluster may have no namespace there yet.
    pub async fn make_namespace(&self) {
        let (api, namespace) = (
            Api::all(self.kubernetes.clone()),
            Namespace { metadata: metadata(&self.namespace), ..Namespace::default() },
        );
        if matches!(timeout(REQUEST_TIME, api.get_metadata_opt(&self.namespace)).await, Ok(Ok(None))) {
            timeout(REQUEST_TIME, api.create(&PostParams::default(), &namespace)).await.ok();
        }
    }

    /// The cluster's CA, which becomes `own` if there is none. None if it cannot be had.
    pub async fn shared_ca(&self, own: &Identity) -> Option<Identity> {
        let api = self.api::<Secret>();
        let fetch = async {
            if let Some(secret) = api.get_opt(CA_NAME).await? {
                return Ok(secret);
            }
            let data = [("tls.crt", &own.certificate), ("tls.key", &own.key)]
                .map(|(key, pem)| (key.to_owned(), ByteString(pem.clone().into_bytes())));
            match api
                .create(
                    &PostParams::default(),
                    &Secret { metadata: metadata(CA_NAME), data: Some(data.into()), ..Secret::default() },
                )
                .await
            {
                Err(error) if has_code(&error, 409) => api.get(CA_NAME).await,
                created => created,
            }
        };
        let mut data = timeout(REQUEST_TIME, fetch).await.ok()?.ok()?.data?;
        let mut entry = |key| String::from_utf8(data.remove(key)?.0).ok();
        Some(Identity { certificate: entry("tls.crt")?, key: entry("tls.key")? })
    }

    /// A part of the summary.
    pub async fn read(&self, part: &str) -> Option<Vec<u8>> {
        let summary = timeout(REQUEST_TIME, self.api::<ConfigMap>().get(NAME)).await.ok()?.ok()?;
        let packed = summary
            .binary_data
            .filter(|_| summary.data.is_some_and(|data| data.get("fleet") == Some(&self.fleet)))?
            .remove(part)?;
        let mut content = Vec::new();
        flate2::read::GzDecoder::new(packed.0.as_slice())
            .take(UNPACKED_BYTES)
            .read_to_end(&mut content)
            .ok()
            .map(|_| content)
    }

    /// Parts come in order of importance, and those that do not fit are left out.
    pub async fn write(&self, parts: &[(&str, Vec<u8>)]) -> anyhow::Result<()> {
        let (mut packed, mut bytes) = (BTreeMap::new(), 0);
        for (name, content) in parts {
            let content = pack(content)?;
            bytes += content.len();
            packed.extend((bytes <= SUMMARY_BYTES).then(|| ((*name).to_owned(), ByteString(content))));
        }
        let data = Some([("fleet".to_owned(), self.fleet.clone())].into());
        let summary = Patch::Apply(ConfigMap {
            metadata: metadata(NAME),
            data,
            binary_data: Some(packed),
            immutable: None,
        });
        self.patch_summary(&PatchParams::apply(MANAGER).force(), &summary).await
    }

    /// Replaces one part of the summary, if it fits, and touches no other.
    pub async fn amend(&self, part: &str, content: &[u8]) -> anyhow::Result<()> {
        let packed = Some(pack(content)?).filter(|packed| packed.len() <= SUMMARY_BYTES);
        let binary_data = packed.map(|packed| [(part.to_owned(), ByteString(packed))].into());
        let how = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        self.patch_summary(&how, &Patch::Merge(ConfigMap { binary_data, ..ConfigMap::default() })).await
    }

    async fn patch_summary(&self, how: &PatchParams, patch: &Patch<ConfigMap>) -> anyhow::Result<()> {
        let written = timeout(REQUEST_TIME, self.api::<ConfigMap>().patch(NAME, how, patch)).await?;
        written.map(drop).map_err(|error| anyhow::anyhow!(cause(&error)))
    }

    /// Says in `leads` whether this shim is the one that tends the cluster. One that may not use leases takes itself to be alone.
    pub async fn keep_electing(&self, leads: &watch::Sender<bool>) {
        let (mut seen, mut held_at) = ((None, Instant::now()), None);
        loop {
            match timeout(REQUEST_TIME, self.claim(&mut seen)).await {
                Ok(Ok(is_ours)) => held_at = is_ours.then(Instant::now),
                Ok(Err(error)) if has_code(&error, 403) || has_code(&error, 404) => {
                    let was_leading = held_at.replace(Instant::now()).is_some();
                    if !was_leading {
                        tracing::warn!(
                            "run only one shim in this cluster, since it cannot share a lease: {}",
                            cause(&error)
                        );
                    }
                }
                _ => {}
            }
            let is_leading = held_at.is_some_and(|time: Instant| time.elapsed() < LEASE_TIME - REQUEST_TIME);
            leads.send_if_modified(|was| std::mem::replace(was, is_leading) != is_leading);
            sleep(RENEW_INTERVAL).await;
        }
    }

    /// Lets another shim lead at once.
    pub async fn resign(&self) {
        let release = async {
            let lease =
                self.api::<Lease>().get(NAME).await.ok().filter(|lease| holder(lease) == Some(&self.shim))?;
            self.api().replace(NAME, &PostParams::default(), &Lease { spec: None, ..lease }).await.ok()
        };
        timeout(REQUEST_TIME, release).await.ok();
    }

    /// `seen` is the lease's version and since when. Clocks may differ, so only our own is asked.
    async fn claim(&self, seen: &mut (Option<String>, Instant)) -> kube::Result<bool> {
        let (api, how) = (self.api::<Lease>(), PostParams::default());
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.shim.clone()),
            lease_duration_seconds: LEASE_TIME.as_secs().try_into().ok(),
            renew_time: format!("\"{:.6}\"", jiff::Timestamp::now())
                .parse::<serde_json::Value>()
                .and_then(serde_json::from_value::<MicroTime>)
                .ok(),
            ..LeaseSpec::default()
        });
        let Some(lease) = api.get_opt(NAME).await? else {
            return api.create(&how, &Lease { metadata: metadata(NAME), spec }).await.map(|_| true);
        };
        if seen.0 != lease.resource_version() {
            *seen = (lease.resource_version(), Instant::now());
        }
        if holder(&lease).is_some_and(|holder| *holder != self.shim) && seen.1.elapsed() < LEASE_TIME {
            return Ok(false);
        }
        api.replace(NAME, &how, &Lease { spec, ..lease }).await.map(|_| true)
    }
}

fn pack(content: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(content)?;
    packer.finish()
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref()
}
