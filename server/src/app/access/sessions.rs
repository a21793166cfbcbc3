//! The web page's sessions. A cookie holds only a random text, and all else is in Postgres.

use countersign_store::{Session, SessionBasis};
use jiff::Timestamp;

use super::principal::Proof;
use super::{Principal, Right};
use crate::app::{App, Error, Result};
use crate::fleet::Snapshot;
use crate::token;

/// This goes into the cookie.
pub struct NewSession(pub String);

impl App {
    /// It lasts no longer than the token that it was opened with. A nonce opens only one.
    pub async fn open_session(&self, principal: &Principal, nonce: Option<&str>) -> Result<NewSession> {
        principal.require(Right::View)?;
        let longest = Timestamp::now().checked_add(self.session_lifetime).map_err(Error::internal)?;
        let basis = match &principal.proof {
            Proof::Token(hash) => SessionBasis::Token(*hash),
            Proof::IdToken { provider, claims } => SessionBasis::IdToken {
                provider: provider.clone(),
                claims: serde_json::to_string(claims).map_err(Error::internal)?,
            },
        };
        let secret = token::random_text();
        let expires = principal.expires.map_or(longest, |expires| expires.min(longest));
        if !self.store.add_session(&Session { hash: token::hash(&secret), basis, expires }, nonce).await? {
            return Err(Error::SignInFailed("its answer has been used before".to_owned()));
        }
        tracing::info!(author = principal.name, "signed in to the web page");
        Ok(NewSession(secret))
    }

    /// None if there is no such session, or it has ended.
    pub async fn session_principal(&self, secret: &str) -> Result<Option<Principal>> {
        let Some(session) = self.store.sessions(Some(token::hash(secret))).await?.pop() else {
            return Ok(None);
        };
        self.principal_or_end(&session).await
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        Ok(self.store.end_session(token::hash(secret)).await?)
    }

    /// A session whose grant is withdrawn must not come back with the grant.
    pub async fn end_withdrawn_sessions(&self) -> Result<()> {
        for session in self.store.sessions(None).await? {
            self.principal_or_end(&session).await?;
        }
        Ok(())
    }

    async fn principal_or_end(&self, session: &Session) -> Result<Option<Principal>> {
        if let Some(principal) = principal_of(session, &self.fleet.now()) {
            return Ok(Some(principal));
        }
        // Another replica may have opened it, by a token or a grant that this one has yet to hear of.
        self.fleet.catch_up().await;
        let principal = principal_of(session, &self.fleet.now());
        if principal.is_none() {
            self.store.end_session(session.hash).await?;
        }
        Ok(principal)
    }
}

fn principal_of(session: &Session, snapshot: &Snapshot) -> Option<Principal> {
    let principal = match &session.basis {
        SessionBasis::Token(hash) => Principal::of_token(snapshot.token(*hash)?),
        SessionBasis::IdToken { provider, claims } => {
            let claims = serde_json::from_str(claims).ok()?;
            Principal::of_claims(snapshot.identity_provider(provider)?, claims, session.expires).ok()?
        }
    };
    principal.require(Right::View).is_ok().then_some(principal)
}
