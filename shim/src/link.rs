//! The shim's side of its connection to the service.

use std::path::Path;
use std::time::Duration;

use countersign_proto::{Access, ClientCertificate, Connection};
use k8s_openapi::api::core::v1::Namespace;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Request, Response, Status};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const LOOKUP_TIME: Duration = Duration::from_secs(5);

/// Why the service gave no verdict.
pub struct NoAnswer {
    pub cause: String,
    /// False where it refused this request, which a requester could bring about.
    pub is_outage: bool,
}

/// For calls that an API server is waiting for. Each replica is tried once, and the first twice,
/// since its connection may have been from before a restart.
pub async fn call<Q: Clone, A, F>(
    connection: &Connection,
    deadline: Instant,
    question: &Q,
    send: impl Fn(Request<Q>) -> F,
) -> Result<A, NoAnswer>
where
    F: Future<Output = Result<Response<A>, Status>>,
{
    let mut tries = connection.replica_count();
    loop {
        let mut request = Request::new(question.clone());
        request.set_timeout(deadline.saturating_duration_since(Instant::now()));
        let status = match timeout_at(deadline, send(request)).await {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) => status,
            Err(_) => {
                return Err(NoAnswer { cause: "it did not answer in time".to_owned(), is_outage: true });
            }
        };
        // Only a status that was made on this side has a source.
        let is_transport = std::error::Error::source(&status).is_some();
        if tries == 0 || !is_transport {
            let is_refusal = !is_transport
                && matches!(
                    status.code(),
                    Code::ResourceExhausted | Code::InvalidArgument | Code::OutOfRange
                );
            return Err(NoAnswer { cause: countersign_proto::describe(&status), is_outage: !is_refusal });
        }
        tries -= 1;
    }
}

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

/// The uid of kube-system, which stands for the cluster. It is kept for when it cannot be read.
pub async fn cluster_uid(kubernetes: &kube::Client, state_dir: &Path) -> Option<String> {
    let (file, api) = (state_dir.join("cluster-uid"), kube::Api::<Namespace>::all(kubernetes.clone()));
    let uid = timeout(LOOKUP_TIME, api.get_metadata("kube-system"))
        .await
        .ok()
        .and_then(|found| found.ok()?.metadata.uid);
    uid.inspect(|uid| drop(std::fs::write(&file, uid))).or_else(|| std::fs::read_to_string(&file).ok())
}
