//! The fleet as one principal may see it. Every use case that reads is a method of [`View`], and asks here
//! what it may show.

use std::collections::BTreeSet;

use countersign_decision::Reason;
use countersign_proto::v1::{Explanation, Finding};
use countersign_store::{Cluster, Filter, Store};
use tokio::sync::OnceCell;

use super::access::{Principal, Right};
use super::{App, Error, Result};
use crate::fleet::{Fleet, Snapshot};

pub struct View<'a> {
    pub(super) app: &'a App,
    pub(super) store: &'a Store,
    pub(super) fleet: &'a Fleet,
    /// None for the whole fleet.
    teams: Option<Vec<String>>,
    /// One page asks for these several times.
    team_clusters: OnceCell<BTreeSet<String>>,
}

/// Names that a principal may see.
pub(super) enum Visible {
    All,
    Only(BTreeSet<String>),
}

impl App {
    pub fn view(&self, principal: &Principal) -> Result<View<'_>> {
        principal.require(Right::View)?;
        let teams = (!principal.teams.is_empty()).then(|| principal.teams.iter().cloned().collect());
        Ok(View { teams, ..self.whole_view() })
    }

    /// This is for the service's own use.
    pub(super) fn whole_view(&self) -> View<'_> {
        View {
            app: self,
            store: &self.store,
            fleet: &self.fleet,
            teams: None,
            team_clusters: OnceCell::new(),
        }
    }
}

impl View<'_> {
    /// None for the whole fleet.
    pub(super) fn teams(&self) -> Option<&[String]> {
        self.teams.as_deref()
    }

    pub(super) fn sees_team(&self, team: &str) -> bool {
        self.teams().is_none_or(|teams| teams.iter().any(|own| own == team))
    }

    /// This is for what cannot be divided by team.
    pub(super) fn require_whole_fleet(&self) -> Result<()> {
        if self.teams.is_none() { Ok(()) } else { Err(Error::OnlyOwnTeams) }
    }

    /// Another team's name then finds what a name that nobody has would find.
    pub(super) fn narrow(&self, filter: &Filter) -> Filter {
        let Some(own) = self.teams() else { return filter.clone() };
        let teams = own.iter().filter(|team| filter.has_team(team)).cloned().collect();
        Filter { teams: Some(teams), ..filter.clone() }
    }

    /// A team sees the policies that judge one of its workloads, or have warned of or denied one.
    pub(super) async fn policies(&self) -> Result<Visible> {
        let Some(teams) = self.teams() else { return Ok(Visible::All) };
        Ok(Visible::Only(self.store.team_policy_names(teams).await?.into_iter().collect()))
    }

    /// Whether there is such a policy, and it may be seen.
    pub(super) async fn has_policy(&self, name: &str) -> Result<bool> {
        let visible = self.policies().await?;
        Ok(visible.has(name) && self.fleet.now().policies.is_scanned(name).is_some())
    }

    /// A cluster that is out of sight is answered for as one that does not exist.
    pub(super) async fn cluster<'a>(&self, snapshot: &'a Snapshot, name: &str) -> Result<&'a Cluster> {
        let visible = self.clusters().await?;
        snapshot
            .cluster_named(name)
            .filter(|_| visible.has(name))
            .ok_or_else(|| Error::NoCluster(name.to_owned()))
    }

    /// A team sees the clusters in which it has a namespace, or has had a workload.
    pub(super) async fn clusters(&self) -> Result<Visible> {
        let Some(teams) = self.teams() else { return Ok(Visible::All) };
        let find = || async {
            let mut names = BTreeSet::from_iter(self.store.team_clusters(teams).await?);
            let snapshot = self.fleet.now();
            names.extend(self.own_namespaces(&snapshot).await?.iter().map(|own| own.cluster.name.clone()));
            Result::Ok(names)
        };
        Ok(Visible::Only(self.team_clusters.get_or_try_init(find).await?.clone()))
    }
}

impl Visible {
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }

    /// Takes out the names and words of all other policies. What they would lead to stays.
    pub fn hide_other_policies(&self, explanation: &mut Explanation) {
        explanation.policies.retain(|policy| self.has(&policy.name));
        for finding in std::mem::take(&mut explanation.findings) {
            if finding.policy.is_empty() || self.has(&finding.policy) {
                explanation.findings.push(finding);
                continue;
            }
            let Finding { image, reason, outcome, .. } = finding;
            let cause = Reason::from_code(&reason).cause();
            let message = format!("{cause}, by a policy that has not judged a workload of your team yet");
            let nameless = Finding { image, reason, outcome, message, ..Finding::default() };
            if !explanation.findings.contains(&nameless) {
                explanation.findings.push(nameless);
            }
        }
    }
}
