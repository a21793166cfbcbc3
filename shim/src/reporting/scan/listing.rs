//! What one scan lists: the objects that the policies match, and those that previews need.

use countersign_client::from_requirements;
use countersign_proto::v1;
use countersign_workload::{Labels, NamespaceScope};
use kube::api::ApiResource;

use crate::service::state::ClusterState;

pub(super) struct Listing<'a> {
    pub resources: Vec<&'a v1::Resource>,
    pub param_sources: Vec<&'a v1::ParamSource>,
    scopes: Vec<&'a v1::ScanScope>,
    namespaces: Vec<NamespaceScope>,
}

impl<'a> Listing<'a> {
    pub fn of(state: &'a ClusterState) -> Self {
        let mut listing = Self {
            resources: state.scanned.iter().collect(),
            param_sources: state.param_sources.iter().collect(),
            scopes: state.scan_scopes.iter().collect(),
            namespaces: vec![state.selected_namespaces()],
        };
        for preview in &state.previews {
            listing.resources.extend(preview.scan_scopes.iter().flat_map(|scope| &scope.resources));
            listing.scopes.extend(&preview.scan_scopes);
            listing
                .namespaces
                .extend(preview.settings.iter().map(|settings| state.namespaces_under(settings)));
            for source in &preview.param_sources {
                if !listing.param_sources.contains(&source) {
                    listing.param_sources.push(source);
                }
            }
        }
        listing
    }

    pub fn covers(&self, namespace: &str, labels: Option<&Labels>) -> bool {
        self.namespaces.iter().any(|scope| scope.covers(namespace, labels))
    }

    /// Whether a policy that selects the object reads its `spec`. None if no policy selects it.
    /// `namespace` is None where the object has none, or its labels cannot be read.
    pub fn reads_spec(
        &self,
        resource: &ApiResource,
        namespace: Option<&Labels>,
        own: &Labels,
    ) -> Option<bool> {
        // A state that version 0.1 stored has no scopes, and a scan with nothing in it would close every finding.
        if self.scopes.is_empty() {
            return Some(true);
        }
        let selects = |scope: &&&v1::ScanScope| {
            let in_namespace = |labels| from_requirements(scope.namespace_selector.clone()).matches(labels);
            scope.resources.iter().any(|rule| names(rule, resource))
                && namespace.is_none_or(in_namespace)
                && from_requirements(scope.object_selector.clone()).matches(own)
        };
        self.scopes.iter().filter(selects).map(|scope| scope.reads_spec).max()
    }
}

pub(super) fn names(rule: &v1::Resource, resource: &ApiResource) -> bool {
    let is = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    is(&rule.group, &resource.group)
        && is(&rule.version, &resource.version)
        && is(&rule.resource, &resource.plural)
}

/// Whether a state that follows `last` calls for another scan. The very same one comes with a new
/// connection, to a service that may have lost the results.
pub(super) fn needs_scan(state: &ClusterState, last: &ClusterState) -> bool {
    state.scan_basis.is_empty()
        || state.scan_basis != last.scan_basis
        || state.previews.iter().any(|preview| !last.previews.contains(preview))
        || state.encoded == last.encoded
}
