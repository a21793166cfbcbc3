//! The calls that make, rotate, withdraw and list tokens.

use countersign_proto::to_timestamp;
use countersign_proto::v1::token_service_server::TokenService;
use countersign_proto::v1::{
    self, AddClusterResponse, AddTokenRequest, ListTokensRequest, ListTokensResponse, RevokeTokenRequest,
    RevokeTokenResponse, RotateTokenRequest,
};
use countersign_store::Token;
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::tokens::{Holder, Rotation};

#[tonic::async_trait]
impl TokenService for Api {
    async fn add_token(
        &self,
        request: Request<AddTokenRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let caller = auth::caller(&request)?;
        let AddTokenRequest { name, role, lifetime, teams } = request.into_inner();
        let holder = Holder::new(name, &role, teams)?;
        let access = self.app.add_token(&caller, holder, convert::duration(lifetime)?).await?;
        Ok(Response::new(convert::access(access)))
    }

    async fn rotate_token(
        &self,
        request: Request<RotateTokenRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let caller = auth::caller(&request)?;
        let RotateTokenRequest { name, overlap, lifetime, replaced_token } = request.into_inner();
        let rotation = Rotation {
            overlap: convert::duration(overlap)?.unwrap_or_default(),
            lifetime: convert::duration(lifetime)?,
        };
        let access = self.app.rotate_token(&caller, name, &replaced_token, rotation).await?;
        Ok(Response::new(convert::access(access)))
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Result<Response<RevokeTokenResponse>, Status> {
        let caller = auth::caller(&request)?;
        self.app.revoke_token(&caller, &request.get_ref().name).await?;
        Ok(Response::new(RevokeTokenResponse {}))
    }

    async fn list_tokens(
        &self,
        request: Request<ListTokensRequest>,
    ) -> Result<Response<ListTokensResponse>, Status> {
        let principal = auth::principal(&request)?;
        let tokens = self.app.list_tokens(&principal)?.into_iter().map(token).collect();
        Ok(Response::new(ListTokensResponse { tokens }))
    }
}

fn token(Token { name, role, teams, expires, .. }: Token) -> v1::Token {
    v1::Token {
        name,
        role: role.as_str().to_owned(),
        teams: Vec::from_iter(teams),
        expires: expires.map(to_timestamp),
    }
}
