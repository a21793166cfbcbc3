//! A large fleet, beside one a tenth its size.

mod images;
mod reading;

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::Size;
use super::ingest::EVENTS_IN_AN_UPLOAD;
use super::size::FleetSize;
use crate::lab::usage::Usage;
use crate::lab::{self, Central, Lab};
use crate::report::{Figure, Row, Target, progress};
use crate::simulated::made_up::Inventory;
use crate::simulated::{self, Fleet};

/// Events are spread over most of the time for which they are kept.
const HISTORY: SignedDuration = SignedDuration::from_hours(29 * 24);
const GROWTH: Target = Target::AtMost(12.0);

struct Grown {
    /// Its shims stay connected.
    _fleet: Fleet,
    central: Central,
    scan_time: Duration,
    ingest_time: Duration,
}

/// Adds each row once it is measured, so that a late failure does not lose most of an hour's results.
pub fn run(lab: &Lab, size: &Size, rows: &mut Vec<Row>) -> anyhow::Result<()> {
    let (small, large) = (Grown::new(lab, size.fleet.tenth())?, Grown::new(lab, size.fleet)?);
    let count = |sql| large.central.count(sql);
    let (workloads, events) = (
        count("SELECT sum(total)::bigint FROM reporting.adoption WHERE dimension = 'fleet'")?,
        count("SELECT count(*) FROM events")?,
    );
    rows.extend([
        Row::new(
            "scale-scan",
            format!("Storing and scanning {workloads} workloads"),
            large.scan_time,
            GROWTH,
        )
        .against("a tenth", small.scan_time)
        .count("workloads", workloads)
        .count(
            "failing",
            count("SELECT sum(failing)::bigint FROM reporting.adoption WHERE dimension = 'fleet'")?,
        )
        .count(
            "passesVerified",
            large.central.service()?.metric("countersign_verifications_total", &[("result", "pass")])?,
        ),
        Row::new("scale-ingest", format!("Ingest of {events} events"), large.ingest_time, GROWTH)
            .against("a tenth", small.ingest_time)
            .count("events", events)
            .count("databaseBytes", count("SELECT pg_database_size(current_database())")?)
            .count(
                "eventBytes",
                count("SELECT pg_total_relation_size('events') + pg_total_relation_size('event_days')")?,
            ),
    ]);
    progress("  reading");
    for Grown { central, .. } in [&large, &small] {
        simulated::await_scan(|| Ok(central.count("SELECT count(*) FROM sightings")?.try_into()?))?;
        // A month of events came in minutes, and autovacuum has not had its month.
        central.execute("VACUUM ANALYZE")?;
    }
    rows.extend(images::run(size, [&large.central, &small.central])?);
    rows.extend(reading::run(lab, size, [&large.central, &small.central])?);
    rows.push(large.quiet_revision(lab)?);
    let peak = Figure::Mebibytes(Usage::of(large.central.service()?.process()?)?.peak_memory);
    let work = format!("Service memory at its peak in all that, {} shims", size.fleet.clusters);
    rows.push(Row::new("service-memory", work, peak, Target::AtMost(512.0)));
    Ok(())
}

impl Grown {
    fn new(lab: &Lab, FleetSize { clusters, workloads, images, uploads }: FleetSize) -> anyhow::Result<Self> {
        progress(format!("  {clusters} clusters of {workloads} workloads"));
        let central = lab.central("warn")?;
        let (fleet, inventory) =
            (central.join(clusters)?, Inventory { workloads, images: lab.catalog.first(images) });
        let started = Instant::now();
        fleet.report_workloads(inventory)?;
        central.await_scan()?;
        let (scan_time, started) = (started.elapsed(), Instant::now());

        let step = HISTORY / i32::try_from(uploads * EVENTS_IN_AN_UPLOAD)?;
        let first = Timestamp::now() - HISTORY;
        fleet.each("event uploads", clusters * uploads, async |turn, shim| {
            let earlier = i32::try_from(turn / clusters * EVENTS_IN_AN_UPLOAD)?;
            let times = (earlier..).take(EVENTS_IN_AN_UPLOAD).map(|number| first + step * number);
            shim.upload(inventory.warnings(shim.number, times)).await
        })?;
        Ok(Self { _fleet: fleet, central, scan_time, ingest_time: started.elapsed() })
    }

    /// Times a new policy that covers nothing, beside one that has every workload scanned again.
    fn quiet_revision(&self, lab: &Lab) -> anyhow::Result<Row> {
        let time_until_scanned = |policy| {
            let started = Instant::now();
            self.central.apply(&[policy])?;
            self.central.await_scan()?;
            anyhow::Ok(started.elapsed())
        };
        let scans = self.central.metric("scans_total")?;
        let quiet = time_until_scanned(lab::policy(
            "elsewhere",
            "warn",
            "registry.example.com/**",
            &lab.catalog.public_key,
        ))?;
        let scanned = self.central.metric("scans_total")? - scans;
        let full = time_until_scanned(lab::one_more_policy())?;
        let row =
            Row::new("scale-revision", "A revision that changes no verdict", quiet, Target::AtMost(0.02));
        Ok(row.against("a full scan", full).count("workloadsScanned", scanned))
    }
}
