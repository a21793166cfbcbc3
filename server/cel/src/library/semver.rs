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

/// Build metadata is left out, since it counts for neither order nor equality.
#[derive(Debug)]
pub struct Semver {
    major: u64,
    minor: u64,
    patch: u64,
    prerelease: String,
}

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    let parsed = match (name, args) {
        ("semver" | "isSemver", [Str(text)] | [Str(text), Bool(false)]) => Semver::parse(text),
        ("semver" | "isSemver", [Str(text), Bool(true)]) => {
            normalize(text).and_then(|text| Semver::parse(&text))
        }
        ("major", [Value::Semver(version)]) => return Ok(Int(version.major as i64)),
        ("minor", [Value::Semver(version)]) => return Ok(Int(version.minor as i64)),
        ("patch", [Value::Semver(version)]) => return Ok(Int(version.patch as i64)),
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

fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| is_numeric(text) && (text == "0" || !text.starts_with('0')))
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl Semver {
    fn parse(text: &str) -> Option<Self> {
        let (text, build) = text.split_once('+').unwrap_or((text, "0"));
        let (core, prerelease) = text.split_once('-').map_or((text, None), |(core, rest)| (core, Some(rest)));
        let is_prerelease = |part| is_identifier(part) && (!is_numeric(part) || number(part).is_some());
        if !build.split('.').all(is_identifier)
            || prerelease.is_some_and(|p| !p.split('.').all(is_prerelease))
        {
            return None;
        }
        let mut numbers = core.splitn(3, '.').map(number);
        let (major, minor, patch) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some(Self { major, minor, patch, prerelease: prerelease.unwrap_or_default().into() })
    }

    pub fn byte_len(&self) -> usize {
        self.prerelease.len()
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let core = |v: &Self| (v.major, v.minor, v.patch, v.prerelease.is_empty());
        core(self).cmp(&core(other)).then_with(|| self.identifiers().cmp(other.identifiers()))
    }

    /// `Ok` sorts before `Err`, as numbers do before words.
    fn identifiers(&self) -> impl Iterator<Item = Result<u64, &str>> {
        self.prerelease.split('.').map(|part| number(part).ok_or(part))
    }
}
