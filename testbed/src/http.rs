//! Blocking HTTP calls, and the runtime that the testbed's own servers run on.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use tokio::runtime::Runtime;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub fn runtime() -> anyhow::Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
    RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a runtime: {error}"))
}

/// A client that trusts `ca` alone, or speaks only plain HTTP.
pub fn client(ca: Option<&str>) -> anyhow::Result<Client> {
    countersign_support::process::init_tls();
    let roots = ca.map(|ca| Certificate::from_pem(ca.as_bytes())).transpose()?;
    let builder =
        Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(Duration::from_secs(60));
    Ok(builder.tls_certs_only(roots).build()?)
}

pub fn send(request: RequestBuilder) -> anyhow::Result<Reply> {
    runtime()?.block_on(async {
        let response = request.send().await?;
        Ok(Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.bytes().await?,
        })
    })
}

/// The body of a plain HTTP page, if it answers with success.
pub fn page(url: &str) -> Option<String> {
    send(client(None).ok()?.get(url)).ok().filter(|reply| reply.status.is_success()).map(|reply| reply.text())
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// The sum of the series of `name`, at a server's `/metrics`, that have all these labels.
pub fn metric(server: SocketAddr, name: &str, labels: &[(&str, &str)]) -> anyhow::Result<u64> {
    let page = page(&format!("http://{server}/metrics")).context("/metrics does not answer")?;
    let is_wanted = |series: &str| {
        series.split('{').next() == Some(name)
            && labels.iter().all(|(key, value)| series.contains(&format!("{key}={value:?}")))
    };
    let samples =
        page.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
    samples.map(|(_, value)| Ok(value.parse::<u64>()?)).sum()
}
