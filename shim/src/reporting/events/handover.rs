//! A state folder usually goes with its Pod. So a shim that stops during an outage leaves its backlog in
//! the cluster, and the shims that run later upload it.

use std::time::Duration;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, ReportRequest};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::Recorder;
use crate::replica::store::SharedStore;

const HANDOVER_TIME: Duration = Duration::from_secs(5);
/// The cluster's etcd is no place for a whole spool.
const MAX_SEGMENTS: usize = 64;
const LOOK_INTERVAL: Duration = Duration::from_secs(10);

/// How far the spool has been handed over.
#[derive(Default)]
struct Progress {
    next_segment: u64,
    /// The lines before it that could not be read.
    damaged: u64,
}

impl Recorder {
    /// The spool stays as it is, in case its folder lasts. The service stores each event only once.
    /// With `ends_with_pod` it will not last, so what cannot be left in the cluster is counted as lost.
    pub async fn hand_over(&self, store: &SharedStore, ends_with_pod: bool) {
        let mut progress = Progress::default();
        match timeout(HANDOVER_TIME, self.leave_backlog(store, &mut progress)).await {
            Ok(Ok(())) => tracing::info!("left the unsent events in the cluster, for another shim to upload"),
            Ok(Err(error)) => tracing::error!("some unsent events are only in the state folder: {error:#}"),
            Err(_) => tracing::error!("some unsent events are only in the state folder: time ran out"),
        }
        if ends_with_pod && let Err(error) = self.count_the_rest(store, progress).await {
            tracing::error!("cannot leave the number of lost events in the cluster: {error:#}");
        }
    }

    /// Uploads what other shims have left.
    pub async fn keep_taking_over(&self, store: &SharedStore) {
        loop {
            if let Err(error) = self.take_over(store).await {
                tracing::debug!("cannot upload the events that another shim left: {error:#}");
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn leave_backlog(&self, store: &SharedStore, progress: &mut Progress) -> anyhow::Result<()> {
        let lost = self.lost().await?;
        leave_losses(store, lost).await?;
        self.with_backlog(move |backlog| backlog.remove_lost(lost.into())).await?;
        while let Some(events) = self.batch_from_memory().await? {
            let count = events.len();
            leave_events(store, events).await?;
            self.with_backlog(move |backlog| backlog.remove_from_memory(count)).await?;
        }
        for _ in 0..MAX_SEGMENTS {
            let next = progress.next_segment;
            let segment = self.with_backlog(move |backlog| backlog.spool.oldest_from(next)).await??;
            let Some(segment) = segment else { return Ok(()) };
            leave_events(store, segment.events).await?;
            progress.next_segment = segment.number.saturating_add(1);
            progress.damaged += segment.damaged;
            if segment.was_newest {
                return Ok(());
            }
        }
        anyhow::bail!("there are too many to leave in the cluster")
    }

    async fn count_the_rest(&self, store: &SharedStore, progress: Progress) -> anyhow::Result<()> {
        let rest = self.with_backlog(move |backlog| backlog.spool.lines_from(progress.next_segment)).await?;
        leave_losses(store, (rest + progress.damaged).try_into().unwrap_or(u32::MAX)).await
    }

    async fn take_over(&self, store: &SharedStore) -> anyhow::Result<()> {
        while let Some((name, report)) = store.left_report().await? {
            self.send(ReportRequest { events: report.events, ..ReportRequest::default() }).await?;
            // Two shims may both upload it, but only one deletes it, and that one counts its losses.
            if store.delete_report(&name).await? {
                self.with_backlog(move |backlog| backlog.add_lost(report.dropped.into())).await?;
                self.has_news.notify_one();
            }
        }
        Ok(())
    }
}

async fn leave_events(store: &SharedStore, events: Vec<Event>) -> anyhow::Result<()> {
    store.leave_report(&ReportRequest { events, ..ReportRequest::default() }).await
}

async fn leave_losses(store: &SharedStore, dropped: u32) -> anyhow::Result<()> {
    if dropped == 0 {
        return Ok(());
    }
    // The time keeps two equal counts from being taken for one report.
    let sent_at = Some(to_timestamp(Timestamp::now()));
    store.leave_report(&ReportRequest { dropped, sent_at, ..ReportRequest::default() }).await
}
