//! The COSE envelope, which is a tagged `COSE_Sign1`.

use coset::cbor::Value;
use coset::iana::{self, EnumI64 as _};
use coset::{
    ContentType, CoseSign1, Label, RegisteredLabelWithPrivate as Registered, TaggedCborSerializable as _,
};
use jiff::Timestamp;

use super::header::{Attribute, RawHeader};
use super::{Algorithm, Envelope, TIMESTAMP};

const CHAIN: Label = Label::Int(33);
/// CBOR's tag for seconds since 1970.
const EPOCH_TIME: u64 = 1;

pub(super) fn read(content: &[u8]) -> Result<Envelope, String> {
    let cose = CoseSign1::from_tagged_slice(content)
        .map_err(|error| format!("Its COSE envelope cannot be read: {error}"))?;
    let unprotected = |wanted: Label| {
        cose.unprotected.rest.iter().find(|(label, _)| *label == wanted).map(|(_, value)| value)
    };
    let chain = unprotected(CHAIN).and_then(Value::as_array);
    let chain = chain.and_then(|chain| chain.iter().map(|der| der.as_bytes().cloned()).collect());
    Ok(Envelope {
        header: read_header(&cose.protected.header).check()?,
        payload: cose.payload.clone().ok_or("It has no payload")?,
        signed: cose.tbs_data(&[]),
        signature: cose.signature.clone(),
        chain: chain.ok_or("It has no chain of certificates")?,
        timestamp: unprotected(Label::Text(TIMESTAMP.to_owned())).and_then(Value::as_bytes).cloned(),
    })
}

fn read_header(header: &coset::Header) -> RawHeader {
    let critical = |label: &Registered<iana::HeaderParameter>| match label {
        Registered::Text(name) => name.clone(),
        Registered::Assigned(known) => known.to_i64().to_string(),
        Registered::PrivateUse(number) => number.to_string(),
    };
    let name = |label: &Label| match label {
        Label::Text(name) => name.clone(),
        Label::Int(number) => number.to_string(),
    };
    let content_type = match &header.content_type {
        Some(ContentType::Text(text)) => Some(text.clone()),
        Some(ContentType::Assigned(_)) | None => None,
    };
    RawHeader {
        algorithm: header.alg.as_ref().and_then(read_algorithm),
        content_type,
        critical: header.crit.iter().map(critical).collect(),
        attributes: header.rest.iter().map(|(label, value)| (name(label), read_attribute(value))).collect(),
    }
}

fn read_algorithm(algorithm: &coset::Algorithm) -> Option<Algorithm> {
    match algorithm {
        Registered::Assigned(iana::Algorithm::PS256) => Some(Algorithm::Ps256),
        Registered::Assigned(iana::Algorithm::PS384) => Some(Algorithm::Ps384),
        Registered::Assigned(iana::Algorithm::PS512) => Some(Algorithm::Ps512),
        Registered::Assigned(iana::Algorithm::ES256) => Some(Algorithm::Es256),
        Registered::Assigned(iana::Algorithm::ES384) => Some(Algorithm::Es384),
        Registered::Assigned(iana::Algorithm::ES512) => Some(Algorithm::Es512),
        _ => None,
    }
}

fn read_attribute(value: &Value) -> Attribute {
    let time = |seconds: &Value| Timestamp::from_second(seconds.as_integer()?.try_into().ok()?).ok();
    match value {
        Value::Text(text) => Attribute::Text(text.clone()),
        Value::Tag(EPOCH_TIME, seconds) => time(seconds).map_or(Attribute::Other, Attribute::Time),
        _ => Attribute::Other,
    }
}
