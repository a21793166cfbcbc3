//! Tries a change to the CEL policies on clusters' objects. The service keeps none, so their shims list them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use countersign_decision::{Finding, Outcome, Reason};
use countersign_store::{ClusterId, ScanProblems, Store};
use countersign_workload::Labels;
use countersign_workload::text::{one_line, shorten};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Affected;
use crate::app::{App, Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MESSAGE_LENGTH: usize = 2000;

/// What one page of a shim's scan has shown of a change.
#[derive(Serialize, Deserialize)]
pub struct PreviewPage {
    pub cluster: String,
    pub objects: Vec<PreviewedObject>,
    /// The last page of a scan says what could not be listed.
    pub ending: Option<ScanProblems>,
}

#[derive(Serialize, Deserialize)]
pub struct PreviewedObject {
    /// These are its workload's namespace, kind and name.
    workload: [String; 3],
    team: String,
    before: Outcome,
    findings: Vec<(Option<String>, Outcome, Reason, String)>,
}

/// What the clusters' scans have shown of a change.
#[derive(Default)]
pub(in crate::app) struct ObjectScans {
    pub affected: Vec<Affected>,
    /// This is what could not be listed, by cluster.
    pub problems: BTreeMap<String, ScanProblems>,
    /// These clusters did not finish in time.
    pub unanswered: BTreeSet<String>,
}

/// Whether a cluster's shim can be asked to list its objects for a preview.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::app) enum Lister {
    Ready,
    /// The cluster is stale, or its shim has never connected.
    Away,
    /// Version 0.1 knows no previews.
    TooOld,
}

impl App {
    pub(in crate::app) async fn listers(&self) -> Result<HashMap<ClusterId, Lister>> {
        let stale = self.store.stale_clusters().await?;
        let contacts = self.store.contacts().await?.into_iter();
        let listers =
            contacts.map(|(cluster, contact)| match contact.filter(|_| !stale.contains(&cluster.id)) {
                None => (cluster.id, Lister::Away),
                Some(contact) if contact.shim_version.starts_with("0.1.") => (cluster.id, Lister::TooOld),
                Some(_) => (cluster.id, Lister::Ready),
            });
        Ok(listers.collect())
    }

    /// Has these clusters scanned, each with the labels that it would have. That also renews their findings.
    pub(in crate::app) async fn scan_objects(
        &self,
        documents: Vec<Value>,
        clusters: BTreeMap<String, Labels>,
        deadline: Instant,
    ) -> Result<ObjectScans> {
        if clusters.is_empty() {
            return Ok(ObjectScans::default());
        }
        let store = self.store.clone();
        // The documents must not stay in the database if the caller leaves.
        let scans = tokio::spawn(async move {
            let id = store.open_preview(&documents, &clusters, deadline - Instant::now()).await?;
            let scans = gather(&store, &id, clusters.into_keys().collect(), deadline).await;
            store.close_preview(Some(&id)).await?;
            scans
        });
        scans.await.map_err(Error::internal)?
    }
}

async fn gather(
    store: &Store,
    preview: &str,
    clusters: BTreeSet<String>,
    deadline: Instant,
) -> Result<ObjectScans> {
    let mut scans = ObjectScans { unanswered: clusters, ..ObjectScans::default() };
    while !scans.unanswered.is_empty() && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        for page in store.take_preview_pages(preview).await? {
            let PreviewPage { cluster, objects, ending } =
                serde_json::from_slice(&page).map_err(Error::internal)?;
            scans.affected.extend(objects.into_iter().map(|object| object.in_cluster(&cluster)));
            if let Some(problems) = ending {
                scans.unanswered.remove(&cluster);
                scans.problems.insert(cluster, problems);
            }
        }
    }
    Ok(scans)
}

impl PreviewedObject {
    pub fn if_changed(
        workload: [String; 3],
        team: String,
        before: &[Finding],
        after: &[Finding],
    ) -> Option<Self> {
        let outcome = |findings: &[Finding]| Outcome::worst(findings.iter().map(|finding| finding.outcome));
        let brief = |finding: &Finding| {
            let message = one_line(&shorten(&finding.message, MESSAGE_LENGTH));
            (finding.policy.clone(), finding.outcome, finding.reason, message)
        };
        let is_changed = outcome(before) != outcome(after);
        is_changed.then(|| Self {
            workload,
            team,
            before: outcome(before),
            findings: after.iter().map(brief).collect(),
        })
    }

    fn in_cluster(self, cluster: &str) -> Affected {
        let Self { workload: [namespace, kind, name], team, before, findings } = self;
        let mut after = Vec::new();
        for (policy, outcome, reason, message) in findings {
            after.push(Finding::about_object(policy.as_deref(), outcome, reason, message));
        }
        let outcome = Outcome::worst(after.iter().map(|finding| finding.outcome));
        Affected {
            cluster: cluster.to_owned(),
            namespace,
            kind,
            name,
            team,
            before,
            after: outcome,
            findings: after,
        }
    }
}
