//! Stands in front of the real registry to count, delay and fail requests, and to add what it
//! lacks: the referrers API and logins.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse as _, Response};
use axum::serve::ListenerExt as _;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING, WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use crate::registry::{INDEX, MANIFEST};
use crate::{Image, free_address};

const TOKEN: &str = "testbed-token";

type Override = Arc<dyn Fn(&Seen) -> Option<Response> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Behaviour {
    pub delay: Duration,
    /// Answer everything with this status.
    pub fail: Option<u16>,
    /// Serve the referrers API, and hide the fallback tags, as a newer registry would.
    pub referrers_api: bool,
    /// Require this `USER:PASSWORD`.
    pub login: Option<String>,
    /// Take the login at a token URL, and tokens everywhere else.
    pub bearer: bool,
    /// Answers in the registry's place whenever it returns something.
    pub intercept: Option<Override>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    /// With the query.
    pub path: String,
    pub authorization: Option<String>,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    server: tokio::task::JoinHandle<()>,
}

struct Shared {
    address: SocketAddr,
    upstream: SocketAddr,
    client: reqwest::Client,
    behaviour: Mutex<Behaviour>,
    seen: Mutex<Vec<Seen>>,
}

impl Proxy {
    pub fn start(upstream: SocketAddr) -> anyhow::Result<Self> {
        let (runtime, address) = (crate::http::runtime()?, free_address()?);
        let client = crate::http::client(None)?;
        let shared = Arc::new(Shared {
            address,
            upstream,
            client,
            behaviour: Mutex::default(),
            seen: Mutex::default(),
        });
        let routes = Router::new().fallback(handle).with_state(Arc::clone(&shared));
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind(address))?
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = runtime.spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok(Self { address, shared, server })
    }

    /// The image as reached through this proxy.
    pub fn front(&self, image: Image) -> Image {
        Image { host: self.address, ..image }
    }

    pub fn behave(&self, behaviour: Behaviour) {
        *lock(&self.shared.behaviour) = behaviour;
    }

    pub fn intercept(&self, answer: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) {
        lock(&self.shared.behaviour).intercept = Some(Arc::new(answer));
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Seen> {
        std::mem::take(&mut lock(&self.shared.seen))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn handle(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let path = request.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let seen = Seen { method: request.method.clone(), path, authorization: header(AUTHORIZATION) };
    lock(&shared.seen).push(seen.clone());
    let behaviour = lock(&shared.behaviour).clone();
    if !behaviour.delay.is_zero() {
        tokio::time::sleep(behaviour.delay).await;
    }
    if let Some(status) = behaviour.fail.and_then(|status| StatusCode::from_u16(status).ok()) {
        return (status, [(RETRY_AFTER, "1")]).into_response();
    }
    let intercepted = || behaviour.intercept.as_ref().and_then(|intercept| intercept(&seen));
    if let Some(response) = shared.demand_login(&behaviour, &seen).or_else(intercepted) {
        return response;
    }
    let is_fallback_tag =
        seen.path.rsplit('/').next().is_some_and(|tag| tag.starts_with("sha256-") && !tag.contains('.'));
    let result = match seen.path.split_once("/referrers/") {
        Some((repository, digest)) if behaviour.referrers_api => shared.referrers(repository, digest).await,
        _ if behaviour.referrers_api && is_fallback_tag => Ok(StatusCode::NOT_FOUND.into_response()),
        _ => shared.forward(&seen, &request.headers, body).await,
    };
    result.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
}

impl Shared {
    fn demand_login(&self, behaviour: &Behaviour, seen: &Seen) -> Option<Response> {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(behaviour.login.as_ref()?));
        let presents = |wanted: &str| seen.authorization.as_deref() == Some(wanted);
        let challenge = match behaviour.bearer {
            false if presents(&basic) => return None,
            false => "Basic realm=\"testbed\"".to_owned(),
            true if seen.path.starts_with("/token") && presents(&basic) => {
                return Some(Json(json!({"token": TOKEN, "expires_in": 300})).into_response());
            }
            true if presents(&format!("Bearer {TOKEN}")) => return None,
            true => format!("Bearer realm=\"http://{}/token\",service=\"testbed\"", self.address),
        };
        Some((StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)]).into_response())
    }

    async fn forward(&self, seen: &Seen, headers: &HeaderMap, body: Bytes) -> reqwest::Result<Response> {
        let request =
            self.client.request(seen.method.clone(), format!("http://{}{}", self.upstream, seen.path));
        let kept = headers.iter().filter(|(name, _)| [ACCEPT, CONTENT_TYPE, HOST].contains(name));
        let response = kept
            .fold(request, |request, (name, value)| request.header(name, value))
            .body(body)
            .send()
            .await?;
        let (status, mut headers) = (response.status(), response.headers().clone());
        headers.remove(TRANSFER_ENCODING);
        Ok((status, headers, response.bytes().await?).into_response())
    }

    /// Lists what the fallback tag lists, with the `artifactType` that each manifest really has.
    async fn referrers(&self, repository: &str, digest: &str) -> reqwest::Result<Response> {
        let manifest = async |name: &str| {
            let request = self.client.get(format!("http://{}{repository}/manifests/{name}", self.upstream));
            request.header(ACCEPT, format!("{MANIFEST}, {INDEX}")).send().await?.json::<Value>().await
        };
        let mut listed = Vec::new();
        let index = manifest(&digest.replace(':', "-")).await?;
        for entry in index.get("manifests").and_then(Value::as_array).into_iter().flatten() {
            let referrer = manifest(entry.get("digest").and_then(Value::as_str).unwrap_or_default()).await?;
            listed.push(json!({
                "mediaType": MANIFEST, "digest": entry.get("digest"), "size": entry.get("size"),
                "artifactType": referrer.get("artifactType"), "annotations": referrer.get("annotations"),
            }));
        }
        let body = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed});
        Ok(([(CONTENT_TYPE, INDEX)], body.to_string()).into_response())
    }
}
