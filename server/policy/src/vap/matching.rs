//! `matchConstraints` and `matchResources`.

use std::collections::BTreeSet;

use countersign_workload::{LabelSelector, Labels};
use serde::Serialize;

use super::request::{Request, ResourceName};
use crate::documents::selector;
use crate::read::Cursor;

const OPERATIONS: [&str; 5] = ["*", "CREATE", "UPDATE", "DELETE", "CONNECT"];
const SCOPES: [&str; 3] = ["*", "Cluster", "Namespaced"];

#[derive(Debug, Default)]
pub(super) struct Match {
    pub namespaces: LabelSelector,
    pub objects: LabelSelector,
    /// With none, every resource.
    pub rules: Vec<ResourceRule>,
    excluded: Vec<ResourceRule>,
    pub is_exact: bool,
}

/// Serialises as a webhook's rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRule {
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    pub operations: Vec<String>,
    pub resources: Vec<String>,
    pub scope: &'static str,
    #[serde(skip)]
    names: Vec<String>,
}

impl Match {
    pub fn read(at: &Cursor<'_>, needs_rules: bool) -> Option<Self> {
        let fields = at.fields(&[
            "namespaceSelector",
            "objectSelector",
            "resourceRules",
            "excludeResourceRules",
            "matchPolicy",
        ])?;
        let selector = |field| fields.get(field).and_then(|at| selector::read(&at)).unwrap_or_default();
        let rules = |field| fields.get(field).and_then(|at| at.list(ResourceRule::read)).unwrap_or_default();
        Some(Self {
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
            excluded: rules("excludeResourceRules"),
            is_exact: fields
                .get("matchPolicy")
                .and_then(|at| at.choice(&[("Exact", true), ("Equivalent", false)]))
                .unwrap_or(false),
            rules: if needs_rules {
                fields.require("resourceRules")?.non_empty_list(ResourceRule::read)?
            } else {
                rules("resourceRules")
            },
        })
    }

    /// None if that depends on the namespace's labels, and they are not known.
    pub fn selects(&self, request: &Request, namespace: Option<&Labels>) -> Option<bool> {
        let has = |rules: &[ResourceRule]| rules.iter().any(|rule| rule.matches(request, self.is_exact));
        let mut objects =
            [&request.object, &request.old_object].into_iter().filter(|object| !object.is_null());
        let has_labels = self.objects.0.is_empty()
            || objects.any(|object| self.objects.matches(&Request::labels_of(object)));
        if has(&self.excluded) || !(self.rules.is_empty() || has(&self.rules)) || !has_labels {
            return Some(false);
        }
        if self.namespaces.0.is_empty() || !request.has_namespace_labels() {
            return Some(true);
        }
        Some(self.namespaces.matches(namespace?))
    }

    /// A scan lists each version that a rule names, so it need not convert between them.
    pub fn names_version_of(&self, request: &Request) -> bool {
        let ResourceName { group, version, resource } = request.resource();
        self.rules.iter().any(|rule| {
            listed(&rule.api_groups, group)
                && listed(&rule.api_versions, version)
                && rule.has_resource(resource, "")
        })
    }

    /// Whether it matches one of these operations on objects themselves, not only on their subresources.
    pub fn has_operation(&self, operations: &[&str]) -> bool {
        self.rules.iter().any(|rule| {
            operations.iter().any(|operation| listed(&rule.operations, operation))
                && rule
                    .resources
                    .iter()
                    .any(|pattern| pattern.split_once('/').is_none_or(|(_, sub)| sub == "*"))
        })
    }

    pub fn may_match(&self, group: &str, resource: &str) -> bool {
        let has = |rule: &ResourceRule| listed(&rule.api_groups, group) && rule.has_resource(resource, "");
        // An exclusion of another scope or version leaves Secrets matched.
        let excludes_all = |rule: &&ResourceRule| {
            rule.names.is_empty()
                && rule.operations == ["*"]
                && rule.scope != "Cluster"
                && listed(&rule.api_versions, "v1")
        };
        self.rules.iter().any(has) && !self.excluded.iter().filter(excludes_all).any(has)
    }
}

impl ResourceRule {
    fn read(at: Cursor<'_>) -> Option<Self> {
        let fields =
            at.fields(&["apiGroups", "apiVersions", "operations", "resources", "scope", "resourceNames"])?;
        let text = |at: Cursor<'_>| at.text().map(str::to_owned);
        let list = |field: &str| {
            let at = fields.require(field)?;
            let items = at.non_empty_list(|at| match field {
                "operations" => at.choice(&OPERATIONS.map(|name| (name, name))).map(str::to_owned),
                "apiGroups" => text(at),
                _ => at
                    .checked(|text| if text.is_empty() { Err("write a name, or *") } else { Ok(()) })
                    .map(str::to_owned),
            })?;
            // The API server can refuse a webhook whose rule has a needless item, and so every other policy's too.
            let items = BTreeSet::from_iter(items);
            let is_needed = |item: &&String| !items.iter().any(|wide| wide != *item && covers(wide, item));
            Some(items.iter().filter(is_needed).cloned().collect())
        };
        let [api_groups, api_versions, operations, resources] =
            ["apiGroups", "apiVersions", "operations", "resources"].map(list);
        Some(Self {
            scope: fields
                .get("scope")
                .and_then(|at| at.choice(&SCOPES.map(|name| (name, name))))
                .unwrap_or("*"),
            names: fields.get("resourceNames").and_then(|at| at.list(text)).unwrap_or_default(),
            api_groups: api_groups?,
            api_versions: api_versions?,
            operations: operations?,
            resources: resources?,
        })
    }

    fn matches(&self, request: &Request, is_exact: bool) -> bool {
        let ResourceName { group, version, resource } = request.resource();
        let is_namespaced = !request.namespace().is_empty() && !request.is_for_namespace();
        (self.scope == "*" || (self.scope == "Namespaced") == is_namespaced)
            && listed(&self.operations, request.text("/operation"))
            && listed(&self.api_groups, group)
            && (!is_exact || listed(&self.api_versions, version))
            && self.has_resource(resource, request.text("/subResource"))
            && (self.names.is_empty() || self.names.iter().any(|name| name == request.text("/name")))
    }

    fn has_resource(&self, resource: &str, subresource: &str) -> bool {
        self.resources.iter().any(|pattern| {
            let (main, sub) = pattern.split_once('/').unwrap_or((pattern, ""));
            (main == "*" || main == resource) && (sub == "*" || sub == subresource)
        })
    }
}

fn listed(list: &[String], value: &str) -> bool {
    list.iter().any(|item| item == "*" || item == value)
}

/// Whether `wide` has a wildcard that makes `other` needless, as the API server sees it.
fn covers(wide: &str, other: &str) -> bool {
    match (wide.split_once('/'), other.split_once('/')) {
        (Some(("*", "*")), _) => true,
        (Some((main, sub)), Some((other_main, other_sub))) => {
            (main == "*" && sub == other_sub) || (sub == "*" && main == other_main)
        }
        (None, None) => wide == "*",
        _ => false,
    }
}
