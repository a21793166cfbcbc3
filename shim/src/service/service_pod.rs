//! Finds out whether the service runs in this cluster. Its namespace is then left alone, since nothing
//! could mend a policy that kept the service from starting.
//!
//! The service names the Pod that answers. The API server makes a Pod's uid, so no tenant can fake one.

use std::time::Duration;

use countersign_proto::v1::ServicePod;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use crate::cluster::kubernetes::is_name;

const LOOKUP_TIME: Duration = Duration::from_secs(3);

/// Whether the cluster has this very Pod. None if the API server does not say.
pub(super) async fn is_here(kubernetes: &kube::Client, pod: &ServicePod) -> Option<bool> {
    if !is_name(&pod.namespace) || !is_name(&pod.name) {
        return Some(false);
    }
    let pods = Api::<Pod>::namespaced(kubernetes.clone(), &pod.namespace);
    let found = tokio::time::timeout(LOOKUP_TIME, pods.get_metadata_opt(&pod.name)).await.ok()?.ok()?;
    Some(found.is_some_and(|found| found.metadata.uid.as_ref() == Some(&pod.uid)))
}
