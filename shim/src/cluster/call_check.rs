//! Finds out whether the API server really calls the shim. A firewall or an overlay network can leave a
//! shim ready and registered, and never called.

use std::time::Duration;

use countersign_proto::v1::{CallCheck, ReportRequest};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{sleep, timeout};

use super::kubernetes::cause;
use crate::service::state::Service;

/// One of our webhooks is for ConfigMaps with this label alone, in the shim's own namespace.
pub const LABEL: &str = "countersign.dev/call-check";
/// That webhook refuses them all in these words, which nothing else would say.
pub const ANSWER: &str = "the API server reaches the Countersign shim";

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// One call may fail while a Pod starts or stops.
const TRIES: usize = 3;
const REQUEST_TIME: Duration = Duration::from_secs(15);

pub struct CallChecker {
    pub kubernetes: kube::Client,
    pub namespace: String,
    pub service: Service,
    /// A shim with none has nothing to check, and only withdraws a failure from an earlier run.
    pub has_webhooks: bool,
}

impl CallChecker {
    /// Tells the service of each change. A failure is told again and again, since the service forgets it
    /// when a shim of version 0.1 connects.
    pub async fn keep_checking(&self) {
        let mut reported = None;
        loop {
            let check = self.check().await;
            let is_failure = check.as_ref().is_some_and(|check| !check.failure.is_empty());
            let is_new = check != reported;
            if let Some(result) = check.as_ref().filter(|_| is_new || is_failure)
                && self.report(result).await
            {
                if is_new && is_failure {
                    tracing::warn!("the API server cannot call the webhooks: {}", result.failure);
                }
                reported.clone_from(&check);
            }
            let is_settled = check.is_some() && check == reported && !is_failure;
            sleep(if is_settled { CHECK_INTERVAL } else { RETRY_INTERVAL }).await;
        }
    }

    /// None where the tries show nothing either way.
    async fn check(&self) -> Option<CallCheck> {
        if !self.has_webhooks {
            return Some(CallCheck::default());
        }
        let mut check = self.dry_run().await?;
        for _ in 1..TRIES {
            if check.failure.is_empty() {
                break;
            }
            sleep(RETRY_INTERVAL).await;
            check = self.dry_run().await?;
        }
        Some(check)
    }

    async fn dry_run(&self) -> Option<CallCheck> {
        let metadata = ObjectMeta {
            name: Some("countersign-call-check".to_owned()),
            labels: Some([(LABEL.to_owned(), "true".to_owned())].into()),
            ..ObjectMeta::default()
        };
        let probe = ConfigMap { metadata, ..ConfigMap::default() };
        let config_maps = Api::namespaced(self.kubernetes.clone(), &self.namespace);
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        // It is let through before the webhook is registered, and while a shim of version 0.1 removes it.
        let refusal = timeout(REQUEST_TIME, config_maps.create(&dry_run, &probe)).await.ok()?.err()?;
        let said = cause(&refusal);
        if said.contains(ANSWER) {
            return Some(CallCheck::default());
        }
        let (_, failure) = said.split_once("failed calling webhook \"call-check.countersign.dev\": ")?;
        Some(CallCheck { failure: without_url(failure).to_owned() })
    }

    /// Says whether the service has stored it.
    async fn report(&self, check: &CallCheck) -> bool {
        let report = ReportRequest { call_check: Some(check.clone()), ..ReportRequest::default() };
        matches!(timeout(REQUEST_TIME, self.service.clone().report(report)).await, Ok(Ok(_)))
    }
}

/// The API server quotes the URL that it called, whose path is a secret.
fn without_url(failure: &str) -> &str {
    failure.rsplit_once("\": ").map_or(failure, |(_, cause)| cause)
}
