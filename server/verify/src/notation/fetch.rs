//! Collects the Notation signatures that refer to a digest. Nothing here is trusted yet.

use std::sync::Arc;

use bytes::Bytes;
use countersign_decision::Reason;
use countersign_policy::{Rejection, Signature, SignatureFormat};
use futures::{StreamExt as _, stream};

use super::check::about;
use super::envelope::EnvelopeType;
use crate::found::Found;
use crate::limits;
use crate::listing::Listing;
use crate::registry::ReadError;
use crate::registry::oci::{self, Descriptor};

const ARTIFACT_TYPE: &str = "application/vnd.cncf.notary.signature";

pub(crate) struct Envelopes {
    pub(super) attached: Vec<Attached>,
    /// This says what could not be read, and what may have hidden more.
    pub(super) troubles: Found,
}

pub(super) struct Attached {
    /// This is the hash of the referrer's manifest, as `notation ls` shows it.
    pub id: String,
    pub kind: EnvelopeType,
    pub content: Bytes,
}

impl Listing {
    pub(super) async fn envelopes(&self) -> Arc<Envelopes> {
        let download = || async {
            let (referrers, mut troubles) = self.referrers().await.clone();
            // The signatures that say what they are must not be crowded out by those that might be anything.
            let ours = referrers.iter().rev().filter(|referrer| is_ours(referrer));
            let untyped = referrers.iter().rev().filter(|referrer| has_no_type(referrer));
            let candidates = Vec::from_iter(ours.chain(untyped).take(limits::SIGNATURES).cloned());
            let reading = stream::iter(candidates).map(|referrer| self.read(referrer));
            let results: Vec<_> = reading.buffered(limits::PARALLEL_REQUESTS).collect().await;
            let attached = results.into_iter().filter_map(|result| troubles.note(result)?).collect();
            Arc::new(Envelopes { attached, troubles })
        };
        Arc::clone(self.envelopes.get_or_init(download).await)
    }

    /// Tells a cosign authority of the signatures that it cannot read, so that the image is not shown as unsigned.
    pub(crate) async fn unread_notation_signatures(&self) -> Vec<Rejection> {
        let unread = |referrer: &Descriptor| {
            let id = referrer.digest().ok()?.hex().to_owned();
            let signature = Signature { id, format: Some(SignatureFormat::Notation), ..Signature::default() };
            let detail = "It has a Notation signature, which only a notation authority can verify";
            Some(about(&signature, Rejection::new(Reason::NoSignature, detail)))
        };
        let (referrers, _) = self.referrers().await;
        referrers
            .iter()
            .rev()
            .filter(|referrer| is_ours(referrer))
            .take(limits::SIGNATURES)
            .filter_map(unread)
            .collect()
    }

    /// None for a referrer that turns out to be something else.
    async fn read(&self, referrer: Descriptor) -> Result<Option<Attached>, ReadError> {
        let manifest = self.client.referrer(&self.route, &referrer).await?;
        // Notation gave the type as the config's before OCI had `artifactType`.
        let artifact_type = manifest.artifact_type.or(manifest.config.map(|config| config.media_type));
        if artifact_type.as_deref() != Some(ARTIFACT_TYPE) {
            return Ok(None);
        }
        let malformed = |detail: &str| ReadError::Malformed(detail.to_owned());
        let [layer] = manifest.layers.as_slice() else {
            return Err(malformed("A Notation signature must have one layer"));
        };
        let kind = EnvelopeType::of(&layer.media_type)
            .ok_or_else(|| malformed("Its envelope is neither JWS nor COSE"))?;
        if layer.size > limits::ENVELOPE_BYTES {
            return Err(malformed(&format!("Its envelope is over {} KiB", limits::ENVELOPE_BYTES >> 10)));
        }
        let content = self.client.blob(&self.route, layer).await?;
        Ok(Some(Attached { id: referrer.digest()?.hex().to_owned(), kind, content }))
    }
}

fn is_ours(referrer: &Descriptor) -> bool {
    referrer.artifact_type.as_deref() == Some(ARTIFACT_TYPE)
}

fn has_no_type(referrer: &Descriptor) -> bool {
    referrer
        .artifact_type
        .as_deref()
        .is_none_or(|kind| kind.is_empty() || oci::PLACEHOLDER_TYPES.contains(&kind))
}
