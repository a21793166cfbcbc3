//! The JWS envelope, in its flattened JSON form.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Deserialize;
use serde_json::Value;

use super::header::{Attribute, RawHeader, TIMES};
use super::{Algorithm, Envelope};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Jws {
    payload: String,
    protected: String,
    header: Unprotected,
    signature: String,
}

#[derive(Deserialize)]
struct Unprotected {
    x5c: Vec<String>,
    #[serde(rename = "io.cncf.notary.timestampSignature")]
    timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Protected {
    alg: String,
    cty: Option<String>,
    #[serde(default)]
    crit: Vec<String>,
    #[serde(flatten)]
    attributes: BTreeMap<String, Value>,
}

pub(super) fn read(content: &[u8]) -> Result<Envelope, String> {
    let jws: Jws = serde_json::from_slice(content)
        .map_err(|error| format!("Its JWS envelope cannot be read: {error}"))?;
    let part = |name, text| {
        BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| format!("Its {name} is not in base64url"))
    };
    let der = |name, text| BASE64_STANDARD.decode(text).map_err(|_| format!("Its {name} is not in base64"));
    Ok(Envelope {
        header: read_header(&part("protected header", &jws.protected)?)?.check()?,
        payload: part("payload", &jws.payload)?,
        signed: format!("{}.{}", jws.protected, jws.payload).into_bytes(),
        signature: part("signature", &jws.signature)?,
        chain: jws.header.x5c.iter().map(|text| der("chain", text)).collect::<Result<_, _>>()?,
        timestamp: jws.header.timestamp.as_ref().map(|text| der("timestamp", text)).transpose()?,
    })
}

fn read_header(json: &[u8]) -> Result<RawHeader, String> {
    let header: Protected = serde_json::from_slice(json)
        .map_err(|error| format!("Its protected header cannot be read: {error}"))?;
    let attribute = |(name, value): (String, Value)| {
        let attribute = match value {
            Value::String(text) if TIMES.contains(&name.as_str()) => {
                text.parse().map_or(Attribute::Other, Attribute::Time)
            }
            Value::String(text) => Attribute::Text(text),
            _ => Attribute::Other,
        };
        (name, attribute)
    };
    Ok(RawHeader {
        algorithm: Algorithm::named(&header.alg),
        content_type: header.cty,
        critical: header.crit,
        attributes: header.attributes.into_iter().map(attribute).collect(),
    })
}
