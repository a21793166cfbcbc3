//! Makes, rotates and withdraws tokens.

use std::time::Duration;

use countersign_policy::check_name;
use countersign_proto::v1::token_service_server::TokenService;
use countersign_proto::v1::{
    self, AddClusterResponse, AddTokenRequest, ListTokensRequest, ListTokensResponse, RevokeTokenRequest,
    RevokeTokenResponse, RotateTokenRequest,
};
use countersign_proto::{ProtoDuration, to_timestamp};
use countersign_store::{Role, Token};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

use super::{Api, auth, errors};
use crate::token;

#[tonic::async_trait]
impl TokenService for Api {
    async fn add_token(
        &self,
        request: Request<AddTokenRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let author = auth::admin(&request)?;
        let AddTokenRequest { name, role, lifetime } = request.into_inner();
        check_name(&name).map_err(|rule| errors::invalid(&name, rule))?;
        let role =
            Role::named(&role).ok_or_else(|| errors::invalid(&role, "a role is admin, viewer or enrol"))?;
        if self.role_of(&name).await.is_ok() {
            return Err(Status::already_exists(format!(
                "a token is named {name}; rotate it, or use another name"
            )));
        }
        self.issue(&author, name, role, duration(lifetime)?, None).await
    }

    async fn rotate_token(
        &self,
        request: Request<RotateTokenRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let author = auth::admin(&request)?;
        let RotateTokenRequest { name, overlap, lifetime, replaced_token } = request.into_inner();
        let role = self.role_of(&name).await?;
        if let Some(other) =
            self.fleet.now().token(token::hash(&replaced_token)).filter(|token| token.name != name)
        {
            return Err(Status::already_exists(format!(
                "that file holds the token {}; give another --out",
                other.name
            )));
        }
        if role.cluster().is_some() {
            return Err(Status::invalid_argument("use `countersign cluster rotate` for a cluster's token"));
        }
        self.issue(&author, name, role, duration(lifetime)?, Some(duration(overlap)?.unwrap_or_default()))
            .await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Result<Response<RevokeTokenResponse>, Status> {
        let (author, name) = (auth::admin(&request)?, &request.get_ref().name);
        self.role_of(name).await?;
        if !self.fleet.now().live_tokens().any(|token| token.role == Role::Admin && token.name != *name) {
            return Err(Status::failed_precondition(format!(
                "{name} is the last admin token; use `countersign token rotate {name} --overlap 0s --out FILE`"
            )));
        }
        self.store.revoke_tokens(name).await.map_err(errors::database)?;
        tracing::info!(author, "revoked the token {name}");
        self.fleet.catch_up().await;
        Ok(Response::new(RevokeTokenResponse {}))
    }

    async fn list_tokens(
        &self,
        _: Request<ListTokensRequest>,
    ) -> Result<Response<ListTokensResponse>, Status> {
        let listed = |token: &Token| v1::Token {
            name: token.name.clone(),
            role: token.role.as_str().to_owned(),
            expires: token.expires.map(to_timestamp),
        };
        let mut tokens: Vec<_> = self.fleet.now().live_tokens().map(listed).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(ListTokensResponse { tokens }))
    }
}

impl Api {
    /// With `overlap`, the other tokens of that name last only so much longer.
    pub(super) async fn issue(
        &self,
        author: &str,
        name: String,
        role: Role,
        lifetime: Option<Duration>,
        overlap: Option<Duration>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        if lifetime == Some(Duration::ZERO) {
            return Err(Status::invalid_argument("that token would never work; give a longer --expires"));
        }
        let expires = lifetime
            .map(|lifetime| Timestamp::now().checked_add(lifetime))
            .transpose()
            .map_err(|_| Status::invalid_argument("the lifetime is too long"))?;
        let secret = token::generate();
        let token = Token { hash: token::hash(&secret), name, role, expires };
        self.store.add_token(&token, overlap).await.map_err(errors::database)?;
        tracing::info!(author, role = role.as_str(), "made a token named {}", token.name);
        self.fleet.catch_up().await;
        Ok(Response::new(self.access(secret)))
    }

    pub(super) fn access(&self, token: String) -> AddClusterResponse {
        AddClusterResponse { address: self.address.clone(), ca: self.ca.borrow().clone(), token }
    }

    async fn role_of(&self, name: &str) -> Result<Role, Status> {
        self.fleet.catch_up().await;
        let role = self.fleet.now().live_tokens().find(|token| token.name == name).map(|token| token.role);
        role.ok_or_else(|| {
            Status::not_found(format!("no token is named {name:?}; see `countersign token list`"))
        })
    }
}

pub(super) fn duration(given: Option<ProtoDuration>) -> Result<Option<Duration>, Status> {
    given
        .map(Duration::try_from)
        .transpose()
        .map_err(|_| Status::invalid_argument("a time cannot be negative"))
}
