//! Lends the service a workload's login, when a scan or a preview is refused by its registry.

use std::time::Duration;

use countersign_proto::v1::{LendLoginsRequest, Loan, LoginRequest};
use futures::future::join_all;
use tokio::time::timeout;

use super::Service;
use super::objects::Objects;

/// Someone may be waiting for the answer, so this is shorter than a heartbeat.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);
const EXCHANGE_TIME: Duration = Duration::from_secs(5);

/// Asks what the service wants, and answers. A request that is missed comes again.
pub(super) async fn answer_requests(kubernetes: &kube::Client, mut service: Service, objects: &Objects) {
    let exchange = async {
        let mut loans = Vec::new();
        loop {
            let requests = service.lend_logins(LendLoginsRequest { loans }).await?.into_inner().requests;
            if requests.is_empty() {
                return Ok::<(), tonic::Status>(());
            }
            loans = join_all(requests.iter().map(|request| loan(kubernetes, objects, request))).await;
        }
    };
    timeout(EXCHANGE_TIME, exchange).await.ok();
}

/// The service gets a login only for a repository that the workload itself pulls from.
async fn loan(kubernetes: &kube::Client, objects: &Objects, request: &LoginRequest) -> Loan {
    let mut loan = Loan { id: request.id, logins: Vec::new() };
    if let Some(workload) = &request.workload
        && let Some(access) = objects.pull_access(workload, &request.image)
    {
        loan.logins = access.logins(kubernetes, &workload.namespace, &[&request.image]).await;
    }
    loan
}
