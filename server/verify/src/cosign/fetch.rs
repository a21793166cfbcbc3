//! Collects what is attached to a digest, in both of cosign's formats. Nothing here is trusted yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use countersign_policy::{Fault, SignatureFormat};
use countersign_workload::Digest;
use futures::{StreamExt as _, stream};
use tokio::sync::OnceCell;

use crate::limits;
use crate::registry::oci::{self, Descriptor};
use crate::registry::{Client, ReadError, Route};

const BUNDLE_MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
/// The statement that stands for a plain signature in a bundle.
pub(crate) const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sought {
    Signatures,
    Attestations,
}

/// One digest in one repository. Each part is fetched when an authority first asks for it.
pub(crate) struct Place {
    client: Arc<Client>,
    route: Route,
    digest: Digest,
    tag_prefix: String,
    bundle_list: OnceCell<BundleList>,
    legacy: Parts,
    bundles: Parts,
}

#[derive(Default)]
struct Parts {
    signatures: OnceCell<Arc<Found>>,
    attestations: OnceCell<Arc<Found>>,
}

struct BundleList {
    /// Each with its manifest's annotations.
    layers: Vec<Descriptor>,
    troubles: Found,
}

/// What was found in one format. One bad item does not hide the others.
#[derive(Clone, Default)]
pub(crate) struct Found {
    pub layers: Vec<Layer>,
    pub malformed: Vec<String>,
    /// Set if there may be more than was read.
    pub fault: Option<Fault>,
}

#[derive(Clone)]
pub(crate) struct Layer {
    pub content: Bytes,
    pub annotations: BTreeMap<String, String>,
}

impl Place {
    pub fn new(client: Arc<Client>, route: Route, digest: Digest, tag_prefix: String) -> Self {
        Self {
            client,
            route,
            digest,
            tag_prefix,
            bundle_list: OnceCell::new(),
            legacy: Parts::default(),
            bundles: Parts::default(),
        }
    }

    pub async fn get(&self, format: SignatureFormat, sought: Sought) -> Arc<Found> {
        let parts = if format == SignatureFormat::Legacy { &self.legacy } else { &self.bundles };
        let part = if sought == Sought::Signatures { &parts.signatures } else { &parts.attestations };
        let fetch = || async {
            let (listed, mut found) = self.list(format, sought).await;
            found.download(listed, |layer| self.read(layer)).await;
            Arc::new(found)
        };
        Arc::clone(part.get_or_init(fetch).await)
    }

    /// Whether anything is listed, valid or not. It downloads no layer.
    pub async fn lists(&self, format: SignatureFormat, sought: Sought) -> bool {
        !self.list(format, sought).await.0.is_empty()
    }

    async fn list(&self, format: SignatureFormat, sought: Sought) -> (Vec<Descriptor>, Found) {
        if format == SignatureFormat::Bundle {
            let list = self.bundle_list.get_or_init(|| self.list_bundles()).await;
            // The claim only spares a download: a large SBOM is not fetched to find a signature.
            let may_be_sought =
                |claim: &String| (claim == SIGNATURE_PREDICATE) == (sought == Sought::Signatures);
            let layers = list
                .layers
                .iter()
                .filter(|layer| layer.annotations.get(PREDICATE_ANNOTATION).is_none_or(may_be_sought));
            return (layers.cloned().collect(), list.troubles.clone());
        }
        let suffix = if sought == Sought::Signatures { "sig" } else { "att" };
        let tag = format!("{}{}-{}.{suffix}", self.tag_prefix, self.digest.algorithm(), self.digest.hex());
        let mut found = Found::default();
        let manifest = found.note(self.client.manifest_by_tag(&self.route, &tag).await).flatten();
        (manifest.unwrap_or_default().layers, found)
    }

    async fn read(&self, layer: Descriptor) -> Result<Layer, ReadError> {
        let digest = layer.digest()?;
        let content = match self.usual_payloads().find(|payload| digest.covers(payload.as_bytes())) {
            Some(payload) => payload.into(),
            None => self.client.blob(&self.route, &layer).await?,
        };
        Ok(Layer { content, annotations: layer.annotations })
    }

    /// What cosign signs unless it is told otherwise. A layer with the hash of one need not be fetched.
    fn usual_payloads(&self) -> impl Iterator<Item = String> {
        let (repository, digest) = (&self.route.repository, &self.digest);
        let references = [repository.to_string(), format!("{repository}@{digest}")];
        references.into_iter().map(move |reference| {
            format!(
                r#"{{"critical":{{"identity":{{"docker-reference":"{reference}"}},"image":{{"docker-manifest-digest":"{digest}"}},"type":"cosign container image signature"}},"optional":null}}"#
            )
        })
    }

    async fn list_bundles(&self) -> BundleList {
        let mut troubles = Found::default();
        let referrers =
            troubles.note(self.client.referrers(&self.route, &self.digest).await).unwrap_or_default();
        if referrers.cut_short {
            troubles
                .malformed
                .push(format!("The list of referrers has more than {} pages", limits::REFERRER_PAGES));
        }
        let candidates = troubles
            .newest(referrers.manifests.into_iter().filter(may_be_bundle).collect(), limits::ATTACHMENTS);
        let read = |referrer: Descriptor| async move {
            let manifest = self.client.referrer(&self.route, &referrer).await?;
            let layer =
                manifest.layers.into_iter().find(|layer| layer.media_type.starts_with(BUNDLE_MEDIA_TYPE));
            Ok(layer.map(|mut layer| {
                layer.annotations = manifest.annotations;
                layer
            }))
        };
        let results: Vec<_> =
            stream::iter(candidates).map(read).buffered(limits::PARALLEL_REQUESTS).collect().await;
        BundleList {
            layers: results.into_iter().filter_map(|result| troubles.note(result)?).collect(),
            troubles,
        }
    }
}

/// cosign's fallback index gives the type of the empty config, so only the layers can tell.
fn may_be_bundle(referrer: &Descriptor) -> bool {
    let kind = referrer.artifact_type.as_deref().unwrap_or_default();
    kind.is_empty() || kind.starts_with(BUNDLE_MEDIA_TYPE) || oci::PLACEHOLDER_TYPES.contains(&kind)
}

impl Found {
    fn note<T>(&mut self, result: Result<T, ReadError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(ReadError::Fault(fault)) => self.fault = Some(fault),
            Err(ReadError::Malformed(detail)) => self.malformed.push(detail),
        }
        None
    }

    /// Signers append, so the end of a list is the newest. Each type has room of its own, so that
    /// daily scans cannot crowd out a signature.
    fn newest(&mut self, listed: Vec<Descriptor>, of_one_type: usize) -> Vec<Descriptor> {
        let (total, mut counts) = (listed.len(), BTreeMap::<Option<String>, usize>::new());
        let has_room = |item: &Descriptor| {
            let claim = item.annotations.get(PREDICATE_ANNOTATION).or(item.annotations.get("predicateType"));
            *counts.entry(claim.cloned()).and_modify(|count| *count += 1).or_insert(1) <= of_one_type
        };
        let kept: Vec<_> = listed.into_iter().rev().filter(has_room).take(limits::ATTACHMENTS).collect();
        if kept.len() < total {
            self.malformed.push(format!("Only the last {} of {total} signatures were read", kept.len()));
        }
        kept.into_iter().rev().collect()
    }

    async fn download<F>(&mut self, listed: Vec<Descriptor>, read: impl Fn(Descriptor) -> F)
    where
        F: Future<Output = Result<Layer, ReadError>>,
    {
        let mut listed = self.newest(listed, limits::SIGNATURES);
        // Smallest first, so that large attachments cannot use up the room that a signature needs.
        listed.sort_by_key(|layer| layer.size);
        let mut room = limits::TOTAL_BLOB_BYTES;
        listed.retain(|layer| {
            let fits = layer.size <= room.min(limits::BLOB_BYTES);
            if fits {
                room -= layer.size;
            } else {
                self.malformed.push(format!("An attachment of {} bytes is over the size limit", layer.size));
            }
            fits
        });

        let results: Vec<_> =
            stream::iter(listed).map(read).buffered(limits::PARALLEL_REQUESTS).collect().await;
        self.layers = results.into_iter().filter_map(|result| self.note(result)).collect();
    }
}
