//! The steps of verification that both formats share.

use countersign_decision::Reason;
use countersign_policy::{Details, PublicKey, Rejection, Signature, SignatureFormat, Signer};
use countersign_workload::Digest;
use jiff::Timestamp;
use sigstore_verify::tsa::verify_timestamp_for_authority;
use sigstore_verify::types::{SignatureBytes, TimestampToken, TsaAuthority};

use super::certificate::Certificate;
use super::trusted::SigstoreTrust;
use super::{chain, key, malformed, rsa_timestamp, sct, untrusted};

/// A signature as it was found.
pub(super) struct Signed<'a> {
    pub format: SignatureFormat,
    pub signature: &'a [u8],
    pub certificate: Option<Certificate>,
    /// DER certificates that may lead from `certificate` to a trusted one.
    pub intermediates: Vec<Vec<u8>>,
}

/// A signature that has passed every step.
pub(super) struct Verified {
    pub signature: Signature,
    pub details: Details,
}

/// The timestamps that a trusted authority made, and what was wrong with the last of the others.
#[derive(Default)]
pub(super) struct Stamps {
    pub valid: Vec<Stamp>,
    pub flaw: Option<Rejection>,
}

pub(super) struct Stamp {
    pub token: TimestampToken,
    time: Timestamp,
    /// `sigstore-verify` cannot check such a one.
    pub is_rsa: bool,
}

impl Signed<'_> {
    /// The key that signed `message`: one of the policy's, or the certificate's.
    pub fn signer_key<'a>(
        &'a self,
        message: &[u8],
        signer: &Signer,
        trusted: &'a SigstoreTrust,
    ) -> Result<&'a PublicKey, Rejection> {
        match signer {
            Signer::Key { hash } => trusted
                .keys
                .iter()
                .find(|key| key::signed_by(key, *hash, message, self.signature))
                .ok_or_else(wrong_key),
            Signer::Notation(_) => Err(wrong_key()),
            Signer::Keyless { .. } => Some(&self.certificate()?.key)
                .filter(|key| key::signed_by(key, None, message, self.signature))
                .ok_or_else(|| malformed("A signature was not made with its certificate's key")),
        }
    }

    pub fn certificate(&self) -> Result<&Certificate, Rejection> {
        let absent = || {
            Rejection::new(
                Reason::WrongKey,
                "It is signed with a bare key, and the policy asks for a certificate",
            )
        };
        self.certificate.as_ref().ok_or_else(absent)
    }

    /// The last step. `times` are those at which a trusted log or timestamp saw the signature.
    pub fn accept(
        &self,
        key: &PublicKey,
        times: &[Timestamp],
        signer: &Signer,
        trusted: &SigstoreTrust,
    ) -> Result<Verified, Rejection> {
        let mut accepted = Signature {
            signed_at: times.iter().min().copied(),
            signers: vec![format!("key:{}", key.id())],
            ..self.describe()
        };
        let Signer::Keyless { identities } = signer else {
            // Nothing has vouched for a certificate that comes with it.
            accepted.claims.clear();
            return Ok(Verified { signature: accepted, details: Details::default() });
        };
        let (certificate, now) = (self.certificate()?, [Timestamp::now()]);
        let mut expires = None;
        for &time in if times.is_empty() { &now } else { times } {
            let path = chain::verify(certificate, &self.intermediates, time, &trusted.root).map_err(|cause| match times {
                [] if time > certificate.not_after => untrusted("The certificate has expired, and no trusted log entry or timestamp shows when it was used"),
                _ => untrusted(cause),
            })?;
            // A Sigstore with no CT log, such as GitHub's, signs only bundles.
            let has_no_ct_log = self.format == SignatureFormat::Bundle && trusted.root.ctlogs.is_empty();
            if trusted.requires_sct && !has_no_ct_log {
                sct::verify(certificate, &path.issuer_key, &trusted.root).map_err(untrusted)?;
            }
            expires = times.is_empty().then_some(path.not_after);
        }
        certificate.must_name_one_of(identities)?;
        accepted.signers.extend(certificate.names.iter().map(|name| format!("identity:{name}")));
        let details = Details { claims: certificate.ci_claims.clone(), ..Details::default() };
        Ok(Verified { signature: Signature { expires, ..accepted }, details })
    }

    /// Says which signature a rejection is about. What it claims is not verified.
    pub fn blame(&self, why: Rejection) -> Rejection {
        Rejection { signature: Some(self.describe().into()), ..why }
    }

    /// With the `id` that policy-controller gives it.
    fn describe(&self) -> Signature {
        let pem = self.certificate.as_ref().map(Certificate::to_pem).unwrap_or_default();
        Signature {
            id: Digest::sha256(&[self.signature, pem.as_bytes()].concat()).hex().to_owned(),
            format: Some(self.format),
            expires: None,
            signed_at: None,
            signers: Vec::new(),
            claims: self
                .certificate
                .as_ref()
                .map(|certificate| certificate.claims.clone())
                .unwrap_or_default(),
        }
    }
}

impl Stamps {
    /// `stamped` is what the authority was shown.
    pub fn verify(
        tokens: impl Iterator<Item = TimestampToken>,
        stamped: &[u8],
        trusted: &SigstoreTrust,
    ) -> Result<Self, Rejection> {
        let bad = |detail: String| Rejection::new(Reason::BadTimestamp, detail);
        let mut stamps = Self::default();
        let authorities = trusted.root.tsa_authorities();
        for token in tokens.take(crate::limits::PROOFS) {
            let mut outcome = Err("no timestamp authority is trusted".to_owned());
            for authority in &authorities {
                outcome = outcome.or_else(|_| Stamp::verify(&token, stamped, authority));
            }
            match outcome {
                Ok(stamp) => stamps.valid.push(stamp),
                Err(cause) => stamps.flaw = Some(bad(format!("The timestamp does not verify: {cause}"))),
            }
        }
        if trusted.requires_timestamp && stamps.valid.is_empty() {
            return Err(stamps.flaw.unwrap_or_else(|| bad("The signature has no timestamp".to_owned())));
        }
        Ok(stamps)
    }

    pub fn times(&self) -> Vec<Timestamp> {
        self.valid.iter().map(|stamp| stamp.time).collect()
    }
}

impl Stamp {
    fn verify(token: &TimestampToken, stamped: &[u8], authority: &TsaAuthority) -> Result<Self, String> {
        let rsa_key = rsa_timestamp::key_of(authority);
        let time = match &rsa_key {
            Some(key) => rsa_timestamp::verify(token.as_bytes(), stamped, authority, key)?,
            None => verify_timestamp_for_authority(token, &SignatureBytes::from_bytes(stamped), authority)
                .map_err(|error| error.to_string())?,
        };
        Ok(Self { token: token.clone(), time, is_rsa: rsa_key.is_some() })
    }
}

pub(super) fn wrong_key() -> Rejection {
    Rejection::new(Reason::WrongKey, "It is signed, but not by a key that the policy trusts")
}
