//! Signs a person in at their provider: by the code flow for the web page, and the device flow for `login`.

use std::sync::Arc;

use countersign_policy::IdentityProvider;
use countersign_trust::oidc::{CodeRequest, DeviceCode, FlowError, Issuer, TokenGrant, Unverified};
use countersign_workload::text::one_line;
use futures::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use super::authenticate::{refused, unavailable};
use super::{NewSession, Principal};
use crate::app::{App, Error, Result};
use crate::token::random_text;

/// A code flow that has begun. Only the browser that began it has this.
#[derive(Serialize, Deserialize)]
pub struct CodeFlow {
    provider: String,
    state: String,
    nonce: String,
    verifier: String,
}

pub struct DeviceLogin {
    pub provider: String,
    pub code: DeviceCode,
}

pub enum LoginAnswer {
    Pending { must_slow_down: bool },
    Granted { id_token: String, refresh_token: Option<String>, expires: Timestamp },
}

impl App {
    /// Names the providers that the page offers. One that has never answered may be for people too.
    pub fn providers_for_people(&self) -> Vec<String> {
        let snapshot = self.fleet.now();
        let is_for_people = |provider: &&Arc<IdentityProvider>| {
            let published = self.issuers.of(provider).ok().and_then(|issuer| issuer.at_hand());
            published.is_none_or(|published| published.has_code_flow())
        };
        let providers = snapshot.policies.identity_providers().iter().filter(is_for_people);
        providers.map(|provider| provider.name.clone()).collect()
    }

    /// Also returns where to send the browser.
    pub async fn begin_code_flow(&self, provider: &str, redirect_uri: &str) -> Result<(CodeFlow, Url)> {
        let (provider, issuer) = self.provider_named(provider)?;
        let flow = CodeFlow {
            provider: provider.name.clone(),
            state: random_text(),
            nonce: random_text(),
            verifier: random_text(),
        };
        let request =
            CodeRequest { redirect_uri, state: &flow.state, nonce: &flow.nonce, verifier: &flow.verifier };
        let url =
            issuer.authorization_url(&provider, &request).await.map_err(|error| failed(&provider, error))?;
        Ok((flow, url))
    }

    /// `named_issuer` is the one that the answer says it is from, if it does.
    pub async fn finish_code_flow(
        &self,
        flow: &CodeFlow,
        [state, code]: [&str; 2],
        named_issuer: Option<&str>,
        redirect_uri: &str,
    ) -> Result<NewSession> {
        let (provider, issuer) = self.provider_to_call(&flow.provider)?;
        let not_ours =
            || Error::SignInFailed("the answer is not to the sign-in that this browser began".to_owned());
        if state != flow.state || named_issuer.is_some_and(|named| named != provider.issuer) {
            return Err(not_ours());
        }
        let grant = TokenGrant::Code { code, redirect_uri, verifier: &flow.verifier };
        let tokens = issuer.tokens(&provider, grant).await.map_err(|error| failed(&provider, error))?;
        let token =
            self.verify_id_token(&provider, &Unverified::read(&tokens.id_token).map_err(refused)?).await?;
        if !token.claims.get("nonce").is_some_and(|nonce| *nonce == flow.nonce) {
            return Err(not_ours());
        }
        let principal = Principal::of_claims(&provider, token.claims, token.expires)?;
        self.open_session(&principal, Some(&flow.nonce)).await
    }

    /// With no `provider`, it takes the only one that offers the device flow.
    pub async fn begin_login(&self, provider: Option<String>) -> Result<DeviceLogin> {
        let name = match provider {
            Some(name) => name,
            None => self.only_provider_for_devices().await?,
        };
        let (provider, issuer) = self.provider_to_call(&name)?;
        let code = issuer.device_code(&provider).await.map_err(|error| failed(&provider, error))?;
        Ok(DeviceLogin { provider: name, code })
    }

    /// A token that no grant lets in is not handed out.
    pub async fn get_id_token(&self, provider: &str, grant: TokenGrant<'_>) -> Result<LoginAnswer> {
        let (provider, issuer) = self.provider_to_call(provider)?;
        let tokens = match issuer.tokens(&provider, grant).await {
            Err(FlowError::Pending) => return Ok(LoginAnswer::Pending { must_slow_down: false }),
            Err(FlowError::SlowDown) => return Ok(LoginAnswer::Pending { must_slow_down: true }),
            answer => answer.map_err(|error| failed(&provider, error))?,
        };
        let token =
            self.verify_id_token(&provider, &Unverified::read(&tokens.id_token).map_err(refused)?).await?;
        Principal::of_claims(&provider, token.claims, token.expires)?;
        Ok(LoginAnswer::Granted {
            id_token: tokens.id_token,
            refresh_token: tokens.refresh_token,
            expires: token.expires,
        })
    }

    pub async fn end_login(&self, provider: &str, refresh_token: &str) -> Result<()> {
        let (provider, issuer) = self.provider_to_call(provider)?;
        match issuer.revoke(&provider, refresh_token).await {
            Err(FlowError::NotOffered) => Ok(()),
            answer => answer.map_err(|error| failed(&provider, error)),
        }
    }

    async fn only_provider_for_devices(&self) -> Result<String> {
        let providers = self.fleet.now().policies.identity_providers().to_vec();
        if let [only] = providers.as_slice() {
            return Ok(only.name.clone());
        }
        let offers = async |provider: Arc<IdentityProvider>| {
            let published = self.issuers.of(&provider).ok()?.published().await.ok()?;
            published.has_device_flow().then(|| provider.name.clone())
        };
        let names: Vec<String> =
            join_all(providers.into_iter().map(offers)).await.into_iter().flatten().collect();
        match names.as_slice() {
            [only] => Ok(only.clone()),
            [] => {
                Err(Error::SignInFailed("no IdentityProvider that answers offers the device flow".to_owned()))
            }
            _ => Err(Error::input(format!("give --provider, as one of: {}", names.join(", ")))),
        }
    }

    fn provider_to_call(&self, name: &str) -> Result<(Arc<IdentityProvider>, Arc<Issuer>)> {
        let found = self.provider_named(name)?;
        if self.issuers.may_call_for_sign_in() { Ok(found) } else { Err(Error::TooManySignIns) }
    }

    fn provider_named(&self, name: &str) -> Result<(Arc<IdentityProvider>, Arc<Issuer>)> {
        let provider = self.fleet.now().identity_provider(name).cloned();
        let provider = provider.ok_or_else(|| Error::NoProvider(crate::wire::storable(name)))?;
        let issuer = self.issuers.of(&provider).map_err(Error::internal)?;
        Ok((provider, issuer))
    }
}

fn failed(provider: &IdentityProvider, error: FlowError) -> Error {
    match error {
        FlowError::Unavailable(cause) => unavailable(provider, &cause),
        error => Error::SignInFailed(one_line(&format!("as for {}, {error}", provider.name))),
    }
}
