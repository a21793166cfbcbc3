//! Google's `external_account` credentials, by which a workload outside Google Cloud signs in.
//! `gcp_auth` does not read them.

use std::collections::BTreeMap;

use anyhow::{Context as _, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{text, variable};
use crate::http;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

#[derive(Deserialize)]
pub(super) struct ExternalAccount {
    audience: String,
    subject_token_type: String,
    token_url: String,
    service_account_impersonation_url: Option<String>,
    credential_source: Source,
}

/// Where the workload's own token is.
#[derive(Deserialize)]
struct Source {
    file: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    format: Option<Format>,
    /// Set for AWS, whose `url` gives no token.
    environment_id: Option<String>,
}

#[derive(Deserialize)]
struct Format {
    /// Set where the source gives JSON.
    subject_token_field_name: Option<String>,
}

impl ExternalAccount {
    /// None where the credentials are of another type, or there is no such file.
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") else { return Ok(None) };
        let content =
            std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let is_external =
            |content: &Value| content.get("type").is_some_and(|kind| kind == "external_account");
        let account = content.filter(is_external).map(serde_json::from_value).transpose();
        account.with_context(|| format!("{path} is not a whole external_account file"))
    }

    /// Trades the workload's token for Google's, and that for a service account's if the file names one.
    pub async fn token(&self, client: &reqwest::Client) -> anyhow::Result<String> {
        let subject_token = self.credential_source.token(client).await?;
        let exchange = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &self.audience),
            ("scope", SCOPE),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", subject_token.trim()),
        ];
        let answer = http::json(client.post(&self.token_url).form(&exchange)).await;
        let federated =
            text(&answer.context("Google refused the workload's token")?, "/access_token")?.to_owned();
        let Some(url) = &self.service_account_impersonation_url else { return Ok(federated) };
        let answer =
            http::json(client.post(url).bearer_auth(federated).json(&json!({"scope": [SCOPE]}))).await;
        Ok(text(&answer.context("the service account cannot be impersonated")?, "/accessToken")?.to_owned())
    }
}

impl Source {
    async fn token(&self, client: &reqwest::Client) -> anyhow::Result<String> {
        let content = match (&self.file, &self.url, &self.environment_id) {
            (Some(file), _, None) => std::fs::read(file).with_context(|| format!("cannot read {file}"))?,
            (None, Some(url), None) => {
                let mut request = client.get(url);
                for (name, value) in &self.headers {
                    request = request.header(name, value);
                }
                http::body(request).await?
            }
            _ => bail!("only a credential_source with `file` or `url` is supported; use an OIDC provider"),
        };
        let Some(field) = self.format.as_ref().and_then(|format| format.subject_token_field_name.as_ref())
        else {
            return String::from_utf8(content).ok().context("the workload's token is not text");
        };
        let json: Option<Value> = serde_json::from_slice(&content).ok();
        let token = json.as_ref().and_then(|json| json.get(field)?.as_str());
        Ok(token.with_context(|| format!("the credential_source has no field {field}"))?.to_owned())
    }
}
