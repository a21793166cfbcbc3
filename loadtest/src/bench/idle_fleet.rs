//! Very many clusters that are connected to two replicas, and do nothing until something is revoked.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use countersign_workload::Digest;

use super::Size;
use crate::lab::usage::Usage;
use crate::lab::{self, Central, Lab};
use crate::load::{Latencies, block_on};
use crate::report::{Figure, Row, Target, progress};
use crate::simulated::made_up::Inventory;
use crate::simulated::{self, Fleet};

const REPLICAS: usize = 2;
const WORKLOADS: usize = 2;
const IMAGES: usize = 100;
const REVOCATIONS: usize = 3;

struct IdleFleet {
    fleet: Fleet,
    central: Central,
}

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let clusters = size.idle_clusters;
    // One after the other, since the large fleet's upkeep would slow the small one.
    let of_a_tenth = IdleFleet::start(lab, size, clusters / 10)?.time_revocations(size)?;
    let large = IdleFleet::start(lab, size, clusters)?;
    let mut rows = large.watch(size)?;
    let of_all = large.time_revocations(size)?;
    let work = format!("A revocation reaches {clusters} clusters");
    rows.push(
        Row::new("idle-revocation", work, &of_all, Target::AtMost(5.0)).against("a tenth", &of_a_tenth),
    );
    let peak = large.usages()?.iter().map(|usage| usage.peak_memory).fold(0.0, f64::max);
    rows.push(Row::new(
        "idle-memory",
        "A replica's memory at its peak in that",
        Figure::Mebibytes(peak),
        Target::AtMost(1024.0),
    ));
    Ok(rows)
}

impl IdleFleet {
    fn start(lab: &Lab, size: &Size, clusters: usize) -> anyhow::Result<Self> {
        progress(format!("  {clusters} clusters"));
        let central = lab.bare_central(REPLICAS, &[])?;
        central.apply(&lab.policies(lab::USUAL_POLICIES, "enforce"))?;
        let fleet = Fleet::join_in_bulk(&central.admin, &central.database, clusters, &central.addresses())?;
        fleet.report_workloads(Inventory { workloads: WORKLOADS, images: &lab.catalog.signed(IMAGES) })?;
        let idle = Self { fleet, central };
        idle.settle(size)?;
        Ok(idle)
    }

    /// Waits for the scan and the record, and for each shim to fetch what they changed.
    fn settle(&self, size: &Size) -> anyhow::Result<()> {
        self.central.await_scan()?;
        simulated::await_scan(|| Ok(self.central.count("SELECT count(*) FROM sightings")?.try_into()?))?;
        thread::sleep(size.settle_time);
        Ok(())
    }

    fn watch(&self, size: &Size) -> anyhow::Result<Vec<Row>> {
        let statements = || anyhow::Ok(self.central.statements()?.values().sum::<i64>());
        let busy =
            "SELECT sum(total_exec_time)::bigint FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
                    WHERE datname = current_database()";
        let processor_time =
            || anyhow::Ok(self.usages()?.iter().map(|usage| usage.processor_time).sum::<Duration>());
        thread::sleep(size.settle_time);
        let statements_before = statements()?;
        let busy_before = self.central.count(busy)?;
        let processor_before = processor_time()?;
        let started = Instant::now();
        thread::sleep(size.idle_time);
        let time = started.elapsed();

        let rate = Figure::rate((statements()? - statements_before).try_into()?, time);
        let each_second = |milliseconds: u64| (milliseconds as f64 / time.as_secs_f64()) as u64;
        let of_service = (processor_time()? - processor_before).as_millis().try_into()?;
        let work = format!("SQL statements for {} idle clusters on {REPLICAS} replicas", self.fleet.0.len());
        let row = Row::new("idle-statements", work, rate, Target::AtMost(100.0))
            .count(
                "freshClusters",
                self.central.count("SELECT count(*) FROM cluster_staleness WHERE NOT stale")?,
            )
            .count("postgresMillisecondsEachSecond", each_second(self.central.count(busy)? - busy_before))
            .count("serviceMillisecondsEachSecond", each_second(of_service));
        Ok(vec![row])
    }

    /// Each is timed from the start of `revoke` until the last shim has its revision.
    fn time_revocations(&self, size: &Size) -> anyhow::Result<Latencies> {
        let mut times = Latencies::default();
        for number in 0..size.rounds.min(REVOCATIONS) {
            self.settle(size)?;
            let revision = i64::try_from(self.central.count("SELECT revision + 1 FROM fleet")?)?;
            let digest = Digest::sha256(&number.to_le_bytes()).to_string();
            let all_have_it = async {
                for shim in &self.fleet.0 {
                    shim.await_revision(revision).await?;
                }
                Ok(())
            };
            thread::scope(|scope| {
                let command =
                    scope.spawn(|| self.central.service()?.cli(&["revoke", "--digest", &digest], "")?.ok());
                times.time(|| block_on(all_have_it))?;
                command.join().map_err(|_| anyhow!("`revoke` panicked"))?
            })?;
        }
        Ok(times)
    }

    fn usages(&self) -> anyhow::Result<Vec<Usage>> {
        self.central.replicas.iter().map(|replica| Usage::of(replica.process()?)).collect()
    }
}
