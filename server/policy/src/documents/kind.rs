//! Document kinds and their API versions.

use std::fmt;
use std::str::FromStr;

use crate::read::{Fields, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    ClusterImagePolicy,
    TrustRoot,
    ClusterSettings,
    Registry,
    Rollout,
    RolloutProgress,
    Demotion,
    Exception,
    Revocation,
    IdentityProvider,
    Channel,
    Secret,
    ConfigMap,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
    /// Any other kind, which a policy's `paramKind` may name.
    Param,
}

const OUR_GROUPS: [&str; 3] = ["policy.sigstore.dev/", "countersign.dev/", "admissionregistration.k8s.io/"];

impl Kind {
    const ALL: [Self; 15] = [
        Self::ClusterImagePolicy,
        Self::TrustRoot,
        Self::ClusterSettings,
        Self::Registry,
        Self::Rollout,
        Self::RolloutProgress,
        Self::Demotion,
        Self::Exception,
        Self::Revocation,
        Self::IdentityProvider,
        Self::Channel,
        Self::Secret,
        Self::ConfigMap,
        Self::ValidatingAdmissionPolicy,
        Self::ValidatingAdmissionPolicyBinding,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::ClusterImagePolicy => "ClusterImagePolicy",
            Self::TrustRoot => "TrustRoot",
            Self::ClusterSettings => "ClusterSettings",
            Self::Registry => "Registry",
            Self::Rollout => "Rollout",
            Self::RolloutProgress => "RolloutProgress",
            Self::Demotion => "Demotion",
            Self::Exception => "Exception",
            Self::Revocation => "Revocation",
            Self::IdentityProvider => "IdentityProvider",
            Self::Channel => "Channel",
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::ValidatingAdmissionPolicy => "ValidatingAdmissionPolicy",
            Self::ValidatingAdmissionPolicyBinding => "ValidatingAdmissionPolicyBinding",
            Self::Param => "Param",
        }
    }

    fn api_versions(self) -> &'static [&'static str] {
        match self {
            Self::ClusterImagePolicy | Self::TrustRoot => {
                &["policy.sigstore.dev/v1beta1", "policy.sigstore.dev/v1alpha1"]
            }
            Self::ClusterSettings
            | Self::Registry
            | Self::Rollout
            | Self::RolloutProgress
            | Self::Demotion
            | Self::Exception
            | Self::Revocation
            | Self::IdentityProvider
            | Self::Channel => &["countersign.dev/v1"],
            Self::Secret | Self::ConfigMap => &["v1"],
            Self::ValidatingAdmissionPolicy | Self::ValidatingAdmissionPolicyBinding => {
                &["admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"]
            }
            Self::Param => &[],
        }
    }

    pub fn is_policy(self) -> bool {
        matches!(self, Self::ClusterImagePolicy | Self::ValidatingAdmissionPolicy)
    }

    /// Whether no param may be of a kind with this name. A stored one may be Knative's `Channel`, say.
    fn has_reserved_name(self) -> bool {
        !matches!(self, Self::RolloutProgress | Self::Demotion | Self::IdentityProvider | Self::Channel)
    }

    pub(super) fn has_references(self) -> bool {
        matches!(self, Self::ClusterImagePolicy | Self::Registry | Self::IdentityProvider | Self::Channel)
    }

    pub(super) fn has_namespace(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap | Self::Param)
    }

    /// Its fields beside `apiVersion`, `kind` and `metadata`.
    pub(super) fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Secret => &["type", "data", "stringData", "immutable"],
            Self::ConfigMap => &["data", "binaryData", "immutable"],
            _ => &["spec", "status"],
        }
    }

    /// What else the command line takes for this kind.
    fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::ClusterImagePolicy => &["clusterimagepolicies", "cip", "policy", "policies"],
            Self::TrustRoot => &["trustroots"],
            Self::ClusterSettings => &["settings"],
            Self::Registry => &["registries"],
            Self::Rollout => &["rollouts"],
            Self::RolloutProgress => &["progress"],
            Self::Demotion => &["demotions"],
            Self::Exception => &["exceptions"],
            Self::Revocation => &["revocations"],
            Self::IdentityProvider => &["identityproviders", "provider", "providers"],
            Self::Channel => &["channels"],
            Self::Secret => &["secrets"],
            Self::ConfigMap => &["configmaps", "cm"],
            Self::ValidatingAdmissionPolicy => &["validatingadmissionpolicies", "vap"],
            Self::ValidatingAdmissionPolicyBinding => {
                &["validatingadmissionpolicybindings", "binding", "bindings"]
            }
            Self::Param => &[],
        }
    }

    pub(super) fn read<'a>(top: &Fields<'a>) -> Option<(Self, &'a str)> {
        let at = top.require("kind")?;
        let (name, api_version) = (at.text()?, top.get("apiVersion").and_then(|at| at.text()));
        let is_ours = |version: &str| {
            OUR_GROUPS.iter().any(|group| version.starts_with(group))
                || Self::ALL
                    .iter()
                    .any(|kind| kind.has_reserved_name() && kind.as_str().eq_ignore_ascii_case(name))
        };
        if let Some(api_version) = api_version.filter(|version| {
            !is_ours(version) && name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric())
        }) {
            return Some((Self::Param, api_version));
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
