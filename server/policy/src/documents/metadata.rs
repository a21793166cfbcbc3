//! `metadata`, and Kubernetes' rules for names and labels.

use countersign_workload::Labels;
use countersign_workload::text::{one_line, shorten};
use serde::Serialize;

use super::Kind;
use crate::read::{Cursor, Fields};

const BACKGROUND: &str = "countersign.dev/background";
const HELP: &str = "countersign.dev/help";
const HELP_LENGTH: usize = 200;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The four that people write, then those that `kubectl get` adds.
const FIELDS: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "generateName",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "ownerReferences",
    "managedFields",
];

#[derive(Serialize)]
pub(super) struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    annotations: Labels,
}

pub(super) fn read(at: &Cursor<'_>, kind: Kind) -> Option<Metadata> {
    let fields = at.fields(&FIELDS)?;
    let labels = fields.get("labels").and_then(|at| read_labels(&at)).unwrap_or_default();
    // Tools keep a copy of a Secret in its annotations, each under a name of its own.
    let annotations = fields.get("annotations").filter(|_| kind != Kind::Secret);
    let mut annotations = annotations.and_then(|at| read_texts(&at)).unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    // As with kubectl, a namespace on a kind that has none means nothing.
    let namespace =
        fields.get("namespace").filter(|_| kind.has_namespace()).and_then(|at| at.checked(check_name));
    // Some kinds of param have other rules for names.
    let check = |name: &str| {
        if kind == Kind::Param && name.len() <= 253 && !name.contains(char::is_control) {
            Ok(())
        } else {
            check_name(name)
        }
    };
    let name = fields.require("name")?.checked(check)?.to_owned();
    Some(Metadata { name, namespace: namespace.unwrap_or_default().to_owned(), labels, annotations })
}

/// From `spec.background`, or from the annotation for files that other tools must accept too.
pub(crate) fn read_background(top: &Fields<'_>, spec: &Fields<'_>) -> bool {
    let annotation = annotation(top, BACKGROUND);
    let annotated = annotation.as_ref().and_then(|at| at.choice(&[("true", true), ("false", false)]));
    let field = spec.get("background").and_then(|at| at.boolean());
    if field.zip(annotated).is_some_and(|(field, annotated)| field != annotated) {
        spec.absent("background").error(format!("the annotation {BACKGROUND} says otherwise; remove one"));
    }
    field.or(annotated).unwrap_or(true)
}

/// A stored policy may have any text here, so none is refused.
pub(crate) fn read_help(top: &Fields<'_>) -> Option<String> {
    let at = annotation(top, HELP)?;
    let help = one_line(at.text()?.trim());
    if help.chars().count() > HELP_LENGTH {
        at.warn(format!("messages show only {HELP_LENGTH} characters of this; give a link"));
    }
    Some(shorten(&help, HELP_LENGTH)).filter(|help| !help.is_empty())
}

fn annotation<'a>(top: &Fields<'a>, name: &str) -> Option<Cursor<'a>> {
    top.get("metadata")?.mapping()?.get("annotations")?.mapping()?.get(name)
}

pub(super) fn read_texts(at: &Cursor<'_>) -> Option<Labels> {
    Some(
        at.mapping()?
            .iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value.text()?.to_owned())))
            .collect(),
    )
}

pub(super) fn read_labels(at: &Cursor<'_>) -> Option<Labels> {
    let labels = read_texts(at)?;
    for (key, value) in &labels {
        if let Err(rule) = check_label(key, value) {
            at.error(format!("the label {key:?} is not valid: {rule}"));
        }
    }
    Some(labels)
}

/// Checks the name of a document or a cluster.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-')
    };
    if name.len() <= 253 && name.split('.').all(is_part) {
        return Ok(());
    }
    Err("a name is up to 253 lower-case letters, digits, '-' or '.', with a letter or digit at each end")
}

/// A team's name is a label's value.
pub fn check_team(team: &str) -> Result<(), &'static str> {
    if !team.is_empty() && check_label("team", team).is_ok() {
        return Ok(());
    }
    Err("a team is up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end")
}

pub fn check_label(key: &str, value: &str) -> Result<(), &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let is_word = |word: &str| {
        word.len() <= 63
            && word.starts_with(plain)
            && word.ends_with(plain)
            && word.chars().all(|c| plain(c) || "-_.".contains(c))
    };
    let key_is_valid = match key.split_once('/') {
        Some((prefix, word)) => check_name(prefix).is_ok() && is_word(word),
        None => is_word(key),
    };
    if key_is_valid && (value.is_empty() || is_word(value)) {
        return Ok(());
    }
    Err(
        "a label's key and value are up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end",
    )
}
