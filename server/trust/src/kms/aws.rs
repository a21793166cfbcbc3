//! AWS KMS: `GetPublicKey`.

use std::time::SystemTime;

use anyhow::Context as _;
use aws_credential_types::provider::ProvideCredentials as _;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::PublicKey;
use serde_json::json;

use super::{from_spki, text, variable};
use crate::http;

const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "TrentService.GetPublicKey")];

pub(super) async fn public_key(
    client: &reqwest::Client,
    endpoint: Option<&str>,
    region: &str,
    arn: &str,
) -> anyhow::Result<PublicKey> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = endpoint
        .map(|host| format!("https://{host}/"))
        .or_else(|| variable("AWS_ENDPOINT_URL_KMS"))
        .or_else(|| variable("AWS_ENDPOINT_URL"));
    let url = url.unwrap_or_else(|| format!("https://kms.{region}.{domain}/"));
    let config = aws_config::from_env().region(aws_config::Region::new(region.to_owned())).load().await;
    let credentials =
        config.credentials_provider().context("there are no AWS credentials")?.provide_credentials().await;
    let identity = credentials
        .ok()
        .context("there are no AWS credentials; give the service a role, or set AWS_ACCESS_KEY_ID")?
        .into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("kms")
        .time(SystemTime::now())
        .settings(SigningSettings::default());
    let body = json!({"KeyId": arn}).to_string();
    let signable =
        SignableRequest::new("POST", &url, HEADERS.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
    let (signature, _) = sign(signable, &parameters.build()?.into())?.into_parts();
    let request = HEADERS
        .into_iter()
        .chain(signature.headers())
        .fold(client.post(&url), |request, (name, value)| request.header(name, value));
    from_spki(&BASE64_STANDARD.decode(text(&http::json(request.body(body)).await?, "/PublicKey")?)?)
}
