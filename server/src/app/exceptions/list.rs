//! `exceptions`: each with what it covers, whose it is, and who relies on it now.

use std::collections::{BTreeSet, HashMap};

use countersign_decision::{Exception, WorkloadName};
use countersign_policy::Document;
use countersign_store::{ExceptionUse, Filter, PastException, WorkloadSearch};
use countersign_workload::wildcard_match;

use crate::app::{App, Result};
use crate::fleet::Snapshot;

const PAGE_LENGTH: u32 = 2000;

pub struct ListedException {
    pub usage: ExceptionUse,
    pub scope: String,
    pub holders: Holders,
}

/// One version of an Exception that is in force no longer.
pub struct EndedException {
    pub name: String,
    pub policy: String,
    pub scope: String,
    pub version: PastException,
}

#[derive(Default)]
pub struct Holders {
    /// These are the teams of the workloads that it names, or that rely on it.
    pub teams: BTreeSet<String>,
    /// These rely on it now, each as CLUSTER/NAMESPACE/KIND/NAME.
    pub workloads: BTreeSet<String>,
}

impl App {
    /// The soonest to expire comes first. The filter also narrows each one's workloads.
    pub async fn exceptions(&self, filter: &Filter) -> Result<Vec<ListedException>> {
        self.fleet.catch_up().await;
        self.require_cluster(filter)?;
        let snapshot = self.fleet.now();
        let exceptions =
            snapshot.policies.all_exceptions().filter(|exception| may_match(&snapshot, exception, filter));
        let exceptions: HashMap<&str, &Exception> =
            exceptions.map(|exception| (exception.name.as_str(), exception)).collect();

        let mut holders = self.named_by(&snapshot, exceptions.values().copied().collect()).await?;
        for finding in self.store.findings(filter, "excepted", None).await? {
            let holders = holders.entry(finding.exception).or_default();
            holders.teams.insert(finding.team);
            holders
                .workloads
                .insert([finding.cluster, finding.namespace, finding.kind, finding.name].join("/"));
        }

        let mut listed = Vec::new();
        for usage in self.store.exceptions().await? {
            let Some(exception) = exceptions.get(usage.name.as_str()) else { continue };
            let holders = holders.remove(&usage.name).unwrap_or_default();
            if filter.team.as_ref().is_none_or(|team| holders.teams.contains(team)) {
                listed.push(ListedException { usage, scope: describe(exception), holders });
            }
        }
        Ok(listed)
    }

    /// The last to end comes first.
    pub async fn past_exceptions(&self, filter: &Filter) -> Result<Vec<EndedException>> {
        self.require_past_cluster(filter.cluster.as_deref()).await?;
        let snapshot = self.fleet.now();
        let ended = |version: PastException| {
            let document = Document::from_body(&version.body).ok()?;
            let exception =
                document.exception().filter(|exception| may_match(&snapshot, exception, filter))?;
            let is_teams = filter.team.as_ref().is_none_or(|team| version.teams.contains(team));
            let (name, policy) = (exception.name.clone(), exception.policy.clone());
            is_teams.then(|| EndedException { name, policy, scope: describe(exception), version })
        };
        let versions = self.store.past_exceptions().await?;
        Ok(tokio::task::block_in_place(|| versions.into_iter().filter_map(ended).collect()))
    }

    /// Finds the teams of the workloads that exceptions name. One that has expired is still its team's.
    async fn named_by(
        &self,
        snapshot: &Snapshot,
        exceptions: Vec<&Exception>,
    ) -> Result<HashMap<String, Holders>> {
        let mut search = WorkloadSearch {
            clusters: snapshot.clusters.keys().copied().collect(),
            ..WorkloadSearch::default()
        };
        let mut by_workload = HashMap::<&WorkloadName, Vec<&Exception>>::new();
        for exception in exceptions {
            if let Some(workload) = &exception.scope.workload {
                search.add(&exception.scope);
                by_workload.entry(workload).or_default().push(exception);
            }
        }
        let mut holders = HashMap::<String, Holders>::new();
        let mut after = 0;
        while !search.finds_nothing() {
            let page = self.store.search_workloads(&search, after, PAGE_LENGTH).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            for found in page {
                let Some(cluster) = snapshot.clusters.get(&found.cluster_id) else { continue };
                let workload = WorkloadName { kind: found.key.kind, name: found.key.name };
                for exception in by_workload.get(&workload).into_iter().flatten() {
                    if exception.scope.covers_workload(&found.key.namespace, &workload)
                        && exception.is_for_cluster(&cluster.name, &cluster.labels)
                    {
                        holders.entry(exception.name.clone()).or_default().teams.insert(found.team.clone());
                    }
                }
            }
        }
        Ok(holders)
    }
}

/// Holds an exception against all of a filter but its team.
fn may_match(snapshot: &Snapshot, exception: &Exception, filter: &Filter) -> bool {
    let is_for = |name: &String| match snapshot.cluster_named(name) {
        Some(cluster) => exception.is_for_cluster(name, &cluster.labels),
        // The labels of a cluster that was removed are not known.
        None => exception.clusters.is_empty() || exception.clusters.contains(name),
    };
    let patterns = &exception.scope.namespaces;
    let covers = |namespace: &String| {
        patterns.is_empty() || patterns.iter().any(|pattern| wildcard_match(pattern, namespace))
    };
    filter.policy.as_ref().is_none_or(|policy| *policy == exception.policy)
        && filter.cluster.as_ref().is_none_or(is_for)
        && filter.namespace.as_ref().is_none_or(covers)
}

/// Says what an exception covers, as `FIELD=VALUES` for each field that it has.
fn describe(Exception { clusters, cluster_selector, scope, .. }: &Exception) -> String {
    let workload = scope.workload.iter().map(|WorkloadName { kind, name }| format!("{kind}/{name}"));
    let fields = [
        ("clusters", clusters.join(",")),
        ("clusterSelector", cluster_selector.to_string()),
        ("namespaces", scope.namespaces.join(",")),
        ("workload", workload.collect()),
        ("images", Vec::from_iter(scope.images.iter().map(ToString::to_string)).join(",")),
    ];
    let given = fields.into_iter().filter(|(_, values)| !values.is_empty());
    Vec::from_iter(given.map(|(field, values)| format!("{field}={values}"))).join(" ")
}
