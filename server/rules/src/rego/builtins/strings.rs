//! String functions where regorus and Go differ.

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, delegate, text_of};

pub(super) fn index_of(call: &Call<'_>) -> Outcome {
    if call.text(1)?.is_empty() { Err(Undefined) } else { delegate(call) }
}

pub(super) fn substring(call: &Call<'_>) -> Outcome {
    // regorus gives an empty string for a length that is out of its range.
    call.integer(2)?;
    if call.integer(1)? < 0 { Err(Undefined) } else { delegate(call) }
}

/// Go maps each character to one character, whatever stands around it.
pub(super) fn lower(call: &Call<'_>) -> Outcome {
    let characters = call.text(0)?.chars().filter_map(|character| character.to_lowercase().next());
    Ok(characters.collect::<String>().into())
}

pub(super) fn upper(call: &Call<'_>) -> Outcome {
    let mut result = String::new();
    for character in call.text(0)?.chars() {
        let mapped = character.to_uppercase();
        match character {
            _ if mapped.len() == 1 => result.extend(mapped),
            // These Greek letters have a one-character form that Rust does not tell.
            '\u{1f80}'..='\u{1fff}' => return Err(Unsupported),
            _ => result.push(character),
        }
    }
    Ok(result.into())
}

/// OPA finds an empty string between the bytes of one character.
pub(super) fn replace(call: &Call<'_>) -> Outcome {
    if call.text(1)?.is_empty() && !call.text(0)?.is_ascii() { Err(Unsupported) } else { delegate(call) }
}

/// Replaces in one pass, so a replacement is never replaced again.
pub(super) fn replace_n(call: &Call<'_>) -> Outcome {
    let mut pairs = Vec::new();
    for (old, new) in call.value(0)?.as_object().or(Err(Unsupported))?.iter() {
        pairs.push((text_of(old).or(Err(Undefined))?, text_of(new).or(Err(Undefined))?));
    }
    pairs.sort_unstable();
    // Go finds an empty string between the bytes of one character.
    if pairs.iter().any(|(old, _)| old.is_empty()) {
        return Err(Unsupported);
    }
    let mut result = String::new();
    let mut rest = call.text(1)?.chars();
    loop {
        if let Some((after, new)) =
            pairs.iter().find_map(|(old, new)| Some((rest.as_str().strip_prefix(old)?, new)))
        {
            result.push_str(new);
            rest = after.chars();
        } else if let Some(character) = rest.next() {
            result.push(character);
        } else {
            return Ok(result.into());
        }
    }
}
