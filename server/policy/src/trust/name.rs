//! A certificate's subject or issuer, as Notation writes and compares it.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use x509_parser::asn1_rs::Tag;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

/// The attributes that have names, in the order in which they are written. Others go by their numbers.
const ATTRIBUTES: [(&str, &str); 9] = [
    ("C", "2.5.4.6"),
    ("ST", "2.5.4.8"),
    ("L", "2.5.4.7"),
    ("STREET", "2.5.4.9"),
    ("POSTALCODE", "2.5.4.17"),
    ("O", "2.5.4.10"),
    ("OU", "2.5.4.11"),
    ("CN", "2.5.4.3"),
    ("SERIALNUMBER", "2.5.4.5"),
];

/// Attributes with their values, in one order whatever order they came in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DistinguishedName(Vec<(String, String)>);

impl DistinguishedName {
    /// An attribute that is not text is left out, so no identity can match it.
    pub fn of(name: &X509Name<'_>) -> Self {
        let mut attributes = Vec::new();
        for attribute in name.iter_attributes() {
            if let Some(value) = text_of(attribute) {
                attributes.push((name_of(&attribute.attr_type().to_id_string()).to_owned(), value));
            }
        }
        Self::ordered(attributes)
    }

    /// Whether `subject` has each of these attributes, and with no other value beside.
    pub fn is_within(&self, subject: &Self) -> bool {
        self.0.iter().all(|(name, _)| subject.values(name).eq(self.values(name)))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    fn values(&self, wanted: &str) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value)
    }

    fn ordered(mut attributes: Vec<(String, String)>) -> Self {
        let place =
            |name: &str| ATTRIBUTES.iter().position(|(known, _)| *known == name).unwrap_or(usize::MAX);
        attributes.sort_by(|a, b| (place(&a.0), a).cmp(&(place(&b.0), b)));
        Self(attributes)
    }
}

impl FromStr for DistinguishedName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut attributes: Vec<(String, String)> = Vec::new();
        for part in split_at_commas(text)? {
            let (name, value) = part
                .split_once('=')
                .ok_or("write each part of a subject as NAME=VALUE, and a comma in a value as \\,")?;
            let name = read_name(name.trim())?;
            attributes.push((name, read_value(value.trim())?));
        }
        Ok(Self::ordered(attributes))
    }
}

impl fmt::Display for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |c: char| if r#"\,+;"<>#"#.contains(c) { format!("\\{c}") } else { c.to_string() };
        let written = |(name, value): &(String, String)| {
            format!("{name}={}", String::from_iter(value.chars().map(escape)))
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(written)).join(", "))
    }
}

/// Older CAs write what is not ASCII as a `TeletexString` or a `BMPString`.
fn text_of(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::T61String => Some(encoding_rs::mem::decode_latin1(value.data).into_owned()),
        Tag::BmpString => Some(
            encoding_rs::UTF_16BE
                .decode_without_bom_handling_and_without_replacement(value.data)?
                .into_owned(),
        ),
        _ => attribute.as_str().ok().map(str::to_owned),
    }
}

fn name_of(number: &str) -> &str {
    ATTRIBUTES.iter().find(|(_, known)| *known == number).map_or(number, |(name, _)| name)
}

fn split_at_commas(text: &str) -> Result<Vec<String>, &'static str> {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => part.extend(['\\', characters.next().ok_or("a subject cannot end in \\")?]),
            ',' | ';' => parts.push(std::mem::take(&mut part)),
            '+' => return Err("attributes cannot be joined with +; write a + in a value as \\+"),
            _ => part.push(character),
        }
    }
    parts.push(part);
    Ok(parts)
}

fn read_name(written: &str) -> Result<String, String> {
    let name = if written == "S" { "ST" } else { name_of(written) };
    let is_number = name.contains('.') && name.chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_number || ATTRIBUTES.iter().any(|(known, _)| *known == name) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "{written:?} is no attribute; use one of {}, or a dotted number",
        ATTRIBUTES.map(|(name, _)| name).join(", ")
    ))
}

/// A backslash comes before a special character, or before a byte in hex.
fn read_value(written: &str) -> Result<String, &'static str> {
    if written.is_empty() || written.starts_with('#') {
        return Err("give each attribute its value as text");
    }
    let mut value = Vec::new();
    let mut rest = written.as_bytes();
    while let [first, after @ ..] = rest {
        let in_hex = after.get(..2).and_then(|digits| hex::decode(digits).ok());
        rest = match (first, in_hex, after) {
            (b'\\', Some(byte), [_, _, after @ ..]) => {
                value.extend(byte);
                after
            }
            (b'\\', _, [special, after @ ..]) => {
                value.push(*special);
                after
            }
            _ => {
                value.push(*first);
                after
            }
        };
    }
    String::from_utf8(value).map_err(|_| "a value in hex must be UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_in_any_order_and_however_it_is_escaped() {
        let name: DistinguishedName = r"O=Acme\2C Inc.,S=Z\C3\BCrich ; 2.5.4.6=CH".parse().unwrap();
        assert_eq!(name.to_string(), r"C=CH, ST=Zürich, O=Acme\, Inc.");
        assert_eq!(name.to_string().parse(), Ok(name));
        for wrong in ["", "O=A+CN=B", "O=#0c0141", "O=", "X=1", "O=A, Inc.", r"O=A\"] {
            assert!(wrong.parse::<DistinguishedName>().is_err(), "{wrong}");
        }
    }
}
