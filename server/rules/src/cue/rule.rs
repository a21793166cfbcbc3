//! What a CUE rule's text tells, and the stricter versions of it that are evaluated beside it.

use std::collections::BTreeSet;

use super::input::KEYS;
use super::tokens::{self, Token, lists, text_at};
use crate::INPUT_FIELDS;

/// These unify a value with a schema on their own, and forget that the value was closed.
const VALIDATORS: [&str; 3] = ["matchN", "matchIf", "MatchN"];

pub(super) struct Rule<'a> {
    pub(super) text: &'a str,
    tokens: Vec<Token<'a>>,
}

impl<'a> Rule<'a> {
    pub(super) fn read(text: &'a str) -> Result<Self, String> {
        Ok(Self { text, tokens: tokens::read(text)? })
    }

    pub(super) fn has_required_field(&self) -> bool {
        let is_mark = |pair: &[Token<'_>]| text_at(pair, 0) == "!" && text_at(pair, 1) == ":";
        lists(&self.tokens).iter().any(|list| list.windows(2).any(is_mark))
    }

    pub(super) fn has_hidden_field(&self) -> bool {
        let is_hidden = |pair: &[Token<'_>]| text_at(pair, 0).starts_with('_') && text_at(pair, 1) == ":";
        lists(&self.tokens).iter().any(|list| list.windows(2).any(is_hidden))
    }

    /// Whether the rule refers to a field as a whole, as it does to a schema.
    pub(super) fn uses_whole(&self, name: &str) -> bool {
        references(&self.tokens).iter().any(|(used, next)| *used == name && !next.starts_with(['.', '[']))
    }

    /// Whether the top has anything but plain fields, such as a schema's name or a comprehension.
    pub(super) fn has_embedding(&self) -> bool {
        let is_plain = |declaration: &[Token<'_>]| {
            matches!(text_at(declaration, 0), "package" | "import" | "let")
                || text_at(declaration, 1) == ":"
                || matches!([text_at(declaration, 1), text_at(declaration, 2)], ["?" | "!", ":"])
        };
        !declarations(&self.tokens).into_iter().all(is_plain)
    }

    /// Whether a field at the top is there for the rule's own use, and describes no part of the input.
    pub(super) fn is_helper(&self, name: &str) -> bool {
        !INPUT_FIELDS.contains(&name) && references(&self.tokens).iter().any(|(used, _)| *used == name)
    }

    /// The rule with `!` on each field of a schema that is given to a validator.
    pub(super) fn with_strict_validators(&self) -> String {
        let mut ends = BTreeSet::new();
        for list in lists(&self.tokens) {
            for (index, arguments) in list.iter().enumerate().skip(1) {
                if !VALIDATORS.contains(&text_at(list, index - 1)) {
                    continue;
                }
                let schemas = self.schemas_behind(&arguments.inner);
                for schema in schemas.into_iter().chain([arguments.inner.as_slice()]) {
                    ends.extend(plain_labels(schema).into_iter().map(Token::end));
                }
            }
        }
        self.with(ends.into_iter().map(|end| (end, "!".to_owned())).collect())
    }

    /// The values in the rule that an expression refers to, directly or through other names.
    /// Scopes are not told apart, so a name stands for every field that has it.
    pub(super) fn schemas_behind(&self, expression: &[Token<'_>]) -> Vec<&[Token<'a>]> {
        let mut schemas = Vec::new();
        let mut followed = BTreeSet::new();
        let mut pending = targets(expression, false);
        while let Some((name, is_indexed)) = pending.pop() {
            if !followed.insert((name.clone(), is_indexed)) {
                continue;
            }
            for (value, is_iterated) in self.values_of(&name) {
                let is_collection = is_indexed || is_iterated;
                let members = if is_collection { members_of(value) } else { Some(vec![value]) };
                let Some(members) = members else {
                    pending.extend(targets(value, true));
                    continue;
                };
                for member in members {
                    pending.extend(targets(member, false));
                    schemas.push(member);
                }
            }
        }
        schemas
    }

    /// The values that fields and clauses give to a name, and whether a `for` iterates over each.
    fn values_of(&self, name: &str) -> Vec<(&[Token<'a>], bool)> {
        let mut values = Vec::new();
        for declaration in lists(&self.tokens).into_iter().flat_map(declarations) {
            for (index, label) in declaration.iter().enumerate() {
                if label.text.trim_matches('"') != name {
                    continue;
                }
                let rest = declaration.get(index + 2..).unwrap_or_default();
                let in_clause = rest.get(..clause_end(rest).unwrap_or(rest.len())).unwrap_or_default();
                match text_at(declaration, index + 1) {
                    ":" => values.push((rest, false)),
                    "=" if !matches!(text_at(rest, 0), "=" | "~") => values.push((in_clause, false)),
                    "in" => values.push((in_clause, true)),
                    _ => {}
                }
            }
        }
        values
    }

    /// The rule with each `field!:` asked of the input's [`KEYS`] too. CUE itself is content once the
    /// rule gives that field a value somewhere else.
    pub(super) fn with_required_keys(&self) -> String {
        self.with(self.required_keys())
    }

    fn required_keys(&self) -> Vec<(usize, String)> {
        let mut insertions = Vec::new();
        for (number, list) in lists(&self.tokens).into_iter().enumerate() {
            for declaration in declarations(list) {
                let end = declaration.last().map_or(0, Token::end);
                // `a: b!: c` has the parts `a`, `b!` and `c`.
                for (depth, part) in declaration.split(|token| token.text == ":").enumerate() {
                    let (Some(first), [.., label, mark]) = (part.first(), part) else { continue };
                    let is_at_top = number == 0 && depth == 0;
                    let is_own = label.text.starts_with(['_', '#'])
                        || is_at_top && !INPUT_FIELDS.contains(&label.text.trim_matches('"'));
                    if mark.text != "!" || is_own {
                        continue;
                    }
                    let key = format!("{KEYS}: {{{}!: _, ...}}, ", label.text);
                    if depth == 0 {
                        insertions.push((first.start, key));
                    } else {
                        insertions.extend([(first.start, format!("{{{key}")), (end, "}".to_owned())]);
                    }
                }
            }
        }
        insertions
    }

    /// The same, with a default for each clause of a comprehension. One that reads an absent field adds
    /// nothing either way, but without the default CUE checks no required field beside it.
    pub(super) fn with_settled_comprehensions(&self) -> String {
        let mut insertions = self.required_keys();
        for list in lists(&self.tokens) {
            for (index, keyword) in list.iter().enumerate() {
                let closing = match keyword.text {
                    "if" => ") | false)",
                    "in" => ") | [])",
                    _ => continue,
                };
                let is_selector = index.checked_sub(1).is_some_and(|before| text_at(list, before) == ".");
                let is_label = text_at(list, index + 1) == ":" || text_at(list, index + 2) == ":";
                let rest = list.get(index + 1..).unwrap_or_default();
                let last = clause_end(rest).and_then(|end| rest.get(..end)?.last());
                if let Some(last) = last.filter(|_| !is_selector && !is_label) {
                    insertions.push((keyword.end(), " (*(".to_owned()));
                    insertions.push((last.end(), closing.to_owned()));
                }
            }
        }
        self.with(insertions)
    }

    fn with(&self, mut insertions: Vec<(usize, String)>) -> String {
        insertions.sort_by_key(|(offset, _)| *offset);
        let mut text = self.text.to_owned();
        for (offset, insertion) in insertions.iter().rev() {
            text.insert_str(*offset, insertion);
        }
        text
    }
}

/// The last name of each reference, such as `P` of `#D.P`, and whether an index follows it.
/// A reference to the input's data is left out.
fn targets(expression: &[Token<'_>], is_indexed: bool) -> Vec<(String, bool)> {
    let mut targets = Vec::new();
    for list in lists(expression) {
        for path in list.chunk_by(|left, right| left.text == "." || right.text == ".") {
            let (Some(root), Some(last)) = (path.first(), path.last()) else { continue };
            let next = text_at(list, list.partition_point(|token| token.start <= last.start));
            let is_name = root.text.starts_with(|first: char| first.is_alphabetic() || "_#$".contains(first));
            let is_data = INPUT_FIELDS.contains(&root.text) && !last.text.starts_with(['_', '#']);
            if is_name && !is_data && !matches!(next, ":" | "?" | "!") {
                targets.push((last.text.trim_matches('"').to_owned(), is_indexed || next.starts_with('[')));
            }
        }
    }
    targets
}

/// The labels of regular fields that have neither `?` nor `!`, at any depth.
fn plain_labels<'t, 'a>(schema: &'t [Token<'a>]) -> Vec<&'t Token<'a>> {
    let pairs = lists(schema).into_iter().flat_map(|list| list.windows(2));
    let labels = pairs.filter(|pair| text_at(pair, 1) == ":").filter_map(<[_]>::first);
    labels.filter(|label| !label.text.starts_with(['?', '!', '[', '_', '#'])).collect()
}

/// The values in a list or a struct that is written out.
fn members_of<'t, 'a>(collection: &'t [Token<'a>]) -> Option<Vec<&'t [Token<'a>]>> {
    let after_label = |field: &'t [Token<'a>]| field.splitn(2, |token| token.text == ":").nth(1);
    match collection {
        [group] if !group.inner.is_empty() => Some(
            declarations(&group.inner).into_iter().map(|part| after_label(part).unwrap_or(part)).collect(),
        ),
        _ => after_label(collection).map(|value| vec![value]),
    }
}

/// Where the expression of a clause ends: before a body, a separator or the next clause.
fn clause_end(expression: &[Token<'_>]) -> Option<usize> {
    let ends = |pair: &[Token<'_>]| {
        matches!(pair, [last, next]
            if !last.is_operator() && (next.is_struct() || next.is_separator() || is_clause(next)))
    };
    expression.windows(2).position(ends).map(|index| index + 1)
}

pub(super) fn is_clause(token: &Token<'_>) -> bool {
    matches!(token.text, "if" | "for" | "let")
}

/// The declarations of a struct, or the elements of a list.
pub(super) fn declarations<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    tokens.split(Token::is_separator).filter(|declaration| !declaration.is_empty()).collect()
}

/// The words that are no labels, each with the text of the token after it.
fn references<'a>(tokens: &[Token<'a>]) -> Vec<(&'a str, &'a str)> {
    let mut found = Vec::new();
    for list in lists(tokens) {
        for (index, token) in list.iter().enumerate() {
            let next = text_at(list, index + 1);
            if !matches!(next, ":" | "?" | "!") {
                found.push((token.text, next));
            }
        }
    }
    found
}
