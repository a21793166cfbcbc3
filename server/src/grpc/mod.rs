//! The gRPC services, and the layers around them.

mod admission;
mod apply;
mod auth;
mod clusters;
mod connections;
mod deadline;
mod delivery;
mod doctor;
mod documents;
mod edit;
mod errors;
mod events;
mod exceptions;
mod explain;
mod inventory;
mod load;
mod objects;
mod passes;
mod reports;
mod revoke;
mod rollback;
mod rollouts;
mod state;
mod tokens;

use std::sync::Arc;

use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::admission_service_server::AdmissionServiceServer;
use countersign_proto::v1::cluster_service_server::ClusterServiceServer;
use countersign_proto::v1::doctor_service_server::DoctorServiceServer;
use countersign_proto::v1::document_service_server::DocumentServiceServer;
use countersign_proto::v1::event_service_server::EventServiceServer;
use countersign_proto::v1::explain_service_server::ExplainServiceServer;
use countersign_proto::v1::inventory_service_server::InventoryServiceServer;
use countersign_proto::v1::object_service_server::ObjectServiceServer;
use countersign_proto::v1::pass_service_server::PassServiceServer;
use countersign_proto::v1::report_service_server::ReportServiceServer;
use countersign_proto::v1::rollout_service_server::RolloutServiceServer;
use countersign_proto::v1::token_service_server::TokenServiceServer;
use countersign_store::{ClusterId, Store};
use futures::Stream;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use tonic::service::Routes;
use tower_http::validate_request::ValidateRequestHeader;

pub use connections::LONGEST_FAREWELL;
pub use load::Load;

use crate::engine::Engine;
use crate::fleet::Fleet;
use crate::metrics::Metrics;

/// Implements all the services.
pub struct Api {
    pub store: Store,
    pub fleet: Arc<Fleet>,
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub evaluators: objects::Evaluators,
    /// For join files: where shims find the service, and the CA that they trust there.
    pub address: String,
    pub ca: tokio::sync::watch::Receiver<String>,
    pub expiries: tokio::sync::watch::Receiver<Vec<crate::serve::Expiry>>,
    pub load: Load,
    pub shutdown: CancellationToken,
}

impl Api {
    /// Counts a request of the cluster's as in progress, unless it must be shed.
    fn take_turn(&self, cluster: ClusterId) -> Result<load::Turn<'_>, tonic::Status> {
        self.load.admit(cluster).inspect_err(|_| self.metrics.shed())
    }
}

/// Serves until shutdown, then finishes the calls in progress.
pub async fn serve(
    api: Api,
    incoming: impl Stream<Item = TlsStream<TcpStream>> + Send + 'static,
) -> anyhow::Result<()> {
    let api = Arc::new(api);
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
        .add_service(ExplainServiceServer::from_arc(Arc::clone(&api)))
        .prepare();
    let guarded = ValidateRequestHeader::custom(routes, auth::Gate(Arc::clone(&api.fleet)));
    // On a task of its own, so that no background work delays a new connection.
    Ok(tokio::spawn(connections::serve(guarded, incoming, api.shutdown.clone())).await?)
}
