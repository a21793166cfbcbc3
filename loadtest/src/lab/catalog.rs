//! A registry in memory, for more images than cosign could sign in the time. Their signatures are
//! real, in cosign's `.sig` format, and a benchmark has cosign verify one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse as _;
use axum::serve::ListenerExt as _;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_testbed::free_address;
use countersign_testbed::http::runtime;
use countersign_workload::Digest;
use rcgen::{KeyPair, SigningKey as _};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::simulated::made_up::Image;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const IMAGES_IN_A_REPOSITORY: usize = 10;
/// One image in so many has no signature.
const UNSIGNED_EVERY: usize = 20;

pub struct Catalog {
    pub address: SocketAddr,
    pub public_key: String,
    pub images: Vec<Image>,
    key: KeyPair,
    pages: Arc<RwLock<Pages>>,
    _server: AbortOnDropHandle<()>,
}

/// These are by their path.
type Pages = HashMap<String, String>;

impl Catalog {
    pub fn start(count: usize) -> anyhow::Result<Self> {
        let (address, key, runtime) =
            (free_address()?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, runtime()?);
        let pages = Arc::new(RwLock::new(Pages::from([("/v2/".to_owned(), "{}".to_owned())])));
        let served = Arc::clone(&pages);
        let answer = move |uri: Uri| async move {
            let page = served.read().unwrap_or_else(PoisonError::into_inner).get(uri.path()).cloned();
            let Some(page) = page else { return StatusCode::NOT_FOUND.into_response() };
            let digest = Digest::sha256(page.as_bytes()).to_string();
            ([("content-type", MANIFEST), ("docker-content-digest", &digest)], page).into_response()
        };
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind(address))?
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        let server =
            runtime.spawn(async move { drop(axum::serve(listener, Router::new().fallback(answer)).await) });
        let mut catalog = Self {
            address,
            public_key: key.public_key_pem(),
            images: Vec::new(),
            key,
            pages,
            _server: AbortOnDropHandle::new(server),
        };
        catalog.images = (0..count).map(|number| catalog.publish(number)).collect::<Result<_, _>>()?;
        Ok(catalog)
    }

    /// Makes an image that differs from all with another `build`. No tag names it yet.
    pub fn push(&self, repository: &str, build: usize) -> Digest {
        let image = image_manifest(build);
        let digest = Digest::sha256(image.as_bytes());
        self.put(repository, &format!("manifests/{digest}"), image);
        digest
    }

    pub fn tag(&self, repository: &str, tag: &str, build: usize) {
        self.put(repository, &format!("manifests/{tag}"), image_manifest(build));
    }

    pub fn sign(&self, repository: &str, digest: &Digest) -> anyhow::Result<()> {
        let host = self.address;
        let payload = format!(
            r#"{{"critical":{{"identity":{{"docker-reference":"{host}/{repository}"}},"image":{{"docker-manifest-digest":"{digest}"}},"type":"cosign container image signature"}},"optional":null}}"#
        );
        let hash = Digest::sha256(payload.as_bytes()).to_string();
        let layers = json!([{
            "mediaType": "application/vnd.dev.cosign.simplesigning.v1+json", "digest": hash, "size": payload.len(),
            "annotations": {"dev.cosignproject.cosign/signature": BASE64_STANDARD.encode(self.key.sign(payload.as_bytes())?)},
        }]);
        self.put(repository, &format!("blobs/{hash}"), payload);
        self.put(repository, &format!("manifests/sha256-{}.sig", digest.hex()), manifest("{}", &layers));
        Ok(())
    }

    pub fn signed(&self, count: usize) -> Vec<Image> {
        self.images.iter().filter(|image| image.is_signed).take(count).cloned().collect()
    }

    /// As reached through a proxy.
    pub fn signed_at(&self, proxy: SocketAddr, count: usize) -> Vec<Image> {
        let moved = |name: &str| name.replacen(&self.address.to_string(), &proxy.to_string(), 1);
        let image =
            |image: Image| Image { written: moved(&image.written), running: moved(&image.running), ..image };
        self.signed(count).into_iter().map(image).collect()
    }

    pub fn first(&self, count: usize) -> &[Image] {
        self.images.get(..count).unwrap_or(&self.images)
    }

    fn publish(&self, number: usize) -> anyhow::Result<Image> {
        let repository = format!("fleet/app-{}", number / IMAGES_IN_A_REPOSITORY);
        let digest = self.push(&repository, number);
        self.tag(&repository, &format!("v{number}"), number);
        let is_signed = !(number + 1).is_multiple_of(UNSIGNED_EVERY);
        if is_signed {
            self.sign(&repository, &digest)?;
        }
        let written = format!("{}/{repository}:v{number}", self.address);
        Ok(Image { running: format!("{written}@{digest}"), written, is_signed })
    }

    fn put(&self, repository: &str, path: &str, content: String) {
        self.pages
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(format!("/v2/{repository}/{path}"), content);
    }
}

fn image_manifest(build: usize) -> String {
    manifest(&format!(r#"{{"build":{build}}}"#), &json!([]))
}

fn manifest(config: &str, layers: &Value) -> String {
    let digest = Digest::sha256(config.as_bytes()).to_string();
    let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": config.len()});
    json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).to_string()
}
