//! Makes, rotates and withdraws tokens.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_policy::{check_name, check_team};
use countersign_store::{AuditedChange, Author, Role, Token};
use jiff::Timestamp;

use super::access::{Caller, Principal, Right};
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

/// Whom a token is for.
pub struct Holder {
    pub name: String,
    pub role: Role,
    pub teams: BTreeSet<String>,
}

impl Holder {
    /// Checks what a user has given.
    pub fn new(name: String, role: &str, teams: Vec<String>) -> Result<Self> {
        check_name(&name).map_err(|rule| Error::invalid(&name, rule))?;
        let role = Role::named(role)
            .ok_or_else(|| Error::invalid(role, "a role is admin, planner, viewer or enrol"))?;
        for team in &teams {
            check_team(team).map_err(|rule| Error::invalid(team, rule))?;
        }
        if role != Role::Viewer && !teams.is_empty() {
            return Err(Error::input(
                "only a viewer can be kept to teams; leave out --team, or use --role viewer",
            ));
        }
        Ok(Self { name, role, teams: BTreeSet::from_iter(teams) })
    }

    pub(super) fn of_cluster(name: String, role: Role) -> Self {
        Self { name, role, teams: BTreeSet::new() }
    }

    /// Names it in the audit trail.
    fn subject(&self) -> String {
        let teams = Vec::from_iter(self.teams.iter().map(String::as_str)).join(", ");
        let of_teams = if teams.is_empty() { teams } else { format!(" of {teams}") };
        format!("{} ({}{of_teams})", self.name, self.role.as_str())
    }
}

impl App {
    pub async fn add_token(
        &self,
        caller: &Caller,
        holder: Holder,
        lifetime: Option<Duration>,
    ) -> Result<Access> {
        let author = &caller.author(Right::Administer)?;
        if self.holder_named(&holder.name).await.is_ok() {
            return Err(Error::TokenExists(holder.name));
        }
        self.issue(author, "token add", holder, Validity { lifetime, overlap: None }).await
    }

    /// `replaced` is the token in the file that the new one will be written to.
    pub async fn rotate_token(
        &self,
        caller: &Caller,
        name: String,
        replaced: &str,
        rotation: Rotation,
    ) -> Result<Access> {
        let author = &caller.author(Right::Administer)?;
        let holder = self.holder_named(&name).await?;
        if let Some(other) = self.fleet.now().token(token::hash(replaced))
            && other.name != name
        {
            return Err(Error::FileHoldsOtherToken(other.name.clone()));
        }
        if holder.role.cluster().is_some() {
            return Err(Error::input("use `countersign cluster rotate` for a cluster's token"));
        }
        self.issue(
            author,
            "token rotate",
            holder,
            Validity { lifetime: rotation.lifetime, overlap: Some(rotation.overlap) },
        )
        .await
    }

    pub async fn revoke_token(&self, caller: &Caller, name: &str) -> Result<()> {
        let author = &caller.author(Right::Administer)?;
        self.holder_named(name).await?;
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
    pub fn list_tokens(&self, principal: &Principal) -> Result<Vec<Token>> {
        principal.require(Right::Administer)?;
        let mut tokens: Vec<_> = self.fleet.now().live_tokens().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// `action` is the command, for the audit trail.
    pub(super) async fn issue(
        &self,
        author: &Author,
        action: &str,
        holder: Holder,
        Validity { lifetime, overlap }: Validity,
    ) -> Result<Access> {
        let expires = lifetime.map(expiry).transpose()?;
        let secret = token::generate();
        let subject = &holder.subject();
        let Holder { name, role, teams } = holder;
        let token = Token { hash: token::hash(&secret), name, role, teams, expires };
        self.store.add_token(&token, overlap, AuditedChange { author, action, subject }).await?;
        tracing::info!(author = author.name, role = role.as_str(), "made a token named {}", token.name);
        self.fleet.catch_up().await;
        Ok(self.access(secret))
    }

    pub(super) fn access(&self, token: String) -> Access {
        Access { address: self.address.clone(), ca: self.ca.borrow().clone(), token }
    }

    async fn holder_named(&self, name: &str) -> Result<Holder> {
        self.fleet.catch_up().await;
        let token = self.fleet.now().live_tokens().find(|token| token.name == name).cloned();
        let Token { name, role, teams, .. } = token.ok_or_else(|| Error::NoToken(name.to_owned()))?;
        Ok(Holder { name, role, teams })
    }
}

fn expiry(lifetime: Duration) -> Result<Timestamp> {
    if lifetime.is_zero() {
        return Err(Error::input("that token would never work; give a longer --expires"));
    }
    Timestamp::now().checked_add(lifetime).map_err(|_| Error::input("the lifetime is too long"))
}
