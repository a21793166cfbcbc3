//! Decides who is calling, and whether they may, before a request's body is read.

use std::sync::Arc;

use countersign_proto::v1::{admission_service_server, inventory_service_server, object_service_server};
use countersign_store::{ClusterId, Holder};
use tonic::Status;
use tonic::body::Body;
use tower_http::validate_request::ValidateRequest;

use super::errors;
use crate::fleet::Fleet;
use crate::token;

const OPEN_SERVICES: [&str; 3] = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

#[derive(Clone)]
pub(super) struct Gate(pub Arc<Fleet>);

impl<B> ValidateRequest<B> for Gate {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut http::Request<B>) -> Result<(), http::Response<Body>> {
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        if OPEN_SERVICES.contains(&service) {
            return Ok(());
        }
        let header = request.headers().get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer "));
        let holder = token.and_then(|token| self.0.now().tokens.get(&token::hash(token)).cloned());
        let holder = holder.ok_or_else(|| errors::unknown_token().into_http())?;
        // Whatever is not named here, a new service included, is for admins alone.
        let is_for_clusters = [
            admission_service_server::SERVICE_NAME,
            inventory_service_server::SERVICE_NAME,
            object_service_server::SERVICE_NAME,
        ]
        .contains(&service);
        if is_for_clusters != matches!(holder, Holder::Cluster(_)) {
            return Err(errors::wrong_role(is_for_clusters).into_http());
        }
        request.extensions_mut().insert(holder);
        Ok(())
    }
}

pub(super) fn cluster<T>(request: &tonic::Request<T>) -> Result<ClusterId, Status> {
    match request.extensions().get() {
        Some(Holder::Cluster(id)) => Ok(*id),
        _ => Err(errors::wrong_role(true)),
    }
}

/// The name of the admin's token.
pub(super) fn admin<T>(request: &tonic::Request<T>) -> Result<String, Status> {
    match request.extensions().get() {
        Some(Holder::Admin { name }) => Ok(name.clone()),
        _ => Err(errors::wrong_role(false)),
    }
}
