//! A signing certificate, and whom it names.

use std::collections::BTreeMap;

use countersign_decision::Reason;
use countersign_policy::{Identity, PublicKey, Rejection};
use jiff::Timestamp;
use sigstore_verify::crypto::{FulcioCiClaims, parse_certificate_info};
use sigstore_verify::types::DerCertificate;
use x509_parser::asn1_rs::{Any, FromDer as _};
use x509_parser::extensions::GeneralName;

use super::malformed;

/// Fulcio puts a user name in an `otherName` of this type.
const USER_NAME: &str = "1.3.6.1.4.1.57264.1.7";

pub(super) struct Certificate {
    pub der: Vec<u8>,
    pub key: PublicKey,
    pub not_after: Timestamp,
    /// What policy-controller's results state.
    pub claims: BTreeMap<String, String>,
    /// Fulcio's other claims, by the names that Sigstore's clients give them.
    pub ci_claims: BTreeMap<String, String>,
    pub names: Vec<String>,
    issuer: String,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, Rejection> {
        let unreadable =
            |cause: &dyn std::fmt::Display| malformed(format!("A certificate cannot be read: {cause}"));
        let info =
            parse_certificate_info(&DerCertificate::from_bytes(der)).map_err(|error| unreadable(&error))?;
        let (_, parsed) = x509_parser::parse_x509_certificate(der).map_err(|error| unreadable(&error))?;
        let alternatives = parsed.subject_alternative_name().map_err(|error| unreadable(&error))?;
        let names: Vec<String> =
            alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(read_name).collect();
        let ci_claims = ci_claims(info.ci_claims.clone());
        let github = info.ci_claims.deprecated_github;
        let claims = [
            ("subject", names.first().cloned()),
            ("issuer", info.issuer.clone()),
            ("githubWorkflowTrigger", github.workflow_trigger),
            ("githubWorkflowSha", github.workflow_sha),
            ("githubWorkflowName", github.workflow_name),
            ("githubWorkflowRepo", github.workflow_repository),
            ("githubWorkflowRef", github.workflow_ref),
        ];
        Ok(Self {
            der: der.to_vec(),
            key: PublicKey::from_spki(info.public_key.as_bytes()).map_err(|cause| unreadable(&cause))?,
            not_after: info.not_after,
            claims: present(claims),
            ci_claims,
            names,
            issuer: info.issuer.unwrap_or_default(),
        })
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE", self.der.clone()), config)
    }

    /// Subject and issuer must match in the same entry. With no entry, anyone will do.
    pub fn must_name_one_of(&self, identities: &[Identity]) -> Result<(), Rejection> {
        let fits = |Identity { subject, issuer }: &Identity| {
            issuer.matches(&self.issuer) && self.names.iter().any(|name| subject.matches(name))
        };
        if identities.is_empty() || identities.iter().any(fits) {
            return Ok(());
        }
        let wanted: Vec<String> = identities
            .iter()
            .map(|Identity { subject, issuer }| format!("{subject} from {issuer}"))
            .collect();
        let (names, issuer, wanted) = (self.names.join(", "), &self.issuer, wanted.join(" or "));
        Err(Rejection::new(
            Reason::WrongIdentity,
            format!("It is signed by {names} from {issuer}; the policy wants {wanted}"),
        ))
    }
}

fn ci_claims(claims: FulcioCiClaims) -> BTreeMap<String, String> {
    present([
        ("buildSignerURI", claims.build_signer_uri),
        ("buildSignerDigest", claims.build_signer_digest),
        ("runnerEnvironment", claims.runner_environment),
        ("sourceRepositoryURI", claims.source_repository_uri),
        ("sourceRepositoryDigest", claims.source_repository_digest),
        ("sourceRepositoryRef", claims.source_repository_ref),
        ("sourceRepositoryIdentifier", claims.source_repository_identifier),
        ("sourceRepositoryOwnerURI", claims.source_repository_owner_uri),
        ("sourceRepositoryOwnerIdentifier", claims.source_repository_owner_identifier),
        ("buildConfigURI", claims.build_config_uri),
        ("buildConfigDigest", claims.build_config_digest),
        ("buildTrigger", claims.build_trigger),
        ("runInvocationURI", claims.run_invocation_uri),
        ("sourceRepositoryVisibilityAtSigning", claims.source_repository_visibility_at_signing),
        ("deploymentEnvironment", claims.deployment_environment),
        ("tokenSubject", claims.token_subject),
    ])
}

fn present<const N: usize>(claims: [(&str, Option<String>); N]) -> BTreeMap<String, String> {
    claims.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn read_name(name: &GeneralName<'_>) -> Option<String> {
    match name {
        GeneralName::RFC822Name(name) | GeneralName::URI(name) | GeneralName::DNSName(name) => {
            Some((*name).to_owned())
        }
        GeneralName::OtherName(kind, value) if kind.to_id_string() == USER_NAME => {
            let (_, wrapper) = Any::from_der(value).ok()?;
            Some(Any::from_der(wrapper.data).ok()?.1.utf8string().ok()?.string())
        }
        _ => None,
    }
}
