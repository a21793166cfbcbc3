//! The native objects of one kind: policies, or their bindings.

use std::collections::{BTreeMap, HashMap};

use countersign_workload::Digest;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams, Preconditions,
};
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};

use crate::cluster::kubernetes::{MANAGED_BY, MANAGER, cause};
use crate::cluster::owner::Claim;

pub(super) struct Installed {
    api: Api<DynamicObject>,
    resource: ApiResource,
    /// By uid, what we last wrote and the generation that it got. The API server fills in defaults, so specs cannot be compared.
    written: HashMap<String, (Digest, Option<i64>)>,
}

/// What the cluster has, by name.
pub(super) type Live = BTreeMap<String, DynamicObject>;

impl Installed {
    pub fn new(kubernetes: &kube::Client, kind: &str, plural: &str) -> Self {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        Self { api: Api::all_with(kubernetes.clone(), &resource), resource, written: HashMap::new() }
    }

    pub async fn list(&self) -> kube::Result<Live> {
        Ok(self
            .api
            .list(&ListParams::default())
            .await?
            .into_iter()
            .map(|object| (object.name_any(), object))
            .collect())
    }

    pub async fn ensure(
        &mut self,
        name: &str,
        spec: Value,
        claim: &Claim,
        live: Option<DynamicObject>,
    ) -> Result<DynamicObject, String> {
        let hash = Digest::sha256(spec.to_string().as_bytes());
        let mut wanted = DynamicObject::new(name, &self.resource).data(json!({"spec": spec}));
        wanted.labels_mut().insert(MANAGED_BY.to_owned(), MANAGER.to_owned());
        claim.put_on(&mut wanted.metadata);
        let written = match live {
            Some(live) if !is_ours(&live) => {
                return Err(format!(
                    "the cluster has its own {} named {name}; delete it, or rename ours",
                    self.resource.kind
                ));
            }
            Some(live)
                if claim.is_on(&live.metadata)
                    && self.written.get(&live.uid().unwrap_or_default())
                        == Some(&(hash.clone(), live.metadata.generation)) =>
            {
                return Ok(live);
            }
            Some(mut live) => {
                claim.put_on(&mut live.metadata);
                self.api
                    .replace(
                        name,
                        &PostParams::default(),
                        &DynamicObject { metadata: live.metadata, ..wanted },
                    )
                    .await
            }
            None => self.api.create(&PostParams::default(), &wanted).await,
        };
        let written = written.map_err(|error| cause(&error))?;
        self.written.insert(written.uid().unwrap_or_default(), (hash, written.metadata.generation));
        Ok(written)
    }

    pub async fn remove(&mut self, unwanted: Live) -> kube::Result<()> {
        for (name, object) in unwanted.into_iter().filter(|(_, object)| is_ours(object)) {
            self.written.remove(&object.uid().unwrap_or_default());
            let same = Preconditions { uid: object.uid(), resource_version: None };
            self.api.delete(&name, &DeleteParams::default().preconditions(same)).await?;
        }
        Ok(())
    }
}

pub(super) fn is_ours(object: &DynamicObject) -> bool {
    object.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}
