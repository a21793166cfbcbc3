//! A cluster's state, as its shim is told it.

use countersign_client::{put_cluster_policies, to_requirements};
use countersign_decision::{Revocation, Revoked};
use countersign_policy::{Bound, ClusterSettings, Intercept, NativePolicy, PolicySet, ScanScope, Workloads};
use countersign_proto::v1::{self, ClusterState, settings};
use countersign_store::Cluster;
use countersign_workload::Labels;
use jiff::Timestamp;

use super::shared::Basis;
use crate::engine::RevokedIndex;
use crate::fleet::{OpenPreview, Snapshot};

/// Describes what every cluster of one class is told: settings, image policies, revocations, and the
/// exceptions that name no cluster.
pub(super) fn class(basis: &Basis, labels: &Labels) -> ClusterState {
    let fetched = |source| basis.materials.get(&source).copied();
    let mut cluster = basis.policies.for_cluster("", labels, fetched, basis.time);
    add_indexes(&mut cluster.revocations, &basis.revoked_indexes);
    let settings = Some(describe_settings(basis.policies.settings(labels)));
    let mut state = ClusterState { settings, ..ClusterState::default() };
    put_cluster_policies(&mut state, &cluster);
    state
}

/// Describes what one cluster needs for CEL policies.
pub(super) fn cel_policies(
    snapshot: &Snapshot,
    known @ Cluster { name, labels, .. }: &Cluster,
) -> ClusterState {
    let (scan_scopes, param_sources) = listing(&snapshot.policies, labels);
    let preview = |(preview, labels): (&OpenPreview, &Labels)| {
        let (scan_scopes, param_sources) = listing(&preview.policies, labels);
        let settings = Some(describe_settings(preview.policies.settings(labels)));
        v1::ScanPreview { id: preview.id.clone(), scan_scopes, param_sources, settings }
    };
    ClusterState {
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
        param_sources,
        scan_basis: snapshot.policies.objects_basis(name, labels, Timestamp::now()).to_string(),
        previews: snapshot.previews_for(known).map(preview).collect(),
        ..ClusterState::default()
    }
}

/// Says which objects and which params a scan for these policies needs.
fn listing(policies: &PolicySet, cluster: &Labels) -> (Vec<v1::ScanScope>, Vec<v1::ParamSource>) {
    let scanned = || policies.cel_policies().filter(|bound| bound.is_scanned() && !bound.bindings.is_empty());
    let scopes = scanned().flat_map(|bound| scan_scopes(policies, bound, cluster));
    let params = scanned().filter(|bound| bound.is_native).flat_map(param_sources);
    (scopes.collect(), params.collect())
}

/// An index that lists a revoked digest gets an entry of its own, with that revocation's fingerprint.
fn add_indexes(revocations: &mut Vec<Revocation>, indexes: &[RevokedIndex]) {
    for Revocation { fingerprint, revoked } in revocations.clone() {
        for index in indexes.iter().filter(|index| revoked == Revoked::Digest(index.member.clone())) {
            revocations.push(Revocation {
                fingerprint: fingerprint.clone(),
                revoked: Revoked::Digest(index.digest.clone()),
            });
        }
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
    v1::Settings {
        namespace_selector: to_requirements(&settings.namespaces.selector),
        exclude_namespaces: settings.namespaces.excluded.clone(),
        workloads: workloads.into(),
        annotate_results: settings.annotate_results,
        team_label: settings.team_label.clone(),
        ..v1::Settings::default()
    }
}
