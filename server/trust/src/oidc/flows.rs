//! The code flow with PKCE, the device flow, and the renewal and withdrawal of a refresh token.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_policy::{Hidden, IdentityProvider};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded};

use super::{Issuer, Metadata};
use crate::http;

const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// These are asked for where the issuer offers them.
const USUAL_SCOPES: [&str; 3] = ["profile", "email", "groups"];

/// What ties a code to the browser that asked for it.
pub struct CodeRequest<'a> {
    pub redirect_uri: &'a str,
    pub state: &'a str,
    pub nonce: &'a str,
    pub verifier: &'a str,
}

pub enum TokenGrant<'a> {
    Code { code: &'a str, redirect_uri: &'a str, verifier: &'a str },
    DeviceCode(&'a str),
    RefreshToken(&'a str),
}

#[derive(Deserialize)]
pub struct DeviceCode {
    pub device_code: String,
    pub user_code: String,
    /// Google calls it a URL.
    #[serde(alias = "verification_url")]
    pub verification_uri: String,
    pub verification_uri_complete: Option<String>,
    pub expires_in: u32,
    pub interval: Option<u32>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub id_token: String,
    pub refresh_token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FlowError {
    #[error("the person has not answered yet")]
    Pending,
    #[error("it asks to be called less often")]
    SlowDown,
    /// With OAuth's code for the error, and any description.
    #[error("it says {0:.300}")]
    Refused(String),
    #[error("it does not offer this way to sign in")]
    NotOffered,
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Deserialize)]
struct ErrorAnswer {
    error: String,
    error_description: Option<String>,
}

impl Issuer {
    /// Returns where to send a browser.
    pub async fn authorization_url(
        &self,
        provider: &IdentityProvider,
        request: &CodeRequest<'_>,
    ) -> Result<Url, FlowError> {
        let metadata = &self.published().await.map_err(FlowError::Unavailable)?.metadata;
        let url = metadata.authorization_endpoint.as_deref().and_then(|endpoint| Url::parse(endpoint).ok());
        let mut url = url.ok_or(FlowError::NotOffered)?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, request.verifier.as_bytes()));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &provider.audience),
            ("redirect_uri", request.redirect_uri),
            ("scope", &scope(provider, metadata, &[])),
            ("state", request.state),
            ("nonce", request.nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    pub async fn device_code(&self, provider: &IdentityProvider) -> Result<DeviceCode, FlowError> {
        let metadata = &self.published().await.map_err(FlowError::Unavailable)?.metadata;
        let scope = scope(provider, metadata, &["offline_access"]);
        let endpoint = metadata.device_authorization_endpoint.as_deref();
        parse(&self.post(provider, metadata, endpoint, vec![("scope", &scope)]).await?)
    }

    pub async fn tokens(
        &self,
        provider: &IdentityProvider,
        grant: TokenGrant<'_>,
    ) -> Result<Tokens, FlowError> {
        let metadata = &self.published().await.map_err(FlowError::Unavailable)?.metadata;
        let form = match grant {
            TokenGrant::Code { code, redirect_uri, verifier } => vec![
                ("grant_type", "authorization_code"),
                ("code", code),
                ("redirect_uri", redirect_uri),
                ("code_verifier", verifier),
            ],
            TokenGrant::DeviceCode(code) => {
                vec![("grant_type", "urn:ietf:params:oauth:grant-type:device_code"), ("device_code", code)]
            }
            TokenGrant::RefreshToken(token) => {
                vec![("grant_type", "refresh_token"), ("refresh_token", token)]
            }
        };
        parse(&self.post(provider, metadata, metadata.token_endpoint.as_deref(), form).await?)
    }

    pub async fn revoke(&self, provider: &IdentityProvider, refresh_token: &str) -> Result<(), FlowError> {
        let metadata = &self.published().await.map_err(FlowError::Unavailable)?.metadata;
        let form = vec![("token", refresh_token), ("token_type_hint", "refresh_token")];
        self.post(provider, metadata, metadata.revocation_endpoint.as_deref(), form).await.map(drop)
    }

    /// Sends a form as the provider's client, and returns the body of a success.
    async fn post<'a>(
        &self,
        provider: &'a IdentityProvider,
        metadata: &Metadata,
        endpoint: Option<&str>,
        mut form: Vec<(&str, &'a str)>,
    ) -> Result<Vec<u8>, FlowError> {
        let mut request = self.http.post(endpoint.ok_or(FlowError::NotOffered)?);
        // Some providers refuse a client that is named in a header and in the form, and others read a device
        // request's secret only from the form.
        let mut methods = metadata.token_endpoint_auth_methods_supported.iter().flatten();
        let takes_form = methods.any(|name| name == "client_secret_post");
        match &provider.client_secret {
            Some(Hidden(secret)) if takes_form => {
                form.extend([("client_id", provider.audience.as_str()), ("client_secret", secret)]);
            }
            Some(Hidden(secret)) => {
                request = request.basic_auth(form_encoded(&provider.audience), Some(form_encoded(secret)));
            }
            None => form.push(("client_id", &provider.audience)),
        }

        let unavailable = |error| FlowError::Unavailable(format!("{error:#}"));
        let response = http::send(request.form(&form)).await.map_err(unavailable)?;
        let status = response.status();
        let body = http::read_whatever_the_status(response, MAX_ANSWER_BYTES).await.map_err(unavailable)?;
        match serde_json::from_slice::<ErrorAnswer>(&body) {
            Ok(answer) if !status.is_server_error() => Err(answer.into()),
            _ if status.is_success() => Ok(body),
            _ => Err(FlowError::Unavailable(format!("it answered {status}"))),
        }
    }
}

impl From<ErrorAnswer> for FlowError {
    fn from(ErrorAnswer { error, error_description }: ErrorAnswer) -> Self {
        match (error.as_str(), error_description) {
            ("authorization_pending", _) => Self::Pending,
            ("slow_down", _) => Self::SlowDown,
            (_, Some(description)) => Self::Refused(format!("{error}: {description}")),
            (_, None) => Self::Refused(error),
        }
    }
}

/// The parser's message could quote a token, so it is left out.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, FlowError> {
    serde_json::from_slice(body).map_err(|_| FlowError::Unavailable("its answer lacks a field".to_owned()))
}

/// An issuer may refuse a scope that it does not know, and may leave out a claim whose scope was not asked for.
fn scope(provider: &IdentityProvider, metadata: &Metadata, more: &[&str]) -> String {
    let mut scopes = vec!["openid"];
    if provider.scopes.is_empty() {
        let claims = provider.grants.iter().flat_map(|grant| &grant.claims).map(|(name, _)| name.as_str());
        let wanted = USUAL_SCOPES.into_iter().chain(claims).chain(more.iter().copied());
        let is_offered = |name: &&str| match &metadata.scopes_supported {
            Some(offered) => offered.iter().any(|offered| offered == name),
            None => matches!(*name, "profile" | "email"),
        };
        scopes.extend(wanted.filter(is_offered));
    }
    scopes.extend(provider.scopes.iter().map(String::as_str));
    scopes.sort_unstable();
    scopes.dedup();
    scopes.join(" ")
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
