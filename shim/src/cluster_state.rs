//! What the service has told the shim about its cluster, kept current and kept on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::Connection;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::{self, Outcome, WatchRequest};
use countersign_support::files::write_private;
use countersign_workload::{Glob, LabelSelector, Mode, NamespaceScope, Reads, ResourceMatch, Staging};
use prost::Message as _;
use tokio::sync::watch;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub type Service = AdmissionServiceClient<Connection>;
/// None until there is a revision, fresh or remembered.
pub type CurrentState = watch::Receiver<Option<Arc<ClusterState>>>;

pub struct ClusterState {
    pub revision: i64,
    pub settings: v1::Settings,
    pub policies: Vec<PolicyScope>,
    /// What any policy reads of an object.
    pub reads: Reads,
    /// The API server applies the selector, with fresher labels than the shim could have.
    pub scope: NamespaceScope,
    pub intercepts: Vec<v1::Intercept>,
    pub native: Vec<v1::NativePolicy>,
    pub scanned: Vec<v1::Resource>,
    pub param_sources: Vec<v1::ParamSource>,
}

pub struct PolicyScope {
    pub name: String,
    pub staging: Staging,
    pub background: bool,
    /// None stands for a glob that only a newer service can read, and matches everything.
    pub globs: Vec<Option<Glob>>,
    pub resources: Vec<ResourceMatch>,
    pub reads: Reads,
}

impl ClusterState {
    pub fn new(state: v1::ClusterState, own_namespace: &str) -> Self {
        let settings = state.settings.unwrap_or_default();
        let excluded =
            settings.exclude_namespaces.iter().cloned().chain([own_namespace.to_owned()]).collect();
        let policy =
            |v1::PolicyScope { name, globs, enforced, resources, reads, stages, background }| PolicyScope {
                name,
                staging: Staging::new(
                    stages.into_iter().map(Into::into),
                    if enforced { Mode::Enforce } else { Mode::Warn },
                ),
                background,
                globs: globs.iter().map(|glob| glob.parse().ok()).collect(),
                resources: resources.into_iter().map(Into::into).collect(),
                reads: reads.unwrap_or_default().into(),
            };
        let policies: Vec<PolicyScope> = state.policies.into_iter().map(policy).collect();
        Self {
            revision: state.revision,
            intercepts: state.intercepts,
            native: state.native,
            scanned: state.scanned,
            param_sources: state.param_sources,
            settings,
            reads: policies.iter().map(|policy| policy.reads).fold(Reads::default(), Reads::union),
            policies,
            scope: NamespaceScope { selector: LabelSelector::default(), excluded },
        }
    }

    pub fn can_deny(&self) -> bool {
        self.settings.no_match() == Outcome::Deny
            || self.policies.iter().any(|policy| policy.staging.mode(None) == Some(Mode::Enforce))
    }
}

pub struct Follower {
    service: Service,
    file: PathBuf,
    own_namespace: String,
    current: watch::Sender<Option<Arc<ClusterState>>>,
}

impl Follower {
    pub fn open(state_dir: &Path, service: Service, own_namespace: String) -> Self {
        let file = state_dir.join("cluster-state.pb");
        let remembered =
            std::fs::read(&file).ok().and_then(|bytes| v1::ClusterState::decode(bytes.as_slice()).ok());
        // An empty file decodes too, and would read as "nothing enforces".
        let remembered = remembered.filter(|state| state.settings.is_some());
        let current =
            watch::Sender::new(remembered.map(|state| Arc::new(ClusterState::new(state, &own_namespace))));
        Self { service, file, own_namespace, current }
    }

    pub fn subscribe(&self) -> CurrentState {
        self.current.subscribe()
    }

    pub async fn follow(&self) {
        let mut retry = FIRST_RETRY;
        let mut logged = String::new();
        loop {
            let mut connected = false;
            let result = self.watch(&mut connected).await;
            if connected {
                retry = FIRST_RETRY;
                logged.clear();
            }
            let cause = result.err().map(|status| countersign_proto::describe(&status));
            if let Some(cause) = cause.filter(|cause| *cause != logged) {
                tracing::warn!("cannot follow the service, and will keep trying: {cause}");
                logged = cause;
            }
            // Spread out, or a whole fleet would come back to a restarted service at once.
            tokio::time::sleep(retry.mul_f64(rand::random_range(0.5..1.0))).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    async fn watch(&self, connected: &mut bool) -> Result<(), tonic::Status> {
        let request = WatchRequest { shim_version: env!("CARGO_PKG_VERSION").to_owned() };
        let mut states = self.service.clone().watch(request).await?.into_inner();
        while let Some(state) = states.message().await? {
            *connected = true;
            tracing::info!("following revision {}", state.revision);
            let (file, bytes) = (self.file.clone(), state.encode_to_vec());
            self.current.send_replace(Some(Arc::new(ClusterState::new(state, &self.own_namespace))));
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write_private(&file, &bytes)).await {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
        }
        Ok(())
    }
}
