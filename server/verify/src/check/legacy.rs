//! A layer of a `.sig` manifest: a "simple signing" payload, signed in an annotation.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{Check, Rejection, Signature};
use countersign_workload::Digest;
use serde::Deserialize;

use super::{identify, key, malformed, wrong_digest};
use crate::fetch::Layer;

const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

#[derive(Deserialize)]
struct Payload {
    // Early cosign versions capitalised these.
    #[serde(alias = "Critical")]
    critical: Critical,
}

#[derive(Deserialize)]
struct Critical {
    #[serde(alias = "Image")]
    image: Image,
}

#[derive(Deserialize)]
struct Image {
    #[serde(rename = "docker-manifest-digest", alias = "Docker-manifest-digest")]
    digest: String,
}

pub(super) fn verify(layer: &Layer, digest: &Digest, check: &Check) -> Result<Signature, Rejection> {
    let encoded =
        layer.annotations.get(SIGNATURE_ANNOTATION).ok_or_else(|| malformed("A layer has no signature"))?;
    let signature =
        BASE64_STANDARD.decode(encoded.trim()).map_err(|_| malformed("A signature is not base64"))?;
    key::verify(check, &layer.content, &signature)?;
    let payload: Payload = serde_json::from_slice(&layer.content)
        .map_err(|error| malformed(format!("The signed payload names no image: {error}")))?;
    if payload.critical.image.digest != digest.to_string() {
        return Err(wrong_digest(&payload.critical.image.digest));
    }
    Ok(identify(&signature))
}
