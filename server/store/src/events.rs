//! The record of warnings and denials.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::locks::past_deadlocks;
use crate::time::SqlTime;
use crate::{ClusterId, Filter, Result, Store};

#[derive(Debug, Serialize)]
pub struct Event {
    pub uid: String,
    pub time: Timestamp,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub workload_kind: String,
    pub workload_name: String,
    pub team: String,
    pub username: String,
    pub result: String,
    pub revision: i64,
    pub degraded: bool,
    pub findings: Vec<EventFinding>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventFinding {
    pub policy: String,
    pub image: String,
    pub reason: String,
    pub message: String,
    #[serde(default)]
    pub container: String,
    #[serde(default)]
    pub exception: String,
    pub result: String,
}

#[derive(Debug)]
pub struct ListedEvent {
    pub cluster: String,
    pub event: Event,
    serial: i64,
}

/// Narrows events. `reason`, `image` and the policy must all hold for one finding.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub place: Filter,
    pub since: Option<Timestamp>,
    /// Events from this time on are left out.
    pub until: Option<Timestamp>,
    /// This is allow, warn, deny or break-glass.
    pub result: Option<String>,
    pub reason: Option<String>,
    /// This is part of the name of the object or of its workload, in any case.
    pub name: Option<String>,
    /// This is part of an image's reference, in any case.
    pub image: Option<String>,
    /// These are the kind and the whole name of one workload.
    pub workload: Option<(String, String)>,
}

/// A place in the list of events, for reading the next page.
#[derive(Clone, Copy, Debug)]
pub struct EventCursor {
    time: Timestamp,
    serial: i64,
}

impl ListedEvent {
    pub fn cursor(&self) -> EventCursor {
        EventCursor { time: self.event.time, serial: self.serial }
    }
}

impl Store {
    /// Returns the uids of the events that were not stored before. A workload that was decided
    /// without the service becomes due for a scan.
    pub async fn add_events(&self, cluster: ClusterId, events: &[Event]) -> Result<Vec<String>> {
        past_deadlocks(|| async {
            let query = sqlx::query_scalar!(
                "WITH added AS (
                     INSERT INTO events (cluster_id, uid, time, namespace, kind, name, username, result, revision, degraded,
                                         findings, workload_kind, workload_name, team)
                     SELECT $1, e.uid, time, e.namespace, e.kind, e.name, username, result, e.revision, degraded,
                            findings, workload_kind, workload_name, coalesce(w.team, e.team)
                     FROM jsonb_populate_recordset(NULL::events, $2) e
                     LEFT JOIN workloads w
                         ON (w.cluster_id, w.namespace, w.kind, w.name) = ($1, e.namespace, workload_kind, workload_name)
                     ON CONFLICT DO NOTHING RETURNING *
                 ), doubted AS (
                     UPDATE workloads SET due = now(), changed_at = now(), version = version + 1 WHERE id IN (
                         SELECT w.id FROM workloads w JOIN added e
                             ON (w.cluster_id, w.namespace, w.kind, w.name) = ($1, e.namespace, workload_kind, workload_name)
                         WHERE degraded AND body IS NOT NULL FOR UPDATE OF w SKIP LOCKED
                     )
                 ), counted AS (
                     INSERT INTO event_days AS d
                     SELECT (time AT TIME ZONE 'UTC')::date, $1, f.policy, f.result, f.exception,
                            concat_ws('/', namespace, workload_kind, workload_name), count(*), max(time), max(team)
                     FROM added, LATERAL (
                         SELECT * FROM jsonb_to_recordset(findings) f(policy text, result text, exception text)
                         UNION SELECT '*', added.result, ''
                     ) f
                     GROUP BY 1, 3, 4, 5, 6 ORDER BY 1, 3, 4, 5, 6
                     ON CONFLICT (day, cluster_id, policy, result, exception, workload) DO UPDATE
                     SET events = d.events + excluded.events, team = excluded.team, last_time = greatest(d.last_time, excluded.last_time)
                 )
                 SELECT uid FROM added",
                cluster.0,
                Json(events) as _,
            );
            Ok(query.fetch_all(&self.pool).await?)
        })
        .await
    }

    /// Deletes some of the events that are this old by every clock: their shim's, the database's and
    /// ours. Returns how many. The steps are small, so that none holds back Postgres's own clean-up.
    pub async fn prune_events(&self, older_than: Duration) -> Result<u64> {
        let query = sqlx::query!(
            "DELETE FROM events WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM events
                 WHERE time < least(now(), $2) - make_interval(secs => $1)
                   AND stored_at < least(now(), $2) - make_interval(secs => $1)
                 LIMIT 10000 FOR UPDATE SKIP LOCKED
             ))",
            older_than.as_secs_f64(),
            SqlTime(Timestamp::now()) as _,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }

    /// Newest first.
    pub async fn events(
        &self,
        filter: &EventFilter,
        after: Option<EventCursor>,
        limit: u32,
    ) -> Result<Vec<ListedEvent>> {
        let query = sqlx::query!(
            r#"SELECT c.name AS cluster, e.serial, e.uid, e.time AS "time: SqlTime", e.namespace, e.kind, e.name,
                      e.workload_kind, e.workload_name, e.team, e.username, e.result, e.revision, e.degraded,
                      e.findings AS "findings: Json<Vec<EventFinding>>"
               FROM events e JOIN cluster_names c ON c.id = e.cluster_id
               WHERE ($1::text IS NULL OR c.name = $1)
                 AND ($2::text IS NULL OR e.namespace = $2)
                 AND ($7::text[] IS NULL OR e.team = ANY($7))
                 AND e.time >= coalesce($8, '-infinity'::timestamptz) AND e.time < coalesce($9, 'infinity'::timestamptz)
                 AND ($10::text IS NULL OR e.result = $10
                      OR ($10 = 'break-glass' AND e.result <> 'deny' AND e.findings @> '[{"exception": "break-glass"}]'))
                 AND ($11::text IS NULL OR strpos(lower(e.name || ' ' || e.workload_name), lower($11)) > 0)
                 AND ($14::text IS NULL OR (e.workload_kind = $14 AND e.workload_name = $15))
                 AND (num_nonnulls($3::text, $12::text, $13::text) = 0 OR EXISTS (
                     SELECT FROM jsonb_to_recordset(e.findings) f(policy text, reason text, image text)
                     WHERE ($3 IS NULL OR policy = $3) AND ($12 IS NULL OR reason = $12)
                       AND ($13 IS NULL OR strpos(lower(image), lower($13)) > 0)
                 ))
                 AND (e.time, e.serial) < (coalesce($4, 'infinity'::timestamptz), $5)
               ORDER BY e.time DESC, e.serial DESC LIMIT $6"#,
            filter.place.cluster,
            filter.place.namespace,
            filter.place.policy,
            after.map(|cursor| SqlTime(cursor.time)) as _,
            after.map_or(0, |cursor| cursor.serial),
            i64::from(limit),
            filter.place.teams.as_deref(),
            filter.since.map(SqlTime) as _,
            filter.until.map(SqlTime) as _,
            filter.result,
            filter.name,
            filter.reason,
            filter.image,
            filter.workload.as_ref().map(|(kind, _)| kind.as_str()),
            filter.workload.as_ref().map(|(_, name)| name.as_str()),
        );
        let query = query.map(|row| ListedEvent {
            cluster: row.cluster,
            serial: row.serial,
            event: Event {
                uid: row.uid,
                time: row.time.into(),
                namespace: row.namespace,
                kind: row.kind,
                name: row.name,
                workload_kind: row.workload_kind,
                workload_name: row.workload_name,
                team: row.team,
                username: row.username,
                result: row.result,
                revision: row.revision,
                degraded: row.degraded,
                findings: row.findings.0,
            },
        });
        Ok(query.fetch_all(&mut *self.begin_listing().await?).await?)
    }
}
