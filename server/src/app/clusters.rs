//! Adds, changes and lists clusters.

use countersign_policy::{check_label, check_name};
use countersign_proto::to_timestamp;
use countersign_proto::v1::cluster_service_server::ClusterService;
use countersign_proto::v1::{
    self, AddClusterRequest, AddClusterResponse, ClusterChanged, LabelClusterRequest, ListClustersRequest,
    ListClustersResponse, RemoveClusterRequest, RotateClusterRequest,
};
use countersign_store::{Cluster, Role};
use countersign_workload::Labels;
use tonic::{Request, Response, Status};

use super::{Api, auth, errors, tokens};
use crate::token;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn add_cluster(
        &self,
        request: Request<AddClusterRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let caller = auth::caller(&request)?;
        let AddClusterRequest { name, labels, known_token } = request.into_inner();
        check_name(&name).map_err(|rule| errors::invalid(&name, rule))?;
        check_labels(&labels)?;
        self.store.add_cluster(&name, &labels, &caller.name).await.map_err(errors::database)?;
        let cluster = self.cluster_named(&name).await?;

        let is_joined = self
            .fleet
            .now()
            .token(token::hash(&known_token))
            .is_some_and(|known| known.role == Role::Cluster(cluster.id));
        // Or an enrol token could speak for any cluster.
        let is_own = caller.role == Role::Admin || (cluster.added_by == caller.name && cluster.uid.is_none());
        if !(is_joined || is_own) {
            return Err(Status::already_exists(format!(
                "the cluster {name} exists; use its join file, or another name"
            )));
        }
        if labels.iter().any(|(key, value)| cluster.labels.get(key) != Some(value)) {
            return Err(Status::already_exists(format!(
                "the cluster {name} exists with other labels; see `countersign cluster label`"
            )));
        }
        if is_joined {
            return Ok(Response::new(self.access(known_token)));
        }
        // An enrol token must not keep a spare.
        let overlap = (caller.role != Role::Admin).then_some(std::time::Duration::ZERO);
        self.issue(&caller.name, format!("cluster/{name}"), Role::Cluster(cluster.id), None, overlap).await
    }

    async fn rotate_cluster(
        &self,
        request: Request<RotateClusterRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let author = auth::admin(&request)?;
        let RotateClusterRequest { name, overlap, lifetime, rebuilt } = request.into_inner();
        let cluster = self.cluster_named(&name).await?;
        let overlap = tokens::duration(overlap)?.filter(|_| !rebuilt).unwrap_or_default();
        let issued = self
            .issue(
                &author,
                format!("cluster/{name}"),
                Role::Cluster(cluster.id),
                tokens::duration(lifetime)?,
                Some(overlap),
            )
            .await?;
        if rebuilt {
            self.store.bind_cluster(cluster.id, None).await.map_err(errors::database)?;
            self.fleet.catch_up().await;
        }
        Ok(issued)
    }

    async fn label_cluster(
        &self,
        request: Request<LabelClusterRequest>,
    ) -> Result<Response<ClusterChanged>, Status> {
        let (author, LabelClusterRequest { name, set, remove }) = (auth::admin(&request)?, request.get_ref());
        check_labels(set)?;
        remove.iter().try_for_each(|key| check_label(key, "").map_err(|rule| errors::invalid(key, rule)))?;
        self.store
            .label_cluster(self.cluster_named(name).await?.id, set, remove)
            .await
            .map_err(errors::database)?;
        tracing::info!(author, ?set, ?remove, "labelled the cluster {name}");
        self.fleet.catch_up().await;
        Ok(Response::new(ClusterChanged {}))
    }

    async fn remove_cluster(
        &self,
        request: Request<RemoveClusterRequest>,
    ) -> Result<Response<ClusterChanged>, Status> {
        let (author, name) = (auth::admin(&request)?, &request.get_ref().name);
        self.store.remove_cluster(self.cluster_named(name).await?.id).await.map_err(errors::database)?;
        tracing::info!(author, "removed the cluster {name}");
        self.fleet.catch_up().await;
        Ok(Response::new(ClusterChanged {}))
    }

    async fn list_clusters(
        &self,
        _: Request<ListClustersRequest>,
    ) -> Result<Response<ListClustersResponse>, Status> {
        let clusters =
            self.store.contacts().await.map_err(errors::database)?.into_iter().map(|(cluster, contact)| {
                v1::Cluster {
                    name: cluster.name,
                    labels: cluster.labels,
                    last_seen: contact.as_ref().map(|contact| to_timestamp(contact.time)),
                    revision: contact.as_ref().map_or(0, |contact| contact.revision),
                    events_dropped: contact.as_ref().map_or(0, |contact| contact.events_dropped),
                    shim_version: contact.map(|contact| contact.shim_version).unwrap_or_default(),
                }
            });
        Ok(Response::new(ListClustersResponse { clusters: clusters.collect() }))
    }
}

impl Api {
    /// As the database has it now, whichever replica last changed it.
    async fn cluster_named(&self, name: &str) -> Result<Cluster, Status> {
        self.fleet.catch_up().await;
        self.fleet.now().cluster_named(name).cloned().ok_or_else(|| errors::no_cluster(name))
    }
}

fn check_labels(labels: &Labels) -> Result<(), Status> {
    labels.iter().try_for_each(|(key, value)| {
        check_label(key, value).map_err(|rule| errors::invalid(&format!("{key}={value}"), rule))
    })
}
