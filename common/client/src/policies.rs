//! What a shim is told of its cluster's policies, to and from protobuf.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_decision::{
    ClusterPolicies, Exception, ExceptionScope, Mode, NoMatch, OnOutage, PolicyOutline, Revocation, Revoked,
    Staging, WorkloadName,
};
use countersign_proto::v1;
use countersign_workload::{Glob, ImageGlobs, LabelSelector};
use jiff::Timestamp;

use crate::scope::{from_reads, from_resource_match, from_stage, to_reads, to_resource_match, to_stage};
use crate::verdict::unless_empty;

/// Fills in the parts of `state` that the decision needs.
pub fn put_cluster_policies(state: &mut v1::ClusterState, cluster: &ClusterPolicies) {
    state.policies = cluster.policies.iter().map(to_outline).collect();
    state.exceptions =
        cluster.exceptions.values().flatten().map(|exception| to_exception(exception)).collect();
    state.exceptions.sort_by(|a, b| a.name.cmp(&b.name));
    state.revocations = cluster.revocations.iter().map(to_revocation).collect();
    state.revocations.sort_by(|a, b| (&a.fingerprint, &a.digest).cmp(&(&b.fingerprint, &b.digest)));
    // Two documents may revoke the same thing.
    state.revocations.dedup();
    let settings = state.settings.get_or_insert_default();
    settings.set_no_match(match cluster.no_match {
        NoMatch::Allow => v1::Outcome::Allow,
        NoMatch::Warn => v1::Outcome::Warn,
        NoMatch::Deny => v1::Outcome::Deny,
    });
    settings.set_on_outage(match cluster.on_outage {
        OnOutage::Warn => v1::Outcome::Warn,
        OnOutage::Deny => v1::Outcome::Deny,
    });
}

/// Takes those parts out of `state`. A setting that only a newer service knows counts as the strictest.
pub fn take_cluster_policies(state: &mut v1::ClusterState) -> ClusterPolicies {
    let mut exceptions = BTreeMap::<String, Vec<Arc<Exception>>>::new();
    for exception in state.exceptions.drain(..).filter_map(from_exception) {
        exceptions.entry(exception.policy.clone()).or_default().push(Arc::new(exception));
    }
    let settings = state.settings.get_or_insert_default();
    let no_match = match settings.no_match() {
        v1::Outcome::Allow => NoMatch::Allow,
        v1::Outcome::Warn => NoMatch::Warn,
        v1::Outcome::Deny | v1::Outcome::Unspecified => NoMatch::Deny,
    };
    let on_outage = if settings.on_outage() == v1::Outcome::Warn { OnOutage::Warn } else { OnOutage::Deny };
    ClusterPolicies {
        policies: state.policies.drain(..).map(from_outline).collect(),
        exceptions,
        revocations: state.revocations.drain(..).map(from_revocation).collect(),
        no_match,
        on_outage,
    }
}

fn to_outline(policy: &PolicyOutline) -> v1::PolicyScope {
    v1::PolicyScope {
        name: policy.name.clone(),
        help: policy.help.clone().unwrap_or_default(),
        globs: policy.globs.included.iter().map(ToString::to_string).collect(),
        excluded_globs: policy.globs.excluded.iter().map(ToString::to_string).collect(),
        enforced: policy.staging.mode(None) == Some(Mode::Enforce),
        resources: policy.resources.iter().map(to_resource_match).collect(),
        reads: Some(to_reads(policy.reads)),
        stages: policy.staging.stages().iter().map(to_stage).collect(),
        background: policy.background,
        fingerprint: policy.fingerprint.clone().unwrap_or_default(),
        static_result: policy.static_result.clone().unwrap_or_default(),
        ignores_signatures: policy.ignores_signatures,
    }
}

fn from_outline(policy: v1::PolicyScope) -> PolicyOutline {
    let own_mode = if policy.enforced { Mode::Enforce } else { Mode::Warn };
    // A glob that only a newer service can read is taken to cover everything, and to exclude nothing.
    let glob = |text: &String| text.parse::<Glob>().or_else(|_| "**".parse()).ok();
    PolicyOutline {
        name: policy.name,
        help: unless_empty(policy.help),
        globs: ImageGlobs {
            included: policy.globs.iter().filter_map(glob).collect(),
            excluded: policy.excluded_globs.iter().filter_map(|text| text.parse().ok()).collect(),
        },
        resources: policy.resources.into_iter().map(from_resource_match).collect(),
        reads: from_reads(policy.reads.unwrap_or_default()),
        staging: Staging::new(policy.stages.into_iter().map(from_stage), own_mode),
        background: policy.background,
        fingerprint: unless_empty(policy.fingerprint),
        // A state that version 0.1 stored says this only of a static pass.
        ignores_signatures: policy.ignores_signatures || !policy.static_result.is_empty(),
        static_result: unless_empty(policy.static_result),
    }
}

/// Leaves out the clusters that it is for, which a shim need not know.
pub fn to_exception(Exception { name, policy, expires, scope, .. }: &Exception) -> v1::LiveException {
    let owner = |WorkloadName { kind, name }| v1::Owner { kind, name, api_version: String::new() };
    v1::LiveException {
        name: name.clone(),
        policy: policy.clone(),
        expires: expires.as_second(),
        namespaces: scope.namespaces.clone(),
        workload: scope.workload.clone().map(owner),
        images: scope.images.iter().map(ToString::to_string).collect(),
    }
}

/// One that cannot be read whole is left out, since a missing part would widen it.
fn from_exception(exception: v1::LiveException) -> Option<Exception> {
    let scope = ExceptionScope {
        namespaces: exception.namespaces,
        workload: exception.workload.map(|owner| WorkloadName { kind: owner.kind, name: owner.name }),
        images: exception.images.iter().map(|glob| glob.parse().ok()).collect::<Option<_>>()?,
    };
    Some(Exception {
        name: exception.name,
        policy: exception.policy,
        expires: Timestamp::from_second(exception.expires).ok()?,
        clusters: Vec::new(),
        cluster_selector: LabelSelector::default(),
        scope,
    })
}

fn to_revocation(Revocation { fingerprint, revoked }: &Revocation) -> v1::Revoked {
    let entry = v1::Revoked { fingerprint: fingerprint.clone(), ..v1::Revoked::default() };
    match revoked {
        Revoked::Digest(digest) => v1::Revoked { digest: digest.to_string(), ..entry },
        Revoked::Signer(signer) => v1::Revoked { signer: signer.clone(), ..entry },
    }
}

fn from_revocation(v1::Revoked { fingerprint, digest, signer }: v1::Revoked) -> Revocation {
    Revocation { fingerprint, revoked: digest.parse().map_or(Revoked::Signer(signer), Revoked::Digest) }
}
