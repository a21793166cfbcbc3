//! `explain`: says why an image passes or fails.

use std::collections::BTreeSet;

use countersign_decision::{Place, Reason, WorkloadName};
use countersign_policy::{PolicySet, Selection};
use countersign_proto::v1::Container;
use countersign_store::{Cluster, EventFilter, Filter, StoredWorkload, WorkloadSearch};
use countersign_workload::{ImageRef, Labels, Spellings};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{App, Error, Result};
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::wire::storable;
use crate::workload::{Item, Judge, Judged, Parts};

/// Every cluster has this namespace.
const DEFAULT_NAMESPACE: &str = "default";
const PAGE_LENGTH: u32 = 500;

pub struct Explain {
    pub image: String,
    /// With no cluster, the image is judged as in one with no labels.
    pub cluster: Option<String>,
    pub namespace: String,
    /// With no workload, the image is judged as in a Pod with no name and no labels.
    pub workload: Option<WorkloadName>,
}

pub enum Explanation {
    /// The image would not be judged at all, for this reason.
    Skipped(String),
    /// Each note says where the answer could be different.
    Judged { judged: Vec<Judged>, notes: Vec<String> },
}

/// What a cluster's inventory says of the place that is asked about.
#[derive(Default)]
struct Inventoried<'a> {
    is_namespace_missing: bool,
    /// The shim or the service runs in the namespace.
    is_exempt: bool,
    namespace_labels: Option<Labels>,
    workload: Option<Item<'a>>,
}

impl App {
    pub async fn explain(&self, request: &Explain, due: Instant) -> Result<Explanation> {
        let snapshot = self.fleet.now();
        let policies = &snapshot.policies;
        let namespace = &request.namespace;
        let mut place = Place { namespace, ..Place::nowhere() };
        let mut inventoried = Inventoried::default();
        if let Some(name) = &request.cluster {
            let cluster = snapshot.cluster_named(name).ok_or_else(|| Error::NoCluster(name.clone()))?;
            place.cluster = &cluster.name;
            place.cluster_labels = &cluster.labels;
            // `explain` must answer while Postgres is away.
            inventoried = self.look_up(&snapshot, cluster, request).await.unwrap_or_default();
        }
        let labels = inventoried.namespace_labels.as_ref();
        if !policies.settings(place.cluster_labels).namespaces.covers(namespace, labels) {
            return Ok(Explanation::Skipped(format!(
                "the cluster's settings leave out the namespace {namespace}"
            )));
        }
        if inventoried.is_exempt {
            return Ok(Explanation::Skipped(format!("Countersign itself runs in the namespace {namespace}")));
        }
        if inventoried.is_namespace_missing {
            return Err(Error::NoNamespace {
                cluster: place.cluster.to_owned(),
                namespace: namespace.clone(),
            });
        }

        let mut notes = Vec::new();
        if request.cluster.is_some() && labels.is_none() {
            notes.push(format!(
                "the labels of the namespace {namespace} are not known, so it is judged as having none"
            ));
        }
        let name_label = Labels::from([("kubernetes.io/metadata.name".to_owned(), namespace.clone())]);
        place.namespace_labels = Some(labels.unwrap_or(&name_label));
        if let Some(workload) = &request.workload {
            place.workload = workload;
        }
        match (&inventoried.workload, &request.workload) {
            (Some(item), _) => place.workload = &item.name,
            (None, Some(WorkloadName { kind, name })) => notes.push(format!(
                "{kind}/{name} is not in the inventory, so it is judged as a Pod with no labels"
            )),
            (None, None) => {}
        }

        let judge = Judge {
            engine: &self.engine,
            policies,
            selection: Selection::All,
            purpose: Purpose::Request,
            deadline: due,
        };
        let judged = match &inventoried.workload {
            Some(item) => {
                let container = Container { image: request.image.clone(), ..Container::default() };
                item.judge(judge, &[container]).await
            }
            None => judge.image(place, Parts::bare_pod(), &request.image).await,
        };
        notes.extend(undecided_policies(&judged));
        if request.workload.is_none() {
            notes.extend(exceptions_for_workloads(policies, place, &judged));
        }
        Ok(Explanation::Judged { judged, notes })
    }

    async fn look_up<'a>(
        &self,
        snapshot: &'a Snapshot,
        cluster: &Cluster,
        request: &Explain,
    ) -> countersign_store::Result<Inventoried<'a>> {
        let namespace = storable(&request.namespace);
        let Some(neighbour) = self.store.workload_in(cluster.id, &namespace).await? else {
            let is_namespace_missing = self.is_namespace_missing(cluster, namespace).await?;
            return Ok(Inventoried { is_namespace_missing, ..Inventoried::default() });
        };
        let neighbour = Item::read(snapshot, &neighbour).map(|item| item.reported);
        let mut inventoried = Inventoried {
            is_exempt: neighbour.as_ref().is_some_and(|reported| reported.exempt),
            namespace_labels: neighbour.map(|reported| reported.namespace_labels),
            ..Inventoried::default()
        };
        if let Some(name) = &request.workload
            && let Some(stored) = self.find_workload(cluster, &namespace, name).await?
        {
            inventoried.workload = Item::read(snapshot, &stored);
        }
        Ok(inventoried)
    }

    /// Shims report workloads and not namespaces, so one with no workload is known only by its events.
    /// Of a cluster that sends no inventory, nothing can be said.
    async fn is_namespace_missing(
        &self,
        cluster: &Cluster,
        namespace: String,
    ) -> countersign_store::Result<bool> {
        if namespace == DEFAULT_NAMESPACE
            || !self.store.clusters_with_inventory().await?.contains(&cluster.id)
        {
            return Ok(false);
        }
        let filter =
            Filter { cluster: Some(cluster.name.clone()), namespace: Some(namespace), ..Filter::default() };
        Ok(self
            .store
            .events(&EventFilter { place: filter, ..EventFilter::default() }, None, 1)
            .await?
            .is_empty())
    }

    /// The kind may be written in any case, as with kubectl.
    async fn find_workload(
        &self,
        cluster: &Cluster,
        namespace: &str,
        name: &WorkloadName,
    ) -> countersign_store::Result<Option<StoredWorkload>> {
        let search = WorkloadSearch {
            clusters: vec![cluster.id],
            names: vec![storable(&name.name)],
            namespaces: Vec::new(),
        };
        let mut after = 0;
        loop {
            let page = self.store.search_workloads(&search, after, PAGE_LENGTH).await?;
            let Some(last) = page.last() else { return Ok(None) };
            after = last.id;
            for found in page {
                if found.key.namespace == namespace && found.key.kind.eq_ignore_ascii_case(&name.kind) {
                    let stored = |body| StoredWorkload { id: found.id, cluster_id: found.cluster_id, body };
                    return Ok(found.body.map(stored));
                }
            }
        }
    }
}

fn undecided_policies(judged: &[Judged]) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for undecided in judged.iter().flat_map(|judged| &judged.undecided) {
        notes.insert(format!(
            "the policy {} selects by labels that are not collected, so it may apply too",
            undecided.policy
        ));
    }
    notes
}

/// Names the exceptions that would lift a finding if the image were in a certain workload.
fn exceptions_for_workloads(policies: &PolicySet, place: Place<'_>, judged: &[Judged]) -> BTreeSet<String> {
    let now = Timestamp::now();
    let mut notes = BTreeSet::new();
    for judged in judged {
        let Ok(image) = judged.image().parse::<ImageRef>() else { continue };
        let image = Spellings::from(&image);
        let unexcepted = judged.verdict.findings.iter().filter(|finding| finding.waiver.is_none());
        // No exception lifts a revocation.
        let liftable = unexcepted.filter(|finding| finding.reason != Reason::Revoked);
        for policy in liftable.filter_map(|finding| finding.policy.as_deref()) {
            for exception in policies.exceptions(policy) {
                let Some(workload) = &exception.scope.workload else { continue };
                if now < exception.expires
                    && exception.is_for_cluster(place.cluster, place.cluster_labels)
                    && exception.scope.covers_workload(place.namespace, workload)
                    && exception.scope.covers_image(&image)
                {
                    let WorkloadName { kind, name } = workload;
                    notes.insert(format!(
                        "the exception {} to {policy} covers it in one workload; add --workload {kind}/{name}",
                        exception.name
                    ));
                }
            }
        }
    }
    notes
}
