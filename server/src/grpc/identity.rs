//! The calls behind `login`, `logout` and `whoami`.

use countersign_policy::IdentityProvider;
use countersign_proto::to_timestamp;
use countersign_proto::v1::get_id_token_request::Grant;
use countersign_proto::v1::identity_service_server::IdentityService;
use countersign_proto::v1::{
    self, BeginLoginRequest, BeginLoginResponse, EndLoginRequest, EndLoginResponse, GetIdTokenRequest,
    GetIdTokenResponse, ListProvidersRequest, ListProvidersResponse, WhoAmIRequest,
};
use countersign_trust::oidc::TokenGrant;
use tonic::{Request, Response, Status};

use super::{Api, auth, convert};
use crate::app::Error;
use crate::app::access::{DeviceLogin, LoginAnswer};

/// The device flow has this for a provider that does not say.
const USUAL_POLL_SECONDS: u32 = 5;

#[tonic::async_trait]
impl IdentityService for Api {
    async fn who_am_i(&self, request: Request<WhoAmIRequest>) -> Result<Response<v1::Principal>, Status> {
        let principal = auth::principal(&request)?;
        Ok(Response::new(v1::Principal {
            name: principal.name.clone(),
            role: principal.role.as_str().to_owned(),
            teams: principal.teams.iter().cloned().collect(),
            expires: principal.expires.map(to_timestamp),
        }))
    }

    async fn list_providers(
        &self,
        _: Request<ListProvidersRequest>,
    ) -> Result<Response<ListProvidersResponse>, Status> {
        let snapshot = self.app.fleet.now();
        let providers =
            snapshot.policies.identity_providers().iter().map(|listed| provider(listed)).collect();
        Ok(Response::new(ListProvidersResponse { providers }))
    }

    async fn begin_login(
        &self,
        request: Request<BeginLoginRequest>,
    ) -> Result<Response<BeginLoginResponse>, Status> {
        let DeviceLogin { provider, code } =
            self.app.begin_login(convert::given(request.into_inner().provider)).await?;
        Ok(Response::new(BeginLoginResponse {
            provider,
            device_code: code.device_code,
            user_code: code.user_code,
            url: code.verification_uri_complete.unwrap_or(code.verification_uri),
            poll_seconds: code.interval.unwrap_or(USUAL_POLL_SECONDS),
            lifetime_seconds: code.expires_in,
        }))
    }

    async fn get_id_token(
        &self,
        request: Request<GetIdTokenRequest>,
    ) -> Result<Response<GetIdTokenResponse>, Status> {
        let GetIdTokenRequest { provider, grant } = request.get_ref();
        let grant = match grant {
            Some(Grant::DeviceCode(code)) => TokenGrant::DeviceCode(code),
            Some(Grant::RefreshToken(token)) => TokenGrant::RefreshToken(token),
            None => return Err(Error::input("give a device code or a refresh token").into()),
        };
        Ok(Response::new(match self.app.get_id_token(provider, grant).await? {
            LoginAnswer::Pending { must_slow_down } => {
                GetIdTokenResponse { slow_down: must_slow_down, ..GetIdTokenResponse::default() }
            }
            LoginAnswer::Granted { id_token, refresh_token, expires } => GetIdTokenResponse {
                id_token,
                refresh_token: refresh_token.unwrap_or_default(),
                expires: Some(to_timestamp(expires)),
                slow_down: false,
            },
        }))
    }

    async fn end_login(
        &self,
        request: Request<EndLoginRequest>,
    ) -> Result<Response<EndLoginResponse>, Status> {
        let EndLoginRequest { provider, refresh_token } = request.get_ref();
        self.app.end_login(provider, refresh_token).await?;
        Ok(Response::new(EndLoginResponse {}))
    }
}

/// A browser that signs in is told as much.
fn provider(IdentityProvider { name, issuer, audience, .. }: &IdentityProvider) -> v1::Provider {
    v1::Provider { name: name.clone(), issuer: issuer.clone(), audience: audience.clone() }
}
