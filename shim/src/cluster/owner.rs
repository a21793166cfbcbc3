//! The ClusterRole that owns what the shim installs, so that Kubernetes removes all of it with the chart.

use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Api, Resource as _};

/// The name that `--owner` gives.
#[derive(Clone)]
pub struct Owner(pub Option<String>);

#[derive(Clone, Default)]
pub struct Claim(Option<OwnerReference>);

impl Owner {
    /// Read each time, since a chart that is installed again has a new uid. Nothing is written while this fails.
    pub async fn claim(&self, kubernetes: &kube::Client) -> kube::Result<Claim> {
        let Some(name) = &self.0 else { return Ok(Claim(None)) };
        Ok(Claim(Api::<ClusterRole>::all(kubernetes.clone()).get(name).await?.owner_ref(&())))
    }
}

impl Claim {
    pub fn is_on(&self, object: &ObjectMeta) -> bool {
        self.0.iter().all(|ours| object.owner_references.iter().flatten().any(|owner| owner.uid == ours.uid))
    }

    pub fn put_on(&self, object: &mut ObjectMeta) {
        if let Some(ours) = &self.0 {
            object.owner_references = Some(vec![ours.clone()]);
        }
    }
}
