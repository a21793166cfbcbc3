//! This replica's copy of the fleet's documents, clusters and tokens. Requests read only the copy.

mod documents;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_policy::{CLUSTER_NAME_LABEL, Document, IdentityProvider, PolicySet, Problem};
use countersign_store::{
    Cluster, ClusterId, DocumentsVersion, FleetRows, Stamp, Store, StoredPreview, Token, TokenHash, in_time,
};
use countersign_workload::Labels;
use tokio::sync::{Mutex, Notify, watch};

pub use documents::{Documents, Owned, read_stored, updated};

use crate::metrics::Metrics;

/// Changes arrive by notification; polling covers those that are lost, as behind PgBouncer.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A connection that has gone silent must not hold up every later refresh.
const QUERY_TIME: Duration = Duration::from_secs(10);

pub struct Fleet {
    store: Store,
    metrics: Metrics,
    current: watch::Sender<Arc<Snapshot>>,
    /// Held while refreshing, so that an older snapshot cannot overtake a newer one.
    refreshing: Mutex<()>,
}

pub struct Snapshot {
    pub stamp: Stamp,
    pub revision: i64,
    pub documents_version: DocumentsVersion,
    /// These two are those of the last snapshot unless a document has changed.
    pub stored: Arc<Documents>,
    pub policies: Arc<PolicySet>,
    pub clusters: HashMap<ClusterId, Cluster>,
    tokens: HashMap<TokenHash, Arc<Token>>,
    pub previews: Vec<Arc<OpenPreview>>,
}

/// A change that is being tried on clusters' objects.
pub struct OpenPreview {
    pub id: String,
    /// These are the CEL policies as they would be.
    pub policies: PolicySet,
    /// The clusters that are asked, by name, with the labels that they would have.
    pub clusters: BTreeMap<String, Labels>,
    pub ends_at: jiff::Timestamp,
}

impl Fleet {
    pub async fn load(store: Store, metrics: Metrics) -> anyhow::Result<Self> {
        let snapshot = Snapshot::load(&store, None).await?;
        metrics.revision(snapshot.revision);
        Ok(Self {
            store,
            metrics,
            current: watch::Sender::new(Arc::new(snapshot)),
            refreshing: Mutex::default(),
        })
    }

    pub fn now(&self) -> Arc<Snapshot> {
        Arc::clone(&self.current.borrow())
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.current.subscribe()
    }

    /// Call after a change, so that it holds on this replica by the time the caller hears of it.
    pub async fn catch_up(&self) {
        if let Err(error) = self.refresh().await {
            tracing::warn!("a change is stored but not loaded yet: {error:#}");
        }
    }

    /// Whether this copy is no older than `revision`, or else is all that the database has, as after a restore.
    pub async fn has_reached(&self, revision: i64) -> bool {
        const LOAD_TIME: Duration = Duration::from_secs(1);
        self.now().revision >= revision
            || matches!(tokio::time::timeout(LOAD_TIME, self.refresh()).await, Ok(Ok(())))
    }

    /// Keeps the copy current. While Postgres is away the last one stays in use.
    pub async fn follow(&self) {
        let changed = Notify::new();
        let poll = async {
            let mut healthy = true;
            loop {
                let result = self.refresh().await;
                match &result {
                    Err(error) if healthy => {
                        tracing::warn!("deciding from revision {}: {error:#}", self.now().revision)
                    }
                    Ok(()) if !healthy => tracing::info!("following the database again"),
                    _ => {}
                }
                healthy = result.is_ok();
                tokio::time::timeout(POLL_INTERVAL, changed.notified()).await.ok();
            }
        };
        let listen = async {
            loop {
                if let Ok(Some(mut changes)) = in_time(self.store.changes()).await {
                    while changes.next().await {
                        changed.notify_one();
                    }
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::join!(poll, listen);
    }

    async fn refresh(&self) -> anyhow::Result<()> {
        let _only_one = self.refreshing.lock().await;
        if answered(self.store.stamp()).await? != self.now().stamp {
            let snapshot = Snapshot::load(&self.store, Some(self.now())).await?;
            self.metrics.revision(snapshot.revision);
            self.current.send_replace(Arc::new(snapshot));
        }
        Ok(())
    }
}

impl Snapshot {
    pub fn documents(&self) -> impl Iterator<Item = &Document> + Clone {
        self.stored.values().map(|owned| owned.document.as_ref())
    }

    /// None if it is unknown or has run out.
    pub fn token(&self, hash: TokenHash) -> Option<&Arc<Token>> {
        self.tokens
            .get(&hash)
            .filter(|token| token.expires.is_none_or(|expires| jiff::Timestamp::now() < expires))
    }

    pub fn live_tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.keys().filter_map(|hash| self.token(*hash)).map(Arc::as_ref)
    }

    pub fn identity_provider(&self, name: &str) -> Option<&Arc<IdentityProvider>> {
        self.policies.identity_providers().iter().find(|provider| provider.name == name)
    }

    pub fn cluster_named(&self, name: &str) -> Option<&Cluster> {
        self.clusters.values().find(|cluster| cluster.name == name)
    }

    /// Lists the previews that ask a cluster, each with the labels that the cluster would have.
    pub fn previews_for(&self, cluster: &Cluster) -> impl Iterator<Item = (&OpenPreview, &Labels)> {
        let open = self.previews.iter().filter(|preview| jiff::Timestamp::now() < preview.ends_at);
        open.filter_map(|preview| Some((preview.as_ref(), preview.clusters.get(&cluster.name)?)))
    }

    /// The policies as they would be with one document added or replaced.
    pub fn policies_with(&self, changed: &Document) -> Result<PolicySet, Vec<Problem>> {
        let others = self.documents().filter(|other| other.id() != changed.id());
        tokio::task::block_in_place(|| PolicySet::new(others.chain([changed])))
    }

    /// Reads only the documents that have changed since `last`.
    async fn load(store: &Store, last: Option<Arc<Self>>) -> anyhow::Result<Self> {
        let known = last.as_ref().map(|last| last.documents_version).unwrap_or_default();
        let FleetRows { stamp, documents: update, clusters, tokens, previews } =
            answered(store.fleet(known)).await?;
        tokio::task::spawn_blocking(move || {
            let known = last.as_ref().map(|last| Arc::clone(&last.stored)).unwrap_or_default();
            let stored = updated(&known, &update)?;
            let policies = match last.filter(|last| Arc::ptr_eq(&last.stored, &stored)) {
                Some(last) => Arc::clone(&last.policies),
                None => {
                    let all = stored.values().map(|owned| owned.document.as_ref());
                    Arc::new(PolicySet::new(all).map_err(documents::unreadable)?)
                }
            };
            Ok(Self {
                stamp,
                revision: update.version.revision,
                documents_version: update.version,
                stored,
                policies,
                clusters: clusters
                    .into_iter()
                    .map(|cluster| (cluster.id, with_name_label(cluster)))
                    .collect(),
                tokens: tokens.into_iter().map(|token| (token.hash, Arc::new(token))).collect(),
                previews: previews.into_iter().filter_map(read_preview).collect(),
            })
        })
        .await?
    }
}

/// Only the database is timed. Reading very many documents takes as long as it takes.
async fn answered<T>(query: impl Future<Output = countersign_store::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(QUERY_TIME, query).await.context("the database did not answer")??)
}

/// None for one that only a newer version can read. Its author then hears that the preview did not finish.
fn read_preview(
    StoredPreview { id, documents, clusters, ends_at }: StoredPreview,
) -> Option<Arc<OpenPreview>> {
    let documents = documents.iter().map(Document::from_body).collect::<Result<Vec<_>, _>>().ok()?;
    let policies = PolicySet::new(&documents).ok()?;
    Some(Arc::new(OpenPreview { id, policies, clusters, ends_at }))
}

pub fn with_name_label(mut cluster: Cluster) -> Cluster {
    cluster.labels.insert(CLUSTER_NAME_LABEL.to_owned(), cluster.name.clone());
    cluster
}
