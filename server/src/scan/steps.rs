//! Makes each cluster's new plan from the documents alone, and says which of its workloads the change may touch.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_policy::{ClusterClass, Document, Fingerprint, PolicyMode, PolicySet};
use countersign_store::{
    Cluster, ClusterId, DocumentChanges, FoundWorkload, PlannedMode, ScanPlan, WorkloadSearch,
};
use countersign_workload::{ImageGlobs, ImageRef, Labels};
use jiff::Timestamp;

use super::summary::Contexts;
use crate::fleet::Snapshot;
use crate::workload::Item;

/// A cluster's new plan, and where to look for the workloads that it touches.
pub(super) struct Step {
    pub plan: ScanPlan,
    pub search: WorkloadSearch,
    narrowing: Option<Arc<Narrowing>>,
}

/// Rules out most workloads for a small part of what their contexts would cost.
struct Narrowing {
    /// The stored plan was made for these, and has this basis.
    earlier: Arc<PolicySet>,
    earlier_basis: String,
    changed_globs: Vec<ImageGlobs>,
}

/// The part of a plan that the clusters of one class share.
struct ClassPlan {
    modes: Vec<PlannedMode>,
    modes_basis: String,
    images_basis: String,
}

/// Makes a step for each cluster whose stored plan is out of date. `planned` is an earlier snapshot.
pub(super) fn steps(
    snapshot: &Snapshot,
    planned: Option<&Snapshot>,
    stored: Vec<ScanPlan>,
    changes: &DocumentChanges,
) -> Vec<Step> {
    let policies = &snapshot.policies;
    let now = Timestamp::now();
    let valid_until = policies.next_expiry(now);
    let stored: HashMap<ClusterId, ScanPlan> =
        stored.into_iter().map(|plan| (plan.cluster_id, plan)).collect();
    let exceptions: Vec<Document> =
        changes.exceptions.iter().filter_map(|body| Document::from_body(body).ok()).collect();
    let mut class_plans = HashMap::<ClusterClass, ClassPlan>::new();
    let mut narrowings = HashMap::<[ClusterClass; 2], Option<Arc<Narrowing>>>::new();

    let mut steps = Vec::new();
    for cluster in snapshot.clusters.values() {
        let labels = &cluster.labels;
        let old = stored.get(&cluster.id);
        let is_current = |old: &ScanPlan| {
            old.labels == *labels
                && old.revision == snapshot.revision
                && old.valid_until.is_none_or(|end| now < end)
        };
        if old.is_some_and(is_current) {
            continue;
        }
        let class = policies.class_of(labels);
        let shared = class_plans.entry(class.clone()).or_insert_with(|| ClassPlan::of(policies, labels));
        let plan = ScanPlan {
            cluster_id: cluster.id,
            revision: snapshot.revision,
            labels: labels.clone(),
            valid_until,
            images_basis: shared.images_basis.clone(),
            objects_basis: policies.objects_basis(&cluster.name, labels, now).to_string(),
            modes_basis: shared.modes_basis.clone(),
            modes: old.is_none_or(|old| old.modes_basis != shared.modes_basis).then(|| shared.modes.clone()),
        };

        // A workload may have been scanned under a revision that came and went between the two plans.
        let predecessor =
            old.filter(|old| old.labels == *labels && changes.last_other_change <= Some(old.revision));
        let mut search = WorkloadSearch { clusters: vec![cluster.id], ..WorkloadSearch::default() };
        if predecessor.is_some_and(|old| old.revision != snapshot.revision) {
            add_exceptions(&mut search, &exceptions, cluster);
        }
        let mut narrowing = None;
        if predecessor.is_none_or(|old| old.images_basis != plan.images_basis) {
            if let Some((old, earlier)) = predecessor.zip(planned)
                && old.revision == earlier.revision
                && search.finds_nothing()
            {
                let entry = narrowings.entry([earlier.policies.class_of(labels), class]);
                let found = entry.or_insert_with(|| Narrowing::between(&earlier.policies, policies, labels));
                narrowing = found.clone().filter(|found| found.earlier_basis == old.images_basis);
            }
            search.namespaces.push("*".to_owned());
        }
        steps.push(Step { plan, search, narrowing });
    }
    steps
}

fn add_exceptions(search: &mut WorkloadSearch, exceptions: &[Document], cluster: &Cluster) {
    for exception in exceptions.iter().filter_map(Document::exception) {
        if exception.is_for_cluster(&cluster.name, &cluster.labels) {
            search.add(&exception.scope);
        }
    }
}

impl Step {
    /// Returns the workload's id if its last scan went by something that has changed.
    pub fn if_touched(&self, snapshot: &Snapshot, mut found: FoundWorkload) -> Option<i64> {
        let scanned_by = found.basis.take();
        let item = Item::read(snapshot, &found.into_stored()?)?;
        if self.narrowing.as_ref().is_some_and(|narrowing| !narrowing.may_touch(&item, &snapshot.policies)) {
            return None;
        }
        let basis = Contexts::of(&item, &snapshot.policies).basis();
        (scanned_by.as_deref() != Some(basis.as_bytes())).then_some(item.id)
    }
}

impl Narrowing {
    fn between(earlier: &Arc<PolicySet>, later: &PolicySet, cluster: &Labels) -> Option<Arc<Self>> {
        let changed_globs = later.changed_globs(earlier, cluster)?;
        let earlier_basis = earlier.images_basis(cluster).to_string();
        Some(Arc::new(Self { earlier: Arc::clone(earlier), earlier_basis, changed_globs }))
    }

    fn may_touch(&self, item: &Item<'_>, later: &PolicySet) -> bool {
        let mut containers = item.reported.running.iter().chain(&item.reported.on_restart);
        item.is_judged(&self.earlier) != item.is_judged(later)
            || containers.any(|container| self.may_cover(&container.image))
    }

    /// Any policy has a say on a reference that cannot be read. One that runs may also be judged by its tag.
    fn may_cover(&self, written: &str) -> bool {
        let tag = written.split_once('@').map(|(tag, _)| tag);
        [written].into_iter().chain(tag).any(|text| match text.parse::<ImageRef>() {
            Ok(image) => self.changed_globs.iter().any(|globs| globs.may_cover(&image)),
            Err(_) => true,
        })
    }
}

impl ClassPlan {
    fn of(policies: &PolicySet, cluster: &Labels) -> Self {
        let modes: Vec<PlannedMode> = policies.modes(cluster).iter().map(planned_mode).collect();
        let modes_basis = Fingerprint::of(&modes).to_string();
        Self { modes, modes_basis, images_basis: policies.images_basis(cluster).to_string() }
    }
}

fn planned_mode(mode: &PolicyMode<'_>) -> PlannedMode {
    PlannedMode {
        policy: mode.policy.to_owned(),
        mode: mode.word().to_owned(),
        stages: Fingerprint::of(&format!("{:?}", mode.stagings)).to_string(),
        is_cel: mode.is_cel,
        is_native: mode.is_native,
        is_scanned: mode.is_scanned,
    }
}
