//! A small server that plays a cloud service, a mirror or a faulty peer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ::http::request::Parts;
pub use axum::response::{IntoResponse, Response};
use axum_server::tls_rustls::RustlsConfig;
use countersign_support::pki::Identity;
pub use reqwest::StatusCode;

use super::*;

/// Signs the certificates of the stand-ins that speak TLS.
pub static WEB_CA: LazyLock<Identity> = LazyLock::new(|| Identity::new_ca("Stand-in CA").unwrap());

pub struct StandIn {
    pub address: SocketAddr,
    pub url: String,
    server: tokio::task::JoinHandle<std::io::Result<()>>,
}

pub struct Asked {
    pub parts: Parts,
    pub body: String,
    pub bytes: Vec<u8>,
}

impl Asked {
    pub fn path(&self) -> &str {
        self.parts.uri.path()
    }

    pub fn header(&self, name: &str) -> &str {
        self.parts.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl StandIn {
    /// `scheme` is http or https.
    pub fn start(scheme: &'static str, answer: impl Fn(&Asked) -> Response + Send + Sync + 'static) -> Self {
        countersign_support::process::init_tls();
        let (address, answer) = (free_address().unwrap(), Arc::new(answer));
        let handle = move |parts, bytes: ::bytes::Bytes| async move {
            let asked =
                Asked { parts, body: String::from_utf8_lossy(&bytes).into_owned(), bytes: bytes.into() };
            tokio::task::spawn_blocking(move || answer(&asked)).await.unwrap()
        };
        let routes = axum::Router::new().fallback(handle).into_make_service();
        let server = http::runtime().unwrap().spawn(async move {
            if scheme == "http" {
                return axum_server::bind(address).serve(routes).await;
            }
            let Identity { certificate, key } =
                WEB_CA.issue(vec!["127.0.0.1".into()], Duration::from_secs(3600)).unwrap();
            axum_server::bind_rustls(address, RustlsConfig::from_pem(certificate.into(), key.into()).await?)
                .serve(routes)
                .await
        });
        eventually("a stand-in to listen", || std::net::TcpStream::connect(address).is_ok());
        Self { address, url: format!("{scheme}://{address}"), server }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.abort();
    }
}
