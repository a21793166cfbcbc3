//! The stream that tells a shim its cluster's settings and what enforces there.

mod describe;
mod message;
mod shared;

use std::sync::Arc;
use std::time::Duration;

use countersign_decision::time_until;
use countersign_proto::v1::{ClusterState, WatchRequest};
use countersign_store::{Cluster, ClusterId, Store};
use countersign_workload::Labels;
use countersign_workload::text::{one_line, shorten};
use futures::stream::{self, Stream};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use message::{State, Summary};
use shared::Basis;
pub use shared::SharedStates;

use crate::app::{App, Error};
use crate::engine::RevokedIndex;
use crate::fleet::Snapshot;

const CONTACT_INTERVAL: Duration = Duration::from_secs(30);
const CONTACT_TRIES: usize = 4;
const MAX_VERSION_LENGTH: usize = 64;

/// One shim's stream. It makes a state only when the connection can take one.
struct Watcher {
    app: Arc<App>,
    shared: Arc<SharedStates>,
    cluster: ClusterId,
    shim_version: String,
    takes_differences: bool,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    revoked_indexes: watch::Receiver<Arc<[RevokedIndex]>>,
    inputs: Option<Inputs>,
    sent: Option<Summary>,
    next_contact: Instant,
    /// The next one replaces it, so that a retry cannot store an earlier revision over a later one.
    contact: Option<AbortOnDropHandle<()>>,
    next_expiry: Option<Timestamp>,
}

/// While these stay the same, so does the state.
#[derive(PartialEq)]
struct Inputs {
    basis: u64,
    revision: i64,
    labels: Labels,
    previews: Vec<String>,
}

pub(super) fn watch(
    app: &Arc<App>,
    shared: &Arc<SharedStates>,
    cluster: ClusterId,
    request: &WatchRequest,
) -> impl Stream<Item = Result<ClusterState, Status>> + use<> {
    let watcher = Watcher {
        app: Arc::clone(app),
        shared: Arc::clone(shared),
        cluster,
        shim_version: one_line(&shorten(&request.shim_version, MAX_VERSION_LENGTH)),
        takes_differences: request.takes_differences,
        snapshots: app.fleet.subscribe(),
        revoked_indexes: app.engine.revoked_indexes(),
        inputs: None,
        sent: None,
        next_contact: Instant::now(),
        contact: None,
        next_expiry: None,
    };
    stream::try_unfold(watcher, |mut watcher| async move { Ok(Some((watcher.next().await?, watcher))) })
}

impl Inputs {
    fn of(snapshot: &Snapshot, basis: &Basis, cluster: &Cluster) -> Self {
        let previews = snapshot.previews_for(cluster).map(|(preview, _)| preview.id.clone()).collect();
        Self { basis: basis.number, revision: snapshot.revision, labels: cluster.labels.clone(), previews }
    }
}

impl Watcher {
    async fn next(&mut self) -> Result<ClusterState, Error> {
        loop {
            if let Some(revision) = self.sent.as_ref().map(|sent| sent.revision) {
                self.note_contact(revision);
                self.await_change().await;
            }
            if let Some(state) = self.news().await? {
                self.next_contact = Instant::now();
                return Ok(ClusterState { service_pod: self.app.pod.clone(), ..state });
            }
        }
    }

    async fn await_change(&mut self) {
        let to_contact = self.next_contact.saturating_duration_since(Instant::now());
        let to_expiry = self.next_expiry.map_or(to_contact, time_until);
        tokio::select! {
            () = sleep(to_contact.min(to_expiry)) => {}
            Ok(()) = self.snapshots.changed() => {}
            Ok(()) = self.revoked_indexes.changed() => {}
        }
    }

    async fn news(&mut self) -> Result<Option<ClusterState>, Error> {
        self.snapshots.mark_unchanged();
        self.revoked_indexes.mark_unchanged();
        let (snapshot, basis) = self.shared.current(&self.app).await;
        let cluster = snapshot.clusters.get(&self.cluster).ok_or(Error::UnknownToken)?;
        self.next_expiry = basis.ends;
        let inputs = Inputs::of(&snapshot, &basis, cluster);
        if self.inputs.as_ref() == Some(&inputs) {
            return Ok(None);
        }
        self.inputs = Some(inputs);

        let state = State::of(&snapshot, &basis, cluster);
        let message = match &self.sent {
            None => Some(state.whole()),
            Some(sent) if self.takes_differences => state.difference_from(sent),
            Some(sent) => state.difference_from(sent).map(|_| state.whole()),
        };
        self.sent = Some(state.summary);
        Ok(message)
    }

    fn note_contact(&mut self, revision: i64) {
        if Instant::now() < self.next_contact {
            return;
        }
        self.next_contact = Instant::now() + CONTACT_INTERVAL;
        // A slow database must not hold back the next revision.
        let recording =
            record_contact(self.app.store.clone(), self.cluster, self.shim_version.clone(), revision);
        self.contact = Some(AbortOnDropHandle::new(tokio::spawn(recording)));
    }
}

/// Tries again while the cluster's row is locked. After an error, the next contact is soon enough.
async fn record_contact(store: Store, cluster: ClusterId, shim_version: String, revision: i64) {
    for _ in 0..CONTACT_TRIES {
        if store.record_contact(cluster, &shim_version, revision).await.unwrap_or(true) {
            return;
        }
    }
}
