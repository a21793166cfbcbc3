//! `Revocation`: a key, an identity or a digest that is trusted no more.

use countersign_decision::Revoked;
use jiff::Timestamp;

use super::exception::read_time;
use crate::evidence::Signature;
use crate::fingerprint::Fingerprint;
use crate::read::Fields;
use crate::trust::PublicKey;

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
            top.require("spec")?.fields(&["key", "identity", "issuer", "digest", "signedAfter", "reason"])?;
        spec.get("reason").and_then(|at| at.text());
        let (form, at) = spec.exactly_one(&["key", "identity", "digest"])?;
        let revoked = match form {
            "digest" => Revoked::Digest(at.parse()?),
            "identity" if at.text()?.contains('*') => {
                return at.refuse("an identity has no wildcards; write the subject in full");
            }
            "identity" => Revoked::Signer(format!("identity:{}", at.text()?)),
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
