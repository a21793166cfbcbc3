//! Finds a missing `field!:` in the output of `cue eval`. CUE reports none by itself inside a hidden
//! field, or where every branch of a disjunction lacks one.

use super::input::MARK;
use super::rule::{Rule, declarations};
use super::tokens::{Token, text_at};

/// Returns the path of a required field that the input lacks.
pub(super) fn find_missing(output: &[Token<'_>], rule: &Rule<'_>) -> Option<Vec<String>> {
    declarations(output).into_iter().find_map(|field| in_field(field, !rule.is_helper(text_at(field, 0))))
}

/// A schema that was never unified with the input lacks nothing, so `is_input` must come to be true.
fn in_field(field: &[Token<'_>], is_input: bool) -> Option<Vec<String>> {
    let (label, rest) = field.split_first()?;
    let name = serde_json::from_str(label.text).unwrap_or_else(|_| label.text.to_owned());
    let is_private = label.text.starts_with(['_', '#']);
    let below = match rest {
        [mark, colon, ..] if mark.text == "!" && colon.text == ":" => is_input.then(Vec::new)?,
        [colon, value @ ..] if colon.text == ":" => in_value(value, is_input && !is_private)?,
        _ => return None,
    };
    Some([vec![name], below].concat())
}

fn in_value(value: &[Token<'_>], is_input: bool) -> Option<Vec<String>> {
    if let Some(missing) = in_field(value, is_input) {
        return Some(missing);
    }
    let mut first = None;
    for branch in value.split(|token| token.text == "|") {
        let missing = in_branch(branch, is_input)?;
        first.get_or_insert(missing);
    }
    first
}

fn in_branch(branch: &[Token<'_>], is_input: bool) -> Option<Vec<String>> {
    // Anything longer is an expression that CUE has left unevaluated.
    let mut tokens = branch.iter().filter(|token| !matches!(token.text, "*" | "\n"));
    let (Some(group), None) = (tokens.next(), tokens.next()) else { return None };
    let parts = declarations(&group.inner);
    if group.is_struct() {
        let is_input = is_input || parts.iter().any(|field| text_at(field, 0) == MARK);
        return parts.into_iter().find_map(|field| in_field(field, is_input));
    }
    let mut elements = parts.into_iter().enumerate();
    elements
        .find_map(|(index, element)| Some([vec![index.to_string()], in_value(element, is_input)?].concat()))
}
