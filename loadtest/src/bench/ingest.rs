//! Event uploads, beside a plain batched INSERT of the same rows into a table with the same indexes.

use std::time::{Duration, Instant};

use countersign_proto::v1::Event;
use jiff::Timestamp;
use serde_json::json;
use sqlx::PgPool;

use super::Size;
use crate::lab::Lab;
use crate::report::{Figure, Row, Target};
use crate::simulated::made_up::Inventory;

pub const EVENTS_IN_AN_UPLOAD: usize = 500;
const CLUSTERS: usize = 10;

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let central = lab.central("warn")?;
    let inventory = Inventory { workloads: size.fleet.workloads, images: &lab.catalog.images };
    let fleet = central.populate(CLUSTERS, inventory)?;
    central.execute(
        "CREATE TABLE plain (LIKE events INCLUDING ALL, FOREIGN KEY (cluster_id) REFERENCES clusters)",
    )?;
    let (mut ours, mut plain, mut sent) = (Duration::ZERO, Duration::ZERO, 0);
    for _ in 0..size.rounds {
        let upload = |turn| {
            inventory
                .warnings(turn % CLUSTERS, std::iter::repeat_with(Timestamp::now).take(EVENTS_IN_AN_UPLOAD))
        };
        let uploads: Vec<_> = (0..size.uploads).map(upload).collect();
        let events = |turn: usize| uploads.get(turn).map(Vec::as_slice).unwrap_or_default();
        sent += uploads.iter().map(|events| events.len() as u64).sum::<u64>();
        let started = Instant::now();
        fleet.each("uploads", uploads.len(), async |turn, shim| shim.upload(events(turn).to_vec()).await)?;
        ours += started.elapsed();
        let started = Instant::now();
        fleet.each("inserts", uploads.len(), async |turn, shim| {
            insert(&central.database, &shim.name, events(turn)).await
        })?;
        plain += started.elapsed();
    }
    let (stored, counted) = (
        central.count("SELECT count(*) FROM events")?,
        central.count("SELECT sum(warnings)::bigint FROM reporting.daily_events WHERE policy = '*'")?,
    );
    let lost = sent.abs_diff(stored).max(sent.abs_diff(counted));
    Ok(vec![
        Row::new("ingest", "Event ingest", Figure::rate(sent, ours), Target::AtLeast(0.5))
            .against("batched INSERT", Figure::rate(sent, plain))
            .count("baselineRows", central.count("SELECT count(*) FROM plain")?),
        Row::new("ingest-lost", "Events lost or miscounted", Figure::Count(lost), Target::AtMost(0.0))
            .count("events", sent),
    ])
}

async fn insert(database: &PgPool, cluster: &str, events: &[Event]) -> anyhow::Result<()> {
    let findings = |event: &Event| {
        let findings = event.findings.iter().map(|found| {
            json!({"policy": found.policy, "image": found.image, "reason": found.reason, "message": found.message,
                   "container": found.container, "exception": found.exception, "result": found.outcome().word()})
        });
        findings.collect::<serde_json::Value>()
    };
    let texts: [fn(&Event) -> &str; 8] = [
        |event| &event.id,
        |event| &event.namespace,
        |event| &event.kind,
        |event| &event.name,
        |event| &event.user,
        |event| &event.workload_kind,
        |event| &event.workload_name,
        |event| &event.team,
    ];
    let query = sqlx::query(
        "INSERT INTO plain (cluster_id, time, result, revision, degraded,
                            findings, uid, namespace, kind, name, username, workload_kind, workload_name, team)
         SELECT (SELECT id FROM clusters WHERE name = $1), now(), 'warn', 1, false, *
         FROM unnest($2::jsonb[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[])",
    );
    let query = query.bind(cluster).bind(Vec::from_iter(events.iter().map(findings)));
    texts
        .into_iter()
        .fold(query, |query, text| query.bind(Vec::from_iter(events.iter().map(text))))
        .execute(database)
        .await?;
    Ok(())
}
