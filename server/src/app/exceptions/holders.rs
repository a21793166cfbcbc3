//! Whose an exception is: the teams whose workloads it names, and those that rely on it.

use std::collections::{BTreeSet, HashMap};

use countersign_decision::{Exception, WorkloadName};
use countersign_store::{Filter, WorkloadSearch};

use crate::app::{App, Result};
use crate::fleet::Snapshot;

const PAGE_LENGTH: u32 = 2000;

#[derive(Default)]
pub struct Holders {
    /// These are the teams of the workloads that it names, or that rely on it.
    pub teams: BTreeSet<String>,
    /// These rely on it now, each as CLUSTER/NAMESPACE/KIND/NAME.
    pub workloads: BTreeSet<String>,
}

impl App {
    /// Returns each exception with its holders' teams, and with those whose namespaces it names. One that
    /// is nobody's has one team with no name.
    pub(in crate::app) async fn teams_of_exceptions<'a>(
        &self,
        snapshot: &Snapshot,
        exceptions: Vec<&'a Exception>,
    ) -> Result<Vec<(&'a Exception, BTreeSet<String>)>> {
        if exceptions.is_empty() {
            return Ok(Vec::new());
        }
        let mut holders = self.named_by(snapshot, exceptions.clone()).await?;
        self.add_relying_teams(&mut holders, &Vec::from_iter(exceptions.iter().map(|one| one.name.as_str())))
            .await?;
        let names =
            BTreeSet::from_iter(exceptions.iter().flat_map(|exception| exception.scope.namespaces.clone()));
        let namespaces = self.namespaces_named(snapshot, &Vec::from_iter(names)).await?;

        let with_teams = |exception: &'a Exception| {
            let mut teams = holders.remove(&exception.name).unwrap_or_default().teams;
            let covered = namespaces.iter().filter(|namespace| namespace.is_named_by(exception));
            teams.extend(covered.filter_map(|namespace| namespace.team.clone()));
            if teams.is_empty() {
                teams.insert(String::new());
            }
            (exception, teams)
        };
        Ok(exceptions.into_iter().map(with_teams).collect())
    }

    pub(super) async fn add_relying_teams(
        &self,
        holders: &mut HashMap<String, Holders>,
        names: &[&str],
    ) -> Result<()> {
        for (exception, team) in self.store.relying_teams(names).await? {
            holders.entry(exception).or_default().teams.insert(team);
        }
        Ok(())
    }

    /// Adds the workloads that rely on each exception now, among those that the filter lets through.
    pub(super) async fn add_reliance(
        &self,
        holders: &mut HashMap<String, Holders>,
        filter: &Filter,
    ) -> Result<()> {
        for finding in self.store.findings(filter, "excepted", None).await? {
            let holders = holders.entry(finding.exception).or_default();
            holders.teams.insert(finding.team);
            holders
                .workloads
                .insert([finding.cluster, finding.namespace, finding.kind, finding.name].join("/"));
        }
        Ok(())
    }

    /// Finds the teams of the workloads that exceptions name. One that has expired is still its team's.
    pub(super) async fn named_by(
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
