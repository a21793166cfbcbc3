//! Regular expressions, with Go's syntax and Go's ways of splitting and replacing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Captures, Regex};

use super::Failure::{self, Undefined, Unsupported};
use super::{Call, Outcome, array_of, pattern};

const MAX_CACHED: usize = 256;

pub(super) struct Pattern {
    pub(super) regex: Regex,
    group_names: Vec<String>,
}

thread_local! {
    /// A rule may try one pattern on each of an SBOM's packages.
    static COMPILED: RefCell<HashMap<String, Outcome<Rc<Pattern>>>> = RefCell::default();
}

pub(super) fn compile(source: &str) -> Outcome<Rc<Pattern>> {
    COMPILED.with_borrow_mut(|cache| {
        if let Some(known) = cache.get(source) {
            return known.clone();
        }
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        let compiled = translate(source).map(Rc::new);
        cache.insert(source.to_owned(), compiled.clone());
        compiled
    })
}

fn translate(source: &str) -> Outcome<Pattern> {
    // Go takes half of a surrogate pair, which the translation refuses.
    let refusal = if source.contains(r"\x{") { Unsupported } else { Undefined };
    let translation = countersign_re2::translate(source).or(Err(refusal))?;
    for class in pattern!(r"\\p\{([^}]*)\}")?.captures_iter(&translation.pattern) {
        let (_, [name]) = class.extract();
        if !is_class_in_go(name)? {
            return Err(Unsupported);
        }
    }
    let regex = Regex::new(&translation.pattern).map_err(|error| classify(source, &error))?;
    Ok(Pattern { regex, group_names: translation.group_names })
}

/// Go has general categories and the full names of scripts. The crate has many more classes.
fn is_class_in_go(name: &str) -> Outcome<bool> {
    if name == "Any" || pattern!("^[CLMNPSZ][a-z]?$")?.is_match(name) {
        return Ok(true);
    }
    let is_full_name = pattern!("^(Han|Lao|Thai|[A-Z][a-z]{4,})$")?.is_match(name);
    Ok(is_full_name && Regex::new(&format!(r"\p{{sc={name}}}")).is_ok())
}

/// Of the crate's errors, only these are known to be Go's too.
fn classify(source: &str, error: &regex::Error) -> Failure {
    let regex::Error::Syntax(report) = error else { return Unsupported };
    match report.rsplit("error: ").next().unwrap_or_default() {
        "unclosed group" | "unopened group" => Undefined,
        "invalid character class range, the start must be <= the end" => Undefined,
        "repetition operator missing expression" if !source.contains("(?") => Undefined,
        _ => Unsupported,
    }
}

pub(super) fn is_match(call: &Call<'_>) -> Outcome {
    Ok(compile(call.text(0)?)?.regex.is_match(call.text(1)?).into())
}

pub(super) fn is_valid(call: &Call<'_>) -> Outcome {
    let Ok(source) = call.text(0) else { return Ok(false.into()) };
    match compile(source) {
        Err(Unsupported) => Err(Unsupported),
        compiled => Ok(compiled.is_ok().into()),
    }
}

/// A negative number of matches asks for all.
fn limit(call: &Call<'_>) -> Outcome<usize> {
    Ok(usize::try_from(call.integer(2)?).unwrap_or(usize::MAX))
}

pub(super) fn find(call: &Call<'_>) -> Outcome {
    let pattern = compile(call.text(0)?)?;
    let matches = pattern.regex.find_iter(call.text(1)?).take(limit(call)?);
    Ok(array_of(matches.map(|found| found.as_str())))
}

pub(super) fn find_groups(call: &Call<'_>) -> Outcome {
    let pattern = compile(call.text(0)?)?;
    let mut matches = Vec::new();
    for groups in pattern.regex.captures_iter(call.text(1)?).take(limit(call)?) {
        matches.push(array_of(groups.iter().map(|group| group.map_or("", |group| group.as_str()))));
    }
    Ok(matches.into())
}

pub(super) fn split(call: &Call<'_>) -> Outcome {
    let source = call.text(0)?;
    let text = call.text(1)?;
    let pattern = compile(source)?;
    if text.is_empty() && !source.is_empty() {
        return Ok(array_of([""]));
    }
    // An empty match at either end of the text splits nothing off.
    let mut parts = Vec::new();
    let mut part_start = 0;
    let mut last_match_start = 0;
    for found in pattern.regex.find_iter(text) {
        if found.end() != 0 {
            parts.extend(text.get(part_start..found.start()));
        }
        part_start = found.end();
        last_match_start = found.start();
    }
    if last_match_start != text.len() {
        parts.extend(text.get(part_start..));
    }
    Ok(array_of(parts))
}

pub(super) fn replace(call: &Call<'_>) -> Outcome {
    let pattern = compile(call.text(1)?)?;
    let template = call.text(2)?;
    let reference = pattern!(r"\$(?:(\$)|([\pL\p{Nd}_]+)|\{([\pL\p{Nd}_]+)\})")?;
    let expand = |groups: &Captures<'_>| {
        let group = |found: &Captures<'_>| match found.extract() {
            (_, ["$"]) => "$".to_owned(),
            (_, [name]) => pattern.group(groups, name).to_owned(),
        };
        reference.replace_all(template, group).into_owned()
    };
    Ok(pattern.regex.replace_all(call.text(0)?, expand).as_ref().into())
}

impl Pattern {
    /// The text of a group, by its number or its name. A group that did not match is empty.
    fn group<'t>(&self, groups: &Captures<'t>, name: &str) -> &'t str {
        let found = match name.parse::<usize>() {
            Ok(number) if number.to_string() == name => groups.get(number),
            _ => {
                let mut named = (1..).zip(&self.group_names).filter(|(_, known)| *known == name);
                named.find_map(|(number, _)| groups.get(number))
            }
        };
        found.map_or("", |found| found.as_str())
    }
}

/// A template is literal text, with regular expressions between two delimiters.
pub(super) fn template_match(call: &Call<'_>) -> Outcome {
    let (&[open], &[close]) = (call.text(2)?.as_bytes(), call.text(3)?.as_bytes()) else {
        return Err(Undefined);
    };
    let mut source = "^".to_owned();
    let mut inner = String::new();
    let mut depth = 0_usize;
    for character in call.text(0)?.chars() {
        let depth_before = depth;
        if character == char::from(open) {
            depth += 1;
        } else if character == char::from(close) {
            depth = depth.checked_sub(1).ok_or(Undefined)?;
        }
        match (depth_before, depth) {
            (0, 0) => source += &regex::escape(&character.to_string()),
            (0, _) => inner.clear(),
            (_, 0) => {
                // OPA also compiles each expression alone.
                compile(&format!("^{inner}$"))?;
                source += &format!("({inner})");
            }
            _ => inner.push(character),
        }
    }
    if depth != 0 {
        return Err(Undefined);
    }
    Ok(compile(&format!("{source}$"))?.regex.is_match(call.text(1)?).into())
}
