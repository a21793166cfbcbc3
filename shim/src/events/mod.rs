//! Events go to disk before the API server is answered, and from there to the service.

mod spool;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::anyhow;
use countersign_proto::v1::{Event, ReportRequest, Tally};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use spool::Spool;

use crate::cluster_state::Service;
use crate::metrics::Metrics;

/// A disk that is slower than this does not hold up the answer.
const WRITE_TIME: Duration = Duration::from_secs(1);
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// Events that come within this time of each other share an upload.
const GATHER_TIME: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Recorder {
    service: Service,
    metrics: Metrics,
    spool: Arc<Mutex<Spool>>,
    /// Plain passes by policy. They are not worth a write to disk.
    tallies: Mutex<BTreeMap<String, u64>>,
    has_news: Arc<Notify>,
    /// Lost events that the service has not been told of.
    dropped: Arc<AtomicU32>,
}

impl Recorder {
    pub fn open(state_dir: &Path, capacity: u64, service: Service, metrics: Metrics) -> Self {
        let spool = Arc::new(Mutex::new(Spool::open(&state_dir.join("spool"), capacity)));
        Self {
            service,
            metrics,
            spool,
            tallies: Mutex::default(),
            has_news: Arc::default(),
            dropped: Arc::default(),
        }
    }

    /// A failure is counted and logged, and never stops the admission.
    pub async fn record(&self, event: Event) {
        let (metrics, has_news, dropped) =
            (self.metrics.clone(), Arc::clone(&self.has_news), Arc::clone(&self.dropped));
        let write = self.with_spool(move |spool| {
            if let Err(error) = spool.append(&event) {
                metrics.events_dropped.add(1, &[]);
                dropped.fetch_add(1, Ordering::Relaxed);
                tracing::error!(uid = event.id, "an event is lost: {error}");
            }
            has_news.notify_one();
        });
        timeout(WRITE_TIME, write).await.ok();
    }

    pub fn tally(&self, mut policies: BTreeSet<String>) {
        if policies.is_empty() {
            policies.insert(String::new());
        }
        self.add_tallies(policies.into_iter().map(|policy| Tally { policy, admitted: 1 }));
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
            }
            sleep(if healthy { GATHER_TIME } else { RETRY_INTERVAL }).await;
        }
    }

    /// Sends all there is. A segment is deleted only once the service has stored it.
    pub async fn upload(&self) -> anyhow::Result<()> {
        let tallies = std::mem::take(&mut *self.tallies.lock().unwrap_or_else(PoisonError::into_inner));
        let tallies: Vec<Tally> =
            tallies.into_iter().map(|(policy, admitted)| Tally { policy, admitted }).collect();
        let dropped = self.dropped.load(Ordering::Relaxed);
        if !tallies.is_empty() || dropped > 0 {
            let report =
                ReportRequest { events: Vec::new(), tallies: tallies.clone(), dropped, sent_at: None };
            self.send(report).await.inspect_err(|_| self.add_tallies(tallies))?;
            self.dropped.fetch_sub(dropped, Ordering::Relaxed);
        }
        while let Some(segment) = self.with_spool(Spool::oldest).await?? {
            self.send(ReportRequest {
                events: segment.events,
                tallies: Vec::new(),
                dropped: segment.damaged.try_into().unwrap_or(u32::MAX),
                sent_at: None,
            })
            .await?;
            self.with_spool(move |spool| spool.remove(segment.number)).await??;
            if segment.damaged > 0 {
                self.metrics.events_dropped.add(segment.damaged, &[]);
                tracing::error!("{} events in the spool were damaged and are lost", segment.damaged);
            }
            if segment.was_newest {
                break;
            }
        }
        Ok(())
    }

    async fn send(&self, report: ReportRequest) -> anyhow::Result<()> {
        let reply = timeout(UPLOAD_TIME, self.service.clone().report(report)).await?;
        reply.map(drop).map_err(|status| anyhow!(countersign_proto::describe(&status)))
    }

    fn add_tallies(&self, more: impl IntoIterator<Item = Tally>) {
        let mut tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        for Tally { policy, admitted } in more {
            *tallies.entry(policy).or_default() += admitted;
        }
    }

    fn with_spool<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Spool) -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let (spool, metrics) = (Arc::clone(&self.spool), self.metrics.clone());
        spawn_blocking(move || {
            let mut spool = spool.lock().unwrap_or_else(PoisonError::into_inner);
            let result = work(&mut spool);
            metrics.spool_bytes.record(spool.bytes(), &[]);
            result
        })
    }
}
