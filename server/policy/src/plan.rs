//! Works out which facts a decision about an image still needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use countersign_workload::{Digest, ImageRef, Repository, Spellings};

use crate::check::{Check, Fingerprint};
use crate::documents::{ClusterSettings, ImagePolicy, Trust};
use crate::evidence::{Evidence, Fault};
use crate::set::PolicySet;

/// One image to be judged.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub policies: &'a PolicySet,
    pub settings: &'a ClusterSettings,
    /// The reference as written.
    pub image: &'a str,
    /// False where it is too late to pin a tag, so that what it points to now proves nothing.
    pub may_resolve_tag: bool,
}

#[derive(Debug)]
pub enum Need {
    /// The digest that a tag points to.
    Digest(ImageRef),
    Evidence {
        repository: Repository,
        digest: Digest,
        check: Arc<Check>,
    },
}

/// What has been found out about one image.
#[derive(Debug, Default)]
pub struct Facts {
    pub digest: Option<Result<Digest, Fault>>,
    pub evidence: HashMap<Fingerprint, Result<Arc<Evidence>, Fault>>,
}

impl Facts {
    /// The image as it would run: pinned, if its tag was resolved.
    pub(crate) fn settle(&self, image: ImageRef) -> ImageRef {
        match &self.digest {
            Some(Ok(digest)) if image.digest().is_none() => image.pinned(digest.clone()),
            _ => image,
        }
    }
}

/// The needs that can be met now. Meet them and ask again, until there are none.
pub fn plan(question: &Question<'_>, facts: &Facts) -> Vec<Need> {
    let Ok(image) = question.image.parse() else { return Vec::new() };
    let image = facts.settle(image);
    let mut seen = HashSet::new();
    let mut checks = question.policies.matching(&image).into_iter().flat_map(needed_checks).filter(|check| {
        !facts.evidence.contains_key(&check.fingerprint()) && seen.insert(check.fingerprint())
    });
    let awaited = || {
        let spellings = Spellings::from(&image);
        question
            .policies
            .policies()
            .flat_map(|policy| &policy.globs)
            .any(|glob| glob.awaits_digest(&spellings))
    };
    match image.digest() {
        Some(digest) => checks
            .map(|check| Need::Evidence {
                repository: image.repository().clone(),
                digest: digest.clone(),
                check: Arc::clone(check),
            })
            .collect(),
        None if question.may_resolve_tag
            && facts.digest.is_none()
            && (checks.next().is_some() || awaited()) =>
        {
            vec![Need::Digest(image.clone())]
        }
        None => Vec::new(),
    }
}

/// A policy that passes statically needs no evidence, whatever else it lists.
pub(crate) fn needs_evidence(policy: &ImagePolicy) -> bool {
    !policy.authorities.iter().any(|authority| matches!(authority.trust, Trust::Pass))
}

fn needed_checks(policy: &ImagePolicy) -> impl Iterator<Item = &Arc<Check>> {
    let needed = needs_evidence(policy);
    policy.authorities.iter().filter_map(move |authority| match &authority.trust {
        Trust::Signed(check) if needed => Some(check),
        _ => None,
    })
}
