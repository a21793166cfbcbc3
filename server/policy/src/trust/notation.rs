//! Whom a Notation authority trusts: its stores of certificates, and its identities.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::name::DistinguishedName;

/// What a Notation authority asks, beside its stores.
#[derive(Clone, Debug, Serialize)]
pub struct NotationTerms {
    pub identities: Vec<NotationIdentity>,
    /// Whether a timestamp is needed even while the chain is valid. It counts only with a timestamp store.
    pub always_needs_timestamp: bool,
    pub checks_revocation: bool,
}

/// Each store has certificates in DER.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NotationStores {
    pub certificate_authorities: Vec<Vec<u8>>,
    pub signing_authorities: Vec<Vec<u8>>,
    pub timestamp_authorities: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum NotationIdentity {
    Anyone,
    /// A signer's subject must have all of these attributes.
    Subject(DistinguishedName),
    AwsProfile(SigningProfile),
}

/// The ARN of a signing profile of AWS Signer, or of one version of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SigningProfile {
    /// This is the ARN without the version.
    pub arn: String,
    pub region: String,
    pub version: Option<String>,
}

impl NotationIdentity {
    pub const SUBJECT_PREFIX: &str = "x509.subject:";

    /// Whether every signer that `other` names is named by this too.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Anyone, _) => true,
            (Self::Subject(ours), Self::Subject(theirs)) => ours.is_within(theirs),
            _ => false,
        }
    }
}

impl FromStr for NotationIdentity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Anyone);
        }
        if text.starts_with("arn:") {
            return Ok(Self::AwsProfile(text.parse()?));
        }
        let Some(name) = text.strip_prefix(Self::SUBJECT_PREFIX) else {
            return Err(
                "write \"x509.subject: C=US, ST=WA, O=Acme\", \"*\", or the ARN of an AWS Signer profile"
                    .to_owned(),
            );
        };
        let name: DistinguishedName = name.parse()?;
        match ["C", "ST", "O"].into_iter().find(|attribute| !name.has(attribute)) {
            Some(attribute) => Err(format!("a subject needs C, ST and O; add {attribute}")),
            None => Ok(Self::Subject(name)),
        }
    }
}

impl fmt::Display for NotationIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("*"),
            Self::Subject(name) => write!(f, "{} {name}", Self::SUBJECT_PREFIX),
            Self::AwsProfile(SigningProfile { arn, version: None, .. }) => f.write_str(arn),
            Self::AwsProfile(SigningProfile { arn, version: Some(version), .. }) => {
                write!(f, "{arn}/{version}")
            }
        }
    }
}

impl NotationIdentity {
    /// The name by which a revocation finds this signer. AWS compares ARNs without regard to case.
    pub fn signer_name(&self) -> String {
        match self {
            Self::AwsProfile(_) => format!("identity:{self}").to_lowercase(),
            Self::Anyone | Self::Subject(_) => format!("identity:{self}"),
        }
    }
}

impl SigningProfile {
    /// With no version, it stands for every version.
    pub fn includes(&self, other: &Self) -> bool {
        let has_version =
            |ours: &String| other.version.as_ref().is_some_and(|theirs| ours.eq_ignore_ascii_case(theirs));
        self.arn.eq_ignore_ascii_case(&other.arn) && self.version.as_ref().is_none_or(has_version)
    }
}

impl FromStr for SigningProfile {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write the ARN as arn:aws:signer:REGION:ACCOUNT:/signing-profiles/NAME";
        let (start, rest) = text.split_once(":/signing-profiles/").ok_or(FORM)?;
        let (name, version) =
            rest.split_once('/').map_or((rest, None), |(name, version)| (name, Some(version)));
        let ["arn", partition, "signer", region, account] = Vec::from_iter(start.split(':'))[..] else {
            return Err(FORM);
        };
        // The region becomes part of a host's name.
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if ![partition, region, account, name].into_iter().chain(version).all(is_word) {
            return Err(FORM);
        }
        Ok(Self {
            arn: format!("{start}:/signing-profiles/{name}"),
            region: region.to_lowercase(),
            version: version.map(str::to_owned),
        })
    }
}
