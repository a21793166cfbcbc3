//! The gRPC services, and the layers around them. A handler finds out who calls, converts the request,
//! calls a use case in `app`, and converts its answer.

mod admission;
mod audit;
mod auth;
mod clusters;
mod connections;
mod convert;
mod deadline;
mod doctor;
mod documents;
mod errors;
mod events;
mod explain;
mod identity;
mod images;
mod inventory;
mod objects;
mod passes;
mod reports;
mod requests;
mod rollouts;
mod state;
mod tokens;

use std::convert::Infallible;
use std::sync::Arc;

use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::admission_service_server::AdmissionServiceServer;
use countersign_proto::v1::audit_service_server::AuditServiceServer;
use countersign_proto::v1::cluster_service_server::ClusterServiceServer;
use countersign_proto::v1::doctor_service_server::DoctorServiceServer;
use countersign_proto::v1::document_service_server::DocumentServiceServer;
use countersign_proto::v1::event_service_server::EventServiceServer;
use countersign_proto::v1::explain_service_server::ExplainServiceServer;
use countersign_proto::v1::identity_service_server::IdentityServiceServer;
use countersign_proto::v1::image_service_server::ImageServiceServer;
use countersign_proto::v1::inventory_service_server::InventoryServiceServer;
use countersign_proto::v1::object_service_server::ObjectServiceServer;
use countersign_proto::v1::pass_service_server::PassServiceServer;
use countersign_proto::v1::report_service_server::ReportServiceServer;
use countersign_proto::v1::request_service_server::RequestServiceServer;
use countersign_proto::v1::rollout_service_server::RolloutServiceServer;
use countersign_proto::v1::token_service_server::TokenServiceServer;
use futures::Stream;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt as _;

pub use connections::LONGEST_FAREWELL;

use crate::app::App;

/// This is for the calls that need no token.
const MAX_OPEN_CALL_BYTES: usize = 64 << 10;

/// Implements all the services.
struct Api {
    app: Arc<App>,
    states: Arc<state::SharedStates>,
}

/// Serves until shutdown, then finishes the calls in progress.
pub async fn serve(
    app: Arc<App>,
    incoming: impl Stream<Item = TlsStream<TcpStream>> + Send + 'static,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let api = Arc::new(Api { app, states: Arc::default() });
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AdmissionServiceServer<Api>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(countersign_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(
            AdmissionServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(
            DocumentServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(
            InventoryServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(
            ObjectServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(DoctorServiceServer::from_arc(Arc::clone(&api)))
        .add_service(PassServiceServer::from_arc(Arc::clone(&api)))
        .add_service(TokenServiceServer::from_arc(Arc::clone(&api)))
        .add_service(ReportServiceServer::from_arc(Arc::clone(&api)))
        .add_service(RolloutServiceServer::from_arc(Arc::clone(&api)))
        .add_service(ClusterServiceServer::from_arc(Arc::clone(&api)))
        .add_service(EventServiceServer::from_arc(Arc::clone(&api)))
        .add_service(
            ExplainServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(
            IdentityServiceServer::from_arc(Arc::clone(&api)).max_decoding_message_size(MAX_OPEN_CALL_BYTES),
        )
        .add_service(RequestServiceServer::from_arc(Arc::clone(&api)))
        .add_service(ImageServiceServer::from_arc(Arc::clone(&api)))
        .add_service(AuditServiceServer::from_arc(Arc::clone(&api)))
        .prepare();
    let guarded = tower::service_fn(move |request| answer(Arc::clone(&api), routes.clone(), request));
    // On a task of its own, so that no background work delays a new connection.
    Ok(tokio::spawn(connections::serve(guarded, incoming, shutdown)).await?)
}

async fn answer(
    api: Arc<Api>,
    routes: Routes,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let (mut parts, body) = request.into_parts();
    match auth::admit(&api.app, &mut parts).await {
        Ok(()) => routes.oneshot(http::Request::from_parts(parts, body)).await,
        Err(error) => Ok(Status::from(error).into_http()),
    }
}
