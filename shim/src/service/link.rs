//! The shim's side of its connection to the service.

use std::path::Path;
use std::time::Duration;

use countersign_client::{Access, ClientCertificate, Connection};
use k8s_openapi::api::core::v1::Namespace;
use tokio::time::timeout;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const LOOKUP_TIME: Duration = Duration::from_secs(5);

/// Takes a new token, address or certificate when its file changes.
pub async fn follow_files(
    connection: &Connection,
    join: &Path,
    first: &Access,
    certificate: &ClientCertificate,
) {
    let mut last = (first.clone(), certificate.read().ok());
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let now = Access::read(join)
            .ok()
            .filter(|access| access.cluster == first.cluster)
            .map(|access| (access, certificate.read().ok()));
        let Some((now, new)) = now
            .filter(|now| *now != last)
            .and_then(|now| now.0.connect_with(certificate).ok().map(|new| (now, new)))
        else {
            continue;
        };
        tracing::info!("using the new content of {}", join.display());
        connection.switch_to(&new);
        last = now;
    }
}

/// Makes every call say which cluster it is from. False if that is not known yet.
pub async fn identify(connection: &Connection, kubernetes: &kube::Client, state_dir: &Path) -> bool {
    cluster_uid(kubernetes, state_dir).await.inspect(|uid| connection.set_cluster_uid(uid)).is_some()
}

/// Never returns. Until it succeeds, the service takes this shim for another cluster's.
pub async fn identify_later(connection: &Connection, kubernetes: &kube::Client, state_dir: &Path) {
    tracing::warn!(
        "cannot read the namespace kube-system, which identifies the cluster, and will keep trying"
    );
    while !identify(connection, kubernetes, state_dir).await {
        tokio::time::sleep(RELOAD_INTERVAL).await;
    }
    std::future::pending().await
}

/// The uid of kube-system, which stands for the cluster. It is kept for when it cannot be read.
async fn cluster_uid(kubernetes: &kube::Client, state_dir: &Path) -> Option<String> {
    let (file, api) = (state_dir.join("cluster-uid"), kube::Api::<Namespace>::all(kubernetes.clone()));
    let uid = timeout(LOOKUP_TIME, api.get_metadata("kube-system"))
        .await
        .ok()
        .and_then(|found| found.ok()?.metadata.uid);
    uid.inspect(|uid| drop(std::fs::write(&file, uid))).or_else(|| std::fs::read_to_string(&file).ok())
}

/// Makes the service's work on a request part of the current trace.
pub fn traced<T>(mut request: tonic::Request<T>) -> tonic::Request<T> {
    countersign_support::telemetry::pass_trace_on(request.metadata_mut().as_mut());
    request
}
