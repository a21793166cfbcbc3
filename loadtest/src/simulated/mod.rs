//! Shims with no cluster behind them. They speak the real protocol, at the real shim's intervals.

pub mod made_up;
mod shim;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use countersign_client::{Access, ClientCertificate, Connection};
use countersign_proto::v1::GetScanProgressRequest;
use countersign_proto::v1::report_service_client::ReportServiceClient;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use sqlx::PgPool;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use made_up::{Image, Inventory};
pub use shim::Shim;

use crate::load::block_on;
use crate::report::progress;

const PARALLEL_JOINS: usize = 32;
const PARALLEL_UPLOADS: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const SCAN_POLL: Duration = Duration::from_millis(250);
/// A scan that has got no further for this long is given up on.
const SCAN_PATIENCE: Duration = Duration::from_secs(300);

/// An admin's way to the service.
pub struct Admin {
    pub access: Access,
    certificate: ClientCertificate,
    pub connection: Connection,
}

pub struct Fleet(pub Vec<Arc<Shim>>);

impl Admin {
    pub fn new(access: Access, certificate: ClientCertificate) -> anyhow::Result<Self> {
        let connection = block_on(async { Ok(access.connect_with(&certificate)?) })?;
        Ok(Self { access, certificate, connection })
    }

    /// Waits until no workload awaits a scan.
    pub fn await_scan(&self, interrupted: &CancellationToken) -> anyhow::Result<()> {
        let client = ReportServiceClient::new(self.connection.clone());
        await_scan(|| {
            let reply =
                block_on(async { Ok(client.clone().get_scan_progress(GetScanProgressRequest {}).await?) })?;
            Ok(if interrupted.is_cancelled() { 0 } else { reply.into_inner().awaiting_scan })
        })
    }
}

/// Waits until `backlog` is none, and shows progress.
pub fn await_scan(backlog: impl Fn() -> anyhow::Result<i64>) -> anyhow::Result<()> {
    let mut shown = Instant::now();
    let mut most = 0;
    let mut least = 0;
    let mut changed = Instant::now();
    loop {
        let (asked, left) = (Instant::now(), backlog()?);
        if left <= 0 {
            return Ok(());
        } else if left > most || left < least {
            // A backlog that grows is progress too: after a revision, workloads are marked before they are scanned.
            most = most.max(left);
            least = left;
            changed = Instant::now();
        } else if changed.elapsed() > SCAN_PATIENCE {
            bail!("the scan is stuck with {left} workloads to go; see the service's log");
        }
        if shown.elapsed() > PROGRESS_INTERVAL {
            shown = Instant::now();
            progress(format!("  {left} workloads await a scan"));
        }
        // Asking must not take much of the database from the scan.
        std::thread::sleep(SCAN_POLL.max(20 * asked.elapsed()).min(PROGRESS_INTERVAL));
    }
}

impl Fleet {
    /// Returns once each has its cluster's state. `address` gives each shim's, where it is not that of a join file.
    pub fn join(
        admin: &Admin,
        prefix: &str,
        count: usize,
        address: impl Fn(usize) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let join = |number| Shim::join(admin, format!("{prefix}-{number:04}"), number, address(number));
        block_on(stream::iter(0..count).map(join).buffered(PARALLEL_JOINS).try_collect()).map(Self)
    }

    /// Like [`Self::join`], but it writes the clusters into the database, all at once.
    pub fn join_in_bulk(
        admin: &Admin,
        database: &PgPool,
        count: usize,
        address: &str,
    ) -> anyhow::Result<Self> {
        let names: Vec<String> = (0..count).map(|number| format!("cluster-{number:05}")).collect();
        let secret = made_up::uid();
        let sql = "WITH added AS (
                       INSERT INTO clusters (name, labels, uid) SELECT name, '{}', $2 || name FROM unnest($1::text[]) name
                       RETURNING id, name
                   ), announced AS (UPDATE fleet SET stamp = gen_random_uuid())
                   INSERT INTO tokens (hash, name, role, cluster_id)
                   SELECT sha256(convert_to($3 || name, 'UTF8')), 'cluster/' || name, 'cluster', id FROM added";
        let connect = |(number, name): (usize, &String)| {
            let access = Access {
                address: address.to_owned(),
                token: format!("{secret}{name}"),
                ..admin.access.clone()
            };
            let name = name.clone();
            async move { Shim::connect(admin, name, number, &access).await }
        };
        block_on(async {
            sqlx::query(sql).bind(&names).bind(shim::UID_PREFIX).bind(&secret).execute(database).await?;
            stream::iter(names.iter().enumerate())
                .map(connect)
                .buffered(PARALLEL_JOINS)
                .try_collect()
                .await
                .map(Self)
        })
    }

    /// Takes the shims in turn.
    pub fn shim(&self, turn: usize) -> anyhow::Result<Arc<Shim>> {
        self.0
            .get(turn % self.0.len().max(1))
            .cloned()
            .ok_or_else(|| anyhow::anyhow!("the fleet has no cluster"))
    }

    /// One admission of a Pod, which must pass with no finding.
    pub fn admit(&self, turn: usize, images: &[Image]) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (shim, request) = (
            self.shim(turn),
            made_up::admission(made_up::pick(images, turn).map(|image| image.running.clone())),
        );
        async move { shim?.admit(&request).await }
    }

    pub fn report_workloads(&self, inventory: Inventory<'_>) -> anyhow::Result<()> {
        self.each("inventories sent", self.0.len(), async |_, shim| {
            shim.send_inventory(inventory.of(shim.number)).await
        })
    }

    /// Does `work` for each of `turns`, with the shims in turn and a few at a time, and shows progress.
    pub fn each(
        &self,
        what: &str,
        turns: usize,
        work: impl AsyncFn(usize, &Shim) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (work, mut shown) = (&work, Instant::now());
        let turn = |turn| async move { work(turn, &*self.shim(turn)?).await.map(|()| turn) };
        block_on(stream::iter(0..turns).map(turn).buffered(PARALLEL_UPLOADS).try_for_each(|done| {
            if shown.elapsed() > PROGRESS_INTERVAL {
                shown = Instant::now();
                progress(format!("  {done} of {turns} {what}"));
            }
            std::future::ready(Ok(()))
        }))
    }
}
