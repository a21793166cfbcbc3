//! What is known of a cluster's namespaces, and whose they are.

use countersign_decision::Exception;
use countersign_proto::v1::InventoryItem;
use countersign_store::{Cluster, ClusterId, FoundNamespace, NamespaceSearch, ReportedNamespace};
use countersign_workload::Labels;
use prost::Message as _;

use super::{App, Result, View};
use crate::fleet::Snapshot;
use crate::wire::storable;

/// Every cluster has this namespace.
pub(super) const DEFAULT_NAMESPACE: &str = "default";

pub(super) struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
    pub labels: Labels,
    /// The shim or the service runs there.
    pub is_exempt: bool,
    /// This is what its own label says. A workload's label gives no right, since any tenant can write it.
    pub team: Option<String>,
}

/// What a principal is told of a namespace that it names.
pub(super) enum Sight<'a> {
    Known(Namespace<'a>),
    /// The cluster has not reported it.
    Unreported,
    /// It is not the team's, and whether it exists is not told.
    Closed,
}

impl App {
    /// Finds the namespaces with these names in every cluster.
    pub(super) async fn namespaces_named<'a>(
        &self,
        snapshot: &'a Snapshot,
        names: &[String],
    ) -> Result<Vec<Namespace<'a>>> {
        let clusters: Vec<ClusterId> = snapshot.clusters.keys().copied().collect();
        self.find_namespaces(
            snapshot,
            &NamespaceSearch { clusters: &clusters, names: Some(names), teams: None },
        )
        .await
    }

    async fn find_namespaces<'a>(
        &self,
        snapshot: &'a Snapshot,
        search: &NamespaceSearch<'_>,
    ) -> Result<Vec<Namespace<'a>>> {
        let found = self.store.namespaces(search).await?;
        Ok(found.into_iter().filter_map(|found| Namespace::read(snapshot, found)).collect())
    }
}

impl View<'_> {
    /// Lists those whose label names one of the view's teams. A view of the whole fleet has none.
    pub(super) async fn own_namespaces<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<Namespace<'a>>> {
        let Some(teams) = self.teams() else { return Ok(Vec::new()) };
        let clusters: Vec<ClusterId> = snapshot.clusters.keys().copied().collect();
        let search = NamespaceSearch { clusters: &clusters, names: None, teams: Some(teams) };
        let mut found = self.app.find_namespaces(snapshot, &search).await?;
        found.retain(|namespace| self.owns(namespace));
        Ok(found)
    }

    /// A team may ask about its own namespaces, those in which it has a workload, and `default` unless that
    /// is another's.
    pub(super) async fn namespace<'a>(
        &self,
        snapshot: &'a Snapshot,
        cluster: &Cluster,
        name: &str,
    ) -> Result<Sight<'a>> {
        let names = [storable(name)];
        let search = NamespaceSearch { clusters: &[cluster.id], names: Some(&names), teams: None };
        let found = self.app.find_namespaces(snapshot, &search).await?.pop();
        let Some(teams) = self.teams() else { return Ok(found.map_or(Sight::Unreported, Sight::Known)) };
        let Some(namespace) = found else { return Ok(Sight::Closed) };
        let is_common = namespace.name == DEFAULT_NAMESPACE && namespace.team.is_none();
        if is_common
            || self.owns(&namespace)
            || self.store.has_workload_of(teams, cluster.id, &namespace.name).await?
        {
            return Ok(Sight::Known(namespace));
        }
        Ok(Sight::Closed)
    }

    pub(super) fn owns(&self, namespace: &Namespace<'_>) -> bool {
        namespace.team.as_ref().is_some_and(|team| self.sees_team(team))
    }
}

impl<'a> Namespace<'a> {
    /// A pattern that matches it does not name it.
    pub fn is_named_by(&self, exception: &Exception) -> bool {
        exception.scope.namespaces.contains(&self.name)
            && exception.is_for_cluster(&self.cluster.name, &self.cluster.labels)
    }

    fn read(snapshot: &'a Snapshot, found: FoundNamespace) -> Option<Self> {
        let (cluster, ReportedNamespace { name, labels, is_exempt }) = match found {
            FoundNamespace::Reported(cluster, namespace) => (cluster, namespace),
            FoundNamespace::InWorkload(cluster, body) => {
                let item = InventoryItem::decode(body.as_slice()).ok()?;
                let name = item.id?.namespace;
                (cluster, ReportedNamespace { name, labels: item.namespace_labels, is_exempt: item.exempt })
            }
        };
        let cluster = snapshot.clusters.get(&cluster)?;
        let team_label = &snapshot.policies.settings(&cluster.labels).team_label;
        let team = labels.get(team_label).filter(|team| !team.is_empty()).cloned();
        Some(Self { cluster, name, labels, is_exempt, team })
    }
}

/// Says what a team's answer about a namespace that is closed to it rests on.
pub(super) fn closed_note(namespace: &str) -> String {
    format!(
        "the cluster has no namespace {namespace} that is your team's, so it is judged with no exception, and as strictly as any"
    )
}
