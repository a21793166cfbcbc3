//! The protected header, and the rules for its attributes.

use std::collections::BTreeMap;

use countersign_policy::SigningProfile;
use jiff::Timestamp;

use super::Algorithm;

const PAYLOAD_TYPE: &str = "application/vnd.cncf.notary.payload.v1+json";
const SCHEME: &str = "io.cncf.notary.signingScheme";
const SIGNING_TIME: &str = "io.cncf.notary.signingTime";
const AUTHENTIC_TIME: &str = "io.cncf.notary.authenticSigningTime";
const EXPIRY: &str = "io.cncf.notary.expiry";
const PLUGIN: &str = "io.cncf.notary.verificationPlugin";
const PLUGIN_VERSION: &str = "io.cncf.notary.verificationPluginMinVersion";
const AWS_PLUGIN: &str = "com.amazonaws.signer.notation.plugin";
const AWS_PROFILE: &str = "com.amazonaws.signer.signingProfileVersion";
const AWS_JOB: &str = "com.amazonaws.signer.signingJob";

pub(super) const TIMES: [&str; 3] = [SIGNING_TIME, AUTHENTIC_TIME, EXPIRY];
const ALWAYS_CRITICAL: [&str; 5] = [SCHEME, AUTHENTIC_TIME, EXPIRY, PLUGIN, PLUGIN_VERSION];

/// A header as either kind of envelope has it.
pub(super) struct RawHeader {
    pub algorithm: Option<Algorithm>,
    pub content_type: Option<String>,
    pub critical: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
}

pub(super) enum Attribute {
    Text(String),
    Time(Timestamp),
    Other,
}

pub(in crate::notation) struct Header {
    pub algorithm: Algorithm,
    pub scheme: Scheme,
    pub expiry: Option<Timestamp>,
    pub aws: Option<AwsJob>,
}

#[derive(Clone, Copy)]
pub(in crate::notation) enum Scheme {
    /// The signer holds its own key, so the time that it claims proves nothing.
    X509,
    SigningAuthority {
        signed_at: Timestamp,
    },
}

/// What AWS Signer says of a signature that it has made.
#[derive(Clone)]
pub(in crate::notation) struct AwsJob {
    pub profile: SigningProfile,
    pub profile_version_arn: String,
    pub job_arn: String,
    pub signed_at: Timestamp,
}

impl RawHeader {
    pub fn check(self) -> Result<Header, String> {
        let algorithm =
            self.algorithm.ok_or("Its algorithm is none of PS256, PS384, PS512, ES256, ES384 and ES512")?;
        if self.content_type.as_deref() != Some(PAYLOAD_TYPE) {
            return Err(format!("Its content type is not {PAYLOAD_TYPE}"));
        }
        let scheme = self.scheme()?;
        let aws = self.plugin(scheme)?;
        self.check_critical(aws.is_some())?;
        let expiry = self.has(EXPIRY).then(|| self.time(EXPIRY)).transpose()?;
        Ok(Header { algorithm, scheme, expiry, aws })
    }

    fn scheme(&self) -> Result<Scheme, String> {
        match self.text(SCHEME)? {
            "notary.x509" if self.has(AUTHENTIC_TIME) => {
                Err(format!("Only a signing authority may give {AUTHENTIC_TIME}"))
            }
            "notary.x509" => self.time(SIGNING_TIME).map(|_| Scheme::X509),
            "notary.x509.signingAuthority" => {
                Ok(Scheme::SigningAuthority { signed_at: self.time(AUTHENTIC_TIME)? })
            }
            other => Err(format!("Its signing scheme {other:?} is unknown")),
        }
    }

    /// AWS Signer's plugin is built in, and no other is.
    fn plugin(&self, scheme: Scheme) -> Result<Option<AwsJob>, String> {
        if !self.has(PLUGIN) {
            return Ok(None);
        }
        let plugin = self.text(PLUGIN)?;
        if plugin != AWS_PLUGIN {
            return Err(format!("It can be verified only by the plugin {plugin:?}"));
        }
        let Scheme::SigningAuthority { signed_at } = scheme else {
            return Err("It names AWS Signer's plugin, but is not a signing authority's".to_owned());
        };
        let profile_version_arn = self.text(AWS_PROFILE)?.to_owned();
        let profile =
            profile_version_arn.parse::<SigningProfile>().ok().filter(|profile| profile.version.is_some());
        let profile =
            profile.ok_or_else(|| format!("Its {AWS_PROFILE} is not the ARN of a profile's version"))?;
        Ok(Some(AwsJob { profile, profile_version_arn, job_arn: self.text(AWS_JOB)?.to_owned(), signed_at }))
    }

    fn check_critical(&self, is_from_aws: bool) -> Result<(), String> {
        let of_plugin: &[&str] = if is_from_aws { &[AWS_PROFILE, AWS_JOB] } else { &[] };
        let understood = [&ALWAYS_CRITICAL[..], of_plugin].concat();
        if let Some(name) = understood
            .iter()
            .find(|name| self.has(name) && !self.critical.iter().any(|listed| listed == *name))
        {
            return Err(format!("Its {name} is not marked critical"));
        }
        for name in &self.critical {
            if !self.has(name) {
                return Err(format!("It marks {name:?} critical, and does not have it"));
            }
            if !understood.contains(&name.as_str()) && name != SIGNING_TIME {
                return Err(format!("It has the unknown critical attribute {name:?}"));
            }
        }
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.attributes.contains_key(name)
    }

    fn text(&self, name: &str) -> Result<&str, String> {
        match self.attributes.get(name) {
            Some(Attribute::Text(text)) => Ok(text),
            _ => Err(format!("It has no text as its {name}")),
        }
    }

    fn time(&self, name: &str) -> Result<Timestamp, String> {
        match self.attributes.get(name) {
            Some(Attribute::Time(time)) => Ok(*time),
            _ => Err(format!("It has no time as its {name}")),
        }
    }
}
