//! Who may see the page: whoever has a session's cookie, or sends a token as a header.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse as _, Redirect, Response};
use cookie::{Cookie, SameSite};

use super::transport::Origin;
use super::{errors, sign_in};
use crate::app::access::{NewSession, Principal, Right};
use crate::app::{App, Result};

const SESSION: &str = "countersign_session";

/// Puts the principal into the request, or else answers with the form for signing in.
pub(super) async fn require(
    State(app): State<Arc<App>>,
    Extension(origin): Extension<Origin>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some(principal) = principal(&app, &origin, request.headers()).await? else {
        // A form cannot be sent again by a redirect.
        let wanted = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
        let wanted = wanted.map_or("", |wanted| wanted.as_str());
        return Ok(sign_in::form(&app, &origin, wanted.trim_start_matches('/'), None));
    };
    request.extensions_mut().insert(Arc::new(principal));
    Ok(next.run(request).await)
}

pub(super) async fn refuse_foreign_forms(
    Extension(origin): Extension<Origin>,
    request: Request,
    next: Next,
) -> Response {
    if request.method() == Method::POST && !is_from_our_page(request.headers(), &origin) {
        return errors::page(
            StatusCode::FORBIDDEN,
            "Not allowed",
            "This form was sent from another site.",
            "",
        );
    }
    next.run(request).await
}

/// A browser says when another site has made it send a form. An older one at least names that site.
fn is_from_our_page(headers: &HeaderMap, origin: &Origin) -> bool {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    if let Some(sender) = header("sec-fetch-site") {
        return matches!(sender, "same-origin" | "none");
    }
    let Some(sender) = header("origin") else { return true };
    let names_this_host = sender.split_once("://").is_some_and(|(_, host)| Some(host) == header("host"));
    names_this_host || sender == origin.home.origin().ascii_serialization()
}

pub(super) async fn sign_out(
    State(app): State<Arc<App>>,
    Extension(origin): Extension<Origin>,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(secret) = origin.read_cookie(&headers, SESSION) {
        app.end_session(&secret).await?;
    }
    Ok(go_on_with("", [origin.removal_of(SESSION)]))
}

pub(super) fn cookie(origin: &Origin, NewSession(secret): NewSession) -> Cookie<'static> {
    origin.cookie(SESSION, secret)
}

/// Sends the browser to one of our pages. Whatever `next` is, it stays on this site.
pub(super) fn go_on_with(next: &str, cookies: impl IntoIterator<Item = Cookie<'static>>) -> Response {
    let next = if next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "" };
    let cookies = cookies.into_iter().map(|cookie| (header::SET_COOKIE, cookie.to_string()));
    (AppendHeaders(cookies), Redirect::to(&format!("./{next}"))).into_response()
}

async fn principal(app: &App, origin: &Origin, headers: &HeaderMap) -> Result<Option<Principal>> {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if let Some(bearer) = authorization.and_then(|value| value.strip_prefix("Bearer "))
        && let Ok(principal) = app.authenticate(bearer).await
    {
        return Ok(principal.require(Right::View).is_ok().then_some(principal));
    }
    match origin.read_cookie(headers, SESSION) {
        Some(secret) => app.session_principal(&secret).await,
        None => Ok(None),
    }
}

impl Origin {
    pub(super) fn cookie(&self, name: &str, value: String) -> Cookie<'static> {
        let cookie = Cookie::build((self.cookie_name(name), value));
        cookie.path("/").http_only(true).secure(self.is_secure).same_site(SameSite::Lax).build()
    }

    pub(super) fn removal_of(&self, name: &str) -> Cookie<'static> {
        let mut cookie = self.cookie(name, String::new());
        cookie.make_removal();
        cookie
    }

    pub(super) fn read_cookie(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let name = self.cookie_name(name);
        let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
        let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// With this prefix, no other host of the domain can set it.
    fn cookie_name(&self, name: &str) -> String {
        if self.is_secure { format!("__Host-{name}") } else { name.to_owned() }
    }
}
