//! The public half of a key in a KMS. Credentials come from where each vendor's own tools look.

mod aws;
mod azure;
mod gcp;
mod gcp_federation;
mod vault;

use anyhow::{Context as _, anyhow};
use countersign_policy::{KmsKey, PublicKey};
use serde_json::Value;

use crate::http::Http;

pub(crate) async fn public_key(http: &Http, key: &KmsKey) -> anyhow::Result<PublicKey> {
    let http = &http.private;
    match key {
        KmsKey::Aws { endpoint, region, arn } => {
            aws::public_key(http, endpoint.as_deref(), region, arn).await
        }
        KmsKey::Gcp { name, version } => gcp::public_key(http, name, version.as_deref()).await,
        KmsKey::Azure { vault, name, version } => {
            azure::public_key(http, vault, name, version.as_deref()).await
        }
        KmsKey::Vault { name } => vault::public_key(http, name).await,
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn text<'a>(answer: &'a Value, pointer: &str) -> anyhow::Result<&'a str> {
    answer
        .pointer(pointer)
        .and_then(Value::as_str)
        .with_context(|| format!("the answer has no {pointer}; is it an asymmetric signing key?"))
}

fn from_pem(pem: &str) -> anyhow::Result<PublicKey> {
    PublicKey::from_pem(pem).map_err(|cause| anyhow!(cause))?.pop().context("the answer has no key")
}

fn from_spki(der: &[u8]) -> anyhow::Result<PublicKey> {
    PublicKey::from_spki(der).map_err(|cause| anyhow!(cause))
}

/// For a key that is given as a bare curve point.
fn from_point(
    algorithm: &'static dyn aws_lc_rs::signature::VerificationAlgorithm,
    point: &[u8],
) -> anyhow::Result<PublicKey> {
    use aws_lc_rs::encoding::AsDer as _;
    from_spki(aws_lc_rs::signature::ParsedPublicKey::new(algorithm, point)?.as_der()?.as_ref())
}
