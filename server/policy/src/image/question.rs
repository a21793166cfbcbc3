//! What the service is asked.

use std::borrow::Cow;

use countersign_decision::{NoMatch, Place, PolicyScope, Request, Subject};
use jiff::Timestamp;

use crate::documents::{ClusterSettings, ImagePolicy};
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
    /// False where it is too late to pin a tag. Under enforce, what it points to now then proves nothing.
    pub may_resolve_tag: bool,
    pub now: Timestamp,
}

/// Which policies are asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    All,
    Background,
    Named(&'a str),
    /// Only this one, as if it enforced wherever it is not off.
    Enforced(&'a str),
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

    pub fn request(&self) -> Request<'a> {
        let Self { image, subject, place, may_resolve_tag, now, .. } = *self;
        Request { image, subject, place, may_resolve_tag, now }
    }

    /// None where the policy does not exist in this cluster.
    pub(super) fn scope_of(&self, policy: &'a ImagePolicy) -> Option<PolicyScope<'a>> {
        let cluster = self.place.cluster_labels;
        if !self.policies.rollout(&policy.name).reaches(cluster) {
            return None;
        }
        let mut staging = self.policies.staging(policy, cluster);
        if self.selection == Selection::Enforced(&policy.name) {
            staging = staging.enforced();
        }
        Some(PolicyScope {
            globs: &policy.globs,
            resources: &policy.resources,
            rule_reads: policy.rule.as_ref().map(|rule| rule.includes.object).unwrap_or_default(),
            staging: Cow::Owned(staging),
        })
    }

    /// `noMatch` is no policy's doing, so it has no say where only one is asked.
    pub(super) fn no_match(&self) -> NoMatch {
        match self.selection {
            Selection::Named(_) | Selection::Enforced(_) => NoMatch::Allow,
            Selection::All | Selection::Background => self.settings.no_match,
        }
    }

    pub fn asks(&self, policy: &ImagePolicy) -> bool {
        self.selection.has(&policy.name, policy.background)
    }
}

impl Selection<'_> {
    pub(crate) fn has(self, policy: &str, background: bool) -> bool {
        match self {
            Self::All => true,
            Self::Background => background,
            Self::Named(name) | Self::Enforced(name) => name == policy,
        }
    }
}
