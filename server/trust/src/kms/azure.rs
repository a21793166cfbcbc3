//! Azure Key Vault: `Get Key`.

use anyhow::{Context as _, bail};
use aws_lc_rs::encoding::AsDer as _;
use aws_lc_rs::signature::{self, RsaPublicKeyComponents};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_policy::PublicKey;

use super::{from_point, from_spki, text, variable};
use crate::http;

const MANAGED_IDENTITY: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

pub(super) async fn public_key(
    client: &reqwest::Client,
    vault: &str,
    name: &str,
    version: Option<&str>,
) -> anyhow::Result<PublicKey> {
    // The token is for the vault's own domain, so no other host is given one that Azure would take.
    let resource = format!("https://{}", vault.split_once('.').map_or(vault, |(_, domain)| domain));
    let token = token(client, &resource)
        .await
        .context("cannot log in to Azure; set AZURE_TENANT_ID and AZURE_CLIENT_ID")?;
    let url = format!("https://{vault}/keys/{name}/{}?api-version=7.4", version.unwrap_or_default());
    let answer = http::json(client.get(url).bearer_auth(token)).await?;
    let part =
        |field| anyhow::Ok(BASE64_URL_SAFE_NO_PAD.decode(text(&answer, field)?.trim_end_matches('='))?);
    if text(&answer, "/key/kty")?.starts_with("RSA") {
        return from_spki(
            RsaPublicKeyComponents { n: part("/key/n")?, e: part("/key/e")? }.as_der()?.as_ref(),
        );
    }
    let (algorithm, size) = match text(&answer, "/key/crv")? {
        "P-256" => (&signature::ECDSA_P256_SHA256_ASN1, 32),
        "P-384" => (&signature::ECDSA_P384_SHA384_ASN1, 48),
        "P-521" => (&signature::ECDSA_P521_SHA512_ASN1, 66),
        other => bail!("the curve {other} is not supported"),
    };
    let padded = |number: Vec<u8>| [vec![0; usize::saturating_sub(size, number.len())], number].concat();
    from_point(algorithm, &[vec![4], padded(part("/key/x")?), padded(part("/key/y")?)].concat())
}

/// By a client secret, else by workload identity, else by managed identity.
async fn token(client: &reqwest::Client, resource: &str) -> anyhow::Result<String> {
    let mut form = Vec::from_iter(variable("AZURE_CLIENT_ID").map(|id| ("client_id", id)));
    let proof = match (variable("AZURE_CLIENT_SECRET"), variable("AZURE_FEDERATED_TOKEN_FILE")) {
        (Some(secret), _) => vec![("client_secret", secret)],
        (None, Some(file)) => vec![
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
            ("client_assertion", tokio::fs::read_to_string(file).await?.trim().to_owned()),
        ],
        (None, None) => Vec::new(),
    };
    let request = if proof.is_empty() {
        form.extend([("api-version", "2018-02-01".to_owned()), ("resource", resource.to_owned())]);
        client.get(MANAGED_IDENTITY).query(&form).header("Metadata", "true")
    } else {
        form.extend(proof.into_iter().chain([
            ("grant_type", "client_credentials".to_owned()),
            ("scope", format!("{resource}/.default")),
        ]));
        let authority = variable("AZURE_AUTHORITY_HOST")
            .unwrap_or_else(|| "https://login.microsoftonline.com".to_owned());
        let tenant = variable("AZURE_TENANT_ID").context("there is no tenant")?;
        client.post(format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'))).form(&form)
    };
    Ok(text(&http::json(request).await?, "/access_token")?.to_owned())
}
