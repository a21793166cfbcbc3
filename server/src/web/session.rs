//! Who may see the page: whoever has an admin's or a viewer's token, in a header or a cookie.

use axum::Form;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Redirect, Response};
use cookie::{Cookie, SameSite};
use countersign_store::Role;
use maud::html;
use serde::Deserialize;

use super::{Site, layout};
use crate::token;

const COOKIE: &str = "countersign_token";

#[derive(Deserialize)]
pub(super) struct Login {
    token: String,
}

pub(super) async fn require(State(site): State<Site>, request: Request, next: Next) -> Response {
    if tokens(request.headers()).any(|token| site.admits(&token)) {
        next.run(request).await
    } else {
        form(None)
    }
}

fn tokens(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let in_header = values(header::AUTHORIZATION).filter_map(|value| value.strip_prefix("Bearer "));
    let cookies = values(header::COOKIE).flat_map(Cookie::split_parse).flatten();
    let in_cookie = cookies.filter(|cookie| cookie.name() == COOKIE).map(|cookie| cookie.value().to_owned());
    in_header.map(str::to_owned).chain(in_cookie)
}

pub(super) async fn log_in(
    State(site): State<Site>,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Response {
    let token = login.token.trim();
    if !site.admits(token) {
        return form(Some("That token cannot read this fleet."));
    }
    let mut cookie = session_cookie(token);
    cookie.set_secure(headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https"));
    go_home_with(&cookie)
}

pub(super) async fn log_out() -> Response {
    let mut cookie = session_cookie("");
    cookie.make_removal();
    go_home_with(&cookie)
}

fn session_cookie(token: &str) -> Cookie<'_> {
    Cookie::build((COOKIE, token)).http_only(true).same_site(SameSite::Lax).build()
}

fn go_home_with(cookie: &Cookie<'_>) -> Response {
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(".")).into_response()
}

impl Site {
    fn admits(&self, token: &str) -> bool {
        self.fleet
            .now()
            .token(token::hash(token))
            .is_some_and(|token| matches!(token.role, Role::Admin | Role::Viewer))
    }
}

fn form(problem: Option<&str>) -> Response {
    let body = html! {
        form.login method="post" action="login" {
            h1 { "Countersign" }
            label for="token" { "Token" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            @if let Some(problem) = problem { p.failing role="alert" { (problem) } }
            button { "Sign in" }
            p.muted { "Get one with " code { "countersign token add NAME --role viewer --out FILE" } "." }
        }
    };
    (StatusCode::UNAUTHORIZED, layout::document("Sign in", &body)).into_response()
}
