//! Keeps tokens and sessions from crossing a network in clear, and says at which address a browser is.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use countersign_policy::is_loopback;
use ipnet::IpNet;
use maud::html;
use url::Url;

use super::layout;

/// How people reach the page through one port.
#[derive(Clone)]
pub struct Entrance {
    pub has_tls: bool,
    /// This is where people open the page, if the operator has said. Its path ends with a slash.
    pub url: Option<Url>,
    /// These end TLS in front of the port.
    pub proxies: Vec<IpNet>,
}

/// This is in each request that may be answered.
#[derive(Clone)]
pub(super) struct Origin {
    /// Providers send browsers back to this.
    pub home: Url,
    /// Whether the browser speaks HTTPS.
    pub is_secure: bool,
}

pub(super) async fn require_confidential(
    State(entrance): State<Entrance>,
    mut request: Request,
    next: Next,
) -> Response {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_canonical());
    let Some(origin) = entrance.origin(peer, request.headers()) else { return entrance.refusal() };
    request.extensions_mut().insert(origin);
    next.run(request).await
}

impl Entrance {
    fn origin(&self, peer: Option<IpAddr>, headers: &HeaderMap) -> Option<Origin> {
        let is_secure = self.has_tls || self.is_forwarded_from_tls(peer?, headers)?;
        let by_host = || {
            let host = headers.get(header::HOST)?.to_str().ok()?;
            Url::parse(&format!("{}://{host}/", if is_secure { "https" } else { "http" })).ok()
        };
        Some(Origin { home: self.url.clone().or_else(by_host)?, is_secure })
    }

    /// None if the request has come over a network in clear.
    fn is_forwarded_from_tls(&self, peer: IpAddr, headers: &HeaderMap) -> Option<bool> {
        let is_proxy = self.proxies.iter().any(|proxy| proxy.contains(&peer));
        // A container engine's published port is such a proxy.
        let is_published_on_loopback = is_proxy && self.url.as_ref().is_some_and(is_loopback);
        let mut schemes = headers.get_all("x-forwarded-proto").iter().peekable();
        if schemes.peek().is_none() {
            return (peer.is_loopback() || is_published_on_loopback).then_some(false);
        }
        let is_https = |value: &header::HeaderValue| {
            value.to_str().is_ok_and(|list| list.split(',').all(|scheme| scheme.trim() == "https"))
        };
        ((is_proxy || peer.is_loopback()) && schemes.all(is_https)).then_some(true)
    }

    /// It has no form, so that nobody sends a token.
    fn refusal(&self) -> Response {
        let body = html! {
            main {
                h1 { "This page needs HTTPS" }
                @if let Some(url) = &self.url { p { "Open it at " a href=(url) { (url) } "." } }
                p.muted {
                    "For the operator: serve it with " code { "--web-listen" } ", or name your TLS proxy with "
                    code { "--web-proxy" } " and have it set " code { "X-Forwarded-Proto" } "."
                }
            }
        };
        (StatusCode::FORBIDDEN, layout::document("HTTPS needed", &body)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_a_named_proxy_with_tls_are_answered() {
        let entrance = |url: &str| Entrance {
            has_tls: false,
            url: url.parse().ok(),
            proxies: vec!["10.1.0.0/16".parse().unwrap()],
        };
        for (url, peer, scheme, is_secure) in [
            ("", "127.0.0.1", "", Some(false)),
            ("", "127.0.0.6", "http", None),
            ("", "10.1.2.3", "https", Some(true)),
            ("", "10.1.2.3", "", None),
            ("", "10.1.2.3", "http, https", None),
            ("", "10.2.0.1", "https", None),
            ("https://countersign.test/", "10.1.2.3", "", None),
            ("http://127.0.0.1:7080/", "10.1.2.3", "", Some(false)),
            ("http://127.0.0.1:7080/", "10.2.0.1", "", None),
        ] {
            let mut headers = HeaderMap::from_iter([(header::HOST, "countersign.test".parse().unwrap())]);
            if !scheme.is_empty() {
                headers.insert("x-forwarded-proto", scheme.parse().unwrap());
            }
            let origin = entrance(url).origin(peer.parse().ok(), &headers);
            assert_eq!(origin.map(|origin| origin.is_secure), is_secure, "{url} {peer} {scheme}");
        }
    }
}
