//! AWS KMS: `GetPublicKey`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::PublicKey;
use serde_json::json;

use super::{from_spki, text};
use crate::aws::{self, Call};

const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "TrentService.GetPublicKey")];

pub(super) async fn public_key(
    client: &reqwest::Client,
    endpoint: Option<&str>,
    region: &str,
    arn: &str,
) -> anyhow::Result<PublicKey> {
    let url = endpoint.map_or_else(|| aws::endpoint("kms", "kms", region), |host| format!("https://{host}/"));
    let body = json!({"KeyId": arn}).to_string();
    let call =
        Call { service: "kms", region, method: reqwest::Method::POST, url: &url, headers: &HEADERS, body };
    let answer = call.send(client, aws::credentials(region).await?).await?;
    from_spki(&BASE64_STANDARD.decode(text(&answer, "/PublicKey")?)?)
}
