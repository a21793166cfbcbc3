//! Google Cloud KMS: `getPublicKey`.

use anyhow::Context as _;
use countersign_policy::PublicKey;
use serde_json::Value;

use super::gcp_federation::ExternalAccount;
use super::{from_pem, text, variable};
use crate::http;

const SCOPE: &str = "https://www.googleapis.com/auth/cloudkms";

pub(super) async fn public_key(
    client: &reqwest::Client,
    name: &str,
    version: Option<&str>,
) -> anyhow::Result<PublicKey> {
    let base = variable("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS")
        .unwrap_or_else(|| "https://cloudkms.googleapis.com".to_owned());
    let versions = format!("{}/v1/{name}/cryptoKeyVersions", base.trim_end_matches('/'));
    let token = token(client).await?;
    let version = match version {
        Some(version) => version.to_owned(),
        None => {
            let query = [("filter", "state=ENABLED"), ("orderBy", "name desc")];
            let list = http::json(client.get(&versions).query(&query).bearer_auth(&token)).await?;
            let listed = list.get("cryptoKeyVersions").and_then(Value::as_array).into_iter().flatten();
            let numbers = listed
                .filter_map(|version| version.get("name")?.as_str()?.rsplit('/').next()?.parse::<u64>().ok());
            numbers.max().context("the key has no enabled version")?.to_string()
        }
    };
    from_pem(text(
        &http::json(client.get(format!("{versions}/{version}/publicKey")).bearer_auth(&token)).await?,
        "/pem",
    )?)
}

async fn token(client: &reqwest::Client) -> anyhow::Result<String> {
    if let Some(account) = ExternalAccount::from_environment()? {
        return account.token(client).await;
    }
    let provider = gcp_auth::provider()
        .await
        .context("there are no Google credentials; set GOOGLE_APPLICATION_CREDENTIALS")?;
    Ok(provider.token(&[SCOPE]).await?.as_str().to_owned())
}
