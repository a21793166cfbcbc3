//! Adds and lists clusters.

use countersign_policy::{check_label, check_name};
use countersign_proto::to_timestamp;
use countersign_proto::v1::cluster_service_server::ClusterService;
use countersign_proto::v1::{
    AddClusterRequest, AddClusterResponse, Cluster, ListClustersRequest, ListClustersResponse,
};
use tonic::{Request, Response, Status};

use super::{Api, auth, errors};
use crate::token;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn add_cluster(
        &self,
        request: Request<AddClusterRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let author = auth::admin(&request)?;
        let AddClusterRequest { name, labels } = request.into_inner();
        let invalid = |text: &str, rule| Status::invalid_argument(format!("{text:?} is not valid: {rule}"));
        check_name(&name).map_err(|rule| invalid(&name, rule))?;
        for (key, value) in &labels {
            check_label(key, value).map_err(|rule| invalid(&format!("{key}={value}"), rule))?;
        }
        let token = token::generate();
        if !self.store.add_cluster(&name, &labels, token::hash(&token)).await.map_err(errors::database)? {
            return Err(Status::already_exists(format!(
                "the cluster {name} exists; use its join file, or another name"
            )));
        }
        tracing::info!(author, "added the cluster {name}");
        self.fleet.catch_up().await;
        Ok(Response::new(AddClusterResponse { address: self.address.clone(), ca: self.ca.clone(), token }))
    }

    async fn list_clusters(
        &self,
        _: Request<ListClustersRequest>,
    ) -> Result<Response<ListClustersResponse>, Status> {
        let clusters =
            self.store.contacts().await.map_err(errors::database)?.into_iter().map(|(cluster, contact)| {
                Cluster {
                    name: cluster.name,
                    labels: cluster.labels,
                    last_seen: contact.as_ref().map(|contact| to_timestamp(contact.time)),
                    revision: contact.as_ref().map_or(0, |contact| contact.revision),
                    shim_version: contact.map(|contact| contact.shim_version).unwrap_or_default(),
                }
            });
        Ok(Response::new(ListClustersResponse { clusters: clusters.collect() }))
    }
}
