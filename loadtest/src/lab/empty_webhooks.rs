//! A mutating and a validating webhook that decide nothing, on the shim's HTTP and TLS libraries.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use axum::routing::post;
use axum::{Json, Router};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_support::pki::Identity;
use countersign_testbed::free_address;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::{self, Runtime};

use super::site::{self, Site};
use crate::load::block_on;

pub const NAME: &str = "empty.example.com";
const CONSTANT_PATCH: &str =
    r#"[{"op":"add","path":"/metadata/annotations","value":{"example.com/seen":"true"}}]"#;

pub struct EmptyWebhooks {
    address: SocketAddr,
    pub ca: String,
    /// They have two threads of their own, as the shim does.
    _runtime: Runtime,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

impl EmptyWebhooks {
    pub fn start() -> anyhow::Result<Self> {
        let ca = Identity::new_ca("Empty webhooks")?;
        let address = free_address()?;
        let Identity { certificate, key } =
            ca.issue(vec![address.ip().to_string()], Duration::from_secs(24 * 3600))?;
        let answer = |patch: Option<String>| {
            post(async move |body: Bytes| {
                let uid = serde_json::from_slice::<Review>(&body)
                    .map(|review| review.request.uid)
                    .unwrap_or_default();
                let response = json!({"uid": uid, "allowed": true, "patchType": patch.as_ref().map(|_| "JSONPatch"), "patch": patch});
                Json(
                    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
                )
            })
        };
        let routes = Router::new()
            .route("/mutating", answer(Some(BASE64_STANDARD.encode(CONSTANT_PATCH))))
            .route("/validating", answer(None));
        let runtime = runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let tls = runtime.block_on(RustlsConfig::from_pem(certificate.into(), key.into()))?;
        let server = axum_server::bind_rustls(address, tls).map(|tls| tls.acceptor(NoDelayAcceptor));
        runtime.spawn(server.serve(routes.into_make_service()));
        Ok(Self { address, ca: ca.certificate, _runtime: runtime })
    }

    /// `kind` is mutating or validating.
    pub fn url(&self, kind: &str) -> String {
        format!("https://{}/{kind}", self.address)
    }

    /// Has the API server call them for the Pods of one namespace.
    pub fn register(&self, site: &Site, namespace: &str) -> anyhow::Result<()> {
        for kind in ["mutating", "validating"] {
            let configuration = json!({"metadata": {"name": "empty"}, "webhooks": [{
                "name": NAME, "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "clientConfig": {"url": self.url(kind), "caBundle": BASE64_STANDARD.encode(&self.ca)},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            }]});
            let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
            block_on(site::answer(site.cluster.request(Method::POST, &path).json(&configuration)))?;
        }
        Ok(())
    }
}
