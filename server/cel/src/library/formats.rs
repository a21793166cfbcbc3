//! Named formats, such as `format.dns1123Label()`. Policies show their complaints, so the words are the server's.

use super::printf::go_quote;
use super::timestamp::parse_date;
use super::url::is_request_uri;
use super::{Library, leading_digits};
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::Value::{self, Format, Str};

pub const LIBRARY: Library = Library {
    signatures: "format.named/1 .validate/1 format.dns1123Label/0 format.dns1123Subdomain/0 format.dns1035Label/0 \
        format.dns1123LabelPrefix/0 format.dns1123SubdomainPrefix/0 format.dns1035LabelPrefix/0 \
        format.qualifiedName/0 format.labelValue/0 format.uri/0 format.uuid/0 format.byte/0 format.date/0 \
        format.datetime/0",
    call,
};

#[derive(Debug)]
pub struct NamedFormat {
    pub name: &'static str,
    complaints: fn(&str) -> Vec<String>,
}

static FORMATS: [NamedFormat; 13] = [
    NamedFormat { name: "dns1123Label", complaints: dns1123_label },
    NamedFormat { name: "dns1123Subdomain", complaints: dns1123_subdomain },
    NamedFormat { name: "dns1035Label", complaints: dns1035_label },
    NamedFormat { name: "dns1123LabelPrefix", complaints: |text| dns1123_label(&completed(text)) },
    NamedFormat { name: "dns1123SubdomainPrefix", complaints: |text| dns1123_subdomain(&completed(text)) },
    NamedFormat { name: "dns1035LabelPrefix", complaints: |text| dns1035_label(&completed(text)) },
    NamedFormat { name: "qualifiedName", complaints: qualified_name },
    NamedFormat { name: "labelValue", complaints: label_value },
    NamedFormat { name: "uri", complaints: uri },
    NamedFormat { name: "uuid", complaints: |text| unless(is_uuid(text), "does not match the UUID format") },
    NamedFormat { name: "byte", complaints: |text| unless(is_base64(text), "invalid base64") },
    NamedFormat { name: "date", complaints: |text| unless(is_date(text), "invalid date") },
    NamedFormat { name: "datetime", complaints: |text| unless(is_datetime(text), "invalid datetime") },
];

const DNS1123_LABEL: &str = "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or \
    '-', and must start and end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for \
    validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?')";
const DNS1123_SUBDOMAIN: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric \
    characters, '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex \
    used for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
const DNS1035_LABEL: &str = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start \
    with an alphabetic character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex \
    used for validation is '[a-z]([-a-z0-9]*[a-z0-9])?')";
const NAME: &str = "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
    alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is \
    '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
const LABEL_VALUE: &str = "a valid label must be an empty string or consist of alphanumeric characters, '-', \
    '_' or '.', and must start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or \
    '12345', regex used for validation is '(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')";

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    let named = |name: &str| FORMATS.iter().find(|format| format.name == name).map(Format);
    match (name, args) {
        ("format.named", [Str(name)]) => Ok(Value::optional(named(name))),
        ("validate", [Format(format), Str(text)]) => {
            budget.text(text.len())?;
            let complaints: Vec<_> = (format.complaints)(text).into_iter().map(Value::string).collect();
            budget.text(complaints.iter().map(Value::byte_len).sum())?;
            Ok(Value::optional((!complaints.is_empty()).then(|| Value::list(complaints))))
        }
        (_, []) => name.strip_prefix("format.").and_then(named).ok_or(Fault::NoOverload),
        _ => Err(Fault::NoOverload),
    }
}

fn unless(valid: bool, complaint: &str) -> Vec<String> {
    if valid { Vec::new() } else { vec![complaint.into()] }
}

fn check(text: &str, longest: usize, valid: bool, complaint: &str) -> Vec<String> {
    let too_long = (text.len() > longest).then(|| format!("must be no more than {longest} characters"));
    too_long.into_iter().chain(unless(valid, complaint)).collect()
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inner.contains(c))
}

fn is_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn dns1123_label(text: &str) -> Vec<String> {
    let complaint = if text.split('.').all(is_label) { "must not contain dots" } else { DNS1123_LABEL };
    check(text, 63, is_label(text), complaint)
}

fn dns1123_subdomain(text: &str) -> Vec<String> {
    check(text, 253, text.split('.').all(is_label), DNS1123_SUBDOMAIN)
}

fn dns1035_label(text: &str) -> Vec<String> {
    check(text, 63, is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase()), DNS1035_LABEL)
}

/// A prefix may end in a dash. The server swaps that, and the character before it, for a letter.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-').and_then(|rest| rest.get(..rest.len().checked_sub(1)?)) {
        Some(rest) => format!("{rest}a"),
        None => prefix.into(),
    }
}

fn label_value(text: &str) -> Vec<String> {
    check(text, 63, text.is_empty() || is_word(text, "-_."), LABEL_VALUE)
}

fn qualified_name(text: &str) -> Vec<String> {
    let (of_prefix, name) = match text.split_once('/') {
        None => (Vec::new(), text),
        Some((_, name)) if name.contains('/') => {
            let example = "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')";
            return vec![format!("a qualified name {NAME} {example}")];
        }
        Some(("", name)) => (unless(false, "must be non-empty"), name),
        Some((prefix, name)) => (dns1123_subdomain(prefix), name),
    };
    let of_name =
        [unless(!name.is_empty(), "must be non-empty"), check(name, 63, is_word(name, "-_."), NAME)];
    let of_prefix = of_prefix.into_iter().map(|complaint| format!("prefix part {complaint}"));
    of_prefix.chain(of_name.into_iter().flatten().map(|complaint| format!("name part {complaint}"))).collect()
}

fn uri(text: &str) -> Vec<String> {
    let reason = if text.is_empty() { "empty url" } else { "invalid URI for request" };
    unless(is_request_uri(text), &format!("parse {}: {reason}", go_quote(text)))
}

fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, width| {
        let rest = rest.strip_prefix('-').filter(|_| width != 8).unwrap_or(rest);
        let (group, rest) = rest.split_at_checked(width)?;
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - digits.len() <= 2
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'))
}

fn is_date(text: &str) -> bool {
    matches!(parse_date(text), Some((_, "")))
}

/// Looser than `timestamp()`: letters may be of either case, and any offset will do.
fn is_datetime(text: &str) -> bool {
    let clock = |text: &str, limits: &[u8]| {
        let fits = |(part, limit): (&str, &u8)| {
            leading_digits(part).0.len() == 2 && part.parse().is_ok_and(|n: u8| n <= *limit)
        };
        text.len() + 1 == 3 * limits.len() && text.split(':').zip(limits).all(fits)
    };
    let mut parts = text.split(['t', 'T']);
    let date = parts.next().unwrap_or_default();
    let Some((time, rest)) = parts.next().and_then(|time| time.split_at_checked(8)) else { return false };
    let is_zone = |zone: &str| {
        matches!(zone, "z" | "Z")
            || zone.strip_prefix(['+', '-']).is_some_and(|offset| clock(offset, &[99, 99]))
    };
    let (fraction, zone) = leading_digits(rest.get(1..).unwrap_or_default());
    is_date(date) && clock(time, &[23, 59, 59]) && (is_zone(rest) || (!fraction.is_empty() && is_zone(zone)))
}
