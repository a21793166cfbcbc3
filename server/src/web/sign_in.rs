//! Opens a session: through an identity provider, or with a token.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse as _, Redirect, Response};
use axum::{Extension, Form};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use cookie::time::Duration;
use countersign_workload::text::shorten;
use maud::html;
use serde::{Deserialize, Serialize};

use super::errors::sentence;
use super::transport::Origin;
use super::{layout, links, session};
use crate::app::access::{CodeFlow, NewSession};
use crate::app::{App, Error, Result};

const PENDING: &str = "countersign_sign_in";
const PENDING_TIME: Duration = Duration::minutes(15);
/// A longer one would not fit in a cookie.
const MAX_NEXT_BYTES: usize = 2000;

#[derive(Deserialize)]
pub(super) struct TokenForm {
    token: String,
    #[serde(default)]
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choice {
    provider: String,
    next: String,
}

/// What a provider sends the browser back with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ProviderAnswer {
    state: String,
    code: String,
    iss: Option<String>,
    error: Option<String>,
}

/// A cookie holds this while the browser is at the provider.
#[derive(Serialize, Deserialize)]
struct Pending {
    flow: CodeFlow,
    next: String,
}

pub(super) async fn page(State(app): State<Arc<App>>, Extension(origin): Extension<Origin>) -> Response {
    (StatusCode::OK, form(&app, &origin, "", None)).into_response()
}

pub(super) async fn with_token(
    State(app): State<Arc<App>>,
    Extension(origin): Extension<Origin>,
    Form(TokenForm { token, next }): Form<TokenForm>,
) -> Response {
    let opening = async { app.open_session(&app.authenticate(token.trim()).await?, None).await };
    match opening.await {
        Ok(session) => session::go_on_with(&next, [session::cookie(&origin, session)]),
        Err(Error::UnknownToken | Error::WrongRole(_)) => {
            form(&app, &origin, &next, Some("That token cannot read this fleet."))
        }
        Err(error) => form(&app, &origin, &next, Some(&sentence(&error))),
    }
}

pub(super) async fn begin(
    State(app): State<Arc<App>>,
    Extension(origin): Extension<Origin>,
    Query(Choice { provider, mut next }): Query<Choice>,
) -> Result<Response> {
    if next.len() > MAX_NEXT_BYTES {
        next.clear();
    }
    let (flow, url) = match app.begin_code_flow(&provider, &origin.redirect_uri()).await {
        Ok(begun) => begun,
        Err(error) => return Ok(form(&app, &origin, &next, Some(&sentence(&error)))),
    };
    let pending = serde_json::to_vec(&Pending { flow, next }).map_err(Error::internal)?;
    let mut cookie = origin.cookie(PENDING, BASE64_URL_SAFE_NO_PAD.encode(pending));
    cookie.set_max_age(PENDING_TIME);
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

pub(super) async fn finish(
    State(app): State<Arc<App>>,
    Extension(origin): Extension<Origin>,
    Query(answer): Query<ProviderAnswer>,
    headers: HeaderMap,
) -> Response {
    let read =
        |text: String| serde_json::from_slice::<Pending>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let Some(Pending { flow, next }) = origin.read_cookie(&headers, PENDING).and_then(read) else {
        return form(&app, &origin, "", Some("This browser has no sign-in under way. Begin again."));
    };
    match open_session(&app, &origin, &flow, &answer).await {
        Ok(session) => {
            session::go_on_with(&next, [session::cookie(&origin, session), origin.removal_of(PENDING)])
        }
        Err(error) => form(&app, &origin, &next, Some(&sentence(&error))),
    }
}

/// `next` is the page that was asked for.
pub(super) fn form(app: &App, origin: &Origin, next: &str, problem: Option<&str>) -> Response {
    // The flow must begin at the address that it comes back to, or its cookie would not be there.
    let start = |provider| {
        format!("{}{}", origin.home, links::link("sign-in", &[("provider", provider), ("next", next)]))
    };
    let providers = app.providers_for_people();
    let body = html! {
        form.login method="post" action="login" {
            h1 { "Countersign" }
            @if let Some(problem) = problem { p.failing role="alert" { (problem) } }
            @for provider in &providers { a.provider href=(start(provider)) { "Sign in with " (provider) } }
            label for="token" { @if providers.is_empty() { "Token" } @else { "Or with a token" } }
            input #token name="token" type="password" autocomplete="current-password" required autofocus[providers.is_empty()];
            input name="next" type="hidden" value=(next);
            button { "Sign in" }
            @if providers.is_empty() {
                p.muted { "Get one with " code { "countersign token add NAME --role viewer --out FILE" } "." }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, layout::document("Sign in", &html! { main { (body) } })).into_response()
}

async fn open_session(
    app: &App,
    origin: &Origin,
    flow: &CodeFlow,
    answer: &ProviderAnswer,
) -> Result<NewSession> {
    if let Some(error) = &answer.error {
        return Err(Error::SignInFailed(format!("the provider says {:?}", shorten(error, 60))));
    }
    app.finish_code_flow(flow, [&answer.state, &answer.code], answer.iss.as_deref(), &origin.redirect_uri())
        .await
}

impl Origin {
    fn redirect_uri(&self) -> String {
        format!("{}callback", self.home)
    }
}
