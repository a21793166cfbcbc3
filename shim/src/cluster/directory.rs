//! What a request does not say of its object: its namespace's labels, and its top owner.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_proto::v1::Owner;
use countersign_workload::{Labels, WorkloadKind};
use futures::StreamExt as _;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt as _;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cluster::custom_owners::CustomOwners;
use crate::cluster::kubernetes::{built_in, is_name, resource};

const LOOKUP_TIME: Duration = Duration::from_secs(1);
const MAX_OWNERS: u64 = 5_000;
const OWNER_LIFETIME: Duration = Duration::from_secs(600);

pub struct Directory {
    pub kubernetes: kube::Client,
    namespaces: Mutex<HashMap<String, Labels>>,
    /// By the uid of a ReplicaSet or the like.
    top_owners: moka::sync::Cache<String, Owner>,
    pub custom_owners: CustomOwners,
}

/// Kinds that are seldom made by hand, and so are counted under what controls them.
pub fn is_intermediate(kind: WorkloadKind) -> bool {
    matches!(kind.kind, "Pod" | "ReplicaSet" | "ReplicationController" | "Job")
}

/// The controller that an object is counted under, with its uid. A static Pod's is its Node, which is none.
pub fn counted_under(kind: WorkloadKind, object: &Value) -> Option<(Owner, String)> {
    let references =
        object.pointer("/metadata/ownerReferences")?.as_array().filter(|_| is_intermediate(kind))?;
    let reference =
        references.iter().find(|reference| reference.get("controller") == Some(&Value::Bool(true)))?;
    Some(read_reference(reference)).filter(|(owner, _)| owner.kind != "Node")
}

impl Directory {
    pub fn new(kubernetes: kube::Client) -> Self {
        let top_owners =
            moka::sync::Cache::builder().max_capacity(MAX_OWNERS).time_to_live(OWNER_LIFETIME).build();
        let custom_owners = CustomOwners::new(kubernetes.clone());
        Self { kubernetes, namespaces: Mutex::default(), top_owners, custom_owners }
    }

    /// After an error the labels may be out of date, so each is asked for until a new watch has them.
    pub async fn follow(&self) {
        loop {
            let api = Api::<PartialObjectMeta<Namespace>>::all(self.kubernetes.clone());
            let mut events = watcher::watcher(api, watcher::Config::default()).default_backoff().boxed();
            while let Some(Ok(event)) = events.next().await {
                match event {
                    Event::Apply(namespace) | Event::InitApply(namespace) => {
                        drop(self.known().insert(namespace.name_any(), namespace.labels().clone()))
                    }
                    Event::Delete(namespace) => drop(self.known().remove(&namespace.name_any())),
                    Event::Init | Event::InitDone => {}
                }
            }
            self.known().clear();
            tokio::time::sleep(5 * LOOKUP_TIME).await;
        }
    }

    /// None where they cannot be read.
    pub async fn labels(&self, namespace: &str) -> Option<Labels> {
        if let Some(labels) = self.known().get(namespace) {
            return Some(labels.clone());
        }
        let api = Api::<Namespace>::all(self.kubernetes.clone());
        let found =
            timeout(LOOKUP_TIME, api.get_metadata(Some(namespace).filter(|name| is_name(name))?)).await;
        Some(found.ok()?.ok()?.labels().clone())
    }

    /// As the inventory names it. Where a lookup fails, the nearest owner.
    pub async fn top_owner(&self, namespace: &str, object: &Value, is_new: bool) -> Owner {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let own =
            Owner { api_version: text("/apiVersion"), kind: text("/kind"), name: text("/metadata/name") };
        match built_in(&own).and_then(|kind| counted_under(kind, object)) {
            Some((owner, uid)) => self.owner_of(namespace, &owner, uid).await.unwrap_or(owner),
            // With `generateName`, only one of the two webhooks sees a name, and a new name has no exception.
            None if is_new && !text("/metadata/generateName").is_empty() => {
                Owner { name: String::new(), ..own }
            }
            None => own,
        }
    }

    /// Says whose an object is: by the label of the custom resource that it counts under, else by its own,
    /// else by its namespace's. `owner` is its top owner.
    pub async fn team(
        &self,
        label: &str,
        object: &Value,
        owner: &Owner,
        namespace: Option<&Labels>,
    ) -> String {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let mut owner_labels = None;
        if built_in(owner).is_none() && owner.kind != text("/kind") {
            owner_labels = self.custom_owners.labels(text("/metadata/namespace"), owner).await;
        }
        let of_owner =
            owner_labels.as_ref().and_then(|labels| labels.get(label)).filter(|team| !team.is_empty());
        let own = object.pointer("/metadata/labels").and_then(|labels| labels.get(label)?.as_str());
        let of_namespace = namespace.and_then(|labels| labels.get(label));
        countersign_workload::team(of_owner.map(String::as_str).or(own), of_namespace.map(String::as_str))
            .to_owned()
    }

    /// With the fields that the API server's own evaluator shows.
    pub async fn namespace(&self, name: &str) -> Option<Value> {
        let api = Api::<Namespace>::all(self.kubernetes.clone());
        let Namespace { mut metadata, spec, status } =
            timeout(LOOKUP_TIME, api.get(Some(name).filter(|name| is_name(name))?)).await.ok()?.ok()?;
        (metadata.managed_fields, metadata.owner_references) = (None, None);
        Some(json!({"metadata": metadata, "spec": spec, "status": status}))
    }

    async fn owner_of(&self, namespace: &str, owner: &Owner, uid: String) -> Option<Owner> {
        let kind = built_in(owner)
            .filter(|kind| is_intermediate(*kind) && is_name(&owner.name) && is_name(namespace))?;
        let key = format!("{namespace}/{uid}");
        if let Some(top) = self.top_owners.get(&key) {
            return Some(top);
        }
        let api = Api::<DynamicObject>::namespaced_with(self.kubernetes.clone(), namespace, &resource(kind));
        let found = timeout(LOOKUP_TIME, api.get_metadata(&owner.name))
            .await
            .ok()?
            .ok()
            .filter(|found| found.uid() == Some(uid))?;
        let top = counted_under(kind, &json!({"metadata": found.metadata}))
            .map_or_else(|| owner.clone(), |(top, _)| top);
        self.top_owners.insert(key, top.clone());
        Some(top)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Labels>> {
        self.namespaces.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_reference(reference: &Value) -> (Owner, String) {
    let field = |name| reference.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
    (Owner { api_version: field("apiVersion"), kind: field("kind"), name: field("name") }, field("uid"))
}
