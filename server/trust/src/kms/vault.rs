//! HashiCorp Vault's transit engine: `Read key`.

use anyhow::Context as _;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::PublicKey;

use super::{from_pem, from_point, text, variable};
use crate::http;

pub(super) async fn public_key(client: &reqwest::Client, name: &str) -> anyhow::Result<PublicKey> {
    let address = variable("VAULT_ADDR").context("VAULT_ADDR is not set")?;
    let saved = || std::fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok();
    let token = variable("VAULT_TOKEN").or_else(saved).context("VAULT_TOKEN is not set")?;
    let engine = variable("TRANSIT_SECRET_ENGINE_PATH").unwrap_or_else(|| "transit".to_owned());
    let mut request = client
        .get(format!("{}/v1/{engine}/keys/{name}", address.trim_end_matches('/')))
        .header("X-Vault-Token", token.trim());
    if let Some(namespace) = variable("VAULT_NAMESPACE") {
        request = request.header("X-Vault-Namespace", namespace);
    }
    let answer = http::json(request).await?;
    let latest = answer.pointer("/data/latest_version").context("the answer has no latest_version")?;
    let key = text(&answer, &format!("/data/keys/{latest}/public_key"))?;
    match text(&answer, "/data/type")? {
        "ed25519" => from_point(&aws_lc_rs::signature::ED25519, &BASE64_STANDARD.decode(key)?),
        _ => from_pem(key),
    }
}
