//! Stores what shims report of their workloads.

use countersign_decision::Readers;
use countersign_policy::Fingerprint;
use countersign_proto::v1::inventory_service_server::InventoryService;
use countersign_proto::v1::{InventoryItem, ListOwnFindingsRequest, SyncRequest, SyncResponse, WorkloadId};
use countersign_store::{Filter, InventoryReport, ReportedWorkload, WorkloadKey};
use prost::Message as _;
use tonic::{Request, Response, Status};

use super::reports::Findings;
use super::{Api, auth, errors};
use crate::wire::storable;

#[tonic::async_trait]
impl InventoryService for Api {
    type ListOwnFindingsStream = Findings;

    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncResponse>, Status> {
        let cluster = auth::cluster(&request)?;
        let SyncRequest { epoch, sequence, mut changed, removed, whole } = request.into_inner();
        let snapshot = self.fleet.now();
        let labels = &snapshot.clusters.get(&cluster).ok_or_else(errors::unknown_token)?.labels;
        let readers = snapshot.policies.inventory_readers(labels);
        changed.iter_mut().for_each(|item| countersign_client::keep_only_what_is_read(item, &readers));
        let report = InventoryReport {
            epoch: epoch_under(&readers, &epoch),
            sequence,
            changed: changed.iter().filter_map(row).collect(),
            removed: removed.iter().map(key).collect(),
            is_whole: whole,
        };
        let version = self.store.sync_inventory(cluster, &report).await.map_err(errors::database)?;
        let (start_over, (findings_version, rescan)) = (version.is_none(), version.unwrap_or_default());
        Ok(Response::new(SyncResponse { start_over, findings_version, rescan }))
    }

    async fn list_own_findings(
        &self,
        request: Request<ListOwnFindingsRequest>,
    ) -> Result<Response<Findings>, Status> {
        let snapshot = self.fleet.now();
        let cluster = snapshot.clusters.get(&auth::cluster(&request)?).ok_or_else(errors::unknown_token)?;
        self.findings(
            auth::caller(&request)?,
            &Filter { cluster: Some(cluster.name.clone()), ..Filter::default() },
            "failing",
            None,
        )
        .await
    }
}

/// When policies come to read more or less, the shim's epoch no longer fits, and it sends everything again.
fn epoch_under(readers: &Readers, epoch: &str) -> String {
    if readers.is_empty() {
        return storable(epoch);
    }
    format!("{}/{}", storable(epoch), Fingerprint::of_bytes(format!("{readers:?}").as_bytes()))
}

fn row(item: &InventoryItem) -> Option<ReportedWorkload> {
    Some(ReportedWorkload {
        key: key(item.id.as_ref()?),
        api_version: storable(&item.api_version),
        uid: storable(&item.uid),
        team: storable(&item.team),
        body: item.encode_to_vec(),
    })
}

fn key(id: &WorkloadId) -> WorkloadKey {
    WorkloadKey { namespace: storable(&id.namespace), kind: storable(&id.kind), name: storable(&id.name) }
}
