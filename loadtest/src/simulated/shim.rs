//! One simulated shim.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use countersign_client::{Access, Connection, PassSchedule, call_by, describe, pace};
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::cluster_service_client::ClusterServiceClient;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::v1::pass_service_client::PassServiceClient;
use countersign_proto::v1::{
    AddClusterRequest, DecideRequest, DecideResponse, Event, GetPassesRequest, InventoryItem,
    ListOwnFindingsRequest, ReportRequest, SyncRequest, WatchRequest,
};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Admin;

/// What the real shim has left of a webhook's ten seconds.
const DECIDE_TIME: Duration = Duration::from_millis(8500);
const JOIN_TIME: Duration = Duration::from_secs(120);
const ITEMS_IN_A_REPORT: usize = 1000;
pub(super) const UID_PREFIX: &str = "simulated-";

pub struct Shim {
    pub name: String,
    pub number: usize,
    link: Arc<Link>,
    _background: AbortOnDropHandle<()>,
}

struct Link {
    connection: Connection,
    revision: watch::Sender<Option<i64>>,
    findings_version: watch::Sender<String>,
    is_silent: watch::Sender<bool>,
    epoch: String,
    /// Of the next inventory report.
    sequence: Mutex<i64>,
}

impl Shim {
    pub(super) async fn join(
        admin: &Admin,
        name: String,
        number: usize,
        address: Option<String>,
    ) -> anyhow::Result<Arc<Self>> {
        let request = AddClusterRequest { name: name.clone(), ..AddClusterRequest::default() };
        let added = ClusterServiceClient::new(admin.connection.clone()).add_cluster(request).await;
        let added = added
            .map_err(|status| anyhow!("cannot add the cluster {name}: {}", describe(&status)))?
            .into_inner();
        let access = Access {
            cluster: None,
            address: address.unwrap_or(added.address),
            token: added.token,
            ca: added.ca,
        };
        Self::connect(admin, name, number, &access).await
    }

    /// Returns once it has its cluster's state.
    pub(super) async fn connect(
        admin: &Admin,
        name: String,
        number: usize,
        access: &Access,
    ) -> anyhow::Result<Arc<Self>> {
        let connection = access.connect_with(&admin.certificate)?;
        connection.set_cluster_uid(&format!("{UID_PREFIX}{name}"));
        let link = Arc::new(Link {
            connection,
            revision: watch::Sender::default(),
            findings_version: watch::Sender::default(),
            is_silent: watch::Sender::default(),
            epoch: format!("{:032x}", rand::random::<u128>()),
            sequence: Mutex::default(),
        });
        let background = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&link).run()));
        let is_following =
            timeout(JOIN_TIME, link.revision.subscribe().wait_for(Option::is_some)).await.is_ok();
        ensure!(is_following, "the shim of {name} cannot follow the service at {}", access.address);
        Ok(Arc::new(Self { name, number, link, _background: background }))
    }

    pub fn connection(&self) -> Connection {
        self.link.connection.clone()
    }

    pub async fn await_revision(&self, revision: i64) -> anyhow::Result<()> {
        let mut revisions = self.link.revision.subscribe();
        timeout(JOIN_TIME, revisions.wait_for(|own| *own >= Some(revision))).await??;
        Ok(())
    }

    /// While it is silent, it neither follows the service nor reports to it.
    pub fn set_silent(&self, is_silent: bool) {
        self.link.is_silent.send_replace(is_silent);
    }

    pub async fn decide(&self, request: &DecideRequest) -> anyhow::Result<DecideResponse> {
        let send = |request| async { AdmissionServiceClient::new(self.connection()).decide(request).await };
        call_by(&self.link.connection, Instant::now() + DECIDE_TIME, request, send)
            .await
            .map_err(|why| anyhow!(why.cause))
    }

    /// Fails unless a policy passes each image and nothing is found.
    pub async fn admit(&self, request: &DecideRequest) -> anyhow::Result<()> {
        self.decide(request).await?.verdicts.iter().try_for_each(|verdict| match verdict.findings.first() {
            Some(finding) => Err(anyhow!("{}", finding.message)),
            None => verdict.passes.first().map(drop).context("no policy matched the image"),
        })
    }

    pub async fn upload(&self, events: Vec<Event>) -> anyhow::Result<()> {
        AdmissionServiceClient::new(self.connection())
            .report(ReportRequest { events, ..ReportRequest::default() })
            .await?;
        Ok(())
    }

    /// Adds workloads, or replaces those of the same name.
    pub async fn send_inventory(&self, items: Vec<InventoryItem>) -> anyhow::Result<()> {
        let mut reports = items.chunks(ITEMS_IN_A_REPORT).peekable();
        while let Some(changed) = reports.next() {
            self.link.sync(changed.to_vec(), reports.peek().is_none()).await?;
        }
        Ok(())
    }
}

impl Link {
    async fn run(self: Arc<Self>) {
        let mut silence = self.is_silent.subscribe();
        loop {
            tokio::select! {
                () = self.speak() => {}
                _ = async { silence.wait_for(|is_silent| *is_silent).await.is_ok() } => {}
            }
            silence.wait_for(|is_silent| !is_silent).await.map(drop).ok();
        }
    }

    async fn speak(&self) {
        let routine = async {
            // Real shims did not all start in the same instant.
            sleep(pace::HEARTBEAT.mul_f64(rand::random())).await;
            let schedule = PassSchedule::default();
            tokio::join!(
                self.connection.keep_probing(),
                schedule.follow(&self.connection),
                self.fetch_passes(&schedule),
                self.beat(),
                self.fetch_findings()
            );
        };
        tokio::join!(self.follow(), routine);
    }

    async fn follow(&self) {
        let mut retry = pace::Retry::default();
        loop {
            let mut client =
                AdmissionServiceClient::new(self.connection.clone()).max_decoding_message_size(usize::MAX);
            let request =
                WatchRequest { shim_version: "simulated".to_owned(), revoked_at: 0, takes_differences: true };
            if let Ok(states) = client.watch(request).await {
                let mut states = states.into_inner();
                while let Ok(Some(state)) = states.message().await {
                    self.revision.send_replace(Some(state.revision));
                    retry = pace::Retry::default();
                }
            }
            retry.wait().await;
        }
    }

    async fn fetch_passes(&self, schedule: &PassSchedule) {
        let mut client =
            PassServiceClient::new(self.connection.clone()).max_decoding_message_size(usize::MAX);
        let mut revisions = self.revision.subscribe();
        let mut version = String::new();
        loop {
            let revision = revisions.borrow_and_update().unwrap_or_default();
            let request =
                GetPassesRequest { shim: "simulated".to_owned(), revision, version: version.clone() };
            let fetched = client.get_passes(request).await.ok().map(|reply| reply.into_inner().version);
            tokio::select! {
                () = schedule.wait(fetched.as_deref()) => {}
                Ok(()) = revisions.changed() => {}
            }
            version = fetched.unwrap_or(version);
        }
    }

    async fn beat(&self) {
        loop {
            self.sync(Vec::new(), true).await.ok();
            sleep(pace::HEARTBEAT).await;
        }
    }

    async fn fetch_findings(&self) {
        let mut versions = self.findings_version.subscribe();
        // The timer has its own phase, as in a fleet whose shims have run for a long time.
        let mut timer = interval_at(Instant::now() + pace::FINDINGS.mul_f64(rand::random()), pace::FINDINGS);
        loop {
            tokio::select! {
                _ = timer.tick() => {}
                Ok(()) = versions.changed() => {}
            }
            let mut client = InventoryServiceClient::new(self.connection.clone());
            if let Ok(findings) =
                client.list_own_findings(ListOwnFindingsRequest { with_deadlines: true }).await
            {
                let mut findings = findings.into_inner();
                while let Ok(Some(_)) = findings.message().await {}
            }
        }
    }

    async fn sync(&self, changed: Vec<InventoryItem>, whole: bool) -> anyhow::Result<()> {
        let mut sequence = self.sequence.lock().await;
        let request = SyncRequest {
            epoch: self.epoch.clone(),
            sequence: *sequence,
            changed,
            whole,
            ..SyncRequest::default()
        };
        let reply = InventoryServiceClient::new(self.connection.clone()).sync(request).await?.into_inner();
        ensure!(!reply.start_over, "the service has lost an inventory report");
        *sequence += 1;
        self.findings_version
            .send_if_modified(|known| std::mem::replace(known, reply.findings_version) != *known);
        Ok(())
    }
}
