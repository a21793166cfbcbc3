//! The Lease by which one of a cluster's shims leads.
//! It is our own because `kube-lease-manager` trusts the holder's clock, and needs the right to `patch`.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt as _;
use kube::api::PostParams;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{NAME, REQUEST_TIME, SharedStore};
use crate::cluster::kubernetes::{cause, has_code, metadata};

const LEASE_TIME: Duration = Duration::from_secs(15);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);

impl SharedStore {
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
            renew_time: Some(MicroTime(k8s_openapi::jiff::Timestamp::now())),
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

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref()
}
