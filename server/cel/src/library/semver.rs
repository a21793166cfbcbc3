//! Semantic versions.

use std::cmp::Ordering;

use super::{Library, comparison};
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::Value::{self, Bool, Int, Str};

pub const LIBRARY: Library = Library {
    signatures: "semver/12 isSemver/12 .major/0 .minor/0 .patch/0 .isLessThan/1 .isGreaterThan/1 .compareTo/1",
    call,
};

/// Build metadata counts for neither order nor equality.
#[derive(Debug)]
pub struct Semver(semver::Version);

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    let parsed = match (name, args) {
        ("semver" | "isSemver", [Str(text)] | [Str(text), Bool(false)]) => Semver::parse(text),
        ("semver" | "isSemver", [Str(text), Bool(true)]) => {
            normalize(text).and_then(|text| Semver::parse(&text))
        }
        ("major", [Value::Semver(version)]) => return Ok(Int(version.0.major as i64)),
        ("minor", [Value::Semver(version)]) => return Ok(Int(version.0.minor as i64)),
        ("patch", [Value::Semver(version)]) => return Ok(Int(version.0.patch as i64)),
        (_, [Value::Semver(a), Value::Semver(b)]) => return comparison(name, a.compare(b)),
        _ => return Err(Fault::NoOverload),
    };
    if name == "isSemver" {
        return Ok(Bool(parsed.is_some()));
    }
    parsed
        .map(|version| Value::Semver(version.into()))
        .ok_or_else(|| Fault::new("not a version such as '1.2.3'"))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch.
fn normalize(text: &str) -> Option<String> {
    let trim = |part: &str| match part.trim_start_matches('0') {
        rest if part.len() > 1 && !rest.starts_with(|c: char| c.is_ascii_digit()) => format!("0{rest}"),
        rest if part.len() > 1 => rest.into(),
        _ => part.into(),
    };
    let mut parts: Vec<String> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(trim).collect();
    if parts.len() < 3 && parts.last()?.contains(['+', '-']) {
        return None;
    }
    parts.resize(3, "0".into());
    Some(parts.join("."))
}

impl Semver {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    pub fn byte_len(&self) -> usize {
        self.0.pre.len()
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}
