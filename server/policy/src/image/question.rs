//! What is asked.

use std::sync::Arc;

use countersign_decision::{Mode, WorkloadName};
use countersign_workload::{Labels, ResourceMatch, Workload, WorkloadKind};
use jiff::Timestamp;
use serde_json::json;

use crate::documents::{ClusterSettings, Exception, ImagePolicy};
use crate::set::PolicySet;

/// One image to be judged.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub policies: &'a PolicySet,
    pub settings: &'a ClusterSettings,
    pub selection: Selection<'a>,
    pub place: Place<'a>,
    pub subject: &'a Subject,
    /// The reference as written.
    pub image: &'a str,
    /// False where it is too late to pin a tag, so that what it points to now proves nothing.
    pub may_resolve_tag: bool,
    pub now: Timestamp,
}

/// Which policies are asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    All,
    Background,
    Named(&'a str),
}

/// Where the object is, which settles modes and exceptions.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub cluster: &'a str,
    pub cluster_labels: &'a Labels,
    pub namespace: &'a str,
    /// None where they could not be read.
    pub namespace_labels: Option<&'a Labels>,
    /// The object's top owner, or the object itself.
    pub workload: &'a WorkloadName,
}

/// The object that names the image. It need have only the parts that policies read.
pub struct Subject {
    pub object: Workload,
    /// Set where the image was admitted before, in this object, and only other fields have changed.
    pub admitted_as: Option<Workload>,
}

impl<'a> Question<'a> {
    /// Asks every policy, now, and may resolve a tag.
    pub fn new(policies: &'a PolicySet, place: Place<'a>, subject: &'a Subject, image: &'a str) -> Self {
        let settings = policies.settings(place.cluster_labels);
        Self {
            policies,
            settings,
            selection: Selection::All,
            place,
            subject,
            image,
            may_resolve_tag: true,
            now: Timestamp::now(),
        }
    }

    /// None where the policy is off, or is not asked.
    pub(super) fn mode_of(&self, policy: &ImagePolicy) -> Option<Mode> {
        let mode =
            || self.policies.staging(policy, self.place.cluster_labels).mode(self.place.namespace_labels);
        self.selection.has(&policy.name, policy.background).then(mode)?
    }
}

impl Selection<'_> {
    pub(crate) fn has(self, policy: &str, background: bool) -> bool {
        match self {
            Self::All => true,
            Self::Background => background,
            Self::Named(name) => name == policy,
        }
    }
}

impl Place<'_> {
    /// No namespace of a cluster with no labels.
    pub fn nowhere() -> Self {
        static NO_LABELS: Labels = Labels::new();
        static NO_NAME: WorkloadName = WorkloadName { kind: String::new(), name: String::new() };
        Self {
            cluster: "",
            cluster_labels: &NO_LABELS,
            namespace: "",
            namespace_labels: Some(&NO_LABELS),
            workload: &NO_NAME,
        }
    }

    /// The live exceptions to a policy that cover this workload, for some image.
    pub(crate) fn exceptions<'a>(
        self,
        policies: &'a PolicySet,
        policy: &str,
        now: Timestamp,
    ) -> impl Iterator<Item = &'a Arc<Exception>> {
        policies.exceptions(policy).iter().filter(move |exception| {
            now < exception.expires
                && exception.scope.covers_workload(self.namespace, self.workload)
                && exception.is_for_cluster(self.cluster, self.cluster_labels)
        })
    }
}

impl Subject {
    /// For an image by itself: a Pod of which nothing is known.
    pub fn bare() -> Self {
        Self { object: Workload::new(WorkloadKind::POD, json!({})), admitted_as: None }
    }

    pub(super) fn concerns(&self, policy: &ImagePolicy) -> bool {
        let selects = |object: &Workload| {
            policy.resources.is_empty()
                || ResourceMatch::any_selects(&policy.resources, object.kind(), &object.labels())
        };
        let is_news = |old: &Workload| {
            let reads = policy.rule.as_ref().map(|rule| rule.includes.object).unwrap_or_default();
            !selects(old) || reads.changed(old.object(), self.object.object())
        };
        selects(&self.object) && self.admitted_as.as_ref().is_none_or(is_news)
    }
}
