//! Cuts a large input down to what a plain rule names. `cue` takes seconds and 40 times the size to read it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::tokens::{self, Token, lists, text_at};

/// A smaller input is given as it is.
const LARGE_BYTES: usize = 256 << 10;
/// What lies deeper is kept whole, so that no input is read more often than this.
const MAX_DEPTH: usize = 8;
const PLAIN_WORDS: [&str; 12] =
    ["string", "int", "float", "number", "bool", "bytes", "null", "true", "false", "_", "...", "_|_"];

/// None where the input is small, or the rule could tell the excerpt from the whole.
pub(super) fn of(json: &str, rule: &str) -> Option<String> {
    if json.len() <= LARGE_BYTES {
        return None;
    }
    let labels = labels_of_plain_rule(&tokens::read(rule).ok()?)?;
    let mut excerpt = String::new();
    write(&mut excerpt, serde_json::from_str(json).ok()?, &labels, 0);
    Some(excerpt)
}

/// A plain rule has only labels, literals, types and operators. With no reference, call, pattern or
/// definition, a field that it does not name has no bearing on it.
fn labels_of_plain_rule<'a>(rule: &[Token<'a>]) -> Option<BTreeSet<&'a str>> {
    let mut labels = BTreeSet::new();
    for list in lists(rule) {
        for (index, token) in list.iter().enumerate() {
            let is_label = match text_at(list, index + 1) {
                "?" | "!" => text_at(list, index + 2) == ":",
                next => next == ":",
            };
            if token.is_operator() || token.is_separator() || token.text == "?" {
                continue;
            }
            if is_label {
                labels.insert(plain_label(token.text)?);
            } else if !is_plain_value(token.text) {
                return None;
            }
        }
    }
    Some(labels)
}

fn plain_label(text: &str) -> Option<&str> {
    match text.strip_prefix('"').and_then(|quoted| quoted.strip_suffix('"')) {
        Some(quoted) => Some(quoted).filter(|quoted| !quoted.contains(['\\', '"'])),
        None => Some(text).filter(|word| word.starts_with(char::is_alphabetic)),
    }
}

fn is_plain_value(text: &str) -> bool {
    let is_string = text.starts_with('"') && !text.contains("\\(");
    let is_number = text.starts_with(|first: char| first.is_ascii_digit());
    is_string || is_number || text.starts_with(['{', '[', '(']) || PLAIN_WORDS.contains(&text)
}

fn write(excerpt: &mut String, value: &RawValue, labels: &BTreeSet<&str>, depth: usize) {
    let json = value.get();
    if depth < MAX_DEPTH
        && let Ok(mut fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
    {
        fields.retain(|name, _| labels.contains(name.as_str()));
        excerpt.push('{');
        for (place, (name, field)) in fields.into_iter().enumerate() {
            let comma = if place == 0 { "" } else { "," };
            excerpt.push_str(&format!("{comma}{}:", serde_json::Value::from(name)));
            write(excerpt, field, labels, depth + 1);
        }
        excerpt.push('}');
    } else if depth < MAX_DEPTH
        && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json)
    {
        excerpt.push('[');
        for (place, item) in items.into_iter().enumerate() {
            excerpt.push_str(if place == 0 { "" } else { "," });
            write(excerpt, item, labels, depth + 1);
        }
        excerpt.push(']');
    } else {
        excerpt.push_str(json);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn input() -> String {
        let packages = json!([{"name": "a", "text": "x".repeat(LARGE_BYTES)}, {"name": "b"}]);
        json!({"predicate": {"version": 2, "packages": packages}}).to_string()
    }

    #[test]
    fn a_plain_rule_is_given_only_the_fields_that_it_names() {
        for (rule, expected) in [
            ("predicate: version: >=2 & <3", r#"{"predicate":{"version":2}}"#),
            (r#"predicate: "version"!: int"#, r#"{"predicate":{"version":2}}"#),
            (
                r#"predicate: packages?: [...{name: !="log4j"}]"#,
                r#"{"predicate":{"packages":[{"name":"a"},{"name":"b"}]}}"#,
            ),
        ] {
            assert_eq!(of(&input(), rule).as_deref(), Some(expected), "{rule}");
        }
    }

    #[test]
    fn any_other_rule_is_given_everything() {
        for rule in [
            "predicate: close({version: 2})",
            "predicate: [string]: int",
            r#"predicate: ("ver" + "sion"): 3"#,
            r#"predicate: "ver\u0073ion": 3"#,
            "#S: {version: 2}\npredicate: #S",
            "n: len(predicate) & 1",
            r#"n: "\(predicate.version)" & "2""#,
            "for k, v in predicate {(k): int}",
            "X=predicate: {}",
        ] {
            assert_eq!(of(&input(), rule), None, "{rule}");
        }
    }
}
