//! Globs, as OPA's library `gobwas/glob` reads them.

use std::str::Chars;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, pattern, patterns, text_of};

pub(super) fn quote(call: &Call<'_>) -> Outcome {
    Ok(pattern!(r"[*?\\\[\]{}]")?.replace_all(call.text(0)?, r"\$0").as_ref().into())
}

pub(super) fn is_match(call: &Call<'_>) -> Outcome {
    let glob = call.text(0)?;
    let text = call.text(2)?;
    let source = translate(glob, &delimiters(call)?)?;
    let is_match = patterns::compile(&source).or(Err(Unsupported))?.regex.is_match(text);
    if meets_a_known_fault(glob, text, is_match) {
        return Err(Unsupported);
    }
    Ok(is_match.into())
}

/// In these cases OPA's library does not always do what its syntax says.
fn meets_a_known_fault(glob: &str, text: &str, is_match: bool) -> bool {
    // It mixes up bytes and characters where a part has a fixed length, and lets one match nothing.
    let has_fixed_part = glob.contains(['?', '[', '{']);
    if (has_fixed_part && !(text.is_ascii() && glob.is_ascii()))
        || (text.is_empty() && glob.contains(['?', '[']))
    {
        return true;
    }
    // It lets the two ends of `ab**ba` overlap.
    let prefix = glob.split('*').next().unwrap_or_default();
    let suffix = glob.rsplit('*').next().unwrap_or_default();
    let ends_overlap =
        text.starts_with(prefix) && text.ends_with(suffix) && text.len() < prefix.len() + suffix.len();
    !is_match && ends_overlap
}

fn delimiters(call: &Call<'_>) -> Outcome<String> {
    if call.value(1)?.as_array().is_ok_and(|given| given.is_empty()) {
        return Ok(".".to_owned());
    }
    let mut delimiters = String::new();
    for delimiter in call.items(1)? {
        let delimiter = text_of(delimiter)?;
        if delimiter.chars().count() != 1 {
            return Err(Undefined);
        }
        delimiters += delimiter;
    }
    Ok(delimiters)
}

/// The regular expression for a glob. The library takes many malformed globs, each in a way of its own.
fn translate(glob: &str, delimiters: &str) -> Outcome<String> {
    let one =
        if delimiters.is_empty() { ".".to_owned() } else { format!("[^{}]", regex::escape(delimiters)) };
    let mut source = String::new();
    let mut open_braces = 0_usize;
    let mut rest = glob.chars();
    while let Some(character) = rest.next() {
        match character {
            '*' if rest.as_str().starts_with('*') => {
                rest.next();
                source += ".*";
            }
            '*' => source += &format!("{one}*"),
            '?' => source += &one,
            '[' => source += &class(&mut rest)?,
            '{' => {
                open_braces += 1;
                source += "(?:";
            }
            ',' if open_braces > 0 => source.push('|'),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                source.push(')');
            }
            '\\' => source += &regex::escape(&rest.next().ok_or(Unsupported)?.to_string()),
            '\0' | char::REPLACEMENT_CHARACTER => return Err(Unsupported),
            _ => source += &regex::escape(&character.to_string()),
        }
    }
    if open_braces > 0 { Err(Unsupported) } else { Ok(format!("(?s)^{source}$")) }
}

/// A class is one range or a list of characters, and never both.
fn class(rest: &mut Chars<'_>) -> Outcome<String> {
    let (inside, after) = rest.as_str().split_once(']').ok_or(Undefined)?;
    *rest = after.chars();
    let (negation, members) = inside.strip_prefix('!').map_or(("", inside), |members| ("^", members));
    let members = match members.chars().collect::<Vec<_>>().as_slice() {
        _ if members.contains('\\') => return Err(Unsupported),
        [low, '-', high] if low <= high => {
            format!("{}-{}", regex::escape(&low.to_string()), regex::escape(&high.to_string()))
        }
        [] | [_, '-'] => return Err(Unsupported),
        [_, '-', ..] => return Err(Undefined),
        _ => regex::escape(members),
    };
    Ok(format!("[{negation}{members}]"))
}
