//! A name, a role and any teams, from a token of ours or from an ID token.

use std::collections::BTreeSet;

use countersign_policy::{Claims, GrantedRole, IdentityProvider};
use countersign_store::{Role, Token, TokenHash};
use jiff::Timestamp;
use serde_json::json;

use crate::app::{Error, Result};
use crate::fleet::Snapshot;
use crate::wire::storable;

pub struct Principal {
    pub name: String,
    pub role: Role,
    /// With none, it is not kept to any.
    pub teams: BTreeSet<String>,
    pub expires: Option<Timestamp>,
    pub(super) proof: Proof,
}

/// What the principal was made from.
pub(super) enum Proof {
    Token(TokenHash),
    IdToken { provider: String, claims: Claims },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Every principal has this.
    BeKnown,
    SpeakForCluster,
    /// A viewer with teams then sees only those.
    View,
    ViewFleet,
    RequestException,
    Plan,
    Enrol,
    Administer,
}

impl Principal {
    pub fn require(&self, right: Right) -> Result<()> {
        let has_teams = !self.teams.is_empty();
        match (right, self.role) {
            (Right::BeKnown, _) | (Right::SpeakForCluster, Role::Cluster(_)) => Ok(()),
            (Right::SpeakForCluster, _) => Err(Error::NeedsClusterToken),
            (_, Role::Admin) | (Right::Enrol, Role::Enrol) | (Right::View, Role::Viewer) => Ok(()),
            (Right::View | Right::ViewFleet | Right::Plan, Role::Planner) => Ok(()),
            (Right::ViewFleet, Role::Viewer) if has_teams => Err(Error::OnlyOwnTeams),
            (Right::ViewFleet, Role::Viewer) => Ok(()),
            (Right::RequestException, Role::Viewer) if has_teams => Ok(()),
            (Right::RequestException, _) => Err(Error::NeedsTeam),
            (_, role) => Err(Error::WrongRole(role.as_str())),
        }
    }

    /// Whether it is as it was: not expired, not withdrawn, and granted the same.
    pub fn holds_in(&self, snapshot: &Snapshot) -> bool {
        match &self.proof {
            Proof::Token(hash) => snapshot.token(*hash).is_some(),
            Proof::IdToken { provider, claims } => {
                let is_live = self.expires.is_some_and(|expires| Timestamp::now() < expires);
                let granted =
                    snapshot.identity_provider(provider).and_then(|provider| provider.granted(claims));
                is_live
                    && granted.is_some_and(|(role, teams)| role_of(role) == self.role && teams == self.teams)
            }
        }
    }

    /// A token that had no end gets one when it is rotated.
    pub fn can_expire_in(&self, snapshot: &Snapshot) -> bool {
        match &self.proof {
            Proof::Token(hash) => snapshot.token(*hash).is_none_or(|token| token.expires.is_some()),
            Proof::IdToken { .. } => true,
        }
    }

    /// Stands for its holder, through a new token or a change of address.
    pub(in crate::app) fn id(&self) -> String {
        match &self.proof {
            Proof::Token(_) => self.name.clone(),
            Proof::IdToken { claims, .. } => json!([claims.get("iss"), claims.get("sub")]).to_string(),
        }
    }

    pub(super) fn of_token(token: &Token) -> Self {
        Self {
            name: token.name.clone(),
            role: token.role,
            teams: token.teams.clone(),
            expires: token.expires,
            proof: Proof::Token(token.hash),
        }
    }

    /// The claims must be those of a token that has been verified.
    pub(super) fn of_claims(provider: &IdentityProvider, claims: Claims, expires: Timestamp) -> Result<Self> {
        let name = storable(&provider.holder(&claims));
        let Some((role, teams)) = provider.granted(&claims) else { return Err(Error::NoGrant(name)) };
        let proof = Proof::IdToken { provider: provider.name.clone(), claims };
        Ok(Self { name, role: role_of(role), teams, expires: Some(expires), proof })
    }
}

fn role_of(granted: GrantedRole) -> Role {
    match granted {
        GrantedRole::Admin => Role::Admin,
        GrantedRole::Planner => Role::Planner,
        GrantedRole::Viewer => Role::Viewer,
        GrantedRole::Enrol => Role::Enrol,
    }
}
