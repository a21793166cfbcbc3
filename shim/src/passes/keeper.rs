//! Adds the scan's passes and other shims' to those from admission, and keeps them all on disk and in the cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::Connection;
use countersign_proto::v1::pass_service_client::PassServiceClient;
use countersign_proto::v1::{GetPassesRequest, RememberedPasses};
use countersign_support::files::write_private;
use prost::Message as _;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Passes;
use crate::cluster_state::{CurrentState, SUMMARY_PART};
use crate::home::Home;

const PART: &str = "passes";
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Everything is fetched again this often, so that what has stopped running is forgotten.
const REFRESH_INTERVAL: Duration = Duration::from_secs(600);
const CALL_TIME: Duration = Duration::from_secs(30);
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// Passes change often, and etcd keeps every version for a while.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub passes: Arc<Passes>,
    file: PathBuf,
    home: Home,
}

impl Keeper {
    pub async fn open(state_dir: &Path, home: Home) -> Self {
        let (file, decode) =
            (state_dir.join("passes.pb"), |bytes: Vec<u8>| RememberedPasses::decode(bytes.as_slice()).ok());
        let stored = match std::fs::read(&file).ok().and_then(decode) {
            None => home.read(PART).await.and_then(decode),
            stored => stored,
        };
        Self { passes: Arc::new(Passes::new(stored.unwrap_or_default())), file, home }
    }

    pub async fn follow_scans(&self, connection: Connection, mut states: CurrentState) {
        let mut service = PassServiceClient::new(connection).max_decoding_message_size(usize::MAX);
        let (mut version, mut refreshed) = (String::new(), Instant::now());
        loop {
            let state = states.borrow_and_update().clone();
            if refreshed.elapsed() > REFRESH_INTERVAL {
                (version, refreshed) = (String::new(), Instant::now());
            }
            if let Some(state) = state {
                let request = GetPassesRequest {
                    shim: self.home.shim.clone(),
                    revision: state.revision,
                    version: version.clone(),
                };
                match timeout(CALL_TIME, service.get_passes(request))
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .map(tonic::Response::into_inner)
                {
                    Some(reply) if reply.version.is_empty() => self.passes.sync(&state, None),
                    Some(reply) if reply.version != version && reply.revision == state.revision => {
                        self.passes.sync(&state, Some(&reply.running));
                        version = reply.version;
                    }
                    _ => {}
                }
            }
            timeout(POLL_INTERVAL, states.changed()).await.ok();
        }
    }

    pub async fn keep_saved(&self, mut states: CurrentState, leads: watch::Receiver<bool>) {
        let (mut due, mut last_summary, mut logged) = (Some(Instant::now()), Instant::now(), false);
        let mut last_merge = Instant::now();
        loop {
            if self.save().await {
                due = due.or(Some(last_summary + SUMMARY_INTERVAL));
            }
            if states.has_changed().unwrap_or(false) {
                due = Some(Instant::now());
            }
            let mut has_news = false;
            if last_merge.elapsed() >= SUMMARY_INTERVAL {
                last_merge = Instant::now();
                let shared = self
                    .home
                    .read(PART)
                    .await
                    .and_then(|bytes| RememberedPasses::decode(bytes.as_slice()).ok());
                has_news = shared.is_some_and(|shared| self.passes.merge(shared));
            }
            let state = states.borrow_and_update().clone();
            if let Some(state) = state
                .filter(|_| has_news || (*leads.borrow() && due.is_some_and(|due| due <= Instant::now())))
            {
                let passes = self.passes.snapshot().encode_to_vec();
                let result = self.home.write(&[(SUMMARY_PART, state.encoded.clone()), (PART, passes)]).await;
                if let Some(error) = result.as_ref().err().filter(|_| !std::mem::replace(&mut logged, true)) {
                    tracing::warn!(
                        "cannot keep a summary in the cluster, so a new shim cannot start during an outage: {error}"
                    );
                }
                (due, last_summary) =
                    (result.is_err().then(|| Instant::now() + SUMMARY_INTERVAL), Instant::now());
            }
            sleep(SAVE_INTERVAL).await;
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
