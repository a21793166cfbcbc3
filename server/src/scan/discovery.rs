//! Looks up who has signed the images that `discover` has asked for. Each verification stores what it finds.

use std::time::Duration;

use countersign_decision::Place;
use countersign_policy::{Discovery, Selection};
use countersign_proto::v1::Container;
use countersign_store::{Lookup, in_time};
use countersign_workload::ImageRef;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use tokio::time::{Instant, sleep};

use super::members::reference_of;
use super::{BATCH_TIME, Health, PARALLEL, Scanner};
use crate::engine::{Purpose, Renewal};
use crate::fleet::Snapshot;
use crate::workload::{self, Item, Judge, Judged, Parts};

const BATCH_SIZE: u32 = 16;
const LEASE_TIME: Duration = Duration::from_secs(90);
const IDLE_TIME: Duration = Duration::from_secs(1);

impl Scanner {
    pub(super) async fn keep_discovering(&self) {
        let mut health = Health::default();
        loop {
            if health.note("look up signers", self.discover_batch().await).unwrap_or(0) == 0 {
                sleep(IDLE_TIME).await;
            }
        }
    }

    /// Returns how many images it took.
    async fn discover_batch(&self) -> anyhow::Result<usize> {
        let lookups = in_time(self.store.claim_lookups(BATCH_SIZE, LEASE_TIME)).await?;
        if lookups.is_empty() {
            return Ok(0);
        }
        // Another replica may just have applied the TrustRoot that this is for.
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        let discovery = self.signers.discovery(&snapshot).await?;
        let deadline = Instant::now() + BATCH_TIME;
        let work: Vec<_> =
            lookups.iter().map(|lookup| self.discover(&snapshot, &discovery, lookup, deadline)).collect();
        stream::iter(work).buffer_unordered(PARALLEL).try_collect::<()>().await?;
        Ok(lookups.len())
    }

    /// Where time has run out before its turn, its lease runs out too.
    async fn discover(
        &self,
        snapshot: &Snapshot,
        discovery: &Discovery,
        lookup: &Lookup,
        deadline: Instant,
    ) -> countersign_store::Result<()> {
        if Instant::now() >= deadline {
            return Ok(());
        }
        let age = Duration::try_from(lookup.wanted_at.duration_until(lookup.claimed_at)).unwrap_or_default();
        let renewal = Some(Renewal { round: lookup.wanted_at.as_microsecond(), older_than: age });
        let judge = Judge {
            engine: &self.engine,
            policies: &discovery.policies,
            selection: Selection::Named(Discovery::POLICY),
            purpose: Purpose::Scan { rate: self.rate, renewal, failure_age: age },
            deadline,
        };
        // A workload gives the node's name for the image, and a login that its cluster may lend.
        let item = lookup.workload.as_ref().and_then(|stored| Item::read(snapshot, stored));
        let judged = match item.filter(|item| item.is_judged(judge.policies)) {
            Some(item) => item.judge(judge, &[container_of(&item, &lookup.reference)]).await,
            None => judge.image(Place::nowhere(), Parts::bare_pod(), &lookup.reference).await,
        };
        let image = judged.first().and_then(|judged| judged.image().parse::<ImageRef>().ok());
        let digest = image.as_ref().and_then(ImageRef::digest).map(ToString::to_string);
        let fault = fault_in(&judged).map(crate::wire::storable);
        in_time(self.store.finish_lookup(lookup, digest.as_deref(), fault.as_deref())).await
    }
}

fn container_of(item: &Item<'_>, reference: &str) -> Container {
    let has_it =
        |container: &&Container| container.image.parse().is_ok_and(|image| reference_of(&image) == reference);
    let running = item.reported.running.iter().find(has_it).cloned();
    running.unwrap_or_else(|| Container { image: reference.to_owned(), ..Container::default() })
}

/// An authority with no evidence may have signed, even if another has been found to.
fn fault_in(judged: &[Judged]) -> Option<&str> {
    let authorities =
        judged.iter().flat_map(|judged| &judged.verdict.policies).flat_map(|policy| &policy.authorities);
    let unanswered = authorities.filter(|authority| authority.evidence.is_none());
    let of_authorities =
        unanswered.filter_map(|authority| Some(authority.result.as_ref().err()?.detail.as_str()));
    let faults = workload::findings(judged).filter(|finding| finding.reason.is_transient());
    of_authorities.chain(faults.map(|finding| finding.message.as_str())).next()
}
