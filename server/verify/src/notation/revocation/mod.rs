//! Asks whether a trusted chain is revoked: by OCSP, then by CRL, or else of AWS Signer.

mod cache;
mod crl;
mod ocsp;

use std::time::Duration;

use bytes::Bytes;
use countersign_policy::{Fault, Registries};
use countersign_trust::aws_signer::{AwsSigner, SigningJob};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use sha2::{Digest as _, Sha384};
use tokio::time::timeout;
use url::Url;
use x509_cert::ext::pkix::name::GeneralName;

use super::certificate::Certificate;
use super::check::Checked;
use super::envelope::AwsJob;
use crate::limits;
use crate::registry::{Client, Reply};
use cache::Answers;

/// An answer that gives no end of its own holds for this long.
const UNDATED_ANSWER: SignedDuration = SignedDuration::from_hours(2);
/// Another machine's clock may be ahead of ours by this much.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// The answers that this process has had.
pub(crate) struct Revocations {
    ocsp: Answers<Status>,
    crls: Answers<crl::List>,
    aws: AwsSigner,
}

#[derive(Clone)]
pub(super) enum Status {
    Good {
        until: Option<Timestamp>,
    },
    /// This has a sentence without its full stop.
    Revoked(String),
}

/// An error says why there is no answer.
type Asked<T> = Result<T, String>;

pub(super) struct Asker<'a> {
    pub client: &'a Client,
    pub registries: &'a Registries,
}

impl Revocations {
    pub fn new() -> reqwest::Result<Self> {
        Ok(Self { ocsp: Answers::new(), crls: Answers::new(), aws: AwsSigner::new()? })
    }
}

impl Asker<'_> {
    /// One certificate that is revoked settles it, whatever the others' answers.
    pub async fn status(&self, checked: &Checked) -> Asked<Status> {
        let chain = Certificate::read_all(&checked.chain)?;
        if let Some(job) = &checked.aws {
            return self.ask_aws(job, &chain).await;
        }
        let timestamp_chain = Certificate::read_all(&checked.timestamp_chain)?;
        let mut questions = Vec::new();
        for chain in [&chain, &timestamp_chain] {
            for (certificate, issuer) in chain.iter().zip(chain.iter().skip(1)) {
                questions.push(self.ask_about(certificate, issuer));
            }
        }
        let mut ends = Vec::new();
        let mut silence = None;
        for answer in join_all(questions).await {
            match answer {
                Ok(Status::Good { until }) => ends.extend(until),
                Ok(revoked) => return Ok(revoked),
                Err(cause) => silence = Some(cause),
            }
        }
        silence.map_or(Ok(Status::Good { until: ends.into_iter().min() }), Err)
    }

    /// A certificate that names nobody to ask is good.
    async fn ask_about(&self, certificate: &Certificate<'_>, issuer: &Certificate<'_>) -> Asked<Status> {
        let mut causes = Vec::new();
        for address in ocsp::addresses(certificate)? {
            match self.ask_ocsp(&address, certificate, issuer).await {
                Ok(status) => return Ok(status),
                Err(cause) => causes.push(format!("OCSP: {cause}")),
            }
        }
        for address in crl::addresses(certificate)? {
            match self.ask_crl(&address, certificate, issuer).await {
                Ok(status) => return Ok(status),
                Err(cause) => causes.push(format!("CRL: {cause}")),
            }
        }
        if causes.is_empty() {
            return Ok(Status::Good { until: None });
        }
        Err(format!(
            "It is not known whether \"{}\" is revoked. {}",
            certificate.subject(),
            causes.join(". ")
        ))
    }

    async fn ask_aws(&self, job: &AwsJob, chain: &[Certificate<'_>]) -> Asked<Status> {
        let hashes = Vec::from_iter(
            chain
                .iter()
                .map(|certificate| hex::encode(Sha384::digest(certificate.read.tbs_certificate.as_ref()))),
        );
        // Each is followed by its parent's, and the root is its own parent.
        let parents = hashes.iter().skip(1).chain(hashes.last());
        let job = SigningJob {
            region: &job.profile.region,
            job_arn: &job.job_arn,
            profile_version_arn: &job.profile_version_arn,
            signed_at: job.signed_at,
            certificate_hashes: hashes
                .iter()
                .zip(parents)
                .map(|(own, parent)| format!("{own}{parent}"))
                .collect(),
        };
        let unknown = |cause: String| format!("AWS Signer has not said whether it is revoked: {cause}");
        let answer = timeout(limits::CRL_TIME, self.client.revocations.aws.revoked_entities(&job)).await;
        let revoked = answer
            .map_err(|_| unknown("it took too long".to_owned()))?
            .map_err(|error| unknown(format!("{error:#}")))?;
        if revoked.is_empty() {
            return Ok(Status::Good { until: Some(Timestamp::now() + UNDATED_ANSWER) });
        }
        Ok(Status::Revoked(format!("AWS Signer has revoked {}", revoked.join(", "))))
    }

    /// Posts `ocsp_request` if there is one. Every address is held against the guard, that of a redirect too.
    async fn download(
        &self,
        address: &str,
        ocsp_request: Option<&[u8]>,
        limit: usize,
        time: Duration,
    ) -> Asked<Bytes> {
        let follow = async {
            let mut url = Url::parse(address).ok().filter(is_web).ok_or("Its address is not one of HTTP")?;
            for _ in 0..=limits::REDIRECTS {
                let http = self.client.guarded_http(&url, self.registries).map_err(|fault| fault.detail)?;
                let request = match ocsp_request {
                    Some(body) => http
                        .post(url.clone())
                        .header(CONTENT_TYPE, "application/ocsp-request")
                        .body(body.to_vec()),
                    None => http.get(url.clone()),
                };
                let reply = Reply::to(request, &url).await.map_err(|fault| fault.detail)?;
                if reply.status().is_success() {
                    return reply.body(limit).await.map_err(|error| Fault::from(error).detail);
                }
                let next = reply.header(LOCATION.as_str()).filter(|_| reply.status().is_redirection());
                url = next
                    .and_then(|next| url.join(next).ok())
                    .filter(is_web)
                    .ok_or_else(|| reply.fault().detail)?;
            }
            Err("It redirects too often".to_owned())
        };
        timeout(time, follow)
            .await
            .unwrap_or_else(|_| Err(format!("No answer in {} seconds", time.as_secs())))
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Those of HTTP come first, since no other can be asked.
fn addresses_among<'a>(names: impl Iterator<Item = &'a GeneralName>) -> Vec<String> {
    let address = |name: &GeneralName| match name {
        GeneralName::UniformResourceIdentifier(address) => Some(address.to_string()),
        _ => None,
    };
    let mut addresses: Vec<String> = names.filter_map(address).collect();
    addresses.sort_by_key(|address| !address.starts_with("http"));
    addresses.truncate(limits::REVOCATION_ADDRESSES);
    addresses
}

/// Fails for an answer that has run out, or is dated in the future.
fn check_period(made: Timestamp, end: Timestamp) -> Asked<()> {
    let now = Timestamp::now();
    if made > now + CLOCK_SKEW {
        return Err(format!("Its answer is dated {made:.0}"));
    }
    if end <= now {
        return Err(format!("Its answer ran out at {end:.0}"));
    }
    Ok(())
}
