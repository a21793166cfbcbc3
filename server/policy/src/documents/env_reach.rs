//! Tells from a rule's text whether it can read a literal `env` value of the Pod spec.
//!
//! A value is reached by naming `env`, or by taking something that holds it as a whole: printing a
//! container, say, or going through its fields. So this follows the names that stand for such holders,
//! and says yes wherever one is used in a way that it does not know to be harmless.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::Language;

/// The fields that lead from the input to a list of containers.
const WAY_DOWN: [&str; 3] = ["spec", "template", "jobTemplate"];
const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
/// These say how much there is, and not what.
const COUNTING: [&str; 3] = ["count", "size", "has"];
/// CEL's macros that go through a list, and give no item of it back.
const ITERATING: [&str; 4] = ["all", "exists", "exists_one", "map"];

/// Something that has `env` values inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// The input, or an object on the way down from it.
    Object,
    Containers,
    Container,
}

/// A name with the selections that follow it.
enum Reference {
    /// It has left the way to `env`.
    Harmless,
    /// It takes a field whose name the text does not give.
    Unknown,
    /// It ends at a holder, before the token at this position.
    Holds(Holder, usize),
}

struct Reading<'a> {
    tokens: Vec<&'a str>,
    holders: HashMap<&'a str, Holder>,
}

pub(super) fn can_read_env(language: Language, text: &str) -> bool {
    let roots: &[&str] = if language == Language::Cel { &["input", "spec"] } else { &["input"] };
    can_read_env_from(roots, language, text)
}

/// This is for an expression of a ValidatingAdmissionPolicy.
pub(crate) fn expression_can_read_env(text: &str) -> bool {
    can_read_env_from(&["object", "oldObject"], Language::Cel, text)
}

/// `roots` are the names under which the rule is given objects.
fn can_read_env_from(roots: &[&'static str], language: Language, text: &str) -> bool {
    let Some(tokens) = tokens(language, text) else { return true };
    // An escape in a string could spell the word.
    if tokens.iter().any(|token| unquoted(token) == "env" || token.contains("\\u") || token.contains("\\x")) {
        return true;
    }
    if language == Language::Cue {
        // CUE names each field that it constrains, except in a pattern, a comprehension or a library's call.
        let has_pattern = tokens.windows(2).any(|pair| pair == ["]", ":"]);
        return has_pattern || tokens.iter().any(|token| matches!(*token, "for" | "import"));
    }
    if may_hide_text(text, &tokens) {
        return true;
    }
    let holders = roots.iter().map(|root| (*root, Holder::Object)).collect();
    Reading { tokens, holders }.can_read()
}

/// [`tokens`] knows neither strings of several lines nor raw ones, and could take what follows them for a comment.
fn may_hide_text(text: &str, tokens: &[&str]) -> bool {
    let has_long_string = ["\"\"\"", "'''"].iter().any(|quotes| text.contains(quotes));
    let has_open_string = tokens.iter().any(|token| matches!(*token, "\"" | "'" | "`"));
    let is_raw = |prefix: &str| ["r", "br", "rb"].contains(&prefix.to_lowercase().as_str());
    let escapes_quote = |string: &str| string.contains("\\'") || string.contains("\\\"");
    let has_raw_quote = tokens
        .windows(2)
        .any(|pair| matches!(pair, [prefix, string] if is_raw(prefix) && escapes_quote(string)));
    has_long_string || has_open_string || has_raw_quote
}

impl<'a> Reading<'a> {
    /// A name may be used before it is bound, so this reads until it finds no new one.
    fn can_read(mut self) -> bool {
        loop {
            let known = self.holders.len();
            if !(0..self.tokens.len()).all(|at| self.is_harmless(at)) {
                return true;
            }
            if self.holders.len() == known {
                return false;
            }
        }
    }

    /// Whether the token begins no use of a holder that could read a value.
    fn is_harmless(&mut self, at: usize) -> bool {
        let Some(&root) = self.holders.get(self.token(at)).filter(|_| self.before(at, 1) != ".") else {
            return true;
        };
        if self.is_being_bound(at) {
            return true;
        }
        let (holder, end) = match self.follow(root, at + 1) {
            Reference::Harmless => return true,
            Reference::Unknown => return false,
            Reference::Holds(holder, end) => (holder, end),
        };
        let is_list = holder == Holder::Containers;
        if self.token(end) == "." {
            let method = self.token(end + 1);
            let names_one_item = self.token(end + 4) == "," && self.token(end + 6) != ",";
            let iterates = is_list && ITERATING.contains(&method) && names_one_item;
            return COUNTING.contains(&method)
                || (iterates && self.bind(self.token(end + 3), Holder::Container));
        }
        match self.before(at, 1) {
            "(" => COUNTING.contains(&self.before(at, 2)) && self.token(end) == ")",
            ":=" => self.bind(self.before(at, 2), holder),
            "in" => is_list && self.bind(self.before(at, 2), Holder::Container),
            _ => false,
        }
    }

    fn is_being_bound(&self, at: usize) -> bool {
        let is_macro_variable = self.before(at, 1) == "(" && ITERATING.contains(&self.before(at, 2));
        let is_iterated = self.token(at + 1) == "in" && matches!(self.before(at, 1), "some" | "every" | ",");
        is_macro_variable || is_iterated || self.token(at + 1) == ":="
    }

    fn follow(&self, mut holder: Holder, mut at: usize) -> Reference {
        loop {
            let (field, length) = match (self.token(at), self.token(at + 1), self.token(at + 2)) {
                (".", _, "(") => return Reference::Holds(holder, at),
                (".", field, _) => (field, 2),
                ("[", _, "]") if holder == Holder::Containers => {
                    holder = Holder::Container;
                    at += 3;
                    continue;
                }
                ("[", key, "]") if unquoted(key) != key && !key.contains('\\') => (unquoted(key), 3),
                ("[", ..) => return Reference::Unknown,
                _ => return Reference::Holds(holder, at),
            };
            holder = match holder {
                Holder::Object if WAY_DOWN.contains(&field) => Holder::Object,
                Holder::Object if CONTAINER_LISTS.contains(&field) => Holder::Containers,
                _ => return Reference::Harmless,
            };
            at += length;
        }
    }

    /// False if that is no plain name, or stands for another kind of holder elsewhere.
    fn bind(&mut self, name: &'a str, holder: Holder) -> bool {
        let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
        is_name && *self.holders.entry(name).or_insert(holder) == holder
    }

    fn token(&self, at: usize) -> &'a str {
        self.tokens.get(at).copied().unwrap_or_default()
    }

    fn before(&self, at: usize, distance: usize) -> &'a str {
        at.checked_sub(distance).map_or("", |at| self.token(at))
    }
}

/// Strings, names and symbols. Comments go, and so does the `?` of an optional field.
fn tokens(language: Language, text: &str) -> Option<Vec<&str>> {
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|`[^`]*`|\w+|:=|//|\S"#).ok());
    let comment = if language == Language::Rego { "#" } else { "//" };
    let mut tokens = Vec::new();
    for line in text.lines() {
        let found = TOKEN.as_ref()?.find_iter(line).map(|token| token.as_str());
        tokens.extend(found.take_while(|token| *token != comment).filter(|token| *token != "?"));
    }
    Some(tokens)
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['"', '\'', '`'])
}

#[cfg(test)]
mod tests {
    use super::Language::{Cel, Cue, Rego};
    use super::*;

    #[test]
    fn a_rule_that_names_other_fields_cannot_read_env() {
        for (language, text) in [
            (Rego, "isCompliant { not input.spec.hostNetwork } # env"),
            (
                Rego,
                r#"deny[m] { c := input.spec.containers[_]; c.securityContext.privileged; m := sprintf("%s", [c.name]) }"#,
            ),
            (Rego, "ok if { every c in input.spec.template.spec.containers { c.resources.limits } }"),
            (Rego, r#"isCompliant { count(input["spec"].containers) < 3; input.metadata.labels[k] }"#),
            (Cel, "spec.containers.all(c, c.?securityContext.?privileged.orValue(false) == false)"),
            (Cel, "size(spec.containers) < 3 && !has(input.spec.initContainers)"),
            (Cue, "spec: containers: [...{securityContext: privileged: false}] // no env"),
        ] {
            assert!(!can_read_env(language, text), "{text}");
        }
    }

    #[test]
    fn a_rule_that_names_env_or_takes_a_holder_whole_can() {
        for (language, text) in [
            (Rego, "deny { input.spec.containers[_].env[_].value }"),
            (Rego, r#"deny { input.spec.containers[_]["env"] }"#),
            (Rego, "deny { walk(input, [_, v]); v == 1 }"),
            (Rego, r#"deny { contains(json.marshal(input.spec), "x") }"#),
            (Rego, r#"deny { contains(sprintf("%v", [c]), "x"); c := input.spec.containers[0] }"#),
            (Rego, r#"deny { c := input.spec.containers[_]; c[concat("", ["e", "nv"])][_].value }"#),
            (Rego, "deny { some c in input.spec.containers; some field in c }"),
            (Rego, "import input.spec as s\ndeny { s }"),
            (Cel, "spec.containers.all(c, c.all(field, c[field] != ''))"),
            (Cel, r"spec.containers[0]['\145nv'].size() == 1"),
            (Cel, "'''\n//''' == '' || spec.containers[0].env[0].value == 'a'"),
            (Cel, r"r'\' == '//' || spec.containers[0].env[0].value == 'a'"),
            (Rego, "deny { x := `\n#`; input.spec.containers[0].env[0].value }"),
            (Cel, "spec.containers.map(c, c).size() == 1"),
            (Cel, "'%s'.format([spec]).contains('x')"),
            (Cue, "spec: containers: [...{env: [...{value: !~\"x\"}]}]"),
            (Cue, "spec: containers: [...{[string]: _}]"),
        ] {
            assert!(can_read_env(language, text), "{text}");
        }
    }
}
