//! What a change would do to the objects that CEL policies judge.

use std::collections::BTreeMap;

use countersign_policy::Tightening;
use countersign_store::Cluster;
use jiff::Timestamp;

use super::impact::Tightenings;
use super::{Impact, Lister, Proposal, Trial, list_of};
use crate::app::{App, Result};

impl App {
    pub(super) async fn impact_on_objects(
        &self,
        trial: &Trial<'_>,
        tightenings: &Tightenings<'_>,
    ) -> Result<Impact> {
        let Proposal { before, after, .. } = trial.proposal;
        let now = Timestamp::now();
        let has_news = |cluster: &Cluster| {
            let labels = &trial.proposal.afterwards(cluster).labels;
            let has_cel = before.cel_policies().chain(after.cel_policies()).next().is_some();
            has_cel
                && before.objects_basis(&cluster.name, &cluster.labels, now)
                    != after.objects_basis(&cluster.name, labels, now)
        };
        let concerned = |(cluster, tightening): &&(&Cluster, Tightening)| {
            !tightening.of_objects.is_empty() || (trial.lists_all && has_news(cluster))
        };
        let concerned: Vec<_> = tightenings.iter().filter(concerned).collect();
        let mut impact = Impact::default();
        if concerned.is_empty() {
            return Ok(impact);
        }

        let listers = self.listers().await?;
        let mut asked = BTreeMap::new();
        let mut too_old = Vec::new();
        let mut untried = BTreeMap::<&str, Vec<&str>>::new();
        for (cluster, tightening) in &concerned {
            let cluster = trial.proposal.afterwards(cluster);
            let lister = listers.get(&cluster.id).copied().filter(|_| trial.asks_shims);
            if lister == Some(Lister::Ready) {
                asked.insert(cluster.name.clone(), cluster.labels.clone());
                continue;
            }
            if lister == Some(Lister::TooOld) && !tightening.of_objects.is_empty() {
                too_old.push(cluster.name.as_str());
            }
            for policy in &tightening.of_objects {
                if after.checks_as(before, policy) {
                    impact.affected.extend(self.denied_by_last_scan(cluster, after, policy).await?);
                } else {
                    untried.entry(policy).or_default().push(&cluster.name);
                }
            }
        }
        for (policy, clusters) in untried {
            impact.warnings.push(format!(
                "the new checks of {policy} were not tried on {}; see `countersign findings` later",
                list_of(clusters)
            ));
        }
        let documents = trial.proposal.cel_documents.clone();
        let scans = self.scan_objects(documents, asked, trial.deadline).await?;
        impact.affected.extend(scans.affected);
        impact.unjudged.is_cut_short = !scans.unanswered.is_empty();

        let mut unanswered = Vec::new();
        for (cluster, tightening) in
            concerned.into_iter().filter(|(_, tightening)| !tightening.of_objects.is_empty())
        {
            let name = &cluster.name;
            if scans.unanswered.contains(name) {
                unanswered.push(name.as_str());
            }
            let problems =
                tightening.of_objects.iter().filter_map(|policy| scans.problems.get(name)?.get(policy));
            impact
                .blockers
                .extend(problems.flatten().map(|problem| format!("in the cluster {name}, {problem}")));
        }
        if !unanswered.is_empty() {
            impact.blockers.push(format!("the objects of {} were not listed in time", list_of(unanswered)));
        }
        if !too_old.is_empty() {
            impact.blockers.push(format!(
                "the shims of {} are too old to try a CEL policy; upgrade them",
                list_of(too_old)
            ));
        }
        Ok(impact)
    }
}
