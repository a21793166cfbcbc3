//! Reads a `ValidatingAdmissionPolicy`.

use std::collections::BTreeSet;

use countersign_cel::Program;
use serde_json::Value;

use super::expression::{Compiler, Expression};
use super::matching::{Match, ResourceRule};
use crate::documents::{check_label, read_background, read_help};
use crate::read::{Cursor, Fields, Problem};

const REASONS: [&str; 4] = ["Invalid", "Forbidden", "Unauthorized", "RequestEntityTooLarge"];
const FIELDS: [&str; 8] = [
    "matchConstraints",
    "matchConditions",
    "variables",
    "validations",
    "auditAnnotations",
    "failurePolicy",
    "paramKind",
    "background",
];

#[derive(Debug)]
pub struct CelPolicy {
    pub name: String,
    pub help: Option<String>,
    pub background: bool,
    /// `failurePolicy: Fail`.
    pub fails_closed: bool,
    /// Its `apiVersion` and `kind`.
    pub param_kind: Option<(String, String)>,
    pub reads_namespace: bool,
    /// Whether it can read the `spec` of the object or of the old one.
    pub reads_spec: bool,
    /// Whether it can read a container's literal `env` values.
    pub(crate) reads_env: bool,
    pub asks_authorizer: bool,
    pub(crate) native_only: Option<Problem>,
    pub(super) reads_old_object: bool,
    pub(super) constraints: Match,
    pub(super) conditions: Vec<Expression>,
    pub(super) variables: Vec<(String, Program)>,
    pub(super) validations: Vec<Validation>,
    pub(super) annotations: Vec<(String, Expression)>,
    /// As written, for installing in a cluster.
    pub(super) spec: Value,
}

#[derive(Debug)]
pub(super) struct Validation {
    pub expression: Expression,
    pub message: Option<String>,
    pub message_expression: Option<Expression>,
    pub reason: &'static str,
}

impl CelPolicy {
    /// Whether the two are for the same requests.
    pub(crate) fn matches_as(&self, other: &Self) -> bool {
        ["matchConstraints", "matchConditions"]
            .iter()
            .all(|field| self.spec.get(field) == other.spec.get(field))
    }

    /// Whether it is sure to pass every request that `other` does.
    pub(crate) fn passes_all_of(&self, other: &Self) -> bool {
        let field = |policy: &Self, name: &str| policy.spec.get(name).cloned().unwrap_or_default();
        let expressions = |policy: &Self| {
            let validations = field(policy, "validations");
            let validations = validations.as_array().into_iter().flatten();
            validations.map(|validation| validation.get("expression").cloned()).collect::<Vec<_>>()
        };
        let theirs = expressions(other);
        let others = ["variables", "auditAnnotations", "paramKind"];
        self.matches_as(other)
            && others.iter().all(|name| field(self, name) == field(other, name))
            && (other.fails_closed || !self.fails_closed)
            && expressions(self).iter().all(|expression| theirs.contains(expression))
    }

    pub(crate) fn read(name: &str, top: &Fields<'_>) -> Option<Self> {
        let at = top.require("spec")?;
        let spec = at.fields(&FIELDS)?;
        let constraints = spec.require("matchConstraints").and_then(|at| Match::read(&at, true));
        let param_kind = spec.get("paramKind").and_then(|at| {
            let fields = at.fields(&["apiVersion", "kind"])?;
            let [api_version, kind] =
                ["apiVersion", "kind"].map(|field| fields.require(field)?.text().map(str::to_owned));
            api_version.zip(kind)
        });
        let mut compiler = Compiler {
            has_params: spec.get("paramKind").is_some(),
            matches_secrets: constraints
                .as_ref()
                .is_some_and(|constraints| constraints.may_match("", "secrets")),
            background: read_background(top, &spec),
            variables: Vec::new(),
            reads_old_object: false,
            reads_namespace: false,
            reads_spec: false,
            reads_env: false,
            asks_authorizer: false,
            native_only: None,
        };
        // Match conditions come first, since they may use no variable.
        let conditions = read_named(&spec, "matchConditions", ["name", "expression"], &mut compiler);
        let variables = read_named(&spec, "variables", ["name", "expression"], &mut compiler);
        let annotations = read_named(&spec, "auditAnnotations", ["key", "valueExpression"], &mut compiler);
        let validations = spec
            .get("validations")
            .map_or(Some(Vec::new()), |at| at.list(|at| read_validation(&at, &mut compiler)));
        let fails_closed = spec
            .get("failurePolicy")
            .and_then(|at| at.choice(&[("Fail", true), ("Ignore", false)]))
            .unwrap_or(true);

        let (constraints, validations, annotations) = (constraints?, validations?, annotations?);
        if validations.is_empty() && annotations.is_empty() {
            spec.absent("validations")
                .error("the policy checks nothing; add a validation or an audit annotation");
        }
        Some(Self {
            name: name.to_owned(),
            help: read_help(top),
            reads_env: compiler.reads_env,
            background: compiler.background,
            reads_namespace: compiler.reads_namespace,
            reads_spec: compiler.reads_spec,
            reads_old_object: compiler.reads_old_object,
            asks_authorizer: compiler.asks_authorizer,
            native_only: compiler.native_only,
            conditions: conditions?.into_iter().map(|(_, expression)| expression).collect(),
            variables: variables?.into_iter().map(|(name, expression)| (name, expression.program)).collect(),
            spec: at.to_json(),
            fails_closed,
            param_kind,
            constraints,
            validations,
            annotations,
        })
    }

    /// Whether it names resources for which the API server calls no webhook.
    pub(crate) fn escapes_webhooks(&self) -> bool {
        self.rules()
            .iter()
            .flat_map(|rule| &rule.api_groups)
            .any(|group| group == "admissionregistration.k8s.io")
    }

    pub fn rules(&self) -> &[ResourceRule] {
        &self.constraints.rules
    }
}

fn read_named(
    spec: &Fields<'_>,
    list: &str,
    [key, value]: [&'static str; 2],
    compiler: &mut Compiler,
) -> Option<Vec<(String, Expression)>> {
    let (Some(at), mut names) = (spec.get(list), BTreeSet::new()) else { return Some(Vec::new()) };
    at.list(|at| {
        let fields = at.fields(&[key, value])?;
        let expression = fields.require(value).and_then(|at| compiler.compile(&at));
        let at = fields.require(key)?;
        let name = at
            .checked(|name| if list == "variables" { check_identifier(name) } else { check_label(name, "") })?
            .to_owned();
        compiler.variables.extend((list == "variables").then(|| name.clone()));
        if !names.insert(name.clone()) && list != "variables" {
            return at.refuse(format!("another entry is also named {name:?}; rename one"));
        }
        Some((name, expression?))
    })
}

fn check_identifier(name: &str) -> Result<(), &'static str> {
    let is_valid = !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_valid {
        Ok(())
    } else {
        Err("a variable's name is letters, digits and '_', not starting with a digit")
    }
}

fn read_validation(at: &Cursor<'_>, compiler: &mut Compiler) -> Option<Validation> {
    let fields = at.fields(&["expression", "message", "messageExpression", "reason"])?;
    let expression = fields.require("expression").and_then(|at| compiler.compile(&at));
    let one_line = |text: &str| {
        if text.trim().contains(['\n', '\r']) { Err("write the message on one line") } else { Ok(()) }
    };
    Some(Validation {
        message: fields
            .get("message")
            .and_then(|at| at.checked(one_line))
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty()),
        message_expression: fields.get("messageExpression").and_then(|at| compiler.compile(&at)),
        reason: fields
            .get("reason")
            .and_then(|at| at.choice(&REASONS.map(|name| (name, name))))
            .unwrap_or("Invalid"),
        expression: expression?,
    })
}
