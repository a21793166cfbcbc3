//! What a cluster's shims share, in their own namespace: a lease, their CA, a summary to start from,
//! and the events that a stopped shim could not send.

mod lease;
mod packing;
mod pieces;
mod reports;
mod summary;

use std::time::Duration;

use countersign_support::pki::Identity;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Api;
use kube::api::PostParams;
use tokio::time::timeout;

use crate::cluster::kubernetes::{has_code, metadata};

const NAME: &str = "countersign-shim";
const CA_NAME: &str = "countersign-shim-ca";
const REQUEST_TIME: Duration = Duration::from_secs(5);
#[derive(Clone)]
pub struct SharedStore {
    pub kubernetes: kube::Client,
    pub namespace: String,
    /// Stands for the fleet and the cluster's name in it, so that another's summary is not taken for ours.
    pub fleet: String,
    /// This shim, among the cluster's.
    pub shim: String,
}

impl SharedStore {
    pub fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.kubernetes.clone(), &self.namespace)
    }

    /// A shim that runs outside its cluster may have no namespace there yet.
    pub async fn make_namespace(&self) {
        let (api, namespace) = (
            Api::all(self.kubernetes.clone()),
            Namespace { metadata: metadata(&self.namespace), ..Namespace::default() },
        );
        if matches!(timeout(REQUEST_TIME, api.get_metadata_opt(&self.namespace)).await, Ok(Ok(None))) {
            timeout(REQUEST_TIME, api.create(&PostParams::default(), &namespace)).await.ok();
        }
    }

    /// The cluster's CA, which becomes `own` if there is none. None if it cannot be had.
    pub async fn shared_ca(&self, own: &Identity) -> Option<Identity> {
        let api = self.api::<Secret>();
        let fetch = async {
            if let Some(secret) = api.get_opt(CA_NAME).await? {
                return Ok(secret);
            }
            let data = [("tls.crt", &own.certificate), ("tls.key", &own.key)]
                .map(|(key, pem)| (key.to_owned(), ByteString(pem.clone().into_bytes())));
            match api
                .create(
                    &PostParams::default(),
                    &Secret { metadata: metadata(CA_NAME), data: Some(data.into()), ..Secret::default() },
                )
                .await
            {
                Err(error) if has_code(&error, 409) => api.get(CA_NAME).await,
                created => created,
            }
        };
        let mut data = timeout(REQUEST_TIME, fetch).await.ok()?.ok()?.data?;
        let mut entry = |key| String::from_utf8(data.remove(key)?.0).ok();
        Some(Identity { certificate: entry("tls.crt")?, key: entry("tls.key")? })
    }
}
