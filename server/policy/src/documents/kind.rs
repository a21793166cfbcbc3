//! Document kinds and their API versions.

use std::fmt;
use std::str::FromStr;

use crate::read::{Fields, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    ClusterImagePolicy,
    ClusterSettings,
}

const UNSUPPORTED: [&str; 9] = [
    "TrustRoot",
    "Secret",
    "ConfigMap",
    "Registry",
    "Rollout",
    "Exception",
    "Revocation",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

impl Kind {
    const ALL: [Self; 2] = [Self::ClusterImagePolicy, Self::ClusterSettings];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ClusterImagePolicy => "ClusterImagePolicy",
            Self::ClusterSettings => "ClusterSettings",
        }
    }

    fn api_versions(self) -> &'static [&'static str] {
        match self {
            Self::ClusterImagePolicy => &["policy.sigstore.dev/v1beta1", "policy.sigstore.dev/v1alpha1"],
            Self::ClusterSettings => &["countersign.dev/v1"],
        }
    }

    /// What else the command line takes for this kind.
    fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::ClusterImagePolicy => &["clusterimagepolicies", "cip", "policy", "policies"],
            Self::ClusterSettings => &["settings"],
        }
    }

    pub(super) fn read(top: &Fields<'_>) -> Option<(Self, &'static str)> {
        let at = top.require("kind")?;
        if let Some(kind) = at.text().filter(|kind| UNSUPPORTED.contains(kind)) {
            return at.refuse(format!("{kind} is not supported yet; remove the document"));
        }
        let kind = at.choice(&Self::ALL.map(|kind| (kind.as_str(), kind)))?;
        let versions: Vec<_> = kind.api_versions().iter().map(|&version| (version, version)).collect();
        Some((kind, top.require("apiVersion")?.choice(&versions)?))
    }
}

/// Reads a kind as typed on a command line: in any case, or by a short name.
impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |kind: &Self| {
            kind.aliases().iter().chain([&kind.as_str()]).any(|name| name.eq_ignore_ascii_case(text))
        };
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let names = Self::ALL.map(Self::as_str);
            match suggest(text, &names) {
                Some(name) => format!("unknown kind {text:?}; did you mean {name}?"),
                None => format!("unknown kind {text:?}; use one of: {}", names.join(", ")),
            }
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
