//! HTTP calls with a bound on what comes back.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use reqwest::{Certificate, IntoUrl, RequestBuilder, Response, redirect};
use serde_json::Value;

const CONNECT_TIME: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub(crate) struct Http {
    open: reqwest::Client,
    /// Follows no redirect, so a credential goes only where it is meant to.
    pub private: reqwest::Client,
}

impl Http {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { open: builder().build()?, private: builder().redirect(redirect::Policy::none()).build()? })
    }

    /// A private client that trusts these CAs alone.
    pub fn trusting(certificates: Vec<Certificate>) -> anyhow::Result<reqwest::Client> {
        Ok(builder().redirect(redirect::Policy::none()).tls_certs_only(certificates).build()?)
    }

    pub fn get(&self, url: impl IntoUrl) -> RequestBuilder {
        self.open.get(url)
    }
}

pub(crate) fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIME)
}

pub(crate) async fn json(request: RequestBuilder) -> anyhow::Result<Value> {
    serde_json::from_slice(&body(request).await?).ok().context("the answer is not JSON")
}

pub(crate) async fn body(request: RequestBuilder) -> anyhow::Result<Vec<u8>> {
    read(send(request).await?, MAX_BYTES).await
}

/// Errors leave the URL out, since its query may hold a token.
pub(crate) async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    Ok(request.send().await.map_err(reqwest::Error::without_url)?)
}

pub(crate) async fn read(response: Response, limit: u64) -> anyhow::Result<Vec<u8>> {
    if !response.status().is_success() {
        bail!("{} answered {}", response.url().host_str().unwrap_or_default(), response.status());
    }
    read_whatever_the_status(response, limit).await
}

pub(crate) async fn read_whatever_the_status(mut response: Response, limit: u64) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        content.extend_from_slice(&chunk);
        ensure!(content.len() as u64 <= limit, "the answer is over {limit} bytes");
    }
    Ok(content)
}
