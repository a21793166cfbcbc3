//! Holds one request against one policy with one param.

use countersign_cel::{EvalError, Scope};
use countersign_decision::Reason;
use countersign_workload::Confidential;
use serde_json::Value;

use super::expression::Expression;
use super::policy::{CelPolicy, Validation};
use super::request::Request;

/// Kubernetes' limits.
const MESSAGE_BYTES: usize = 5 << 10;
const ANNOTATION_BYTES: usize = 10 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// Of the validation.
    pub index: usize,
    pub message: String,
    /// The reason of the API server's Status.
    pub status: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Validation,
    Error,
    /// Kubernetes denies for these whatever the binding's actions are.
    Misconfigured,
    /// Never a pass, whatever the `failurePolicy`.
    NamespaceUnknown,
}

#[derive(Default)]
pub(super) struct Evaluation {
    pub failures: Vec<Failure>,
    pub annotations: Vec<(String, String)>,
}

impl FailureKind {
    pub fn reason(self) -> Reason {
        match self {
            Self::Validation => Reason::ValidationFailed,
            Self::Error => Reason::ExpressionError,
            Self::Misconfigured => Reason::Misconfigured,
            Self::NamespaceUnknown => Reason::NamespaceUnknown,
        }
    }
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: String) -> Self {
        Self { kind, index: 0, message, status: "Invalid" }
    }
}

/// None where a match condition says that the policy is not for this request. Errors are kept
/// whatever the `failurePolicy`.
pub(super) fn evaluate(policy: &CelPolicy, request: &Request, param: &Value) -> Option<Evaluation> {
    let mut found = validate(policy, request, param)?;
    if found.failures.is_empty() && found.annotations.is_empty() {
        return Some(found);
    }
    // An expression may quote what it was given, and viewers read these texts.
    let confidential = Confidential::of([&request.object, &request.old_object, param]);
    let own_words = policy.spec.to_string();
    for failure in &mut found.failures {
        failure.message = confidential.hide(&failure.message, &own_words);
    }
    for (_, text) in &mut found.annotations {
        *text = confidential.hide(text, &own_words);
        text.truncate(text.floor_char_boundary(ANNOTATION_BYTES));
    }
    Some(found)
}

fn validate(policy: &CelPolicy, request: &Request, param: &Value) -> Option<Evaluation> {
    let values = |namespace| {
        [
            ("object", &request.object),
            ("oldObject", &request.old_object),
            ("request", &request.attributes),
            ("params", param),
            ("namespaceObject", namespace),
        ]
    };
    let failed = |message| {
        Some(Evaluation {
            failures: vec![Failure::new(FailureKind::Error, message)],
            annotations: Vec::new(),
        })
    };

    // Kubernetes gives match conditions no namespace.
    let without_namespace = values(&Value::Null);
    let scope = Scope::new(&without_namespace, &[]);
    let conditions: Vec<_> = policy.conditions.iter().map(|condition| is_true(&scope, condition)).collect();
    if conditions.contains(&Ok(false)) {
        return None;
    }
    if let Some(Err(message)) = conditions.into_iter().find(Result::is_err) {
        return failed(message);
    }

    let values = values(&request.namespace_object);
    let (scope, mut found) = (Scope::new(&values, &policy.variables), Evaluation::default());
    for (index, validation) in policy.validations.iter().enumerate() {
        found.failures.extend(match is_true(&scope, &validation.expression) {
            Ok(true) => None,
            Ok(false) => Some(Failure {
                kind: FailureKind::Validation,
                index,
                message: message(&scope, validation),
                status: validation.reason,
            }),
            Err(message) => Some(Failure { index, ..Failure::new(FailureKind::Error, message) }),
        });
    }
    for (key, expression) in &policy.annotations {
        match scope.evaluate(&expression.program) {
            Ok(Value::Null) => {}
            Ok(Value::String(text)) => {
                found
                    .annotations
                    .extend((!text.trim().is_empty()).then(|| (key.clone(), text.trim().to_owned())));
            }
            other => {
                let error = other
                    .err()
                    .unwrap_or_else(|| EvalError::Failed("it must give a string or null".to_owned()));
                found.failures.push(Failure::new(FailureKind::Misconfigured, describe(expression, &error)));
            }
        }
    }
    Some(found)
}

fn is_true(scope: &Scope<'_>, expression: &Expression) -> Result<bool, String> {
    let value = scope.evaluate(&expression.program);
    let truth = value.and_then(|value| {
        value.as_bool().ok_or_else(|| EvalError::Failed("it must give true or false".to_owned()))
    });
    truth.map_err(|error| describe(expression, &error))
}

fn describe(expression: &Expression, error: &EvalError) -> String {
    format!("expression '{}' resulted in error: {error}", expression.text)
}

fn message(scope: &Scope<'_>, validation: &Validation) -> String {
    let computed = validation
        .message_expression
        .as_ref()
        .and_then(|expression| scope.evaluate(&expression.program).ok());
    let computed = computed.as_ref().and_then(Value::as_str).map(str::trim);
    let computed = computed.filter(|text| (1..=MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n'));
    computed
        .or(validation.message.as_deref())
        .map_or_else(|| format!("failed expression: {}", validation.expression.text.trim()), str::to_owned)
}
