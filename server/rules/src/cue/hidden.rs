//! CUE reports nothing when a hidden field reads an absent one. It does for a regular field that
//! refers to the hidden one, so this writes such fields.

use super::rule::{Rule, declarations};
use super::tokens::{Token, text_at};

/// A regular field for each hidden one that may be unevaluated in the output of `cue eval`.
pub(super) fn exposures(output: &[Token<'_>], rule: &Rule<'_>) -> String {
    let mut paths = Vec::new();
    for field in declarations(output) {
        in_field(field, "", rule, &mut paths);
    }
    let mut text = String::new();
    for (number, path) in paths.iter().enumerate() {
        // A field that comes from the input or from a comprehension has no name until it is declared.
        let root = path.split(['.', '[']).next().unwrap_or_default();
        text += &format!("{root}: _\ncountersignHidden{number}: {path}\n");
    }
    text
}

fn in_field(field: &[Token<'_>], parent: &str, rule: &Rule<'_>, paths: &mut Vec<String>) {
    let [label, colon, value @ ..] = field else { return };
    let is_definition = label.text.trim_start_matches('_').starts_with('#');
    if colon.text != ":" || is_definition {
        return;
    }
    let path = match parent {
        "" => label.text.to_owned(),
        _ => format!("{parent}.{}", label.text),
    };
    if !label.text.starts_with('_') {
        return in_value(value, &path, rule, paths);
    }
    // A schema is checked where it is used. By itself it may well read a field that it lacks.
    let is_struct = value.iter().any(Token::is_struct) && !value.iter().any(|token| token.text == ".");
    let is_schema = is_struct && rule.uses_whole(label.text);
    let is_literal = matches!(value, [only] if serde_json::from_str::<serde_json::Value>(only.text).is_ok());
    if !is_schema && !is_literal {
        paths.push(path.clone());
        in_value(value, &path, rule, paths);
    }
}

fn in_value(value: &[Token<'_>], path: &str, rule: &Rule<'_>, paths: &mut Vec<String>) {
    if text_at(value, 1) == ":" {
        return in_field(value, path, rule, paths);
    }
    let [group] = value else { return };
    // A quoted label at the top has no name by which to refer to it.
    if path.starts_with('"') {
        return;
    }
    for (index, part) in declarations(&group.inner).into_iter().enumerate() {
        if group.is_struct() {
            in_field(part, path, rule, paths);
        } else {
            in_value(part, &format!("{path}[{index}]"), rule, paths);
        }
    }
}
