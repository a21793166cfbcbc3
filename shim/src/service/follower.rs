//! Keeps the cluster's state current, and keeps it on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_client::difference;
use countersign_client::pace::Retry;
use countersign_proto::v1::{self, WatchRequest};
use countersign_support::files::write_private;
use prost::Message as _;
use tokio::sync::watch;
use tonic::Status;

use super::service_pod;
use super::state::{ClusterState, CurrentState, SUMMARY_PART, Service};
use crate::replica::store::SharedStore;

const WRITE_TIME: Duration = Duration::from_secs(1);

pub struct Follower {
    service: Service,
    kubernetes: kube::Client,
    file: PathBuf,
    own_namespace: String,
    current: watch::Sender<Option<Arc<ClusterState>>>,
    pub is_following: watch::Sender<bool>,
}

impl Follower {
    /// Starts from the state folder or from the summary in the cluster, whichever is of the later revision.
    pub async fn open(state_dir: &Path, service: Service, store: &SharedStore) -> Self {
        let (file, own_namespace) = (state_dir.join("cluster-state.pb"), store.namespace.clone());
        let copies = [store.read(SUMMARY_PART).await, std::fs::read(&file).ok()].into_iter().flatten();
        // An empty file decodes too, and would read as "nothing enforces".
        let copies = copies
            .filter_map(|bytes| v1::ClusterState::decode(bytes.as_slice()).ok())
            .filter(|state| state.settings.is_some());
        let remembered = copies.max_by_key(|state| state.revision);
        let current =
            watch::Sender::new(remembered.map(|state| Arc::new(ClusterState::new(state, &own_namespace))));
        let kubernetes = store.kubernetes.clone();
        let is_following = watch::Sender::new(false);
        let follower = Self { service, kubernetes, file, own_namespace, current, is_following };
        follower.end_reuse();
        follower
    }

    pub fn subscribe(&self) -> CurrentState {
        self.current.subscribe()
    }

    pub async fn follow(&self) {
        let mut retry = Retry::default();
        let mut logged = String::new();
        loop {
            let result = self.watch().await;
            self.end_reuse();
            if self.is_following.send_replace(false) {
                retry = Retry::default();
                logged.clear();
            }
            let cause = result.err().map(|status| countersign_client::describe(&status));
            if let Some(cause) = cause.filter(|cause| *cause != logged) {
                tracing::warn!("cannot follow the service, and will keep trying: {cause}");
                logged = cause;
            }
            retry.wait().await;
        }
    }

    async fn watch(&self) -> Result<(), Status> {
        // A replica that has lost its database must not take this shim back to an earlier revision.
        let revoked_at = self.current.borrow().as_ref().map_or(0, |state| state.revision);
        let request = WatchRequest {
            shim_version: env!("CARGO_PKG_VERSION").to_owned(),
            revoked_at,
            takes_differences: true,
        };
        let mut states = self.service.clone().watch(request).await?.into_inner();
        let mut is_service_here = None;
        while let Some(message) = states.message().await? {
            self.end_reuse();
            let mut state = self.whole_state(message)?;
            self.note_service_namespace(&mut state, &mut is_service_here).await;
            self.is_following.send_replace(true);
            tracing::info!("following revision {}", state.revision);
            let (file, bytes) = (self.file.clone(), state.encode_to_vec());
            // On disk first, since the service is then told that this shim has the revision.
            if let Ok(Ok(Err(error))) = tokio::time::timeout(
                WRITE_TIME,
                tokio::task::spawn_blocking(move || write_private(&file, &bytes)),
            )
            .await
            {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
            self.current.send_replace(Some(Arc::new(ClusterState::new(state, &self.own_namespace))));
        }
        Ok(())
    }

    /// An answer is reused only while an open stream shows that its state is the latest.
    fn end_reuse(&self) {
        if let Some(state) = self.current.borrow().as_ref() {
            state.answers.end();
        }
    }

    fn whole_state(&self, message: v1::ClusterState) -> Result<v1::ClusterState, Status> {
        if message.difference.is_none() {
            return Ok(message);
        }
        let current = self.current.borrow().clone();
        let earlier = current.and_then(|state| v1::ClusterState::decode(state.encoded.as_slice()).ok());
        let earlier = earlier.ok_or_else(|| Status::internal("it sent a difference before any state"))?;
        Ok(difference::apply(earlier, message))
    }

    /// A stream's Pod is looked for only until there is an answer, since a replica that is being deleted
    /// may go on streaming. With no answer, what was known stands.
    async fn note_service_namespace(&self, state: &mut v1::ClusterState, is_here: &mut Option<bool>) {
        let Some(pod) = state.service_pod.take() else { return };
        if is_here.is_none() {
            *is_here = service_pod::is_here(&self.kubernetes, &pod).await;
        }
        let known = self.current.borrow().as_ref().and_then(|state| state.service_namespace.clone());
        let namespace = match is_here {
            Some(true) => Some(pod.namespace),
            Some(false) => None,
            None => known.clone(),
        };
        if let Some(namespace) = namespace.as_ref().filter(|_| namespace != known) {
            tracing::info!("the service runs in this cluster, so nothing is judged in {namespace}");
        }
        state.service_namespace = namespace.unwrap_or_default();
    }
}
