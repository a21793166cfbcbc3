//! Scans a batch of workloads. An image is judged only if no result for its context is stored.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use countersign_policy::Fingerprint;
use countersign_proto::v1::Container;
use countersign_store::{Result, ScanJob, Scanned, in_time};
use futures::future::join_all;
use futures::{StreamExt as _, stream};
use jiff::Timestamp;
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep};

use super::image::{Check, KnownImage};
use super::summary::{Contexts, Summary};
use super::{BATCH_TIME, FIRST_RETRY, PARALLEL, SMALLEST_BATCH, Scanner};
use crate::fleet::Snapshot;
use crate::workload::Item;

/// Results that come within this time of each other are saved together.
const GATHER_TIME: Duration = Duration::from_millis(200);
/// Short, and renewed by its holder, so that a replica that dies delays the others little.
const LEASE_TIME: Duration = Duration::from_secs(15);

struct Batch<'a> {
    scanner: &'a Scanner,
    snapshot: &'a Snapshot,
    deadline: Instant,
    images: HashMap<Fingerprint, WantedImage>,
}

struct Task<'a> {
    job: ScanJob,
    item: Item<'a>,
    contexts: Contexts,
}

/// An image in one context, which some of the batch's workloads have.
struct WantedImage {
    /// A stored result must have been checked since then, and for this `rescan`.
    not_before: Timestamp,
    rescan_at: Option<Timestamp>,
    /// It holds None if the result could not be stored.
    known: OnceCell<Option<KnownImage>>,
}

impl Scanner {
    /// Returns how many workloads it took. A whole batch shows a backlog, which holds back the rechecks.
    pub(super) async fn scan_batch(
        &self,
        snapshot: &Snapshot,
        size: u32,
        busy_until: &watch::Sender<Instant>,
    ) -> Result<usize> {
        let jobs = in_time(self.store.claim_scans(&snapshot.stamp, size, LEASE_TIME)).await?;
        let ids: Vec<i64> = jobs.iter().map(|job| job.workload.id).collect();
        if ids.is_empty() {
            return Ok(0);
        }
        let note_backlog = || {
            if ids.len() >= SMALLEST_BATCH as usize {
                busy_until.send_replace(Instant::now() + FIRST_RETRY);
            }
        };
        let renew = async {
            loop {
                note_backlog();
                sleep(LEASE_TIME / 3).await;
                in_time(self.store.extend_scan_leases(&ids, LEASE_TIME)).await?;
            }
        };
        tokio::select! {
            result = self.scan_jobs(snapshot, jobs) => result.map(|()| ids.len()),
            result = renew => result,
        }
    }

    async fn scan_jobs(&self, snapshot: &Snapshot, jobs: Vec<ScanJob>) -> Result<()> {
        let mut tasks = Vec::new();
        for job in jobs {
            // The lease runs out for a cluster that this replica has not heard of yet.
            let Some(item) = Item::read(snapshot, &job.workload) else { continue };
            let contexts = Contexts::of(&item, &snapshot.policies);
            tasks.push(Task { job, item, contexts });
        }
        let images = self.look_up(&tasks).await?;
        let batch = &Batch { scanner: self, snapshot, deadline: Instant::now() + BATCH_TIME, images };

        let scans: Vec<_> = tasks.iter().zip(0..).map(|(task, place)| batch.scan(task, place)).collect();
        // Saved as they come, so that one slow registry does not hold back the rest.
        let done = stream::iter(scans).buffer_unordered(PARALLEL);
        let mut done =
            std::pin::pin!(tokio_stream::StreamExt::chunks_timeout(done, tasks.len().max(1), GATHER_TIME));
        while let Some(scanned) = done.next().await {
            let scanned: Vec<Scanned> = scanned.into_iter().flatten().collect();
            in_time(self.store.save_scans(&snapshot.stamp, snapshot.revision, &scanned)).await?;
            self.metrics.scans(scanned.len() as u64);
        }
        Ok(())
    }

    /// Lists the images that the tasks want, each with its stored result if that is recent enough.
    async fn look_up(&self, tasks: &[Task<'_>]) -> Result<HashMap<Fingerprint, WantedImage>> {
        let mut images = HashMap::new();
        for Task { job, contexts, .. } in tasks {
            let oldest = job.claimed_at.saturating_sub(self.interval).unwrap_or(Timestamp::MIN);
            // Either time lies ahead if the clock has stepped back.
            let not_before = job.changed_at.unwrap_or(oldest).clamp(oldest, job.claimed_at);
            let rescan_at = job.rescan_at.map(|time| time.min(job.claimed_at));
            for context in contexts.all() {
                let new = || WantedImage { not_before, rescan_at, known: OnceCell::new() };
                let wanted = images.entry(context).or_insert_with(new);
                wanted.not_before = wanted.not_before.max(not_before);
                wanted.rescan_at = wanted.rescan_at.max(rescan_at);
            }
        }
        let contexts: Vec<Fingerprint> = images.keys().copied().collect();
        let stored = in_time(self.store.image_results(&contexts)).await?;
        let stored: HashMap<_, _> = stored.iter().map(|stored| (stored.context.as_slice(), stored)).collect();
        for (context, wanted) in &mut images {
            if let Some(stored) = stored.get(context.as_bytes())
                && stored.checked_at >= wanted.not_before
                && stored.rescan_at >= wanted.rescan_at
                && let Some(known) = KnownImage::read(stored.id, &stored.result)
                && !known.result.has_timed_out()
            {
                wanted.known = OnceCell::from(Some(known));
            }
        }
        Ok(images)
    }
}

impl Batch<'_> {
    /// None leaves the workload to a later batch.
    async fn scan(&self, task: &Task<'_>, place: u32) -> Option<Scanned> {
        // What a batch took on by growing is given back if time runs out, and not called unknown.
        if place >= SMALLEST_BATCH && Instant::now() >= self.deadline {
            return None;
        }
        let (running, restart) = tokio::join!(
            self.images_of(task, &task.item.reported.running, &task.contexts.running),
            self.images_of(task, &task.item.reported.on_restart, &task.contexts.restart),
        );
        let summary = Summary { job: &task.job, item: &task.item, running: running?, restart: restart? };
        Some(summary.scanned(self.snapshot, task.contexts.basis(), self.scanner.interval))
    }

    async fn images_of<'t>(
        &'t self,
        task: &Task<'_>,
        containers: &'t [Container],
        contexts: &[Fingerprint],
    ) -> Option<Vec<(&'t Container, Cow<'t, KnownImage>)>> {
        let images =
            containers.iter().zip(contexts).map(|(container, context)| self.image(task, container, *context));
        join_all(images).await.into_iter().collect()
    }

    async fn image<'t>(
        &'t self,
        task: &Task<'_>,
        container: &'t Container,
        context: Fingerprint,
    ) -> Option<(&'t Container, Cow<'t, KnownImage>)> {
        let wanted = self.images.get(&context)?;
        let check = Check {
            snapshot: self.snapshot,
            item: &task.item,
            container,
            context,
            is_private: false,
            began: task.job.claimed_at,
            deadline: self.deadline,
            rescan_at: wanted.rescan_at,
            last_check: None,
        };
        let known = wanted.known.get_or_init(|| self.scanner.check_image(check)).await.as_ref()?;
        if !(task.item.reported.lends_logins && known.result.wants_login()) {
            return Some((container, Cow::Borrowed(known)));
        }
        let private = Check { context: task.item.with_own_login(context), is_private: true, ..check };
        Some((container, Cow::Owned(self.scanner.check_image(private).await?)))
    }
}
