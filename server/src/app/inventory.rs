//! Stores what shims report of their workloads, and passes on the logins that they lend.

use countersign_decision::Readers;
use countersign_policy::Fingerprint;
use countersign_proto::v1::{
    InventoryItem, Loan, LoginRequest, Namespace, SyncRequest, SyncResponse, WorkloadId,
};
use countersign_store::{ClusterId, InventoryReport, ReportedNamespace, ReportedWorkload, WorkloadKey};
use prost::Message as _;

use super::{App, Error, Result};
use crate::engine::loans;
use crate::wire::{self, storable};

const REQUESTS_AT_ONCE: u32 = 64;

impl App {
    pub async fn sync_inventory(&self, cluster: ClusterId, request: SyncRequest) -> Result<SyncResponse> {
        let SyncRequest { epoch, sequence, mut changed, removed, whole, namespaces, removed_namespaces } =
            request;
        let snapshot = self.fleet.now();
        let labels = &snapshot.clusters.get(&cluster).ok_or(Error::UnknownToken)?.labels;
        let readers = snapshot.policies.inventory_readers(labels);
        for item in &mut changed {
            countersign_client::keep_only_what_is_read(item, &readers);
        }
        let report = InventoryReport {
            epoch: epoch_under(&readers, &epoch),
            sequence,
            changed: changed.iter().filter_map(row).collect(),
            removed: removed.iter().map(key).collect(),
            namespaces: namespaces.iter().map(namespace_row).collect(),
            removed_namespaces: removed_namespaces.iter().map(|name| storable(name)).collect(),
            is_whole: whole,
        };
        let Some((findings_version, rescan)) = self.store.sync_inventory(cluster, &report).await? else {
            return Ok(SyncResponse { start_over: true, ..SyncResponse::default() });
        };
        Ok(SyncResponse { start_over: false, findings_version, rescan })
    }

    /// Hands each loan to the replica that asked for it, and returns the requests that are still open.
    pub async fn lend_logins(&self, cluster: ClusterId, loans: &[Loan]) -> Result<Vec<LoginRequest>> {
        let mut open = Vec::new();
        if loans.is_empty() && !self.store.has_login_requests(cluster).await? {
            return Ok(open);
        }
        for request in self.store.open_login_requests(cluster, REQUESTS_AT_ONCE).await? {
            if let Some(loan) = loans.iter().find(|loan| loan.id == request.id) {
                let sealed = loans::seal(request.public_key, &wire::credentials(&loan.logins));
                self.store.answer_login_request(request.id, &sealed.map_err(Error::internal)?).await?;
                continue;
            }
            let WorkloadKey { namespace, kind, name } = request.workload;
            let workload = Some(WorkloadId { namespace, kind, name });
            open.push(LoginRequest { id: request.id, workload, image: request.image });
        }
        Ok(open)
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
        break_glass: item.break_glass.as_deref().map(storable),
        body: item.encode_to_vec(),
    })
}

fn namespace_row(namespace: &Namespace) -> ReportedNamespace {
    let labels = namespace.labels.iter().map(|(key, value)| (storable(key), storable(value))).collect();
    ReportedNamespace { name: storable(&namespace.name), labels, is_exempt: namespace.exempt }
}

fn key(id: &WorkloadId) -> WorkloadKey {
    WorkloadKey { namespace: storable(&id.namespace), kind: storable(&id.kind), name: storable(&id.name) }
}
