//! The calls that add, change and list clusters.

use countersign_proto::to_timestamp;
use countersign_proto::v1::cluster_service_server::ClusterService;
use countersign_proto::v1::{
    self, AddClusterRequest, AddClusterResponse, ClusterChanged, LabelClusterRequest, ListClustersRequest,
    ListClustersResponse, RemoveClusterRequest, RotateClusterRequest,
};
use countersign_store::{Cluster, Contact};
use tonic::{Request, Response, Status};

use super::documents::edit_response;
use super::{Api, auth, convert, deadline};
use crate::app::Error;
use crate::app::documents::EditOptions;
use crate::app::tokens::Rotation;

#[tonic::async_trait]
impl ClusterService for Api {
    async fn add_cluster(
        &self,
        request: Request<AddClusterRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let caller = auth::caller(&request)?;
        let AddClusterRequest { name, labels, known_token } = request.into_inner();
        let access = self.app.add_cluster(&caller, name, &labels, known_token).await?;
        Ok(Response::new(convert::access(access)))
    }

    async fn rotate_cluster(
        &self,
        request: Request<RotateClusterRequest>,
    ) -> Result<Response<AddClusterResponse>, Status> {
        let caller = auth::caller(&request)?;
        let RotateClusterRequest { name, overlap, lifetime, rebuilt } = request.into_inner();
        let rotation = Rotation {
            overlap: convert::duration(overlap)?.unwrap_or_default(),
            lifetime: convert::duration(lifetime)?,
        };
        let access = self.app.rotate_cluster(&caller, &name, rotation, rebuilt).await?;
        Ok(Response::new(convert::access(access)))
    }

    async fn label_cluster(
        &self,
        request: Request<LabelClusterRequest>,
    ) -> Result<Response<ClusterChanged>, Status> {
        let caller = auth::caller(&request)?;
        let due = deadline::of(&request);
        let LabelClusterRequest { name, set, remove, dry_run, force, list_refusal } = request.into_inner();
        let edited = self
            .app
            .label_cluster(&caller, &name, &set, &remove, EditOptions { dry_run, force, due })
            .await?;
        if edited.is_refused && !list_refusal {
            return Err(Error::Unsafe(edited.impact.blockers).into());
        }
        Ok(Response::new(ClusterChanged { preview: Some(edit_response(edited)) }))
    }

    async fn remove_cluster(
        &self,
        request: Request<RemoveClusterRequest>,
    ) -> Result<Response<ClusterChanged>, Status> {
        let caller = auth::caller(&request)?;
        self.app.remove_cluster(&caller, &request.get_ref().name).await?;
        Ok(Response::new(ClusterChanged::default()))
    }

    async fn list_clusters(
        &self,
        request: Request<ListClustersRequest>,
    ) -> Result<Response<ListClustersResponse>, Status> {
        let view = self.view(&request)?;
        let clusters = view.list_clusters().await?.into_iter().map(cluster).collect();
        Ok(Response::new(ListClustersResponse { clusters }))
    }
}

fn cluster((cluster, contact): (Cluster, Option<Contact>)) -> v1::Cluster {
    let never_seen = v1::Cluster { name: cluster.name, labels: cluster.labels, ..v1::Cluster::default() };
    let Some(Contact { time, shim_version, revision, events_dropped, .. }) = contact else {
        return never_seen;
    };
    v1::Cluster { last_seen: Some(to_timestamp(time)), shim_version, revision, events_dropped, ..never_seen }
}
