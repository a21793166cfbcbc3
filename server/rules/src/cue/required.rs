//! Finds a missing `field!:` in the output of `cue eval`. CUE reports none by itself inside a hidden
//! field, or where every branch of a disjunction lacks one.

use super::input::{KEYS, MARK};
use super::rule::{Rule, declarations, is_clause};
use super::tokens::{Token, text_at};

type Path = Vec<String>;

/// Returns the path of a required field that the input lacks.
pub(super) fn find_missing(output: &[Token<'_>], rule: &Rule<'_>) -> Option<Path> {
    let search = Search { rule };
    declarations(output)
        .into_iter()
        .find_map(|field| search.in_field(field, !rule.is_helper(text_at(field, 0))))
}

struct Search<'a> {
    rule: &'a Rule<'a>,
}

impl Search<'_> {
    /// A schema that was never unified with the input lacks nothing, so `is_input` must come to be true.
    fn in_field(&self, field: &[Token<'_>], is_input: bool) -> Option<Path> {
        let (label, rest) = field.split_first()?;
        let is_private = label.text.starts_with(['_', '#']);
        let below = match rest {
            [mark, colon, ..] if mark.text == "!" && colon.text == ":" => is_input.then(Vec::new)?,
            [_, keys @ ..] if label.text == KEYS => return self.in_value(keys, is_input),
            [colon, value @ ..] if colon.text == ":" => {
                // What is left unevaluated in a schema only waits for the schema to be used.
                let is_schema = label.text.starts_with('#') || label.text.starts_with("_#");
                if is_schema && self.rule.uses_whole(label.text) {
                    return None;
                }
                self.in_value(value, is_input && !is_private)?
            }
            _ => return None,
        };
        Some([vec![name_of(label)], below].concat())
    }

    fn in_value(&self, value: &[Token<'_>], is_input: bool) -> Option<Path> {
        if value.iter().any(|token| token.text == ":") {
            return self.in_field(value, is_input);
        }
        let mut first = None;
        for branch in value.split(|token| token.text == "|") {
            let missing = self.in_branch(branch, is_input)?;
            first.get_or_insert(missing);
        }
        first
    }

    fn in_branch(&self, branch: &[Token<'_>], is_input: bool) -> Option<Path> {
        let mut tokens = branch.iter().filter(|token| token.text != "*");
        let (Some(group), None) = (tokens.next(), tokens.next()) else {
            return self.in_unevaluated(branch, is_input);
        };
        let parts = declarations(&group.inner);
        if group.is_struct() {
            let is_input = is_input || parts.iter().any(|field| text_at(field, 0) == MARK);
            return parts.into_iter().find_map(|field| self.in_field(field, is_input));
        }
        for (index, element) in parts.into_iter().enumerate() {
            if element.first().is_some_and(|first| is_clause(first) || first.text == "...") {
                continue;
            }
            if let Some(below) = self.in_value(element, is_input) {
                return Some([vec![index.to_string()], below].concat());
            }
        }
        None
    }

    /// CUE leaves `a & b` as it is written when a side is incomplete, as an absent part of the input is.
    /// A required field in it was never checked, so it counts as missing.
    fn in_unevaluated(&self, expression: &[Token<'_>], is_input: bool) -> Option<Path> {
        let operands: Vec<_> = expression.split(|token| token.text == "&").collect();
        let is_selection = |operand: &&[Token<'_>]| {
            let next = text_at(operand, 1);
            next.starts_with(['.', '[']) && !operand.iter().any(|token| token.text.starts_with(['(', '#']))
        };
        let is_marked = |token: &Token<'_>| token.inner.iter().any(|inner| inner.text == MARK);
        let meets_input = is_input || operands.iter().any(is_selection) || expression.iter().any(is_marked);
        if operands.len() < 2 || !meets_input {
            return None;
        }
        let references = operands.iter().filter(|operand| !text_at(operand, 0).starts_with(['{', '[']));
        let schemas = references.flat_map(|operand| self.rule.schemas_behind(operand));
        first_required(expression).or_else(|| schemas.into_iter().find_map(first_required))
    }
}

/// The first required field of a value, leaving out what is optional or stands in a comprehension.
fn first_required(value: &[Token<'_>]) -> Option<Path> {
    if value.first().is_some_and(is_clause) {
        return None;
    }
    match value {
        [label, mark, colon, ..] if mark.text == "!" && colon.text == ":" => Some(vec![name_of(label)]),
        [_, mark, ..] if mark.text == "?" => None,
        [label, colon, rest @ ..] if colon.text == ":" => {
            if label.text.starts_with(['_', '#']) {
                return None;
            }
            Some([vec![name_of(label)], first_required(rest)?].concat())
        }
        _ => value.iter().flat_map(|group| declarations(&group.inner)).find_map(first_required),
    }
}

fn name_of(label: &Token<'_>) -> String {
    serde_json::from_str(label.text).unwrap_or_else(|_| label.text.to_owned())
}
