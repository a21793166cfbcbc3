//! HashiCorp Vault's transit engine: `Read key`.

use anyhow::Context as _;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::PublicKey;
use reqwest::Certificate;

use super::{from_pem, from_point, text, variable};
use crate::http::{self, Http};

pub(super) async fn public_key(client: &reqwest::Client, name: &str) -> anyhow::Result<PublicKey> {
    let address = variable("VAULT_ADDR").context("VAULT_ADDR is not set")?;
    let saved = || std::fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok();
    let token = variable("VAULT_TOKEN").or_else(saved).context("VAULT_TOKEN is not set")?;
    let engine = variable("TRANSIT_SECRET_ENGINE_PATH").unwrap_or_else(|| "transit".to_owned());
    let own_client = own_cas()?.map(Http::trusting).transpose()?;
    let mut request = own_client
        .as_ref()
        .unwrap_or(client)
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

/// As in Vault's own client, the first of these variables that is set replaces the system's CAs.
fn own_cas() -> anyhow::Result<Option<Vec<Certificate>>> {
    let read = |name, path: &std::path::Path| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} ({name})", path.display()))
    };
    let (name, pem) = if let Some(file) = variable("VAULT_CACERT") {
        ("VAULT_CACERT", read("VAULT_CACERT", file.as_ref())?)
    } else if let Some(pem) = variable("VAULT_CACERT_BYTES") {
        ("VAULT_CACERT_BYTES", pem)
    } else if let Some(folder) = variable("VAULT_CAPATH") {
        let mut pem = String::new();
        for entry in
            std::fs::read_dir(&folder).with_context(|| format!("cannot read {folder} (VAULT_CAPATH)"))?
        {
            let path = entry?.path();
            if path.is_file() {
                pem += &(read("VAULT_CAPATH", &path)? + "\n");
            }
        }
        ("VAULT_CAPATH", pem)
    } else {
        return Ok(None);
    };
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
    certificates.map(Some).with_context(|| format!("{name} has no PEM certificate"))
}
