//! What a CUE rule's text tells, and the stricter versions of it that are evaluated beside it.

use std::collections::{BTreeMap, BTreeSet};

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
        let mut pending = Vec::new();
        for list in lists(&self.tokens) {
            for (index, arguments) in list.iter().enumerate().skip(1) {
                if VALIDATORS.contains(&text_at(list, index - 1)) {
                    pending.push(arguments.inner.as_slice());
                }
            }
        }
        let mut insertions = BTreeMap::new();
        let mut followed = BTreeSet::from(INPUT_FIELDS);
        while let Some(schema) = pending.pop() {
            for list in lists(schema) {
                for (index, label) in list.iter().enumerate() {
                    if text_at(list, index + 1) == ":" && !label.text.starts_with(['?', '!', '[', '_', '#']) {
                        insertions.insert(label.end(), "!");
                    }
                }
            }
            for (name, next) in references(schema) {
                // A helper that a value is selected from is no schema, and must keep its fields.
                let is_selected_from = next.starts_with(['.', '[']);
                if !is_selected_from && followed.insert(name) {
                    pending.extend(self.values_of(name));
                }
            }
        }
        self.with(&insertions)
    }

    /// The values that fields or `let` clauses at the top give to a name.
    fn values_of(&self, name: &str) -> Vec<&[Token<'a>]> {
        let mut values = Vec::new();
        for declaration in declarations(&self.tokens) {
            match declaration {
                [label, colon, value @ ..] if label.text == name && colon.text == ":" => values.push(value),
                [keyword, label, _, value @ ..] if keyword.text == "let" && label.text == name => {
                    values.push(value)
                }
                _ => {}
            }
        }
        values
    }

    /// The rule with a default for each clause of a comprehension. One that reads an absent field adds
    /// nothing either way, but without the default CUE checks no required field beside it.
    pub(super) fn with_settled_comprehensions(&self) -> String {
        let mut insertions = BTreeMap::new();
        for list in lists(&self.tokens) {
            for (index, keyword) in list.iter().enumerate() {
                let closing = match keyword.text {
                    "if" => ") | false)",
                    "in" => ") | [])",
                    _ => continue,
                };
                let is_selector = index.checked_sub(1).is_some_and(|before| text_at(list, before) == ".");
                let is_label = text_at(list, index + 1) == ":" || text_at(list, index + 2) == ":";
                let mut after = list.iter().skip(index + 2);
                let next = after.find(|token| token.is_struct() || token.is_separator() || is_clause(token));
                if let Some(next) = next.filter(|_| !is_selector && !is_label) {
                    insertions.insert(keyword.end(), " (*(");
                    insertions.insert(next.start, closing);
                }
            }
        }
        self.with(&insertions)
    }

    fn with(&self, insertions: &BTreeMap<usize, &str>) -> String {
        let mut text = self.text.to_owned();
        for (offset, insertion) in insertions.iter().rev() {
            text.insert_str(*offset, insertion);
        }
        text
    }
}

fn is_clause(token: &Token<'_>) -> bool {
    matches!(token.text, "if" | "for" | "let")
}

/// The declarations of a struct, or the elements of a list. A line that ends in an operator goes on.
pub(super) fn declarations<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let goes_on = |token: &Token<'_>| matches!(token.text, "|" | "&" | ":");
    let chunks = tokens.chunk_by(|left, right| goes_on(left) || !right.is_separator());
    let trim = |chunk: &'t [Token<'a>]| match chunk {
        [first, rest @ ..] if first.is_separator() => rest,
        _ => chunk,
    };
    chunks.map(trim).filter(|chunk| !chunk.is_empty()).collect()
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
