//! Which policies apply to an image, and in what mode.

use std::borrow::Cow;

use countersign_workload::{
    Coverage, ImageGlobs, ImageRef, ImageRefError, Reads, ResourceMatch, Spellings, Workload,
};

use crate::cluster::NoMatch;
use crate::reason::{Cause, Reason};
use crate::request::{Request, Subject};
use crate::staging::{Mode, Staging};
use crate::verdict::{Finding, Outcome};

/// What an image policy is for, in one cluster.
pub struct PolicyScope<'a> {
    pub globs: &'a ImageGlobs,
    /// With no entry, the policy is for every kind of object.
    pub resources: &'a [ResourceMatch],
    /// The parts of the object that its rule is given.
    pub rule_reads: Reads,
    pub staging: Cow<'a, Staging>,
}

/// `P` is the caller's own type for a policy.
pub struct Applicable<P> {
    pub policies: Vec<Applies<P>>,
    /// Whether any policy covers the image. One that is off does, or turning it off could deny.
    pub coverage: Coverage,
}

pub struct Applies<P> {
    pub policy: P,
    pub mode: Mode,
    /// The policy names digests and the image is a tag, so it applies only if the tag leads to one.
    pub awaits_digest: bool,
}

/// `image` is the request's, with its digest if the tag has been resolved.
pub fn applicable<'a, P>(
    scopes: impl IntoIterator<Item = (P, PolicyScope<'a>)>,
    request: &Request<'_>,
    image: &ImageRef,
) -> Applicable<P> {
    let spellings = Spellings::from(image);
    let mut found = Applicable { policies: Vec::new(), coverage: Coverage::Uncovered };
    for (policy, scope) in scopes {
        let coverage = scope.globs.coverage(image, &spellings);
        if coverage == Coverage::Uncovered || !scope.concerns(request.subject) {
            continue;
        }
        if found.coverage != Coverage::Covered {
            found.coverage = coverage;
        }
        let awaits_digest = coverage == Coverage::AwaitsDigest;
        if let Some(mode) = scope.staging.mode(request.place.namespace_labels) {
            found.policies.push(Applies { policy, mode, awaits_digest });
        }
    }
    found
}

/// No glob can be held against a name that cannot be read, so it is treated as strictly as any image of
/// this object could be.
pub fn invalid_reference<'a>(
    scopes: impl IntoIterator<Item = PolicyScope<'a>>,
    request: &Request<'_>,
    no_match: NoMatch,
    error: &ImageRefError,
) -> Option<Finding> {
    if !request.subject.has_new_image() {
        return None;
    }
    // Templates hold a blank where a trigger fills in the image later. No Pod can have one.
    if request.image.trim().is_empty() {
        let cause = Cause::new(Reason::InvalidReference, "It is blank, so only its Pods can be checked");
        return Some(Finding::new(request.image, None, Outcome::Warn, &cause));
    }
    let enforces = |scope: PolicyScope<'_>| {
        scope.concerns(request.subject)
            && scope.staging.mode(request.place.namespace_labels) == Some(Mode::Enforce)
    };
    let is_enforced = no_match == NoMatch::Deny || scopes.into_iter().any(enforces);
    let mode = if is_enforced { Mode::Enforce } else { Mode::Warn };
    let cause = Cause::new(Reason::InvalidReference, format!("It cannot be checked: {error}"));
    Some(Finding::new(request.image, None, mode.into(), &cause))
}

impl<P> Applicable<P> {
    /// Whether the image must be held against the revoked digests. A tag is resolved for that only
    /// under enforce, where it must not hide one even from a static authority.
    pub fn must_check_digest(&self, request: &Request<'_>, image: &ImageRef) -> bool {
        request.subject.has_new_image() && (image.digest().is_some() || self.enforces())
    }

    /// Whether a Pod may run the image by its tag, since nothing that it could move to would be denied.
    /// Ask this of the image as it is written.
    pub fn may_keep_tag(&self, no_match: NoMatch) -> bool {
        let needs_cover = no_match == NoMatch::Deny && self.coverage == Coverage::AwaitsDigest;
        !self.enforces() && !needs_cover
    }

    fn enforces(&self) -> bool {
        self.policies.iter().any(|applies| applies.mode == Mode::Enforce)
    }
}

impl PolicyScope<'_> {
    /// An update concerns a policy if it brings the object under it, or changes what its rule reads.
    fn concerns(&self, subject: &Subject) -> bool {
        if !self.selects(&subject.object) {
            return false;
        }
        match &subject.admitted_as {
            None => true,
            Some(old) => !self.selects(old) || self.rule_reads.changed(old.object(), subject.object.object()),
        }
    }

    fn selects(&self, object: &Workload) -> bool {
        self.resources.is_empty()
            || ResourceMatch::any_selects(self.resources, object.kind(), &object.labels())
    }
}
