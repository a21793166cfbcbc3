//! Reads a `ValidatingAdmissionPolicyBinding`.

use countersign_decision::Mode;
use countersign_workload::LabelSelector;
use serde_json::Value;

use super::matching::Match;
use super::request::Request;
use crate::documents::{check_name, selector};
use crate::read::{Cursor, Fields};

#[derive(Debug)]
pub struct Binding {
    pub name: String,
    pub policy: String,
    pub params: Option<ParamRef>,
    actions: Actions,
    pub(super) resources: Match,
    /// As written, for installing in a cluster.
    pub(super) spec: Value,
}

/// What a failure leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actions {
    pub deny: bool,
    pub warn: bool,
    pub audit: bool,
}

#[derive(Debug)]
pub struct ParamRef {
    pub name: Option<String>,
    /// None for the request's.
    pub namespace: Option<String>,
    pub selector: LabelSelector,
    /// `parameterNotFoundAction: Deny`.
    pub(super) is_required: bool,
}

impl Binding {
    pub(crate) fn read(name: &str, top: &Fields<'_>) -> Option<Self> {
        let at = top.require("spec")?;
        let spec = at.fields(&["policyName", "validationActions", "matchResources", "paramRef"])?;
        let policy = spec.require("policyName").and_then(|at| at.checked(check_name));
        let actions = spec.require("validationActions").and_then(|at| read_actions(&at));
        Some(Self {
            name: name.to_owned(),
            params: spec.get("paramRef").and_then(|at| ParamRef::read(&at)),
            resources: spec.get("matchResources").and_then(|at| Match::read(&at, false)).unwrap_or_default(),
            spec: at.to_json(),
            policy: policy?.to_owned(),
            actions: actions?,
        })
    }

    /// Where no Rollout says otherwise.
    pub fn mode(&self) -> Mode {
        if self.actions.deny { Mode::Enforce } else { Mode::Warn }
    }

    /// Whether the two are for the same requests and params.
    pub(crate) fn selects_as(&self, other: &Self) -> bool {
        ["matchResources", "paramRef"].iter().all(|field| self.spec.get(field) == other.spec.get(field))
    }

    /// Such a binding denies for a missing param, whatever its actions are.
    pub(crate) fn requires_params(&self) -> bool {
        self.params.as_ref().is_some_and(|reference| reference.is_required)
    }

    pub(super) fn actions(&self, mode: Mode) -> Actions {
        if mode == self.mode() {
            self.actions
        } else {
            Actions { deny: mode == Mode::Enforce, warn: mode == Mode::Warn, ..self.actions }
        }
    }
}

impl Actions {
    pub fn names(self) -> Vec<&'static str> {
        [(self.deny, "Deny"), (self.warn, "Warn"), (self.audit, "Audit")]
            .into_iter()
            .filter(|(is_set, _)| *is_set)
            .map(|(_, name)| name)
            .collect()
    }
}

fn read_actions(at: &Cursor<'_>) -> Option<Actions> {
    let names = at.non_empty_list(|at| at.choice(&["Deny", "Warn", "Audit"].map(|name| (name, name))))?;
    let [deny, warn, audit] = ["Deny", "Warn", "Audit"].map(|name| names.contains(&name));
    if deny && warn {
        at.refuse("a denial carries the message already; keep Deny or Warn")
    } else {
        Some(Actions { deny, warn, audit })
    }
}

impl ParamRef {
    fn read(at: &Cursor<'_>) -> Option<Self> {
        let fields = at.fields(&["name", "namespace", "selector", "parameterNotFoundAction"])?;
        let text = |field| fields.get(field).and_then(|at| at.text()).map(str::to_owned);
        let is_required = fields
            .get("parameterNotFoundAction")
            .map_or(Some(true), |at| at.choice(&[("Deny", true), ("Allow", false)]));
        fields.exactly_one(&["name", "selector"])?;
        let selector = fields.get("selector").and_then(|at| selector::read(&at)).unwrap_or_default();
        Some(Self { name: text("name"), namespace: text("namespace"), selector, is_required: is_required? })
    }

    /// A param with no namespace serves every one. With `namespace` None, any will do unless one is named.
    pub(crate) fn selects(
        &self,
        (api_version, kind): &(String, String),
        namespace: Option<&str>,
        param: &Value,
    ) -> bool {
        let text = |pointer| param.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (own, wanted) = (text("/metadata/namespace"), self.namespace.as_deref().or(namespace));
        (text("/apiVersion"), text("/kind")) == (api_version, kind)
            && (own.is_empty() || wanted.is_none_or(|wanted| wanted == own))
            && self.name.as_ref().is_none_or(|name| name == text("/metadata/name"))
            && self.selector.matches(&Request::labels_of(param))
    }
}
