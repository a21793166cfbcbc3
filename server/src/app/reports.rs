//! Findings, and the filters that narrow them.

use countersign_decision::is_end_told;
use countersign_store::{ClusterId, Filter, OpenFinding, State};
use jiff::Timestamp;

use super::{App, Error, Result, View};
use crate::wire::storable;

/// Adoption can be broken down by any of these. The first is the default.
pub const DIMENSIONS: [&str; 5] = ["cluster", "fleet", "namespace", "team", "policy"];
/// Findings can be listed in any of these states. The first is the default.
pub const FINDING_STATES: [&str; 5] = ["failing", "excepted", "unknown", "passing", "uncovered"];

/// Makes a filter of what a user typed. A part that is empty matches everything.
pub fn filter(cluster: &str, namespace: &str, team: &str, policy: &str) -> Filter {
    let part = |text: &str| Some(storable(text)).filter(|text| !text.is_empty());
    let teams = part(team).map(|team| vec![team]);
    Filter { cluster: part(cluster), namespace: part(namespace), teams, policy: part(policy) }
}

impl View<'_> {
    /// Fails if the filter names a cluster that is not in view.
    pub async fn require_cluster(&self, filter: &Filter) -> Result<()> {
        if let Some(name) = &filter.cluster {
            self.cluster(&self.fleet.now(), name).await?;
        }
        Ok(())
    }

    /// Fails if no cluster of this name has ever been in view. A team's past is not searched, so for a team
    /// any name will do.
    pub(super) async fn require_past_cluster(&self, name: Option<&str>) -> Result<()> {
        match name.filter(|_| self.teams().is_none()) {
            Some(name) if !self.store.has_had_cluster(name).await? => Err(Error::NoCluster(name.to_owned())),
            _ => Ok(()),
        }
    }

    pub async fn findings(
        &self,
        filter: &Filter,
        state: &str,
        limit: Option<u32>,
    ) -> Result<Vec<OpenFinding>> {
        let filter = &self.narrow(filter);
        Ok(match state {
            "passing" => self.store.workloads_in_state(filter, State::Passing, limit).await?,
            "uncovered" => self.store.workloads_in_state(filter, State::Uncovered, limit).await?,
            _ => self.store.findings(filter, state, limit).await?,
        })
    }

    /// Says which of a filter's values nothing in view has, so that a slip does not read as "nothing fails".
    pub async fn check_filter(&self, filter: &Filter) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let namespaces = filter.namespace.iter().map(|name| ("namespace", name));
        let teams = filter.teams.iter().flatten().map(|name| ("team", name));
        for (dimension, name) in Vec::from_iter(namespaces.chain(teams)) {
            if !self.has_place(dimension, name).await? {
                let whose = if self.teams().is_some() { " of yours" } else { "" };
                warnings.push(format!(
                    "no workload{whose} has the {dimension} {name:?}; see `countersign adoption --by {dimension}`"
                ));
            }
        }
        if let Some(policy) = &filter.policy
            && !self.has_policy(policy).await?
        {
            warnings.push(Error::NoPolicy(policy.clone()).to_string());
        }
        Ok(warnings)
    }

    /// Returns how many workloads there are, and how many of them await a scan.
    pub async fn scan_progress(&self) -> Result<(i64, i64)> {
        Ok(match self.teams() {
            None => self.store.scan_progress().await?,
            Some(teams) => self.store.team_scan_progress(teams).await?,
        })
    }

    async fn has_place(&self, dimension: &str, name: &str) -> Result<bool> {
        Ok(match self.teams() {
            None => self.store.has_place(dimension, name).await?,
            Some(_) => self.counts_by(dimension).await?.iter().any(|row| row.name == name),
        })
    }
}

impl App {
    /// Lists what fails in one cluster, for its shim. `with_deadlines` adds what is excepted, if the team is to
    /// be told that this ends.
    pub async fn own_findings(&self, cluster: ClusterId, with_deadlines: bool) -> Result<Vec<OpenFinding>> {
        let snapshot = self.fleet.now();
        let cluster = snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?;
        let filter = Filter { cluster: Some(cluster.name.clone()), ..Filter::default() };
        let in_state = |state| self.load.in_background(self.store.findings(&filter, state, None));
        let mut findings = in_state("failing").await?;
        if with_deadlines && snapshot.policies.all_exceptions().next().is_some() {
            let is_told = |finding: &OpenFinding| {
                finding
                    .exception_ends
                    .is_some_and(|end| is_end_told(&finding.exception, end, Timestamp::now()))
            };
            findings.extend(in_state("excepted").await?.into_iter().filter(is_told));
            // The shim makes a report of each run of one namespace.
            findings.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        }
        Ok(findings)
    }
}
