//! Collects what is attached to a digest, in each way that cosign stores it. Nothing here is trusted yet.

use std::sync::Arc;

use countersign_policy::SignatureFormat;
use futures::future::join_all;
use futures::{StreamExt as _, stream};
use tokio::sync::OnceCell;

use crate::budget::Share;
use crate::found::{Found, Layer, PREDICATE_ANNOTATION};
use crate::limits;
use crate::listing::Listing;
use crate::registry::ReadError;
use crate::registry::oci::{self, Descriptor, Manifest};

const BUNDLE_MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_MEDIA_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const ENVELOPE_MEDIA_TYPE: &str = "application/vnd.dsse.envelope.v1+json";
/// A referrer with one of these as the start of its `artifactType` may hold something for us.
const ARTIFACT_TYPES: [&str; 5] = [
    BUNDLE_MEDIA_TYPE,
    ENVELOPE_MEDIA_TYPE,
    "application/vnd.dev.cosign.artifact.sig",
    "application/vnd.dev.cosign.artifact.att",
    "application/vnd.in-toto",
];
/// The statement that stands for a plain signature in a bundle.
pub(crate) const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sought {
    Signatures,
    Attestations,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    /// Layers of the manifests tagged `.sig` and `.att`.
    Tag,
    /// The same layers in a referrer, as `--registry-referrers-mode oci-1-1` makes.
    Referrer,
    Bundle,
}

/// One digest in one repository. Each part is fetched when an authority first asks for it.
pub(crate) struct Place {
    listing: Arc<Listing>,
    tag_prefix: String,
    referred: OnceCell<List>,
    signatures: Kept,
    attestations: Kept,
}

#[derive(Default)]
struct Kept {
    tag_list: OnceCell<List>,
    in_tag: OnceCell<Arc<Found>>,
    in_referrers: OnceCell<Arc<Found>>,
    in_bundles: OnceCell<Arc<Found>>,
}

#[derive(Clone)]
struct List {
    layers: Vec<Descriptor>,
    troubles: Found,
}

/// What is small is downloaded at once. What is large waits for room.
enum Part {
    Downloaded(Arc<Found>),
    Listed(List),
}

impl List {
    fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.size).sum()
    }
}

impl Storage {
    pub const ALL: [Self; 3] = [Self::Tag, Self::Referrer, Self::Bundle];

    pub fn format(self) -> SignatureFormat {
        if self == Self::Bundle { SignatureFormat::Bundle } else { SignatureFormat::Legacy }
    }
}

impl Place {
    pub fn new(listing: Arc<Listing>, tag_prefix: String) -> Self {
        Self {
            listing,
            tag_prefix,
            referred: OnceCell::new(),
            signatures: Kept::default(),
            attestations: Kept::default(),
        }
    }

    /// Returns what each of the storages has.
    pub async fn get(&self, storages: &[Storage], sought: Sought, share: &Share<'_>) -> Vec<Arc<Found>> {
        let get = |&storage: &Storage| async move {
            let List { layers, mut troubles } = self.list(storage, sought).await;
            let list = List { layers: troubles.within_limits(layers), troubles };
            if list.bytes() > limits::SMALL_BYTES {
                return Part::Listed(list);
            }
            Part::Downloaded(self.download_once(storage, sought, list).await)
        };
        let parts = join_all(storages.iter().map(get)).await;

        // What is large is not kept for the next authority, since that would outlast its share.
        let large_bytes = |item: &Part| match item {
            Part::Downloaded(_) => 0,
            Part::Listed(list) => list.bytes(),
        };
        let bytes = parts.iter().map(large_bytes).sum();
        let finish = |item: Part| async move {
            match item {
                Part::Downloaded(found) => found,
                Part::Listed(list) => self.download(list).await,
            }
        };
        let downloads = join_all(parts.into_iter().map(finish));
        share.download(self.listing.route.repository.registry(), bytes, downloads).await
    }

    async fn download_once(&self, storage: Storage, sought: Sought, list: List) -> Arc<Found> {
        let kept = self.kept(sought);
        let found = match storage {
            Storage::Tag => &kept.in_tag,
            Storage::Referrer => &kept.in_referrers,
            Storage::Bundle => &kept.in_bundles,
        };
        Arc::clone(found.get_or_init(|| self.download(list)).await)
    }

    /// Whether anything is listed, valid or not. It downloads no layer.
    pub async fn lists(&self, storage: Storage, sought: Sought) -> bool {
        !self.list(storage, sought).await.layers.is_empty()
    }

    fn kept(&self, sought: Sought) -> &Kept {
        if sought == Sought::Signatures { &self.signatures } else { &self.attestations }
    }

    async fn list(&self, storage: Storage, sought: Sought) -> List {
        if storage == Storage::Tag {
            return self.kept(sought).tag_list.get_or_init(|| self.list_tag(sought)).await.clone();
        }
        let mut list = self.referred.get_or_init(|| self.list_referrers()).await.clone();
        list.layers.retain(|layer| match (storage, sought) {
            (Storage::Bundle, _) => is_bundle(layer) && may_claim(layer, sought),
            (_, Sought::Signatures) => layer.media_type == SIGNATURE_MEDIA_TYPE,
            (_, Sought::Attestations) => {
                layer.media_type == ENVELOPE_MEDIA_TYPE || layer.media_type.ends_with("+dsse")
            }
        });
        list
    }

    async fn list_tag(&self, sought: Sought) -> List {
        let suffix = if sought == Sought::Signatures { "sig" } else { "att" };
        let tag = format!(
            "{}{}-{}.{suffix}",
            self.tag_prefix,
            self.listing.digest.algorithm(),
            self.listing.digest.hex()
        );
        let mut troubles = Found::default();
        let manifest =
            troubles.note(self.listing.client.manifest_by_tag(&self.listing.route, &tag).await).flatten();
        List { layers: manifest.unwrap_or_default().layers, troubles }
    }

    async fn list_referrers(&self) -> List {
        let (referrers, mut troubles) = self.listing.referrers().await.clone();
        let candidates = referrers.into_iter().filter(may_be_ours).collect();
        let candidates = troubles.newest(candidates, limits::ATTACHMENTS);
        let read = |referrer: Descriptor| async move {
            self.listing.client.referrer(&self.listing.route, &referrer).await
        };
        let results: Vec<_> =
            stream::iter(candidates).map(read).buffered(limits::PARALLEL_REQUESTS).collect().await;
        let manifests = results.into_iter().filter_map(|result| troubles.note(result));
        List { layers: manifests.flat_map(layers_of).collect(), troubles }
    }

    async fn download(&self, list: List) -> Arc<Found> {
        let mut found = list.troubles;
        let reading = stream::iter(list.layers).map(|layer| self.read(layer));
        let results: Vec<_> = reading.buffered(limits::PARALLEL_REQUESTS).collect().await;
        found.layers = results.into_iter().filter_map(|result| found.note(result)).collect();
        Arc::new(found)
    }

    async fn read(&self, layer: Descriptor) -> Result<Layer, ReadError> {
        let digest = layer.digest()?;
        let content = match self.usual_payloads().find(|payload| digest.covers(payload.as_bytes())) {
            Some(payload) => payload.into(),
            None => self.listing.client.blob(&self.listing.route, &layer).await?,
        };
        Ok(Layer { content, annotations: layer.annotations })
    }

    /// What cosign signs unless it is told otherwise. A layer with the hash of one need not be fetched.
    fn usual_payloads(&self) -> impl Iterator<Item = String> {
        let (repository, digest) = (&self.listing.route.repository, &self.listing.digest);
        let references = [repository.to_string(), format!("{repository}@{digest}")];
        references.into_iter().map(move |reference| {
            format!(
                r#"{{"critical":{{"identity":{{"docker-reference":"{reference}"}},"image":{{"docker-manifest-digest":"{digest}"}},"type":"cosign container image signature"}},"optional":null}}"#
            )
        })
    }
}

/// cosign's fallback index gives the type of the empty config, so only the layers can tell.
fn may_be_ours(referrer: &Descriptor) -> bool {
    let kind = referrer.artifact_type.as_deref().unwrap_or_default();
    kind.is_empty()
        || oci::PLACEHOLDER_TYPES.contains(&kind)
        || ARTIFACT_TYPES.iter().any(|start| kind.starts_with(start))
}

/// A referrer holds one bundle, whose annotations are on the manifest, or else layers with their own.
fn layers_of(referrer: Manifest) -> Vec<Descriptor> {
    let Some(mut bundle) = referrer.layers.iter().find(|layer| is_bundle(layer)).cloned() else {
        return referrer.layers;
    };
    bundle.annotations = referrer.annotations;
    vec![bundle]
}

fn is_bundle(layer: &Descriptor) -> bool {
    layer.media_type.starts_with(BUNDLE_MEDIA_TYPE)
}

/// The claim only spares a download: a large SBOM is not fetched to find a signature.
fn may_claim(bundle: &Descriptor, sought: Sought) -> bool {
    let claim = bundle.annotations.get(PREDICATE_ANNOTATION);
    claim.is_none_or(|claim| (claim == SIGNATURE_PREDICATE) == (sought == Sought::Signatures))
}
