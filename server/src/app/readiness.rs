//! Whether a policy is ready to enforce. The view `reporting.readiness` says so, for every reader alike.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use countersign_policy::parse_selector;
use countersign_store::{Cluster, ClusterId, Readiness};
use countersign_workload::LabelSelector;
use countersign_workload::text::brief;
use tokio::time::{Instant, sleep};

use super::past_jobs::JobTrial;
use super::preview::Affected;
use super::view::Visible;
use super::{App, Error, Result, View};
use crate::fleet::Snapshot;
use crate::record;

/// A listing waits this long for the scan that follows a change.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct NotedReadiness {
    pub readiness: Readiness,
    /// These do not stand in the way.
    pub notes: Vec<String>,
}

impl View<'_> {
    /// `clusters` is a label selector, as the user wrote it.
    pub async fn readiness(&self, policy: Option<&str>, clusters: &str) -> Result<Vec<NotedReadiness>> {
        self.fleet.catch_up().await;
        let snapshot = self.fleet.now();
        if let Some(policy) = policy
            && !self.has_policy(policy).await?
        {
            return Err(Error::NoPolicy(policy.to_owned()));
        }
        let (_, clusters) = select_clusters(&snapshot, &self.clusters().await?, clusters)?;
        record::catch_up(self.store).await;
        self.app.settled_doubts(policy, &clusters, Instant::now() + LISTING_PATIENCE).await?;
        let names: HashSet<&String> = clusters.iter().map(|cluster| &cluster.name).collect();
        let mut rows = self.readiness_rows(policy, None).await?;
        rows.retain(|row| names.contains(&row.cluster));
        let mut notes = self.notes_on_one_offs(&snapshot, policy, &clusters).await?;
        let noted = |readiness: Readiness| NotedReadiness {
            notes: notes.remove(&[readiness.policy.clone(), readiness.cluster.clone()]).unwrap_or_default(),
            readiness,
        };
        Ok(rows.into_iter().map(noted).collect())
    }

    /// For a team, a policy is ready if nothing of the team's own is in the way.
    pub async fn readiness_rows(
        &self,
        policy: Option<&str>,
        cluster: Option<&str>,
    ) -> Result<Vec<Readiness>> {
        let Some(teams) = self.teams() else { return Ok(self.store.readiness(policy, cluster).await?) };
        let mut rows = self.store.team_readiness(teams, policy).await?;
        rows.retain(|row| cluster.is_none_or(|name| name == row.cluster));
        Ok(rows)
    }

    /// Returns, by policy and cluster, a line for each Pod or Job that ran once and would be denied.
    async fn notes_on_one_offs(
        &self,
        snapshot: &Snapshot,
        only: Option<&str>,
        clusters: &[&Cluster],
    ) -> Result<HashMap<[String; 2], Vec<String>>> {
        let ids: Vec<ClusterId> = clusters.iter().map(|cluster| cluster.id).collect();
        let mut jobs = self.store.remembered_jobs(&ids).await?;
        jobs.retain(|remembered| self.sees_team(&remembered.job.team));
        let deadline = Instant::now() + LISTING_PATIENCE;
        let after = &snapshot.policies;
        let mut notes = HashMap::<_, Vec<String>>::new();
        for policy in after.policies().filter(|policy| only.is_none_or(|name| name == policy.name)) {
            if Instant::now() >= deadline {
                break;
            }
            let trial =
                JobTrial { app: self.app, snapshot, policy, after, namespaces: &LabelSelector::default() };
            for Affected { cluster, namespace, kind, name, findings, .. } in
                trial.failing_one_offs(&jobs, deadline).await
            {
                let image = findings.first().map(|finding| brief(&finding.image)).unwrap_or_default();
                let note = format!("{namespace}/{kind}/{name} ran once with {image}, and would be denied");
                notes.entry([policy.name.clone(), cluster]).or_default().push(note);
            }
        }
        Ok(notes)
    }
}

impl App {
    /// Returns the reasons why these clusters are not ready, but for the workloads that would not restart.
    /// Until `give_up`, it waits for those that pass by themselves.
    pub(super) async fn settled_doubts(
        &self,
        policy: Option<&str>,
        clusters: &[&Cluster],
        give_up: Instant,
    ) -> Result<Vec<String>> {
        let names: HashSet<&String> = clusters.iter().map(|cluster| &cluster.name).collect();
        let mut pause = FIRST_PAUSE;
        loop {
            // A new policy has no row in a cluster until that is planned.
            let mut unplanned = self.store.unplanned_clusters().await?;
            unplanned.retain(|cluster| names.contains(cluster));
            let mut rows = self.store.doubts(policy).await?;
            rows.retain(|row| names.contains(&row.cluster));

            let is_settling = !unplanned.is_empty()
                || rows.iter().any(|row| row.lasting.is_empty() && !row.pending.is_empty());
            if is_settling && Instant::now() + pause < give_up {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(2 * pause);
                continue;
            }
            let mut doubts: Vec<String> =
                rows.into_iter().flat_map(|row| [row.lasting, row.pending]).flatten().collect();
            doubts.extend(
                unplanned
                    .iter()
                    .map(|cluster| format!("the cluster {cluster} is being scanned after a change")),
            );
            let mut seen = HashSet::new();
            doubts.retain(|doubt| seen.insert(doubt.clone()));
            return Ok(doubts);
        }
    }
}

/// Reads `--clusters`. Fails if it has labels that no cluster has.
pub(super) fn select_clusters<'a>(
    snapshot: &'a Snapshot,
    visible: &Visible,
    text: &str,
) -> Result<(LabelSelector, Vec<&'a Cluster>)> {
    let selector = parse_selector(text)
        .map_err(|rule| Error::input(format!("--clusters {text:?} is not valid: {rule}")))?;
    let in_view = snapshot.clusters.values().filter(|cluster| visible.has(&cluster.name));
    let selected: Vec<_> = in_view.filter(|cluster| selector.matches(&cluster.labels)).collect();
    if selected.is_empty() && !selector.0.is_empty() {
        return Err(Error::NoClusterWithLabels(text.to_owned()));
    }
    Ok((selector, selected))
}
