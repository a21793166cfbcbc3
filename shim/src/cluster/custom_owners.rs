//! The labels of custom resources that own Pods, where the shim may read them.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::v1::Owner;
use countersign_workload::Labels;
use kube::api::{ApiResource, DynamicObject};
use kube::discovery::Scope;
use kube::{Api, ResourceExt as _};
use moka::sync::Cache;

use super::kubernetes::{group_of, has_code, is_name};

/// What has been read is read again after this long.
pub const LIFETIME: Duration = Duration::from_secs(60);
const LOOKUP_TIME: Duration = Duration::from_secs(1);
const MAX_ENTRIES: u64 = 5_000;

pub struct CustomOwners {
    kubernetes: kube::Client,
    /// By group and kind. It is None where there is no such kind.
    resources: Cache<[String; 2], Option<(ApiResource, Scope)>>,
    /// By group, kind, namespace and name.
    labels: Cache<[String; 4], Arc<Labels>>,
    /// The shim may not read these, by group, kind and namespace.
    forbidden: Cache<[String; 3], ()>,
    /// Lookups in these groups have just failed, as when their own API server is down.
    failing: Cache<String, ()>,
}

impl CustomOwners {
    pub fn new(kubernetes: kube::Client) -> Self {
        Self { kubernetes, resources: cache(), labels: cache(), forbidden: cache(), failing: cache() }
    }

    /// An owner that is gone or may not be read has no labels. None means that the lookup failed.
    pub async fn labels(&self, namespace: &str, owner: &Owner) -> Option<Arc<Labels>> {
        let group = group_of(owner);
        let key = [group, &owner.kind, namespace, &owner.name].map(str::to_owned);
        if let Some(labels) = self.labels.get(&key) {
            return Some(labels);
        }
        // Otherwise each admission would wait for it.
        if self.failing.contains_key(group) {
            return None;
        }
        let Ok(Ok(labels)) = tokio::time::timeout(LOOKUP_TIME, self.read(namespace, owner)).await else {
            self.failing.insert(group.to_owned(), ());
            return None;
        };
        let labels = Arc::new(labels);
        self.labels.insert(key, Arc::clone(&labels));
        Some(labels)
    }

    async fn read(&self, namespace: &str, owner: &Owner) -> kube::Result<Labels> {
        let place = [group_of(owner), &owner.kind, namespace].map(str::to_owned);
        if self.forbidden.contains_key(&place) || !is_name(namespace) || !is_name(&owner.name) {
            return Ok(Labels::new());
        }
        let api: Api<DynamicObject> = match self.resource(owner).await? {
            Some((resource, Scope::Cluster)) => Api::all_with(self.kubernetes.clone(), &resource),
            Some((resource, Scope::Namespaced)) => {
                Api::namespaced_with(self.kubernetes.clone(), namespace, &resource)
            }
            None => return Ok(Labels::new()),
        };
        match api.get_metadata_opt(&owner.name).await {
            Err(error) if has_code(&error, 403) => {
                self.forbidden.insert(place, ());
                Ok(Labels::new())
            }
            found => Ok(found?.map(|found| found.labels().clone()).unwrap_or_default()),
        }
    }

    async fn resource(&self, owner: &Owner) -> kube::Result<Option<(ApiResource, Scope)>> {
        let key = [group_of(owner), &owner.kind].map(str::to_owned);
        if let Some(resource) = self.resources.get(&key) {
            return Ok(resource);
        }
        let resource = discover(&self.kubernetes, owner).await?;
        self.resources.insert(key, resource.clone());
        Ok(resource)
    }
}

/// Looks in every version of the group, since an old reference may name one that has gone.
pub async fn discover(
    kubernetes: &kube::Client,
    owner: &Owner,
) -> kube::Result<Option<(ApiResource, Scope)>> {
    let group = match kube::discovery::group(kubernetes, group_of(owner)).await {
        Err(kube::Error::Discovery(_)) => return Ok(None),
        group => group?,
    };
    let mut resources = group.resources_by_stability().into_iter();
    let found = resources.find(|(resource, _)| resource.kind == owner.kind);
    Ok(found.map(|(resource, abilities)| (resource, abilities.scope)))
}

fn cache<K, V>() -> Cache<K, V>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(MAX_ENTRIES).time_to_live(LIFETIME).build()
}
