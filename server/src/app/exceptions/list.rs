//! `exceptions`: each with what it covers, whose it is, and who relies on it now.

use std::collections::{BTreeSet, HashMap};

use countersign_decision::{Exception, WorkloadName};
use countersign_policy::Document;
use countersign_store::{ExceptionUse, Filter, PastException};
use countersign_workload::wildcard_match;

use super::holders::Holders;
use super::share::{NOT_SHOWN, Share, Shares};
use crate::app::view::Visible;
use crate::app::{Result, View};
use crate::fleet::Snapshot;

pub struct ListedException {
    pub usage: ExceptionUse,
    pub scope: String,
    pub holders: Holders,
    share: Share,
}

/// One version of an Exception that is in force no longer.
pub struct EndedException {
    pub name: String,
    pub policy: String,
    pub scope: String,
    pub version: PastException,
}

impl View<'_> {
    /// The soonest to expire comes first. The filter also narrows each one's workloads.
    pub async fn exceptions(&self, filter: &Filter) -> Result<Vec<ListedException>> {
        self.fleet.catch_up().await;
        self.require_cluster(filter).await?;
        let snapshot = self.fleet.now();
        let exceptions =
            snapshot.policies.all_exceptions().filter(|exception| may_match(&snapshot, exception, filter));
        let exceptions: HashMap<&str, &Exception> =
            exceptions.map(|exception| (exception.name.as_str(), exception)).collect();
        if exceptions.is_empty() {
            return Ok(Vec::new());
        }

        let mut holders = self.app.named_by(&snapshot, exceptions.values().copied().collect()).await?;
        self.app.add_reliance(&mut holders, &self.narrow(filter)).await?;
        if self.teams().is_some() {
            // That others rely on one decides how much of it is shown.
            self.app.add_relying_teams(&mut holders, &Vec::from_iter(exceptions.keys().copied())).await?;
        }
        let shares = Shares::of(self, &snapshot).await?;
        let uses = match self.teams() {
            None => self.store.exceptions().await?,
            Some(teams) => self.store.team_exception_uses(teams).await?,
        };

        let mut listed = Vec::new();
        for mut usage in uses {
            let Some(exception) = exceptions.get(usage.name.as_str()) else { continue };
            let mut holders = holders.remove(&usage.name).unwrap_or_default();
            let share = shares.in_exception(exception, &holders.teams);
            let Some(scope) = shown_scope(exception, share, &mut usage.reason) else { continue };
            holders.teams.retain(|team| self.sees_team(team));
            if is_of_any(&holders.teams, filter) {
                listed.push(ListedException { usage, scope, holders, share });
            }
        }
        Ok(listed)
    }

    /// The last to end comes first.
    pub async fn past_exceptions(&self, filter: &Filter) -> Result<Vec<EndedException>> {
        self.require_past_cluster(filter.cluster.as_deref()).await?;
        let snapshot = self.fleet.now();
        let versions = self.store.past_exceptions().await?;
        let read = |version: PastException| {
            let exception = Document::from_body(&version.body).ok()?.exception()?.clone();
            may_match(&snapshot, &exception, filter).then_some((exception, version))
        };
        let versions: Vec<_> =
            tokio::task::block_in_place(|| versions.into_iter().filter_map(read).collect());
        let mut named = HashMap::new();
        if self.teams().is_some() {
            named = self
                .app
                .named_by(&snapshot, versions.iter().map(|(exception, _)| exception).collect())
                .await?;
        }

        let shares = Shares::of(self, &snapshot).await?;
        let mut ended = Vec::new();
        for (exception, mut version) in versions {
            let mut teams = BTreeSet::from_iter(version.teams.iter().cloned());
            teams.extend(named.get(&exception.name).into_iter().flat_map(|holders| holders.teams.clone()));
            let share = shares.in_exception(&exception, &teams);
            let Some(scope) = shown_scope(&exception, share, &mut version.reason) else { continue };
            version.teams.retain(|team| self.sees_team(team));
            if is_of_any(&version.teams, filter) {
                ended.push(EndedException { name: exception.name, policy: exception.policy, scope, version });
            }
        }
        Ok(ended)
    }

    /// Lists the exceptions in view, without the work of finding their holders where that can be spared.
    pub(in crate::app) async fn exception_uses(&self) -> Result<Vec<ExceptionUse>> {
        if self.teams().is_none() {
            return Ok(self.store.exceptions().await?);
        }
        Ok(self.exceptions(&Filter::default()).await?.into_iter().map(|listed| listed.usage).collect())
    }

    /// Names the exceptions that may be seen whole.
    pub(in crate::app) async fn own_exceptions(&self) -> Result<Visible> {
        if self.teams().is_none() {
            return Ok(Visible::All);
        }
        let listed = self.exceptions(&Filter::default()).await?.into_iter();
        Ok(Visible::Only(
            listed.filter(|listed| listed.share == Share::Whole).map(|listed| listed.usage.name).collect(),
        ))
    }
}

/// Returns the scope as it may be shown, and hides the reason with it. None if nothing may be shown.
fn shown_scope(exception: &Exception, share: Share, reason: &mut String) -> Option<String> {
    match share {
        Share::Nothing => None,
        Share::Part => {
            NOT_SHOWN.clone_into(reason);
            Some(NOT_SHOWN.to_owned())
        }
        Share::Whole => Some(describe(exception)),
    }
}

fn is_of_any<'a>(teams: impl IntoIterator<Item = &'a String>, filter: &Filter) -> bool {
    filter.teams.is_none() || teams.into_iter().any(|team| filter.has_team(team))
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
pub(super) fn describe(Exception { clusters, cluster_selector, scope, .. }: &Exception) -> String {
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
