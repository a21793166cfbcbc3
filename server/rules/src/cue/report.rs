//! Reads the errors of the `cue` program, and words them anew. Its own words quote the input's values,
//! which may be secrets, so only a path and a line of the rule are taken from them.

use super::input::{CLOSED, Input};
use super::rule::Rule;

const MAX_SHOWN: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// A field with `!` is absent.
    Required,
    /// A closed struct lacks the field. That struct is the input's or the rule's.
    NotAllowed,
    /// The rule reads a field of this name, and there is none.
    Undefined(String),
    /// The value is not concrete, like a helper that is only a type.
    Incomplete,
    /// This only introduces the errors of a disjunction's branches.
    Heading,
    Other,
}

pub(super) struct Problem {
    pub(super) path: Vec<String>,
    pub(super) cause: Cause,
    pub(super) line: Option<usize>,
}

pub(super) fn read(errors: &str, rule: &Rule<'_>) -> Vec<Problem> {
    let last_line = rule.text.lines().count();
    let mut problems: Vec<Problem> = Vec::new();
    for text in errors.lines() {
        if !text.starts_with(' ') {
            let (path, message) = split_path(text).unwrap_or((Vec::new(), text));
            problems.push(Problem { path, cause: cause_of(message), line: None });
            continue;
        }
        // Indented lines are positions. The input follows the rule in the same file.
        let position =
            text.split_once("rule.cue:").and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
        if let Some(problem) = problems.last_mut() {
            problem.line = problem.line.or(position.filter(|line| *line <= last_line));
        }
    }
    problems
}

/// Splits `a."b c".0: message`.
fn split_path(text: &str) -> Option<(Vec<String>, &str)> {
    let mut path = Vec::new();
    let mut rest = text;
    loop {
        let length = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            path.push(strings.next()?.ok()?);
            strings.byte_offset()
        } else {
            let length = rest.find(['.', ':', ' '])?;
            path.push(rest.get(..length)?.to_owned());
            length
        };
        rest = rest.get(length..)?;
        if let Some(message) = rest.strip_prefix(": ") {
            return Some((path, message));
        }
        rest = rest.strip_prefix('.')?;
    }
}

fn cause_of(message: &str) -> Cause {
    let begins = |words| message.starts_with(words);
    let unquoted = message.split('"').next().unwrap_or_default();
    if begins("field is required") || begins("required field missing") || begins("missing required field") {
        Cause::Required
    } else if begins("field not allowed") {
        Cause::NotAllowed
    } else if begins("incomplete value") {
        Cause::Incomplete
    } else if unquoted.contains("errors in empty disjunction") {
        Cause::Heading
    } else if unquoted.contains("undefined field: ") || unquoted.contains("optional field: ") {
        let name = message.split_once("field: ").map_or("", |(_, name)| name);
        Cause::Undefined(name.trim_matches([':', '"']).to_owned())
    } else {
        Cause::Other
    }
}

pub(super) fn describe(problems: &[Problem], rule: &Rule<'_>, input: &Input<'_>) -> String {
    let mut sentences = Vec::new();
    for problem in problems.iter().filter(|problem| problem.cause != Cause::Heading).take(MAX_SHOWN) {
        let sentence = problem.describe(rule, input);
        if !sentences.contains(&sentence) {
            sentences.push(sentence);
        }
    }
    sentences.join("; ")
}

impl Problem {
    fn describe(&self, rule: &Rule<'_>, input: &Input<'_>) -> String {
        let depth = input.depth_of(&self.path);
        // A rule can make a label from a value, so a label is shown only if it is a key or the rule has it.
        let shown = |name: &str| if rule.text.contains(name) { name.to_owned() } else { "*".to_owned() };
        let keys = self.path.iter().take(depth).cloned();
        let path: Vec<String> = keys.chain(self.path.iter().skip(depth).map(|name| shown(name))).collect();
        let path = if path.is_empty() { "the input".to_owned() } else { path.join(".") };
        let place = self.line.map_or("the rule".to_owned(), |line| format!("line {line} of the rule"));
        let is_absent = depth < self.path.len();
        let is_closed = self.path.first().is_some_and(|name| CLOSED.contains(&name.as_str()));
        match &self.cause {
            Cause::Required => format!("{path} is missing (add it, or change its `!` to `?` in {place})"),
            Cause::NotAllowed | Cause::Other if is_absent && is_closed => {
                format!("{path} is missing (attest it, or make it optional with `?` in {place})")
            }
            Cause::NotAllowed => format!("{path} is not allowed by {place}"),
            Cause::Undefined(name) => {
                let name = shown(name);
                format!("{name} is missing, and {place} reads it (add it, or test it first with `!= _|_`)")
            }
            Cause::Incomplete | Cause::Heading | Cause::Other => format!("{path} does not meet {place}"),
        }
    }
}
