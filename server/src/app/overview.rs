//! How far the fleet has come, and where to work next.

use std::cmp::Reverse;

use countersign_store::{
    Adoption, ClusterReport, Counts, ExceptionUse, Filter, ImageToSign, ModeCount, Trouble, WaveStatus,
    WorkloadFilter,
};
use jiff::Timestamp;

use super::adoption::PacedAdoption;
use super::browse::MOST_COUNTED;
use super::exceptions::ListedRequest;
use super::view::Visible;
use super::{Result, View};

const TREND_DAYS: i32 = 90;
const MOST_IMAGES: u32 = 10;

pub struct Overview {
    /// None where there is nothing to count.
    pub fleet: Option<PacedAdoption>,
    /// Those that are furthest behind come first in these two.
    pub clusters: Vec<Adoption>,
    pub teams: Vec<Adoption>,
    pub policies: Vec<PolicySummary>,
    /// The trend has a row for each day that is on record, up to today.
    pub trend: Vec<Adoption>,
    pub images: Vec<ImageToSign>,
    pub attention: Attention,
}

pub struct PolicySummary {
    pub name: String,
    pub is_scanned: bool,
    /// This has each mode with the number of clusters in which it is in force.
    pub modes: Vec<ModeCount>,
    pub counts: Counts,
}

/// What needs someone now. Workloads are counted as far as a list of them would be.
pub struct Attention {
    pub denied_restarts: usize,
    pub unchecked: usize,
    pub reports: Vec<ClusterReport>,
    pub exceptions: Vec<ExceptionUse>,
    pub requests: Vec<ListedRequest>,
    pub waves: Vec<WaveStatus>,
}

impl View<'_> {
    pub async fn overview(&self) -> Result<Overview> {
        let (mut fleet, clusters, teams, policies, attention) = tokio::try_join!(
            self.adoption("fleet", ""),
            self.furthest_behind("cluster"),
            self.furthest_behind("team"),
            self.policy_summaries(),
            self.attention()
        )?;
        let (mut trend, images) = match self.teams() {
            None => tokio::try_join!(self.store.trend(TREND_DAYS), self.store.images_to_sign(MOST_IMAGES))?,
            Some(teams) => tokio::try_join!(
                self.store.team_trend(teams, TREND_DAYS),
                self.store.team_images_to_sign(teams, MOST_IMAGES)
            )?,
        };
        let fleet = fleet.pop();

        // Today's history lags by minutes, and the trend should agree with the other figures.
        let today = Timestamp::now().strftime("%F").to_string();
        trend.retain(|day| day.name != today);
        trend.extend(
            fleet.iter().map(|fleet| Adoption { name: today.clone(), counts: fleet.adoption.counts.clone() }),
        );
        Ok(Overview { fleet, clusters, teams, policies, trend, images, attention })
    }

    /// Those with the most failing workloads come first. A stale cluster hides none of its failures.
    pub async fn furthest_behind(&self, dimension: &str) -> Result<Vec<Adoption>> {
        let mut rows = self.counts_by(dimension).await?;
        rows.sort_by_key(|row| {
            Reverse((row.counts.failing, row.counts.unknown, row.counts.excepted, row.counts.stale))
        });
        Ok(rows)
    }

    /// Lists every policy in view, also one that is off or is not scanned.
    pub async fn policy_summaries(&self) -> Result<Vec<PolicySummary>> {
        let (visible, clusters, counted) =
            tokio::try_join!(self.policies(), self.clusters(), self.counts_by("policy"))?;
        let clusters = match clusters {
            Visible::All => None,
            Visible::Only(names) => Some(Vec::from_iter(names)),
        };
        let mut modes = self.store.mode_counts(clusters.as_deref()).await?;
        let snapshot = self.fleet.now();
        let ids = snapshot.stored.keys();
        let mut summaries = Vec::new();
        for id in ids.filter(|id| id.kind.is_policy() && visible.has(&id.name)) {
            summaries.push(PolicySummary {
                name: id.name.clone(),
                is_scanned: snapshot.policies.is_scanned(&id.name).unwrap_or_default(),
                modes: modes.extract_if(.., |mode| mode.policy == id.name).collect(),
                counts: counted
                    .iter()
                    .find(|row| row.name == id.name)
                    .map(|row| row.counts.clone())
                    .unwrap_or_default(),
            });
        }
        summaries.sort_by(|a, b| b.counts.failing.cmp(&a.counts.failing).then(a.name.cmp(&b.name)));
        Ok(summaries)
    }

    async fn attention(&self) -> Result<Attention> {
        let count = async |trouble| {
            let filter =
                WorkloadFilter { place: Filter::default(), only: Some(trouble), ..WorkloadFilter::default() };
            Result::Ok(
                self.workloads(&filter, MOST_COUNTED, 0, 1).await?.first().map_or(0, |first| first.matches),
            )
        };
        let (denied_restarts, unchecked, reports, exceptions, requests, waves) = tokio::try_join!(
            count(Trouble::Denied),
            count(Trouble::Unchecked),
            self.cluster_reports(),
            self.exception_uses(),
            self.waiting_requests(Some(0)),
            self.stored_waves(None)
        )?;
        Ok(Attention { denied_restarts, unchecked, reports, exceptions, requests, waves })
    }
}
