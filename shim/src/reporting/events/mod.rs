//! Events go to disk before the API server is answered, and from there to the service.

mod admissions;
mod backlog;
mod counts;
mod handover;
mod loss_count;
mod spool;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::anyhow;
use countersign_proto::to_timestamp;
use countersign_proto::v1::{Admission, Event, ReportRequest};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use admissions::Admissions;
use backlog::Backlog;
use counts::Counts;

use crate::metrics::Metrics;
use crate::service::state::Service;

/// A disk that is slower than this does not hold up the answer.
const WRITE_TIME: Duration = Duration::from_secs(1);
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// Events that come within this time of each other share an upload.
const GATHER_TIME: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Recorder {
    service: Service,
    metrics: Metrics,
    backlog: Arc<Mutex<Backlog>>,
    counts: Arc<Mutex<Counts>>,
    admissions: Mutex<Admissions>,
    has_news: Arc<Notify>,
    /// Tells of an event that is only in memory, and so should not wait for the next retry.
    has_unspooled: Arc<Notify>,
}

impl Recorder {
    pub fn open(state_dir: &Path, capacity: u64, service: Service, metrics: Metrics) -> Self {
        let backlog = Arc::new(Mutex::new(Backlog::open(state_dir, capacity, metrics.clone())));
        Self {
            service,
            metrics,
            backlog,
            counts: Arc::default(),
            admissions: Mutex::default(),
            has_news: Arc::default(),
            has_unspooled: Arc::default(),
        }
    }

    /// An event that the spool cannot take is sent from memory. No failure stops the admission.
    pub async fn record(&self, event: Event) {
        let has_news = Arc::clone(&self.has_news);
        let has_unspooled = Arc::clone(&self.has_unspooled);
        let write = self.with_backlog(move |backlog| {
            if !backlog.add(event) {
                has_unspooled.notify_one();
            }
            has_news.notify_one();
        });
        timeout(WRITE_TIME, write).await.ok();
    }

    /// Whether an admission tells the record something that it has not just been told.
    pub fn is_news(&self, admission: &Admission) -> bool {
        lock(&self.admissions).is_news(admission)
    }

    /// Notes a request that makes no event.
    pub fn tally(&self, mut policies: BTreeSet<String>, admission: Option<Admission>) {
        if let Some(admission) = admission {
            lock(&self.admissions).add(admission);
        }
        if policies.is_empty() {
            policies.insert(String::new());
        }
        for policy in policies {
            lock(&self.counts).add_pass(policy);
        }
        self.has_news.notify_one();
    }

    pub async fn keep_uploading(&self) {
        let mut healthy = true;
        loop {
            let result = self.upload().await;
            if let Some(error) = result.as_ref().err().filter(|_| healthy) {
                tracing::warn!("cannot upload events, and will keep trying: {error:#}");
            }
            healthy = result.is_ok();
            if healthy {
                self.has_news.notified().await;
            } else {
                timeout(RETRY_INTERVAL, self.has_unspooled.notified()).await.ok();
            }
            sleep(GATHER_TIME).await;
        }
    }

    /// Sends all there is. A segment is deleted only once the service has stored it.
    pub async fn upload(&self) -> anyhow::Result<()> {
        self.upload_memory().await?;
        self.upload_counts().await?;
        while let Some(segment) = self.with_backlog(|backlog| backlog.spool.oldest()).await?? {
            self.send(ReportRequest { events: segment.events, ..ReportRequest::default() }).await?;
            self.remove_segment(segment.number, segment.damaged).await?;
            if segment.damaged > 0 {
                self.upload_counts().await?;
            }
            if segment.was_newest {
                break;
            }
            // A full spool takes a while to drain, and the memory must not fill meanwhile.
            self.upload_memory().await?;
        }
        self.upload_admissions().await
    }

    async fn upload_admissions(&self) -> anyhow::Result<()> {
        // New ones may keep coming, and events must get their turn.
        for _ in 0..admissions::BATCHES {
            let (admissions, is_all) = lock(&self.admissions).batch();
            let count = admissions.len();
            if count == 0 {
                break;
            }
            self.send(ReportRequest { admissions, ..ReportRequest::default() }).await?;
            lock(&self.admissions).remove(count);
            if is_all {
                break;
            }
        }
        Ok(())
    }

    /// The segment's damaged lines become lost events.
    async fn remove_segment(&self, number: u64, damaged: u64) -> anyhow::Result<()> {
        if damaged > 0 {
            self.metrics.events_dropped.add(damaged, &[]);
            tracing::error!("{damaged} events in the spool were damaged and are lost");
        }
        let removal = self.with_backlog(move |backlog| {
            backlog.add_lost(damaged);
            backlog.spool.remove(number)
        });
        Ok(removal.await??)
    }

    async fn upload_memory(&self) -> anyhow::Result<()> {
        // New events may keep coming, and the spool must get its turn.
        for _ in 0..backlog::BATCHES_IN_MEMORY {
            let Some(events) = self.batch_from_memory().await? else { break };
            let count = events.len();
            if let Err(error) = self.send(ReportRequest { events, ..ReportRequest::default() }).await {
                self.with_backlog(Backlog::settle).await?;
                return Err(error);
            }
            self.with_backlog(move |backlog| backlog.remove_from_memory(count)).await?;
        }
        Ok(())
    }

    /// Sends the tallies, and the number of lost events.
    async fn upload_counts(&self) -> anyhow::Result<()> {
        let has_unconfirmed = lock(&self.counts).has_unconfirmed();
        if has_unconfirmed {
            self.send_next_counts().await?;
        }
        self.send_next_counts().await
    }

    /// The counts change only while the backlog is held, so that both agree on which losses are reported.
    async fn send_next_counts(&self) -> anyhow::Result<()> {
        let counts = Arc::clone(&self.counts);
        let report = self.with_backlog(move |backlog| lock(&counts).next_report(backlog.lost())).await?;
        let Some(report) = report else { return Ok(()) };
        self.send(report).await?;

        let counts = Arc::clone(&self.counts);
        let confirmation = self.with_backlog(move |backlog| {
            let reported = lock(&counts).confirm();
            backlog.remove_lost(reported);
        });
        Ok(confirmation.await?)
    }

    async fn batch_from_memory(&self) -> anyhow::Result<Option<Vec<Event>>> {
        let events = self.with_backlog(|backlog| backlog.batch_from_memory()).await?;
        Ok(if events.is_empty() { None } else { Some(events) })
    }

    /// As many of the lost events as one report can tell of.
    async fn lost(&self) -> anyhow::Result<u32> {
        let lost = self.with_backlog(|backlog| backlog.lost()).await?;
        Ok(lost.try_into().unwrap_or(u32::MAX))
    }

    async fn send(&self, report: ReportRequest) -> anyhow::Result<()> {
        let report = ReportRequest { sent_at: Some(to_timestamp(jiff::Timestamp::now())), ..report };
        let reply = timeout(UPLOAD_TIME, self.service.clone().report(report)).await?;
        reply.map(drop).map_err(|status| anyhow!(countersign_client::describe(&status)))
    }

    /// Does the work on a blocking thread, since it may wait for the disk.
    fn with_backlog<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Backlog) -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let backlog = Arc::clone(&self.backlog);
        let metrics = self.metrics.clone();
        spawn_blocking(move || {
            let mut backlog = lock(&backlog);
            let result = work(&mut backlog);
            metrics.spool_bytes.record(backlog.bytes(), &[]);
            result
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
