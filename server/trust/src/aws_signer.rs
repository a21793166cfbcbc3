//! AWS Signer: `GetRevocationStatus`.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use aws_credential_types::Credentials;
use jiff::Timestamp;
use reqwest::{Method, redirect};
use tokio::sync::Mutex;
use url::Url;

use crate::aws::{self, Call};

/// AWS Signer has this one platform for container images.
const PLATFORM: &str = "Notation-OCI-SHA384-ECDSA";
const CREDENTIALS_MARGIN: Duration = Duration::from_secs(300);

pub struct AwsSigner {
    http: reqwest::Client,
    /// There is a call for each image, and a role's credentials are slow to get.
    credentials: Mutex<Option<Credentials>>,
}

/// One signature that AWS Signer has made.
pub struct SigningJob<'a> {
    pub region: &'a str,
    pub job_arn: &'a str,
    pub profile_version_arn: &'a str,
    pub signed_at: Timestamp,
    pub certificate_hashes: Vec<String>,
}

impl AwsSigner {
    pub fn new() -> reqwest::Result<Self> {
        let http = crate::http::builder().redirect(redirect::Policy::none()).build()?;
        Ok(Self { http, credentials: Mutex::default() })
    }

    /// Lists which of the job, the profile and the certificates are revoked.
    pub async fn revoked_entities(&self, job: &SigningJob<'_>) -> anyhow::Result<Vec<String>> {
        let endpoint = aws::endpoint("signer", "data-signer", job.region);
        let mut url = Url::parse(&format!("{}/revocations", endpoint.trim_end_matches('/')))?;
        url.query_pairs_mut()
            .extend_pairs(job.certificate_hashes.iter().map(|hash| ("certificateHashes", hash)))
            .append_pair("jobArn", job.job_arn)
            .append_pair("platformId", PLATFORM)
            .append_pair("profileVersionArn", job.profile_version_arn)
            .append_pair("signatureTimestamp", &format!("{:.0}", job.signed_at));
        let call = Call {
            service: "signer",
            region: job.region,
            method: Method::GET,
            url: url.as_str(),
            headers: &[],
            body: String::new(),
        };
        let answer = call.send(&self.http, self.credentials(job.region).await?).await?;
        // Go's client, which AWS's own plugin uses, reads a list that is null or absent as empty.
        let revoked = answer.as_object().context("the answer is no object")?.get("revokedEntities").cloned();
        let revoked: Option<Vec<String>> =
            serde_json::from_value(revoked.unwrap_or_default()).context("the answer cannot be read")?;
        Ok(revoked.unwrap_or_default())
    }

    async fn credentials(&self, region: &str) -> anyhow::Result<Credentials> {
        let mut kept = self.credentials.lock().await;
        let lasts = |kept: &&Credentials| {
            kept.expiry().is_some_and(|end| end > SystemTime::now() + CREDENTIALS_MARGIN)
        };
        if let Some(credentials) = kept.as_ref().filter(lasts) {
            return Ok(credentials.clone());
        }
        Ok(kept.insert(aws::credentials(region).await?).clone())
    }
}
