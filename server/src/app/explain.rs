//! `explain`: says why an image passes or fails.

use std::collections::BTreeSet;

use countersign_decision::{Place, Reason, WorkloadName};
use countersign_policy::{PolicySet, Selection};
use countersign_proto::v1::{Container, Explanation, Outcome};
use countersign_store::{Cluster, EventFilter, Filter, WorkloadKey};
use countersign_workload::{ImageRef, Labels, Spellings};
use jiff::Timestamp;
use tokio::time::Instant;

use super::namespaces::{DEFAULT_NAMESPACE, Sight, closed_note};
use super::view::Visible;
use super::{Error, Result, View};
use crate::engine::Purpose;
use crate::fleet::Snapshot;
use crate::wire::{self, storable};
use crate::workload::{Item, Judge, Judged, Parts};

pub struct Explain {
    /// For a container that runs, this also says which digest it runs.
    pub container: Container,
    /// With no cluster, the image is judged as in one with no labels.
    pub cluster: Option<String>,
    pub namespace: String,
    /// With no workload, the image is judged as in a Pod with no name and no labels.
    pub workload: Option<WorkloadName>,
}

/// What a cluster's inventory says of the place that is asked about.
#[derive(Default)]
struct Inventoried<'a> {
    is_namespace_missing: bool,
    /// The namespace is not the team's, so its exceptions are not the team's to see.
    is_closed: bool,
    /// The shim or the service runs in the namespace.
    is_exempt: bool,
    namespace_labels: Option<Labels>,
    workload: Option<Item<'a>>,
    is_another_teams_workload: bool,
}

/// What the inventory has under a workload's name.
pub(super) enum Namesake<'a> {
    None,
    InView(Box<Item<'a>>),
    AnotherTeams,
}

impl View<'_> {
    pub async fn explain(&self, request: &Explain, due: Instant) -> Result<Explanation> {
        let snapshot = self.fleet.now();
        let policies = &snapshot.policies;
        let namespace = &request.namespace;
        let mut place = Place { namespace, ..Place::nowhere() };
        let mut inventoried = Inventoried { is_closed: self.teams().is_some(), ..Inventoried::default() };
        if let Some(name) = &request.cluster {
            let cluster = self.cluster(&snapshot, name).await?;
            place.cluster = &cluster.name;
            place.cluster_labels = &cluster.labels;
            // `explain` must answer while Postgres is away.
            inventoried = self.look_up(&snapshot, cluster, request).await.unwrap_or(inventoried);
        }
        let labels = inventoried.namespace_labels.as_ref();
        if let Some(why) =
            why_skipped(policies, place.cluster_labels, namespace, labels, inventoried.is_exempt)
        {
            return Ok(Explanation {
                outcome: Outcome::Allow.into(),
                skipped: why,
                ..Explanation::default()
            });
        }
        if inventoried.is_namespace_missing {
            return Err(Error::NoNamespace {
                cluster: place.cluster.to_owned(),
                namespace: namespace.clone(),
            });
        }

        let mut notes = Vec::new();
        let name_label = Labels::from([("kubernetes.io/metadata.name".to_owned(), namespace.clone())]);
        place.namespace_labels = Some(labels.unwrap_or(&name_label));
        match (inventoried.is_closed, &request.cluster) {
            (true, Some(_)) => {
                notes.push(closed_note(namespace));
                place.namespace_labels = None;
            }
            (true, None) => notes.push("give --cluster to have your namespace's exceptions count".to_owned()),
            (false, Some(_)) if labels.is_none() => notes.push(format!(
                "the labels of the namespace {namespace} are not known, so it is judged as having none"
            )),
            (false, _) => {}
        }
        if inventoried.is_closed {
            place.namespace = "";
        } else if let Some(workload) =
            request.workload.as_ref().filter(|_| !inventoried.is_another_teams_workload)
        {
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
            engine: &self.app.engine,
            policies,
            selection: Selection::All,
            purpose: Purpose::Request,
            deadline: due,
        };
        let judged = match &inventoried.workload {
            Some(item) => item.judge(judge, std::slice::from_ref(&request.container)).await,
            None => judge.image(place, Parts::bare_pod(), &request.container.image).await,
        };
        notes.extend(undecided_policies(&judged));
        if request.workload.is_none()
            && let Ok(visible) = self.own_exceptions().await
        {
            notes.extend(exceptions_for_workloads(policies, place, &judged, &visible));
        }
        let mut explanation =
            Explanation { notes, ..wire::explanation(judged.iter().map(|judged| &judged.verdict)) };
        if inventoried.is_closed {
            self.policies().await?.hide_other_policies(&mut explanation);
        }
        Ok(explanation)
    }

    /// The kind may be written in any case, as with kubectl.
    pub(super) async fn namesake<'a>(
        &self,
        snapshot: &'a Snapshot,
        cluster: &Cluster,
        namespace: &str,
        WorkloadName { kind, name }: &WorkloadName,
    ) -> Result<Namesake<'a>> {
        let key = WorkloadKey { namespace: storable(namespace), kind: storable(kind), name: storable(name) };
        Ok(match self.store.workload_named(cluster.id, &key).await? {
            Some((_, team)) if !self.sees_team(&team) => Namesake::AnotherTeams,
            Some((stored, _)) => {
                Item::read(snapshot, &stored).map(Box::new).map_or(Namesake::None, Namesake::InView)
            }
            None => Namesake::None,
        })
    }

    async fn look_up<'a>(
        &self,
        snapshot: &'a Snapshot,
        cluster: &Cluster,
        request: &Explain,
    ) -> Result<Inventoried<'a>> {
        let namespace = match self.namespace(snapshot, cluster, &request.namespace).await? {
            Sight::Known(namespace) => namespace,
            Sight::Closed => return Ok(Inventoried { is_closed: true, ..Inventoried::default() }),
            Sight::Unreported => {
                let is_namespace_missing =
                    self.is_namespace_missing(cluster, storable(&request.namespace)).await?;
                return Ok(Inventoried { is_namespace_missing, ..Inventoried::default() });
            }
        };
        let mut inventoried = Inventoried {
            is_exempt: namespace.is_exempt,
            namespace_labels: Some(namespace.labels),
            ..Inventoried::default()
        };
        if let Some(name) = &request.workload {
            match self.namesake(snapshot, cluster, &request.namespace, name).await? {
                Namesake::InView(item) => inventoried.workload = Some(*item),
                Namesake::AnotherTeams => inventoried.is_another_teams_workload = true,
                Namesake::None => {}
            }
        }
        Ok(inventoried)
    }

    /// A shim of version 0.1 reports no namespace that has no workload, so that is known only by its events.
    /// Of a cluster that sends no inventory, nothing can be said.
    async fn is_namespace_missing(&self, cluster: &Cluster, namespace: String) -> Result<bool> {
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
}

/// Says why nothing in a namespace is judged, if that is so.
pub(super) fn why_skipped(
    policies: &PolicySet,
    cluster: &Labels,
    namespace: &str,
    labels: Option<&Labels>,
    is_exempt: bool,
) -> Option<String> {
    if !policies.settings(cluster).namespaces.covers(namespace, labels) {
        return Some(format!("the cluster's settings leave out the namespace {namespace}"));
    }
    is_exempt.then(|| format!("Countersign itself runs in the namespace {namespace}"))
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
fn exceptions_for_workloads(
    policies: &PolicySet,
    place: Place<'_>,
    judged: &[Judged],
    visible: &Visible,
) -> BTreeSet<String> {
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
                if visible.has(&exception.name)
                    && now < exception.expires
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
