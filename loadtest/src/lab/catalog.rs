//! A registry in memory, for more images than cosign could sign in the time. Their signatures are
//! real, in cosign's `.sig` format, and a benchmark has cosign verify one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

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
    _server: AbortOnDropHandle<()>,
}

impl Catalog {
    pub fn start(count: usize) -> anyhow::Result<Self> {
        let (address, key, runtime) =
            (free_address()?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, runtime()?);
        let mut pages = HashMap::from([("/v2/".to_owned(), "{}".to_owned())]);
        let images =
            (0..count).map(|number| publish(&mut pages, address, &key, number)).collect::<Result<_, _>>()?;
        let pages = Arc::new(pages);
        let answer = move |uri: Uri| async move {
            let Some(page) = pages.get(uri.path()) else { return StatusCode::NOT_FOUND.into_response() };
            let digest = Digest::sha256(page.as_bytes()).to_string();
            ([("content-type", MANIFEST), ("docker-content-digest", &digest)], page.clone()).into_response()
        };
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind(address))?
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        let server =
            runtime.spawn(async move { drop(axum::serve(listener, Router::new().fallback(answer)).await) });
        Ok(Self {
            address,
            public_key: key.public_key_pem(),
            images,
            _server: AbortOnDropHandle::new(server),
        })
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
}

fn publish(
    pages: &mut HashMap<String, String>,
    host: SocketAddr,
    key: &KeyPair,
    number: usize,
) -> anyhow::Result<Image> {
    let repository = format!("fleet/app-{}", number / IMAGES_IN_A_REPOSITORY);
    let mut put =
        |path: String, content: &str| pages.insert(format!("/v2/{repository}/{path}"), content.to_owned());
    let image = manifest(&format!(r#"{{"build":{number}}}"#), &json!([]));
    let (digest, is_signed) =
        (Digest::sha256(image.as_bytes()), !(number + 1).is_multiple_of(UNSIGNED_EVERY));
    put(format!("manifests/v{number}"), &image);
    put(format!("manifests/{digest}"), &image);
    if is_signed {
        let payload = format!(
            r#"{{"critical":{{"identity":{{"docker-reference":"{host}/{repository}"}},"image":{{"docker-manifest-digest":"{digest}"}},"type":"cosign container image signature"}},"optional":null}}"#
        );
        let hash = Digest::sha256(payload.as_bytes()).to_string();
        let layers = json!([{
            "mediaType": "application/vnd.dev.cosign.simplesigning.v1+json", "digest": hash, "size": payload.len(),
            "annotations": {"dev.cosignproject.cosign/signature": BASE64_STANDARD.encode(key.sign(payload.as_bytes())?)},
        }]);
        put(format!("manifests/sha256-{}.sig", digest.hex()), &manifest("{}", &layers));
        put(format!("blobs/{hash}"), &payload);
    }
    let written = format!("{host}/{repository}:v{number}");
    Ok(Image { running: format!("{written}@{digest}"), written, is_signed })
}

fn manifest(config: &str, layers: &Value) -> String {
    let digest = Digest::sha256(config.as_bytes()).to_string();
    let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": config.len()});
    json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).to_string()
}
