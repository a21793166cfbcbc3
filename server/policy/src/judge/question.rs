//! What is asked.

use countersign_workload::{ResourceMatch, Workload, WorkloadKind};
use jiff::Timestamp;
use serde_json::json;

use crate::documents::{ClusterSettings, ImagePolicy};
use crate::set::PolicySet;

/// One image to be judged.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub policies: &'a PolicySet,
    pub settings: &'a ClusterSettings,
    pub subject: &'a Subject,
    /// The reference as written.
    pub image: &'a str,
    /// False where it is too late to pin a tag, so that what it points to now proves nothing.
    pub may_resolve_tag: bool,
    pub now: Timestamp,
}

/// The object that names the image. It need have only the parts that policies read.
pub struct Subject {
    pub object: Workload,
    /// Set where the image was admitted before, in this object, and only other fields have changed.
    pub admitted_as: Option<Workload>,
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
