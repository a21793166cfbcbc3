//! Break-glass grants, which let a workload's Pods in. They are ConfigMaps in the shim's own namespace.
//!
//! A webhook's path can leak, so a grant does not rest on one call's word for who asked. It is stored
//! only for a change that the workload does not have yet, and counts only once the workload has it. That
//! change must pass the real API server, which names the real requester. If they lack the right, they are
//! denied, or a bar takes the grant's place until the change is stored.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use countersign_decision::BreakGlassGrant;
use countersign_workload::{Digest, Workload, WorkloadKind};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use kube::{Api, ResourceExt as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reason_in;
use crate::cluster::kubernetes::{MANAGED_BY, MANAGER, built_in, is_name, metadata, resource};
use crate::replica::store::SharedStore;
use crate::webhook::context::Context;

const PREFIX: &str = "countersign-break-glass-";
const GRANT_SECONDS: i64 = 7 * 24 * 3600;
/// A request has been stored or given up long before this.
const BAR_SECONDS: i64 = 600;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Grants {
    store: SharedStore,
    last_sweep: Mutex<Option<Instant>>,
}

/// One with no reason is a bar.
#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    pub user: String,
    pub reason: String,
    /// The images as written. With none, it covers every image that the request has.
    images: Vec<String>,
    /// The hash of the Pod spec that it was given for.
    spec: String,
    /// The revocations in force when it was given. A later one overrides it.
    revocations: Vec<String>,
    /// In seconds since 1970.
    expires: i64,
    /// The workload as NAMESPACE/KIND/NAME. A grant that version 0.1 stored has none.
    #[serde(default)]
    workload: Option<String>,
    /// The workload's `resourceVersion` before the change, or 0 for a new workload.
    #[serde(default)]
    based_on: u64,
}

impl Grants {
    pub fn new(store: SharedStore) -> Self {
        Self { store, last_sweep: Mutex::default() }
    }

    /// Does nothing if the stored workload has this reason and Pod spec already.
    pub async fn give(&self, context: &Context<'_>, workload: &Workload, reason: &str) -> anyhow::Result<()> {
        let stored = self.stored_version(context, workload).await?;
        let spec = spec_hash(workload.object());
        if let Some(stored) = &stored
            && reason_in(&json!(stored)).as_deref() == Some(reason)
            && spec_hash(&stored.data) == spec
        {
            return Ok(());
        }
        let name = workload.metadata("name").unwrap_or_default();
        let grant = Grant {
            images: workload.images().into_iter().map(|slot| slot.image).collect(),
            spec,
            workload: Some(full_name(&context.request.namespace, workload.kind(), name)),
            based_on: version_of(stored.as_ref()),
            ..Grant::new(context, reason)
        };
        self.store(uid_of(workload)?, grant).await
    }

    /// Notes that someone without the right makes this change.
    pub async fn bar(&self, context: &Context<'_>, workload: &Workload) -> anyhow::Result<()> {
        // Nobody knows a new workload's uid, so nobody can have forged its grant.
        let Some(stored) = self.stored_version(context, workload).await? else { return Ok(()) };
        let bar = Grant {
            expires: jiff::Timestamp::now().as_second() + BAR_SECONDS,
            based_on: version_of(Some(&stored)),
            ..Grant::new(context, "")
        };
        self.store(uid_of(workload)?, bar).await
    }

    /// The grant of the object's top owner, for as long as that keeps its annotation. Anyone can name
    /// that owner in a Job of their own, so the object's controller must have the Pod spec that was granted.
    pub async fn inherited(&self, context: &Context<'_>) -> Option<Grant> {
        let namespace = &context.request.namespace;
        let (owner, controller) = (&context.owner, context.controller()?);
        let owner_kind = built_in(owner)?;
        let (owner, controller) = tokio::join!(
            self.fetch(namespace, owner_kind, &owner.name),
            self.fetch(namespace, built_in(controller)?, &controller.name)
        );
        let (owner, controller) = (owner.ok()??, controller.ok()??);
        let reason = reason_in(&json!(owner))?;
        let stored = self.store.api::<ConfigMap>().get_opt(&grant_name(&owner.uid()?)).await.ok()??;
        let grant = read(&stored)?;
        let name = full_name(namespace, owner_kind, &owner.name_any());
        let fits = grant.is_live()
            && grant.reason == reason
            && grant.spec == spec_hash(&owner.data)
            && grant.spec == spec_hash(&controller.data)
            && grant.workload.as_ref().is_none_or(|granted| *granted == name);
        fits.then_some(grant)
    }

    /// The workload as the cluster has it before this request.
    async fn stored_version(
        &self,
        context: &Context<'_>,
        workload: &Workload,
    ) -> kube::Result<Option<DynamicObject>> {
        let name = workload.metadata("name").unwrap_or_default();
        let stored = self.fetch(&context.request.namespace, workload.kind(), name).await?;
        Ok(stored.filter(|stored| stored.metadata.uid.as_deref() == workload.metadata("uid")))
    }

    async fn fetch(
        &self,
        namespace: &str,
        kind: WorkloadKind,
        name: &str,
    ) -> kube::Result<Option<DynamicObject>> {
        if !is_name(namespace) || !is_name(name) {
            return Ok(None);
        }
        Api::namespaced_with(self.store.kubernetes.clone(), namespace, &resource(kind)).get_opt(name).await
    }

    /// Fails if another request writes meanwhile, so that no grant slips in over a bar.
    async fn store(&self, uid: &str, grant: Grant) -> anyhow::Result<()> {
        let (api, name) = (self.store.api::<ConfigMap>(), grant_name(uid));
        let earlier = api.get_opt(&name).await?;
        let bar = earlier.as_ref().and_then(read).filter(|earlier| earlier.is_bar() && earlier.is_live());
        if !grant.is_bar() && bar.is_some_and(|bar| bar.based_on >= grant.based_on) {
            anyhow::bail!("someone without the right is changing the workload");
        }
        let data = Some([("grant".to_owned(), json!(grant).to_string())].into());
        match earlier {
            Some(earlier) => {
                api.replace(&name, &PostParams::default(), &ConfigMap { data, ..earlier }).await?
            }
            None => {
                let first = ConfigMap { metadata: metadata(&name), data, ..ConfigMap::default() };
                api.create(&PostParams::default(), &first).await?
            }
        };
        self.sweep_if_due(api);
        Ok(())
    }

    fn sweep_if_due(&self, api: Api<ConfigMap>) {
        let mut last = self.last_sweep.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= SWEEP_INTERVAL) {
            *last = Some(Instant::now());
            tokio::spawn(delete_expired(api));
        }
    }
}

impl Grant {
    /// A grant for this request alone.
    pub fn new(context: &Context<'_>, reason: &str) -> Self {
        let revocations =
            context.state.cluster.revocations.iter().map(|revocation| revocation.fingerprint.clone());
        Self {
            user: context.request.user_info.username.clone(),
            reason: reason.to_owned(),
            images: Vec::new(),
            spec: String::new(),
            revocations: revocations.collect(),
            expires: jiff::Timestamp::now().as_second() + GRANT_SECONDS,
            workload: None,
            based_on: 0,
        }
    }

    pub fn terms(&self) -> BreakGlassGrant<'_> {
        BreakGlassGrant {
            user: &self.user,
            reason: &self.reason,
            images: &self.images,
            known_revocations: &self.revocations,
        }
    }

    fn is_bar(&self) -> bool {
        self.reason.is_empty()
    }

    fn is_live(&self) -> bool {
        jiff::Timestamp::now().as_second() < self.expires
    }
}

pub(super) fn spec_hash(workload: &Value) -> String {
    let places = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];
    let mut spec = places.into_iter().find_map(|at| workload.pointer(at)).cloned().unwrap_or_default();
    spec.sort_all_objects();
    Digest::sha256(spec.to_string().as_bytes()).to_string()
}

fn uid_of(workload: &Workload) -> anyhow::Result<&str> {
    workload
        .metadata("uid")
        .filter(|uid| is_name(uid))
        .ok_or_else(|| anyhow::anyhow!("the workload has no uid"))
}

fn full_name(namespace: &str, kind: WorkloadKind, name: &str) -> String {
    format!("{namespace}/{}/{name}", kind.kind)
}

fn grant_name(uid: &str) -> String {
    format!("{PREFIX}{uid}")
}

fn version_of(stored: Option<&DynamicObject>) -> u64 {
    stored.and_then(|stored| stored.resource_version()?.parse().ok()).unwrap_or(0)
}

fn read(stored: &ConfigMap) -> Option<Grant> {
    serde_json::from_str(stored.data.as_ref()?.get("grant")?).ok()
}

/// Lists only names, since the shim's other ConfigMaps can be large.
async fn delete_expired(api: Api<ConfigMap>) {
    let ours = ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let names = api.list_metadata(&ours).await.into_iter().flatten().map(|listed| listed.name_any());
    for name in names.filter(|name| name.starts_with(PREFIX)) {
        let Ok(stored) = api.get(&name).await else { continue };
        if read(&stored).is_some_and(|grant| !grant.is_live()) {
            let unchanged = Preconditions { uid: None, resource_version: stored.resource_version() };
            api.delete(&name, &DeleteParams::default().preconditions(unchanged)).await.ok();
        }
    }
}
