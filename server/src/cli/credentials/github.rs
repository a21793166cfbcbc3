//! Fetches a GitHub Actions job's own ID token.

use std::time::Duration;

use anyhow::{Context as _, bail};
use countersign_policy::is_confidential;
use countersign_proto::v1::{ListProvidersRequest, Provider};
use countersign_trust::oidc::Unverified;
use serde::Deserialize;
use url::Url;

use super::{client, variable};
use crate::cli::Remote;

const REQUEST_TIME: Duration = Duration::from_secs(30);

/// Where a job asks for its tokens.
struct Runner {
    url: Url,
    secret: String,
}

#[derive(Deserialize)]
struct Answer {
    value: String,
}

/// None outside a job that may have one.
pub(super) async fn id_token(remote: &Remote) -> anyhow::Result<Option<String>> {
    let Some((url, secret)) =
        variable("ACTIONS_ID_TOKEN_REQUEST_URL").zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
    else {
        return Ok(None);
    };
    let url =
        Url::parse(&url).ok().filter(is_confidential).context("ACTIONS_ID_TOKEN_REQUEST_URL is not HTTPS")?;
    let runner = Runner { url, secret };
    let providers = remote.call(client(remote).list_providers(ListProvidersRequest {})).await?.providers;

    // The job's issuer differs on Enterprise Server, and only a token tells which it is.
    let mut job_issuer = None;
    for Provider { issuer, audience, .. } in &providers {
        if job_issuer.as_ref().is_some_and(|known| known != issuer) {
            continue;
        }
        let token = runner.fetch(audience).await.context("cannot get this job's ID token")?;
        let own_issuer =
            Unverified::read(&token).context("this job's ID token cannot be read")?.issuer().to_owned();
        if own_issuer == *issuer {
            return Ok(Some(token));
        }
        job_issuer = Some(own_issuer);
    }
    let issuer = job_issuer.as_deref().unwrap_or("GitHub Actions");
    bail!("no IdentityProvider has this job's issuer, {issuer}; ask an admin to apply one")
}

impl Runner {
    async fn fetch(&self, audience: &str) -> reqwest::Result<String> {
        let request =
            reqwest::Client::builder().build()?.get(self.url.clone()).query(&[("audience", audience)]);
        let response = request.bearer_auth(&self.secret).timeout(REQUEST_TIME).send().await?;
        Ok(response.error_for_status()?.json::<Answer>().await?.value)
    }
}
