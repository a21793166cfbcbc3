//! Text that decisions depend on: PEM keys, a trusted root, a rule, or a rule's input.

use std::fmt;
use std::sync::Arc;

use countersign_workload::Digest;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::kms::KmsKey;
use crate::fingerprint::Fingerprint;

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Material {
    text: String,
    fingerprint: Fingerprint,
}

/// Material that must be fetched.
#[derive(Debug)]
pub enum Source {
    Kms(KmsKey),
    /// The trusted root of the public Sigstore instance.
    PublicRoot,
    Tuf(TufRepository),
    Rule {
        url: Url,
        checksum: Digest,
    },
}

/// A `TrustRoot` that is given as a TUF repository.
#[derive(Debug, Serialize)]
pub struct TufRepository {
    /// Only for messages.
    #[serde(skip)]
    pub name: String,
    pub origin: TufOrigin,
    /// The `root.json` that trust starts from.
    pub root: String,
    /// The folder of the targets.
    pub targets: String,
    /// The target that is the trusted root, if one was named.
    pub target: Option<String>,
}

#[derive(Debug, Serialize)]
pub enum TufOrigin {
    Mirror(String),
    /// A gzipped tar file.
    Archive(Vec<u8>),
}

#[derive(Clone, Debug)]
pub(crate) enum Supply {
    Given(Arc<Material>),
    Fetched(Arc<Source>, Fingerprint),
}

impl Supply {
    /// Stands for the material if it is given, and else for its source.
    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Given(material) => material.fingerprint(),
            Self::Fetched(_, source) => *source,
        }
    }
}

impl Material {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

impl From<String> for Material {
    fn from(text: String) -> Self {
        Self { fingerprint: Fingerprint::of_bytes(text.as_bytes()), text }
    }
}

impl Serialize for Material {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl Source {
    pub fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Kms(key) => Fingerprint::of(&("kms", key.to_string())),
            Self::PublicRoot => Fingerprint::of(&"public"),
            Self::Tuf(repository) => Fingerprint::of(&("tuf", repository)),
            Self::Rule { checksum, .. } => Fingerprint::of(&("rule", checksum.to_string())),
        }
    }

    /// Whether fetching it again can give something else.
    pub fn can_change(&self) -> bool {
        !matches!(self, Self::Rule { .. } | Self::Tuf(TufRepository { origin: TufOrigin::Archive(_), .. }))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kms(key) => key.fmt(f),
            Self::PublicRoot => f.write_str("the public Sigstore root"),
            Self::Tuf(repository) => write!(f, "TrustRoot/{}", repository.name),
            // The query may hold a token.
            Self::Rule { url, .. } => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}

impl Supply {
    pub fn given(text: String) -> Self {
        Self::Given(Arc::new(text.into()))
    }

    pub fn fetched(source: Source) -> Self {
        let fingerprint = source.fingerprint();
        Self::Fetched(Arc::new(source), fingerprint)
    }
}
