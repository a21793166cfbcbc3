//! Makes, rotates and withdraws tokens.

use std::time::Duration;

use countersign_policy::check_name;
use countersign_store::{AuditedChange, Author, Role, Token};
use jiff::Timestamp;

use super::{App, Error, Result};
use crate::token;

/// What a config or a join file holds.
pub struct Access {
    pub address: String,
    pub ca: String,
    pub token: String,
}

/// How a new token takes over from the others of its name.
pub struct Rotation {
    /// The other tokens last this much longer.
    pub overlap: Duration,
    /// With no lifetime, the new token never ends.
    pub lifetime: Option<Duration>,
}

/// How long a new token lasts, and the others of its name. None is for ever.
pub(super) struct Validity {
    pub lifetime: Option<Duration>,
    pub overlap: Option<Duration>,
}

pub struct ListedToken {
    pub name: String,
    pub role: Role,
    pub expires: Option<Timestamp>,
}

impl App {
    pub async fn add_token(
        &self,
        author: &Author,
        name: String,
        role: &str,
        lifetime: Option<Duration>,
    ) -> Result<Access> {
        check_name(&name).map_err(|rule| Error::invalid(&name, rule))?;
        let role =
            Role::named(role).ok_or_else(|| Error::invalid(role, "a role is admin, viewer or enrol"))?;
        if self.role_of(&name).await.is_ok() {
            return Err(Error::TokenExists(name));
        }
        self.issue(author, "token add", name, role, Validity { lifetime, overlap: None }).await
    }

    /// `replaced` is the token in the file that the new one will be written to.
    pub async fn rotate_token(
        &self,
        author: &Author,
        name: String,
        replaced: &str,
        rotation: Rotation,
    ) -> Result<Access> {
        let role = self.role_of(&name).await?;
        if let Some(other) = self.fleet.now().token(token::hash(replaced))
            && other.name != name
        {
            return Err(Error::FileHoldsOtherToken(other.name.clone()));
        }
        if role.cluster().is_some() {
            return Err(Error::input("use `countersign cluster rotate` for a cluster's token"));
        }
        self.issue(
            author,
            "token rotate",
            name,
            role,
            Validity { lifetime: rotation.lifetime, overlap: Some(rotation.overlap) },
        )
        .await
    }

    pub async fn revoke_token(&self, author: &Author, name: &str) -> Result<()> {
        self.role_of(name).await?;
        let leaves_an_admin =
            self.fleet.now().live_tokens().any(|token| token.role == Role::Admin && token.name != name);
        if !leaves_an_admin {
            return Err(Error::LastAdminToken(name.to_owned()));
        }
        self.store.revoke_tokens(name, author).await?;
        tracing::info!(author = author.name, "revoked the token {name}");
        self.fleet.catch_up().await;
        Ok(())
    }

    /// Lists the tokens that still work, in order of name.
    pub fn list_tokens(&self) -> Vec<ListedToken> {
        let listed = |token: &Token| ListedToken {
            name: token.name.clone(),
            role: token.role,
            expires: token.expires,
        };
        let mut tokens: Vec<_> = self.fleet.now().live_tokens().map(listed).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// `action` is the command, for the audit trail.
    pub(super) async fn issue(
        &self,
        author: &Author,
        action: &str,
        name: String,
        role: Role,
        Validity { lifetime, overlap }: Validity,
    ) -> Result<Access> {
        let expires = lifetime.map(expiry).transpose()?;
        let secret = token::generate();
        let token = Token { hash: token::hash(&secret), name, role, expires };
        let subject = &format!("{} ({})", token.name, role.as_str());
        self.store.add_token(&token, overlap, AuditedChange { author, action, subject }).await?;
        tracing::info!(author = author.name, role = role.as_str(), "made a token named {}", token.name);
        self.fleet.catch_up().await;
        Ok(self.access(secret))
    }

    pub(super) fn access(&self, token: String) -> Access {
        Access { address: self.address.clone(), ca: self.ca.borrow().clone(), token }
    }

    async fn role_of(&self, name: &str) -> Result<Role> {
        self.fleet.catch_up().await;
        let role = self.fleet.now().live_tokens().find(|token| token.name == name).map(|token| token.role);
        role.ok_or_else(|| Error::NoToken(name.to_owned()))
    }
}

fn expiry(lifetime: Duration) -> Result<Timestamp> {
    if lifetime.is_zero() {
        return Err(Error::input("that token would never work; give a longer --expires"));
    }
    Timestamp::now().checked_add(lifetime).map_err(|_| Error::input("the lifetime is too long"))
}
