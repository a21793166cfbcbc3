//! `Revocation`: a key, a certificate, an identity or a digest that is trusted no more.

use countersign_decision::Revoked;
use jiff::Timestamp;

use super::exception::read_time;
use crate::evidence::Signature;
use crate::fingerprint::Fingerprint;
use crate::read::Fields;
use crate::trust::{Certificates, NotationIdentity, PublicKey};

const FORMS: [&str; 5] = ["key", "certificate", "identity", "subject", "digest"];

#[derive(Clone, Debug)]
pub struct Revocation {
    pub name: String,
    /// Stands for all that it says.
    pub fingerprint: Fingerprint,
    pub revoked: Revoked,
    issuer: Option<String>,
    signed_after: Option<Timestamp>,
}

impl Revocation {
    pub(super) fn read(name: &str, top: &Fields<'_>) -> Option<Self> {
        let spec =
            top.require("spec")?.fields(&[&FORMS[..], &["issuer", "signedAfter", "reason"]].concat())?;
        spec.get("reason").and_then(|at| at.text());
        let (form, at) = spec.exactly_one(&FORMS)?;
        let revoked = match form {
            "digest" => Revoked::Digest(at.parse()?),
            "identity" if at.text()?.contains('*') => {
                return at.refuse("an identity has no wildcards; write the subject in full");
            }
            "identity" => match at.text()?.parse::<NotationIdentity>() {
                Ok(identity) => Revoked::Signer(identity.signer_name()),
                Err(_) => Revoked::Signer(format!("identity:{}", at.text()?)),
            },
            "subject" => {
                let name = at.text()?.trim_start_matches(NotationIdentity::SUBJECT_PREFIX).parse();
                Revoked::Signer(NotationIdentity::Subject(at.accept(name)?).signer_name())
            }
            "certificate" => {
                Revoked::Signer(format!("key:{}", at.accept(key_of_certificate(at.text()?))?.id()))
            }
            _ => match at.accept(PublicKey::from_pem(at.text()?))?.as_slice() {
                [key] => Revoked::Signer(format!("key:{}", key.id())),
                _ => return at.refuse("revoke one key at a time"),
            },
        };
        let misplaced = [("issuer", form != "identity"), ("signedAfter", form == "digest")];
        for at in misplaced
            .into_iter()
            .filter(|(_, is_misplaced)| *is_misplaced)
            .filter_map(|(field, _)| spec.get(field))
        {
            at.error(format!("this does not go with {form}; remove it"));
        }
        Some(Self {
            name: name.to_owned(),
            fingerprint: Fingerprint::of(&spec.at.to_json()),
            revoked,
            issuer: spec.get("issuer").and_then(|at| at.text()).map(str::to_owned),
            signed_after: spec.get("signedAfter").and_then(|at| read_time(&at)),
        })
    }

    /// A signature with no proof of its time may have been made at any.
    pub(crate) fn covers(&self, signature: &Signature) -> bool {
        matches!(&self.revoked, Revoked::Signer(signer) if signature.signers.contains(signer))
            && self.issuer.as_ref().is_none_or(|issuer| signature.claims.get("issuer") == Some(issuer))
            && self.signed_after.zip(signature.signed_at).is_none_or(|(after, time)| time >= after)
    }
}

/// A certificate is known by its key, since whoever holds one can make a copy with other bytes that is as valid.
fn key_of_certificate(pem: &str) -> Result<PublicKey, &'static str> {
    let certificates = Certificates::from_pem(pem)?;
    let [der] = certificates.der() else {
        return Err("revoke one certificate at a time, and not a whole chain");
    };
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| "this is not a certificate")?;
    PublicKey::from_spki(certificate.public_key().raw)
}
