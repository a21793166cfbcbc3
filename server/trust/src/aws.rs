//! Calls to AWS, signed with the service's own login.

use std::time::SystemTime;

use anyhow::Context as _;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials as _;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::Method;
use serde_json::Value;

use crate::http;
use crate::kms::variable;

pub(crate) struct Call<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub method: Method,
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: String,
}

/// `host` is the part of the usual host's name before the region.
pub(crate) fn endpoint(service: &str, host: &str, region: &str) -> String {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let given = variable(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()))
        .or_else(|| variable("AWS_ENDPOINT_URL"));
    given.unwrap_or_else(|| format!("https://{host}.{region}.{domain}/"))
}

pub(crate) async fn credentials(region: &str) -> anyhow::Result<Credentials> {
    let config = aws_config::from_env().region(aws_config::Region::new(region.to_owned())).load().await;
    let provider = config.credentials_provider().context("there are no AWS credentials")?;
    let credentials = provider.provide_credentials().await.ok();
    credentials.context("there are no AWS credentials; give the service a role, or set AWS_ACCESS_KEY_ID")
}

impl Call<'_> {
    pub async fn send(self, client: &reqwest::Client, credentials: Credentials) -> anyhow::Result<Value> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(self.service)
            .time(SystemTime::now())
            .settings(SigningSettings::default());
        let headers = self.headers.iter().copied();
        let signable = SignableRequest::new(
            self.method.as_str(),
            self.url,
            headers,
            SignableBody::Bytes(self.body.as_bytes()),
        )?;
        let (signature, _) = sign(signable, &parameters.build()?.into())?.into_parts();
        let mut request = client.request(self.method, self.url).body(self.body);
        for (name, value) in self.headers.iter().copied().chain(signature.headers()) {
            request = request.header(name, value);
        }
        http::json(request).await
    }
}
