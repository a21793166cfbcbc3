//! What a shim is told of its cluster's policies: enough to decide without keys, rules or registries.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_workload::{Digest, ImageGlobs, Reads, ResourceMatch};

use crate::applicable::PolicyScope;
use crate::exception::Exception;
use crate::readers::Reader;
use crate::staging::Staging;

pub struct ClusterPolicies {
    /// The image policies, in order of name.
    pub policies: Vec<PolicyOutline>,
    /// The live ones that are for this cluster, by the name of their policy.
    pub exceptions: BTreeMap<String, Vec<Arc<Exception>>>,
    pub revocations: Vec<Revocation>,
    pub no_match: NoMatch,
    pub on_outage: OnOutage,
}

/// An image policy without its authorities and its rule.
pub struct PolicyOutline {
    pub name: String,
    pub help: Option<String>,
    pub globs: ImageGlobs,
    pub resources: Vec<ResourceMatch>,
    /// What its selectors and its rule read of the object.
    pub reads: Reads,
    pub staging: Staging,
    pub background: bool,
    /// Stands for all that a digest's pass rests on. None where a pass rests on the object too.
    pub fingerprint: Option<String>,
    /// Where every image passes, the policy's entry in the results annotation.
    pub static_result: Option<String>,
    /// No signature is read for it, so no revoked signer can be involved.
    pub ignores_signatures: bool,
}

#[derive(Clone, Debug)]
pub struct Revocation {
    /// Stands for all that its document says.
    pub fingerprint: String,
    pub revoked: Revoked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revoked {
    Digest(Digest),
    /// As `key:ID` or `identity:SUBJECT`.
    Signer(String),
}

/// What happens to an image that no policy covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoMatch {
    Allow,
    Warn,
    Deny,
}

/// What happens to an enforced image while the service is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOutage {
    Deny,
    Warn,
}

impl ClusterPolicies {
    pub fn exceptions_to(&self, policy: &str) -> &[Arc<Exception>] {
        self.exceptions.get(policy).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = (&PolicyOutline, PolicyScope<'_>)> {
        self.policies.iter().map(|policy| (policy, policy.scope()))
    }

    pub(crate) fn has_revoked_digests(&self) -> bool {
        self.revocations.iter().any(|revocation| matches!(revocation.revoked, Revoked::Digest(_)))
    }

    pub(crate) fn has_revoked_signers(&self) -> bool {
        self.revocations.iter().any(|revocation| matches!(revocation.revoked, Revoked::Signer(_)))
    }
}

impl PolicyOutline {
    pub fn scope(&self) -> PolicyScope<'_> {
        PolicyScope {
            globs: &self.globs,
            resources: &self.resources,
            // Labels alone are read by its selectors. A rule gets them as part of the metadata.
            rule_reads: Reads { labels: false, ..self.reads },
            staging: Cow::Borrowed(&self.staging),
        }
    }

    /// Only the service knows whether a rule can read `env` values, and it stores none that it cannot.
    pub fn reader(&self) -> Reader {
        Reader {
            globs: self.globs.clone(),
            resources: self.resources.clone(),
            staging: self.staging.clone(),
            reads: self.reads,
            reads_env: true,
        }
    }
}
