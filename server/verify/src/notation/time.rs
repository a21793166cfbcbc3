//! Whether the chain was valid when the signature was made.

use countersign_decision::Reason;
use countersign_policy::Rejection;
use jiff::Timestamp;

use super::certificate::Certificate;
use super::chain;
use super::check::Verifier;
use super::envelope::{Envelope, Scheme};
use crate::limits;
use crate::timestamp::{Stamp, Token};

#[derive(Default)]
pub(super) struct SigningTime {
    /// A trusted timestamp vouches for this time. A signing authority's own word is no use once its key has leaked.
    pub proven: Option<Timestamp>,
    /// Where nothing says when it was signed, the signature ends when its chain does.
    pub chain_end: Option<Timestamp>,
    /// From then on it rests on its timestamp, whose authority has not been asked about yet.
    pub check_again_at: Option<Timestamp>,
    /// This is the chain of the timestamp that it rests on, in DER.
    pub timestamp_chain: Vec<Vec<u8>>,
}

impl Verifier<'_> {
    pub(super) fn check_signing_time(
        &self,
        envelope: &Envelope,
        chain: &[Certificate<'_>],
    ) -> Result<SigningTime, Rejection> {
        let untrusted = |detail: String| Rejection::new(Reason::UntrustedCertificate, detail);
        if let Scheme::SigningAuthority { signed_at } = envelope.header.scheme {
            check_validity(chain, signed_at)
                .map_err(|fault| untrusted(format!("When it was signed, {fault}")))?;
            return Ok(SigningTime::default());
        }
        let chain_end = chain.iter().map(Certificate::not_after).min();
        let has_expired = chain_end.is_some_and(|end| end < self.now);
        let reads_timestamps = !self.stores.timestamp_authorities.is_empty();
        if reads_timestamps && (self.terms.always_needs_timestamp || has_expired) {
            let (time, timestamp_chain) = self
                .check_timestamp(envelope, chain)
                .map_err(|detail| Rejection::new(Reason::BadTimestamp, detail))?;
            return Ok(SigningTime { proven: Some(time), timestamp_chain, ..SigningTime::default() });
        }
        check_validity(chain, self.now)
            .map_err(|fault| untrusted(format!("No timestamp is trusted, and at present {fault}")))?;
        if reads_timestamps && let Ok((time, _)) = self.check_timestamp(envelope, chain) {
            return Ok(SigningTime {
                proven: Some(time),
                check_again_at: chain_end,
                ..SigningTime::default()
            });
        }
        Ok(SigningTime { chain_end, ..SigningTime::default() })
    }

    /// Returns the latest time at which it may have been stamped, and the chain of the authority that says so.
    fn check_timestamp(
        &self,
        envelope: &Envelope,
        chain: &[Certificate<'_>],
    ) -> Result<(Timestamp, Vec<Vec<u8>>), String> {
        let token = envelope.timestamp.as_ref().ok_or("It has no timestamp")?;
        let token = Token::read(token).ok_or("Its timestamp cannot be read")?;
        let authority_chain = self.timestamp_chain(&token)?;
        let [leaf, ..] = authority_chain.as_slice() else {
            return Err("Its timestamp has no certificate".to_owned());
        };
        chain::check_timestamp_authority(leaf, &authority_chain)
            .map_err(|fault| format!("Its timestamp's authority is unfit. {fault}"))?;
        let stamp = token.verify(&leaf.key, &envelope.signature);
        let Stamp { time, accuracy } =
            stamp.map_err(|fault| format!("Its timestamp does not verify: {fault}"))?;
        check_validity(&authority_chain, time)
            .map_err(|fault| format!("When its authority stamped it, {fault}"))?;

        let earliest = time.saturating_sub(accuracy).unwrap_or(Timestamp::MIN);
        let latest = time.saturating_add(accuracy).unwrap_or(Timestamp::MAX);
        for bound in [earliest, latest] {
            check_validity(chain, bound)
                .map_err(|fault| format!("At its timestamp of {time:.0}, {fault}"))?;
        }
        Ok((latest, authority_chain.iter().map(|certificate| certificate.der.to_vec()).collect()))
    }

    /// A token's certificates are in no order, and may lack the root.
    fn timestamp_chain<'t>(&'t self, token: &'t Token) -> Result<Vec<Certificate<'t>>, String> {
        let store = &self.stores.timestamp_authorities;
        chain::check_length(&token.certificates)?;
        let mut last = Certificate::read(
            token.signing_certificate().ok_or("Its timestamp lacks the certificate that signed it")?,
        )?;
        let mut chain = Vec::new();
        while chain.len() < limits::CHAIN_LENGTH {
            if store.iter().any(|trusted| trusted == last.der) {
                chain.push(last);
                return Ok(chain);
            }
            let mut candidates =
                store.iter().chain(&token.certificates).filter_map(|der| Certificate::read(der).ok());
            let Some(issuer) = candidates.find(|issuer| issuer.der != last.der && last.is_issued_by(issuer))
            else {
                break;
            };
            chain.push(std::mem::replace(&mut last, issuer));
        }
        Err("Its timestamp is from no authority of the timestampStore".to_owned())
    }
}

/// An error is a clause.
fn check_validity(chain: &[Certificate<'_>], time: Timestamp) -> Result<(), String> {
    let Some(invalid) = chain.iter().find(|certificate| !certificate.is_valid_at(time)) else {
        return Ok(());
    };
    let subject = invalid.subject();
    Err(if time < invalid.not_before() {
        format!("the certificate \"{subject}\" is not valid before {:.0}", invalid.not_before())
    } else {
        format!("the certificate \"{subject}\" is not valid after {:.0}", invalid.not_after())
    })
}
