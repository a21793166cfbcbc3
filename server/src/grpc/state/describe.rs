//! A cluster's state, as its shim is told it.

use std::collections::HashMap;

use countersign_client::{to_reads, to_requirements, to_resource_match, to_stage};
use countersign_decision::Mode;
use countersign_policy::{
    Bound, ClusterSettings, Exception, Fingerprint, ImagePolicy, Intercept, NativePolicy, NoMatch, OnOutage,
    PolicySet, ScanScope, Workloads,
};
use countersign_proto::v1::{self, ClusterState, Outcome, settings};
use countersign_store::Cluster;
use countersign_workload::Labels;
use jiff::Timestamp;

use crate::engine::RevokedIndex;
use crate::fleet::Snapshot;
use crate::wire;

pub(super) fn describe(
    snapshot: &Snapshot,
    Cluster { name, labels, .. }: &Cluster,
    materials: &HashMap<Fingerprint, Fingerprint>,
    revoked_indexes: &[RevokedIndex],
) -> ClusterState {
    let settings = snapshot.policies.settings(labels);
    let here =
        snapshot.policies.policies().filter(|policy| snapshot.policies.rollout(&policy.name).reaches(labels));
    let policies = here.map(|policy| {
        let staging = snapshot.policies.staging(policy, labels);
        v1::PolicyScope {
            name: policy.name.clone(),
            globs: policy.globs.iter().map(ToString::to_string).collect(),
            enforced: staging.mode(None) == Some(Mode::Enforce),
            resources: policy.resources.iter().map(to_resource_match).collect(),
            reads: Some(to_reads(policy.reads())),
            stages: staging.stages().iter().map(to_stage).collect(),
            background: policy.background,
            fingerprint: policy
                .fingerprint(|source| materials.get(&source).copied())
                .map(|fingerprint| fingerprint.to_string())
                .unwrap_or_default(),
            static_result: static_result(policy),
        }
    });
    let scanned =
        || snapshot.policies.cel_policies().filter(|bound| bound.is_scanned() && !bound.bindings.is_empty());
    let scan_scopes: Vec<_> =
        scanned().flat_map(|bound| scan_scopes(&snapshot.policies, bound, labels)).collect();
    let live = snapshot
        .policies
        .all_exceptions()
        .filter(|exception| Timestamp::now() < exception.expires && exception.is_for_cluster(name, labels));
    let mut exceptions: Vec<_> = live.map(exception).collect();
    exceptions.sort_by(|a, b| a.name.cmp(&b.name));
    ClusterState {
        exceptions,
        revocations: wire::revocations(&snapshot.policies, revoked_indexes),
        revision: snapshot.revision,
        settings: Some(describe_settings(settings)),
        policies: policies.collect(),
        intercepts: snapshot.policies.intercepts(labels).into_iter().map(intercept).collect(),
        stand_ins: snapshot.policies.stand_ins(labels).into_iter().map(intercept).collect(),
        native: snapshot
            .policies
            .native_policies(name, labels, Timestamp::now())
            .into_iter()
            .map(native)
            .collect(),
        scanned: scan_scopes.iter().flat_map(|scope| scope.resources.clone()).collect(),
        scan_scopes,
        param_sources: scanned().filter(|bound| bound.is_native).flat_map(param_sources).collect(),
    }
}

fn static_result(policy: &ImagePolicy) -> String {
    let matches: serde_json::Map<_, _> =
        policy.static_passes().map(|name| (name.to_owned(), serde_json::json!({"static": true}))).collect();
    if matches.is_empty() {
        String::new()
    } else {
        serde_json::json!({"authorityMatches": matches}).to_string()
    }
}

fn exception(Exception { name, policy, expires, scope, .. }: &Exception) -> v1::LiveException {
    v1::LiveException {
        name: name.clone(),
        policy: policy.clone(),
        expires: expires.as_second(),
        namespaces: scope.namespaces.clone(),
        workload: scope.workload.clone().map(|workload| v1::Owner {
            kind: workload.kind,
            name: workload.name,
            api_version: String::new(),
        }),
        images: scope.images.iter().map(ToString::to_string).collect(),
    }
}

fn intercept(Intercept { id, webhook, bindings, reads_namespace, reads_spec }: Intercept) -> v1::Intercept {
    let fails_closed = webhook.get("failurePolicy").is_some_and(|policy| policy == "Fail");
    v1::Intercept {
        id,
        webhook_json: webhook.to_string(),
        bindings: bindings.into_iter().collect(),
        fails_closed,
        reads_namespace,
        skips_spec: !reads_spec,
    }
}

fn native(NativePolicy { name, spec, bindings, guard }: NativePolicy) -> v1::NativePolicy {
    v1::NativePolicy {
        guard: guard.map(|guard| Box::new(native(*guard))),
        name,
        spec_json: spec.to_string(),
        bindings: bindings.into_iter().map(|(name, spec)| (name, spec.to_string())).collect(),
    }
}

fn scan_scopes(policies: &PolicySet, bound: &Bound, cluster: &Labels) -> Vec<v1::ScanScope> {
    let scope = |ScanScope { namespaces, objects }| v1::ScanScope {
        resources: listed(bound),
        namespace_selector: to_requirements(&namespaces),
        object_selector: to_requirements(&objects),
        reads_spec: bound.policy.reads_spec,
    };
    policies.scan_scopes(bound, cluster).into_iter().map(scope).collect()
}

/// The resources that a policy matches when they are written.
fn listed(bound: &Bound) -> Vec<v1::Resource> {
    let mut listed = Vec::new();
    for rule in bound.policy.rules().iter().filter(|rule| {
        rule.operations.iter().any(|operation| matches!(operation.as_str(), "*" | "CREATE" | "UPDATE"))
    }) {
        for resource in rule
            .resources
            .iter()
            .map(|resource| resource.trim_end_matches("/*"))
            .filter(|resource| !resource.contains('/'))
        {
            let versions = rule.api_groups.iter().flat_map(|group| {
                rule.api_versions.iter().map(move |version| (group.clone(), version.clone()))
            });
            listed.extend(versions.map(|(group, version)| v1::Resource {
                group,
                version,
                resource: resource.to_owned(),
                ..v1::Resource::default()
            }));
        }
    }
    listed
}

fn param_sources(bound: &Bound) -> impl Iterator<Item = v1::ParamSource> {
    bound.bindings.iter().filter_map(|binding| {
        let ((api_version, kind), reference) = (bound.policy.param_kind.clone()?, binding.params.as_ref()?);
        let (namespace, name) =
            (reference.namespace.clone().unwrap_or_default(), reference.name.clone().unwrap_or_default());
        Some(v1::ParamSource {
            api_version,
            kind,
            namespace,
            name,
            selector: to_requirements(&reference.selector),
        })
    })
}

fn describe_settings(settings: &ClusterSettings) -> v1::Settings {
    let workloads = match settings.workloads {
        Workloads::Check => settings::Workloads::Check,
        Workloads::Pin => settings::Workloads::Pin,
        Workloads::Skip => settings::Workloads::Skip,
    };
    let no_match = match settings.no_match {
        NoMatch::Allow => Outcome::Allow,
        NoMatch::Warn => Outcome::Warn,
        NoMatch::Deny => Outcome::Deny,
    };
    let on_outage = match settings.on_outage {
        OnOutage::Warn => Outcome::Warn,
        OnOutage::Deny => Outcome::Deny,
    };
    v1::Settings {
        namespace_selector: to_requirements(&settings.namespaces.selector),
        exclude_namespaces: settings.namespaces.excluded.clone(),
        workloads: workloads.into(),
        no_match: no_match.into(),
        annotate_results: settings.annotate_results,
        on_outage: on_outage.into(),
        team_label: settings.team_label.clone(),
    }
}
