//! Findings and the overview, for the commands and the web page alike.

use countersign_decision::is_end_told;
use countersign_store::{
    Adoption, ClusterId, Counts, ExceptionUse, Filter, ImageToSign, OpenFinding, PolicyQuiet, Readiness,
    State,
};
use jiff::Timestamp;

use super::{App, Error, Result};
use crate::wire::storable;

/// Adoption can be broken down by any of these. The first is the default.
pub const DIMENSIONS: [&str; 5] = ["cluster", "fleet", "namespace", "team", "policy"];
/// Findings can be listed in any of these states. The first is the default.
pub const FINDING_STATES: [&str; 5] = ["failing", "excepted", "unknown", "passing", "uncovered"];
const TREND_DAYS: i32 = 90;

/// How far the fleet has come, and where to work next.
pub struct Overview {
    pub fleet: Counts,
    pub awaiting_scan: i64,
    pub clusters: Vec<Adoption>,
    pub teams: Vec<Adoption>,
    /// The trend has a row for each day, up to today.
    pub trend: Vec<Adoption>,
    pub readiness: Vec<Readiness>,
    pub quiet: Vec<PolicyQuiet>,
    pub images: Vec<ImageToSign>,
    pub exceptions: Vec<ExceptionUse>,
}

/// Makes a filter of what a user typed. A part that is empty matches everything.
pub fn filter(cluster: &str, namespace: &str, team: &str, policy: &str) -> Filter {
    let part = |text: &str| Some(storable(text)).filter(|text| !text.is_empty());
    Filter { cluster: part(cluster), namespace: part(namespace), team: part(team), policy: part(policy) }
}

impl App {
    /// Fails if the filter names a cluster that the fleet does not have.
    pub fn require_cluster(&self, filter: &Filter) -> Result<()> {
        if let Some(name) = &filter.cluster
            && self.fleet.now().cluster_named(name).is_none()
        {
            return Err(Error::NoCluster(name.clone()));
        }
        Ok(())
    }

    /// Fails if the fleet has never had a cluster of this name.
    pub(super) async fn require_past_cluster(&self, name: Option<&str>) -> Result<()> {
        match name {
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
        Ok(match state {
            "passing" => self.store.workloads_in_state(filter, State::Passing, limit).await?,
            "uncovered" => self.store.workloads_in_state(filter, State::Uncovered, limit).await?,
            _ => self.store.findings(filter, state, limit).await?,
        })
    }

    /// Says which of a filter's values nothing in the fleet has, so that a slip does not read as "nothing fails".
    pub async fn check_filter(&self, filter: &Filter) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (dimension, value) in [("namespace", &filter.namespace), ("team", &filter.team)] {
            if let Some(name) = value
                && !self.store.has_place(dimension, name).await?
            {
                warnings.push(format!(
                    "no workload has the {dimension} {name:?}; see `countersign adoption --by {dimension}`"
                ));
            }
        }
        if let Some(policy) = &filter.policy
            && self.fleet.now().policies.is_scanned(policy).is_none()
        {
            warnings.push(Error::NoPolicy(policy.clone()).to_string());
        }
        Ok(warnings)
    }

    /// Lists what fails in one cluster, for its shim. `with_deadlines` adds what is excepted, if the team is to
    /// be told that this ends.
    pub async fn own_findings(&self, cluster: ClusterId, with_deadlines: bool) -> Result<Vec<OpenFinding>> {
        let snapshot = self.fleet.now();
        let cluster = snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?;
        let filter = Filter { cluster: Some(cluster.name.clone()), ..Filter::default() };
        let mut findings = self.findings(&filter, "failing", None).await?;
        if with_deadlines && snapshot.policies.all_exceptions().next().is_some() {
            let is_told = |finding: &OpenFinding| {
                finding
                    .exception_ends
                    .is_some_and(|end| is_end_told(&finding.exception, end, Timestamp::now()))
            };
            findings.extend(self.findings(&filter, "excepted", None).await?.into_iter().filter(is_told));
            // The shim makes a report of each run of one namespace.
            findings.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        }
        Ok(findings)
    }

    /// Returns how many workloads there are, and how many of them await a scan.
    pub async fn scan_progress(&self) -> Result<(i64, i64)> {
        Ok(self.store.scan_progress().await?)
    }

    /// `most_images` limits the list of images to sign.
    pub async fn overview(&self, most_images: u32) -> Result<Overview> {
        let store = &self.store;
        let (clusters, teams, readiness) =
            tokio::try_join!(store.adoption("cluster"), store.adoption("team"), store.readiness(None))?;
        let (mut trend, images, exceptions, quiet) = tokio::try_join!(
            store.trend(TREND_DAYS),
            store.images_to_sign(most_images),
            store.exceptions(),
            store.quiet_days()
        )?;
        let ((_, awaiting_scan), fleet) = tokio::try_join!(store.scan_progress(), store.adoption("fleet"))?;
        let fleet = fleet.into_iter().next().map(|fleet| fleet.counts).unwrap_or_default();

        // Today's history lags by minutes, and the trend should agree with the other figures.
        let today = Timestamp::now().strftime("%F").to_string();
        trend.retain(|day| day.name != today);
        trend.push(Adoption { name: today, counts: fleet.clone() });
        Ok(Overview { fleet, awaiting_scan, clusters, teams, trend, readiness, quiet, images, exceptions })
    }
}
