//! Semantic versions. OPA's parser is laxer than the specification, which regorus follows.

use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, pattern, regorus};

/// The version as regorus takes it.
fn normalise(text: &str) -> Outcome {
    let syntax = pattern!(r"(?s)^v?([0-9]+)\.([0-9]+)\.([0-9]+)([-+].*)?$")?;
    let parts = syntax.captures(text).ok_or(Undefined)?;
    let part = |index| parts.get(index).map_or("", |part| part.as_str());
    let number = |index| part(index).parse::<i64>().or(Err(Undefined));
    let version = Value::from(format!("{}.{}.{}{}", number(1)?, number(2)?, number(3)?, part(4)));
    let is_strict = regorus("semver.is_valid", std::slice::from_ref(&version))? == Value::from(true);
    if is_strict { Ok(version) } else { Err(Unsupported) }
}

pub(super) fn compare(call: &Call<'_>) -> Outcome {
    regorus(call.name, &[normalise(call.text(0)?)?, normalise(call.text(1)?)?])
}

pub(super) fn is_valid(call: &Call<'_>) -> Outcome {
    let Ok(text) = call.text(0) else { return Ok(false.into()) };
    match normalise(text) {
        Err(Unsupported) => Err(Unsupported),
        version => Ok(version.is_ok().into()),
    }
}
