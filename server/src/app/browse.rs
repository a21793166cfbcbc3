//! Lists of workloads, and all that is known of one workload or one image.

use std::time::Duration;

use countersign_decision::WorkloadName;
use countersign_proto::v1::{self, Container};
use countersign_store::{
    ClusterReport, EventFilter, Filter, ImageFilter, ListedEvent, ListedImage, ListedWorkload, OpenFinding,
    PastRun, WorkloadFilter, WorkloadKey,
};
use countersign_workload::ImageRef;
use futures::TryStreamExt as _;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::exceptions::ListedException;
use super::explain::{Explain, Namesake};
use super::{Error, Result, View};

/// A list counts no further than this, so that it is quick in a large fleet.
pub const MOST_COUNTED: u32 = 5001;
const MOST_EVENTS: u32 = 20;
const MOST_RUNS: u32 = 50;
/// An image that is not in the cache by then is shown as one that could not be checked.
const EXPLAIN_TIME: Duration = Duration::from_secs(2);

pub struct WorkloadDetails {
    /// None for one that was denied or is gone, of which only events tell.
    pub listed: Option<ListedWorkload>,
    pub findings: Vec<OpenFinding>,
    pub running: Vec<ExplainedImage>,
    pub on_restart: Vec<ExplainedImage>,
    pub events: Vec<ListedEvent>,
    pub exceptions: Vec<ListedException>,
    /// An exception can be asked for only within a namespace of one's own.
    pub is_in_own_namespace: bool,
}

pub struct ExplainedImage {
    pub container: Container,
    pub explanation: v1::Explanation,
    /// This is its name in the list of images, if it is there.
    pub listed_as: Option<String>,
}

pub struct ImageDetails {
    /// None for one that runs no longer.
    pub listed: Option<ListedImage>,
    pub past_runs: Vec<PastRun>,
}

impl ExplainedImage {
    fn name_among(&self, listed: &[String]) -> Option<String> {
        let image = self.container.image.parse::<ImageRef>().ok()?;
        Some(format!("{}@{}", image.repository(), self.explanation.digest))
            .filter(|name| listed.contains(name))
    }
}

impl View<'_> {
    /// Looks at the first `most` that match, and returns `limit` of those from `offset` on.
    pub async fn workloads(
        &self,
        filter: &WorkloadFilter,
        most: u32,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<ListedWorkload>> {
        let filter = WorkloadFilter { place: self.narrow(&filter.place), ..filter.clone() };
        Ok(self.store.workloads(&filter, most, offset, limit).await?)
    }

    /// Finds the team that differs from `typed` only in case, unless one is spelt just so.
    pub async fn spelling_of_team(&self, typed: &str) -> Result<String> {
        let mut known = match self.teams() {
            Some(teams) => teams.to_vec(),
            None if self.store.has_place("team", typed).await? => Vec::new(),
            None => self.counts_by("team").await?.into_iter().map(|team| team.name).collect(),
        };
        known.retain(|team| team.eq_ignore_ascii_case(typed));
        Ok(if known.iter().any(|team| team == typed) {
            typed.to_owned()
        } else {
            known.pop().unwrap_or_else(|| typed.to_owned())
        })
    }

    pub async fn cluster_reports(&self) -> Result<Vec<ClusterReport>> {
        let visible = self.clusters().await?;
        let mut reports = self.store.cluster_reports().await?;
        reports.retain(|report| visible.has(&report.cluster));
        Ok(reports)
    }

    pub async fn workload(&self, cluster: &str, key: &WorkloadKey) -> Result<WorkloadDetails> {
        let place = Filter {
            cluster: Some(cluster.to_owned()),
            namespace: Some(key.namespace.clone()),
            ..Filter::default()
        };
        let named = Some((key.kind.clone(), key.name.clone()));
        let filter = WorkloadFilter { place: place.clone(), named, ..WorkloadFilter::default() };
        let (mut listed, events) =
            tokio::try_join!(self.workloads(&filter, 1, 0, 1), self.events_of(&place, key))?;
        let mut details = WorkloadDetails {
            listed: listed.pop(),
            events,
            findings: Vec::new(),
            running: Vec::new(),
            on_restart: Vec::new(),
            exceptions: Vec::new(),
            is_in_own_namespace: false,
        };
        if details.listed.is_none() {
            return if details.events.is_empty() {
                Err(Error::NothingThere("workload"))
            } else {
                Ok(details)
            };
        }

        details.is_in_own_namespace =
            self.team_and_clusters(&key.namespace, &[cluster.to_owned()]).await.is_ok();
        details.findings = self.store.findings_of(cluster, key).await?;
        if details.findings.iter().any(|finding| !finding.exception.is_empty()) {
            details.exceptions = self.exceptions(&place).await?;
            details.exceptions.retain(|listed| {
                details.findings.iter().any(|finding| finding.exception == listed.usage.name)
            });
        }
        let snapshot = self.fleet.now();
        let name = WorkloadName { kind: key.kind.clone(), name: key.name.clone() };
        let site = self.cluster(&snapshot, cluster).await?;
        if let Namesake::InView(item) = self.namesake(&snapshot, site, &key.namespace, &name).await? {
            let explain = |containers| self.explain_each(cluster, &key.namespace, &name, containers);
            (details.running, details.on_restart) =
                tokio::try_join!(explain(&item.reported.running), explain(&item.reported.on_restart))?;
            let listed = self.store.images_of(item.id).await?;
            for image in details.running.iter_mut().chain(&mut details.on_restart) {
                image.listed_as = image.name_among(&listed);
            }
        }
        Ok(details)
    }

    /// `image` is as the list of images names it.
    pub async fn image(&self, image: &str) -> Result<ImageDetails> {
        let filter = ImageFilter { image: Some(image.to_owned()), ..ImageFilter::default() };
        let listed = self.images(&filter, Some(1)).await?.pop();
        let (repository, digest) = image.split_once('@').unwrap_or_default();
        let past_runs = self.store.past_runs(repository, digest, self.teams(), MOST_RUNS).await?;
        if listed.is_none() && past_runs.is_empty() {
            return Err(Error::NothingThere("image"));
        }
        Ok(ImageDetails { listed, past_runs })
    }

    async fn events_of(&self, place: &Filter, key: &WorkloadKey) -> Result<Vec<ListedEvent>> {
        let workload = Some((key.kind.clone(), key.name.clone()));
        let filter = EventFilter { place: place.clone(), workload, ..EventFilter::default() };
        self.list_events(filter, Some(MOST_EVENTS)).await?.try_collect().await
    }

    async fn explain_each(
        &self,
        cluster: &str,
        namespace: &str,
        name: &WorkloadName,
        containers: &[Container],
    ) -> Result<Vec<ExplainedImage>> {
        let due = Instant::now() + EXPLAIN_TIME;
        let explain = |container: Container| async move {
            let request = Explain {
                container: container.clone(),
                cluster: Some(cluster.to_owned()),
                namespace: namespace.to_owned(),
                workload: Some(name.clone()),
            };
            Ok(ExplainedImage { explanation: self.explain(&request, due).await?, container, listed_as: None })
        };
        try_join_all(containers.iter().cloned().map(explain)).await
    }
}
