//! Base64, hexadecimal and URL queries, as Go reads and writes them.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::alphabet::{self, Alphabet};
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use regorus::Value;
use sha2::{Digest as _, Sha256};

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, Type, items_of, text_of};

/// A string of Go may hold any bytes, and ours only UTF-8.
fn to_text(bytes: Vec<u8>) -> Outcome<String> {
    String::from_utf8(bytes).or(Err(Unsupported))
}

/// Go skips line breaks, and does not mind spare bits in the last character.
fn decode_base64(alphabet: &Alphabet, text: &str) -> Outcome<Vec<u8>> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(alphabet, config).decode(text.replace(['\r', '\n'], "")).or(Err(Undefined))
}

pub(super) fn base64_decode(call: &Call<'_>) -> Outcome {
    to_text(decode_base64(&alphabet::STANDARD, call.text(0)?)?).map(Value::from)
}

pub(super) fn base64_is_valid(call: &Call<'_>) -> Outcome {
    Ok(call.text(0).is_ok_and(|text| decode_base64(&alphabet::STANDARD, text).is_ok()).into())
}

pub(super) fn base64url_decode(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let padding = match text.len() % 4 {
        _ if text.ends_with('=') => "",
        0 => "",
        2 => "==",
        3 => "=",
        _ => return Err(Undefined),
    };
    to_text(decode_base64(&alphabet::URL_SAFE, &format!("{text}{padding}"))?).map(Value::from)
}

pub(super) fn hex_decode(call: &Call<'_>) -> Outcome {
    to_text(hex::decode(call.text(0)?).or(Err(Undefined))?).map(Value::from)
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        match byte {
            b' ' => escaped.push('+'),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => escaped.push(byte.into()),
            _ => escaped += &format!("%{byte:02X}"),
        }
    }
    escaped
}

fn unescape(text: &str) -> Outcome<String> {
    let text = text.replace('+', " ");
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).ok_or(Undefined)?;
        bytes.extend(hex::decode(digits).or(Err(Undefined))?);
        bytes.extend(rest.bytes());
    }
    to_text(bytes)
}

pub(super) fn query_encode(call: &Call<'_>) -> Outcome {
    Ok(escape(call.text(0)?).into())
}

pub(super) fn query_decode(call: &Call<'_>) -> Outcome {
    unescape(call.text(0)?).map(Value::from)
}

pub(super) fn query_encode_object(call: &Call<'_>) -> Outcome {
    let mut pairs = Vec::new();
    for (key, given) in call.value(0)?.as_object().or(Err(Unsupported))?.iter_sorted() {
        if !Type::STRING.or(Type::ARRAY).or(Type::SET).of(Type::STRING).admits(given) {
            return Err(Undefined);
        }
        let values = if given.as_string().is_ok() { vec![given] } else { items_of(given) };
        for value in values {
            pairs.push(format!("{}={}", escape(text_of(key)?), escape(text_of(value)?)));
        }
    }
    Ok(pairs.join("&").into())
}

pub(super) fn query_decode_object(call: &Call<'_>) -> Outcome {
    let query = call.text(0)?;
    if query.contains(';') {
        return Err(Undefined);
    }
    let mut values: BTreeMap<Value, Vec<Value>> = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        values.entry(unescape(key)?.into()).or_default().push(unescape(value)?.into());
    }
    let fields: BTreeMap<Value, Value> = values.into_iter().map(|(key, list)| (key, list.into())).collect();
    Ok(fields.into())
}

pub(super) fn sha256(call: &Call<'_>) -> Outcome {
    Ok(hex::encode(Sha256::digest(call.text(0)?)).into())
}
