//! Finds the Exceptions that match nothing in the fleet, as one with a mistyped name does.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use countersign_decision::{Exception, WorkloadName};
use countersign_policy::{Document, Problem, Severity};
use countersign_proto::v1::InventoryItem;
use countersign_store::{ClusterId, FoundWorkload, WorkloadSearch};
use countersign_workload::{ImageRef, Spellings};
use prost::Message as _;

use crate::app::App;
use crate::fleet::Snapshot;

/// The documents are applied by then, so the answer does not wait longer for a warning.
const SEARCH_TIME: Duration = Duration::from_secs(5);
const PAGE_LENGTH: u32 = 2000;

/// An Exception that no workload has matched yet.
struct Sought<'a> {
    document: &'a Document,
    exception: &'a Exception,
}

impl App {
    pub(in crate::app) async fn unmatched_exceptions(&self, documents: &[Document]) -> Vec<Problem> {
        let snapshot = self.fleet.now();
        let mut warnings = Vec::new();
        let mut sought = Vec::new();
        for document in documents {
            let Some(exception) = document.exception() else { continue };
            let mut clusters = snapshot.clusters.values();
            if clusters.any(|cluster| exception.is_for_cluster(&cluster.name, &cluster.labels)) {
                sought.push(Sought { document, exception });
            } else if let Some(field) = exception.cluster_field() {
                let message = "this matches no cluster, so it has no effect; see `countersign cluster list`";
                warnings.push(warning(document, field, message));
            }
        }
        if sought.is_empty() {
            return warnings;
        }
        match tokio::time::timeout(SEARCH_TIME, self.without_workload(&snapshot, sought)).await {
            Ok(Ok(unmatched)) => warnings.extend(unmatched.into_iter().map(|document| {
                let message = "this matches no workload that the clusters have now; \
                    unless it is for one that is still to come, check its names with `countersign findings`";
                warning(document, "spec", message)
            })),
            Ok(Err(error)) => tracing::warn!("cannot look for the workloads that Exceptions name: {error}"),
            Err(_) => tracing::warn!("no time is left to look for the workloads that Exceptions name"),
        }
        warnings
    }

    /// Leaves out an Exception none of whose clusters has reported its workloads.
    async fn without_workload<'a>(
        &self,
        snapshot: &Snapshot,
        mut sought: Vec<Sought<'a>>,
    ) -> countersign_store::Result<Vec<&'a Document>> {
        let reporting = self.store.clusters_with_inventory().await?;
        let mut clusters = HashSet::new();
        sought.retain(|sought| {
            let own: Vec<_> = reporting.iter().filter(|id| sought.is_for(snapshot, **id)).collect();
            clusters.extend(own.iter().copied());
            !own.is_empty()
        });
        let search = search_for(&sought, Vec::from_iter(clusters));

        // Thousands of Exceptions may each name one workload, so a workload meets only its namesakes.
        let mut by_name = HashMap::<Option<&str>, Vec<Sought<'a>>>::new();
        for sought in sought {
            let name = sought.exception.scope.workload.as_ref().map(|workload| workload.name.as_str());
            by_name.entry(name).or_default().push(sought);
        }
        let mut unnamed = by_name.remove(&None).unwrap_or_default();
        let mut named: HashMap<&str, _> =
            by_name.into_iter().filter_map(|(name, sought)| Some((name?, sought))).collect();
        let mut after = 0;
        while !unnamed.is_empty() || named.values().any(|namesakes| !namesakes.is_empty()) {
            let page = self.store.search_workloads(&search, after, PAGE_LENGTH).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            for found in &page {
                unnamed.retain(|sought| !sought.matches(snapshot, found));
                if let Some(namesakes) = named.get_mut(found.key.name.as_str()) {
                    namesakes.retain(|sought| !sought.matches(snapshot, found));
                }
            }
        }
        let left = unnamed.into_iter().chain(named.into_values().flatten());
        let mut unmatched: Vec<_> = left.map(|sought| sought.document).collect();
        unmatched.sort_by_key(|document| document.id());
        Ok(unmatched)
    }
}

impl Sought<'_> {
    fn is_for(&self, snapshot: &Snapshot, cluster: ClusterId) -> bool {
        let cluster = snapshot.clusters.get(&cluster);
        cluster.is_some_and(|cluster| self.exception.is_for_cluster(&cluster.name, &cluster.labels))
    }

    fn matches(&self, snapshot: &Snapshot, found: &FoundWorkload) -> bool {
        let scope = &self.exception.scope;
        let workload = WorkloadName { kind: found.key.kind.clone(), name: found.key.name.clone() };
        if !scope.covers_workload(&found.key.namespace, &workload) || !self.is_for(snapshot, found.cluster_id)
        {
            return false;
        }
        let is_named = |image: &Spellings| {
            scope.covers_image(image) || scope.images.iter().any(|glob| glob.awaits_digest(image))
        };
        scope.images.is_empty() || images_of(found).iter().any(is_named)
    }
}

fn search_for(sought: &[Sought<'_>], clusters: Vec<ClusterId>) -> WorkloadSearch {
    let mut search = WorkloadSearch { clusters, ..WorkloadSearch::default() };
    for sought in sought {
        search.add(&sought.exception.scope);
    }
    search
}

fn images_of(found: &FoundWorkload) -> Vec<Spellings> {
    let Some(body) = &found.body else { return Vec::new() };
    let item = InventoryItem::decode(body.as_slice()).unwrap_or_default();
    let containers = item.on_restart.iter().chain(&item.running);
    let images = containers.filter_map(|container| container.image.parse::<ImageRef>().ok());
    images.map(|image| Spellings::from(&image)).collect()
}

fn warning(document: &Document, field: &str, message: &str) -> Problem {
    Problem { severity: Severity::Warning, ..document.problem(field, message.to_owned()) }
}
