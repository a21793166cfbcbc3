//! Adds the scan's passes and other shims' to those from admission, and keeps them all on disk and in the cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_client::{Connection, PassSchedule};
use countersign_proto::v1::pass_service_client::PassServiceClient;
use countersign_proto::v1::{GetPassesRequest, RememberedPasses};
use countersign_support::files::write_private;
use prost::Message as _;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Passes;
use crate::replica::store::SharedStore;
use crate::service::state::{ClusterState, CurrentState, SUMMARY_PART};

const PART: &str = "passes";
const CALL_TIME: Duration = Duration::from_secs(30);
/// While a pass is kept for what does not run, all are fetched this often, so that it is forgotten.
const FORGET_INTERVAL: Duration = Duration::from_secs(600);
/// They are fetched about this often anyway, in case a change of version was lost.
const REPAIR_INTERVAL: Duration = Duration::from_secs(3600);
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// Passes change often, and etcd keeps every version for a while.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
const BYTES_PER_INTERVAL: usize = 4 << 20;

pub struct PassSync {
    pub passes: Arc<Passes>,
    file: PathBuf,
    store: SharedStore,
}

impl PassSync {
    pub async fn open(state_dir: &Path, store: SharedStore) -> Self {
        let file = state_dir.join("passes.pb");
        let stored = match std::fs::read(&file).ok().and_then(decode) {
            None => store.read(PART).await.and_then(decode),
            stored => stored,
        };
        Self { passes: Arc::new(Passes::new(stored.unwrap_or_default())), file, store }
    }

    pub async fn follow_scans(&self, connection: Connection, mut states: CurrentState) {
        let schedule = PassSchedule::default();
        let keep_fetching = async {
            let mut version = String::new();
            let mut refreshed = Instant::now();
            let repair_interval = REPAIR_INTERVAL.mul_f64(rand::random_range(0.5..1.5));
            loop {
                let interval = if self.passes.may_forget_some() { FORGET_INTERVAL } else { repair_interval };
                if refreshed.elapsed() > interval {
                    version.clear();
                    refreshed = Instant::now();
                }
                let state = states.borrow_and_update().clone();
                let fetch = async { self.fetch(&connection, state.as_deref()?, &version).await };
                // The call also confirms a revision, and a new one must not wait behind a long answer.
                let fetched = tokio::select! {
                    fetched = fetch => fetched,
                    Ok(()) = states.changed() => continue,
                };
                tokio::select! {
                    () = schedule.wait(fetched.as_deref()) => {}
                    Ok(()) = states.changed() => {}
                }
                version = fetched.unwrap_or(version);
            }
        };
        tokio::join!(schedule.follow(&connection), keep_fetching);
    }

    /// Returns the version that the shim has afterwards, or None if it should ask again.
    async fn fetch(&self, connection: &Connection, state: &ClusterState, version: &str) -> Option<String> {
        let mut service = PassServiceClient::new(connection.clone()).max_decoding_message_size(usize::MAX);
        let request = GetPassesRequest {
            shim: self.store.shim.clone(),
            revision: state.revision,
            version: version.to_owned(),
        };
        let reply = timeout(CALL_TIME, service.get_passes(request)).await.ok()?.ok()?.into_inner();
        if reply.version.is_empty() {
            self.passes.sync(&state.cluster, None);
        } else if reply.version != version {
            if reply.revision != state.revision {
                return None;
            }
            self.passes.sync(&state.cluster, Some(reply.running));
        }
        Some(reply.version)
    }

    pub async fn keep_saved(&self, mut states: CurrentState, leads: watch::Receiver<bool>) {
        // When the leader is to write the summary, if that is out of date.
        let mut due = Some(Instant::now());
        let mut next_allowed = Instant::now() + SUMMARY_INTERVAL;
        let mut last_merge = Instant::now();
        let mut logged = None;
        loop {
            if self.save().await {
                due = due.or(Some(next_allowed));
            }
            if states.has_changed().unwrap_or(false) {
                due = Some(Instant::now());
            }
            let mut has_news = false;
            if last_merge.elapsed() >= SUMMARY_INTERVAL {
                last_merge = Instant::now();
                match self.store.read(PART).await.and_then(decode) {
                    Some(shared) => has_news = self.passes.merge(shared),
                    // The summary was deleted or damaged, or an earlier version left the passes out.
                    None => due = due.or(Some(next_allowed)),
                }
            }
            let state = states.borrow_and_update().clone();
            let is_leading = *leads.borrow();
            let is_due = is_leading && due.is_some_and(|due| due <= Instant::now());
            if let Some(state) = state
                && (has_news || is_due)
            {
                let passes = self.passes.snapshot().encode_to_vec();
                let pause = summary_pause(passes.len());
                let failure =
                    self.share(&state, passes, is_leading).await.err().map(|error| format!("{error:#}"));
                if let Some(failure) = &failure
                    && logged.as_ref() != Some(failure)
                {
                    tracing::warn!(
                        "cannot keep a summary in the cluster, so a new shim cannot start during an outage: {failure}"
                    );
                }
                if is_leading {
                    next_allowed = Instant::now() + pause;
                    due = failure.is_some().then_some(next_allowed);
                }
                logged = failure;
            }
            sleep(SAVE_INTERVAL).await;
        }
    }

    /// A shim that does not lead may be behind, so it leaves the state in the summary as it finds it.
    async fn share(&self, state: &ClusterState, passes: Vec<u8>, is_leading: bool) -> anyhow::Result<()> {
        if is_leading {
            self.store.write(vec![(SUMMARY_PART, state.encoded.clone()), (PART, passes)]).await
        } else {
            self.store.amend(PART, passes).await
        }
    }

    /// Whether there was anything new.
    pub async fn save(&self) -> bool {
        if !self.passes.take_dirty() {
            return false;
        }
        let (file, bytes) = (self.file.clone(), self.passes.snapshot().encode_to_vec());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write_private(&file, &bytes)).await {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
        true
    }
}

/// Very many passes are written less often, so that they cost etcd no more than fewer do.
fn summary_pause(bytes: usize) -> Duration {
    let steps = u32::try_from(bytes / BYTES_PER_INTERVAL).unwrap_or(u32::MAX);
    SUMMARY_INTERVAL.saturating_mul(steps.saturating_add(1))
}

fn decode(bytes: Vec<u8>) -> Option<RememberedPasses> {
    RememberedPasses::decode(bytes.as_slice()).ok()
}
