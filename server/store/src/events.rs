//! The record of warnings and denials.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{ClusterId, Result, Store};

#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Event {
    pub uid: String,
    #[sqlx(try_from = "SqlTime")]
    pub time: Timestamp,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub username: String,
    pub result: String,
    pub revision: i64,
    pub degraded: bool,
    #[sqlx(json)]
    pub findings: Vec<EventFinding>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventFinding {
    pub policy: String,
    pub image: String,
    pub reason: String,
    pub message: String,
    pub result: String,
}

#[derive(Debug, sqlx::FromRow)]
pub struct ListedEvent {
    pub cluster: String,
    #[sqlx(flatten)]
    pub event: Event,
    serial: i64,
}

#[derive(Debug, Default)]
pub struct EventFilter {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub policy: Option<String>,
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
    /// Returns the uids of the events that were not stored before.
    pub async fn add_events(&self, cluster: ClusterId, events: &[Event]) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "INSERT INTO events (cluster_id, uid, time, namespace, kind, name, username, result, revision, degraded, findings)
             SELECT $1, uid, time, namespace, kind, name, username, result, revision, degraded, findings
             FROM jsonb_populate_recordset(NULL::events, $2)
             ON CONFLICT DO NOTHING RETURNING uid",
        );
        Ok(query.bind(cluster).bind(Json(events)).fetch_all(&self.pool).await?)
    }

    /// Newest first.
    pub async fn events(
        &self,
        filter: &EventFilter,
        after: Option<EventCursor>,
        limit: u32,
    ) -> Result<Vec<ListedEvent>> {
        let query = sqlx::query_as(
            "SELECT c.name AS cluster, e.* FROM events e JOIN clusters c ON c.id = e.cluster_id
             WHERE ($1::text IS NULL OR c.name = $1)
               AND ($2::text IS NULL OR e.namespace = $2)
               AND ($3::text IS NULL OR e.findings @> jsonb_build_array(jsonb_build_object('policy', $3)))
               AND (e.time, e.serial) < (coalesce($4, 'infinity'::timestamptz), $5)
             ORDER BY e.time DESC, e.serial DESC LIMIT $6",
        );
        let query = query.bind(&filter.cluster).bind(&filter.namespace).bind(&filter.policy);
        let time = after.map(|cursor| SqlTime(cursor.time));
        let serial = after.map_or(0, |cursor| cursor.serial);
        Ok(query.bind(time).bind(serial).bind(i64::from(limit)).fetch_all(&self.pool).await?)
    }
}
