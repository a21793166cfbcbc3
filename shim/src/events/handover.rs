//! A state folder usually goes with its Pod. So a shim that stops during an outage leaves its backlog in
//! the cluster, and the shims that run later upload it.

use std::time::Duration;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, ReportRequest};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::Recorder;
use crate::home::Home;

const HANDOVER_TIME: Duration = Duration::from_secs(5);
/// The cluster's etcd is no place for a whole spool.
const MAX_SEGMENTS: usize = 64;
const LOOK_INTERVAL: Duration = Duration::from_secs(10);

impl Recorder {
    /// The spool stays as it is, in case its folder lasts. The service stores each event only once.
    pub async fn hand_over(&self, home: &Home) {
        match timeout(HANDOVER_TIME, self.leave_backlog(home)).await {
            Ok(Ok(())) => tracing::info!("left the unsent events in the cluster, for another shim to upload"),
            Ok(Err(error)) => tracing::error!("some unsent events are only in the state folder: {error:#}"),
            Err(_) => tracing::error!("some unsent events are only in the state folder: time ran out"),
        }
    }

    /// Uploads what other shims have left.
    pub async fn keep_taking_over(&self, home: &Home) {
        loop {
            if let Err(error) = self.take_over(home).await {
                tracing::debug!("cannot upload the events that another shim left: {error:#}");
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn leave_backlog(&self, home: &Home) -> anyhow::Result<()> {
        let lost = self.lost().await?;
        if lost > 0 {
            // The time keeps two equal counts from being taken for one report.
            let sent_at = Some(to_timestamp(Timestamp::now()));
            home.leave_report(&ReportRequest { dropped: lost, sent_at, ..ReportRequest::default() }).await?;
            self.with_backlog(move |backlog| backlog.remove_lost(lost.into())).await?;
        }
        while let Some(events) = self.batch_from_memory().await? {
            let count = events.len();
            leave_events(home, events).await?;
            self.with_backlog(move |backlog| backlog.remove_from_memory(count)).await?;
        }
        let mut next = 0;
        for _ in 0..MAX_SEGMENTS {
            let segment = self.with_backlog(move |backlog| backlog.spool.oldest_from(next)).await??;
            let Some(segment) = segment else { return Ok(()) };
            leave_events(home, segment.events).await?;
            if segment.was_newest {
                return Ok(());
            }
            next = segment.number.saturating_add(1);
        }
        anyhow::bail!("there are too many to leave in the cluster")
    }

    async fn take_over(&self, home: &Home) -> anyhow::Result<()> {
        while let Some((name, report)) = home.left_report().await? {
            self.send(ReportRequest { events: report.events, ..ReportRequest::default() }).await?;
            // Two shims may both upload it, but only one deletes it, and that one counts its losses.
            if home.delete_report(&name).await? {
                self.with_backlog(move |backlog| backlog.add_lost(report.dropped.into())).await?;
                self.has_news.notify_one();
            }
        }
        Ok(())
    }
}

async fn leave_events(home: &Home, events: Vec<Event>) -> anyhow::Result<()> {
    home.leave_report(&ReportRequest { events, ..ReportRequest::default() }).await
}
