//! Break-glass grants, which let a workload's Pods in. They are ConfigMaps in the shim's own namespace.
//!
//! A webhook's path can leak, so a grant does not rest on one call's word for who asked. It is stored
//! only for a change that the workload does not have yet, and counts only once the workload has it. That
//! change must pass the real API server, which names the real requester. If they lack the right, they are
//! denied, or a bar is stored that voids any earlier grant for the same change.

use countersign_proto::v1::Finding;
use countersign_workload::{Digest, ImageRef, Workload, WorkloadKind};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reason_in;
use crate::admission::context::Context;
use crate::home::Home;
use crate::kubernetes::{MANAGED_BY, MANAGER, built_in, is_name, metadata, resource};

const PREFIX: &str = "countersign-break-glass-";
const GRANT_SECONDS: i64 = 7 * 24 * 3600;

pub(super) struct Grants(pub Home);

/// A bar has the same shape, under another name.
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
    pub async fn give(&self, context: &Context<'_>, workload: &Workload, reason: &str) -> anyhow::Result<()> {
        let grant = self.for_change(context, workload, reason).await?;
        self.store(&grant_name(uid_of(workload)?), grant).await
    }

    /// Notes that someone without the right makes this change.
    pub async fn bar(&self, context: &Context<'_>, workload: &Workload, reason: &str) -> anyhow::Result<()> {
        let name = bar_name(uid_of(workload)?, reason, &spec_hash(workload.object()));
        self.store(&name, self.for_change(context, workload, reason).await?).await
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
        let uid = owner.uid()?;
        let grant = self.load(&grant_name(&uid)).await.ok()??;
        let name = full_name(namespace, owner_kind, &owner.name_any());
        let fits = grant.is_live()
            && grant.reason == reason
            && grant.spec == spec_hash(&controller.data)
            && grant.workload.as_ref().is_none_or(|granted| *granted == name);
        if !fits {
            return None;
        }
        let bar = self.load(&bar_name(&uid, &grant.reason, &grant.spec)).await.ok()?;
        bar.is_none_or(|bar| bar.based_on < grant.based_on).then_some(grant)
    }

    /// None if the stored workload has this reason and Pod spec already.
    async fn for_change(
        &self,
        context: &Context<'_>,
        workload: &Workload,
        reason: &str,
    ) -> kube::Result<Option<Grant>> {
        let namespace = &context.request.namespace;
        let name = workload.metadata("name").unwrap_or_default();
        let spec = spec_hash(workload.object());
        let stored = self.fetch(namespace, workload.kind(), name).await?;
        let stored = stored.filter(|stored| stored.metadata.uid.as_deref() == workload.metadata("uid"));
        if let Some(stored) = &stored
            && reason_in(&json!(stored)).as_deref() == Some(reason)
            && spec_hash(&stored.data) == spec
        {
            return Ok(None);
        }
        Ok(Some(Grant {
            images: workload.images().into_iter().map(|slot| slot.image).collect(),
            spec,
            workload: Some(full_name(namespace, workload.kind(), name)),
            based_on: stored.and_then(|stored| stored.resource_version()?.parse().ok()).unwrap_or(0),
            ..Grant::new(context, reason)
        }))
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
        Api::namespaced_with(self.0.kubernetes.clone(), namespace, &resource(kind)).get_opt(name).await
    }

    async fn load(&self, name: &str) -> kube::Result<Option<Grant>> {
        Ok(self.0.api::<ConfigMap>().get_opt(name).await?.as_ref().and_then(read))
    }

    async fn store(&self, name: &str, grant: Option<Grant>) -> anyhow::Result<()> {
        let Some(grant) = grant else { return Ok(()) };
        let api = self.0.api::<ConfigMap>();
        let stored = ConfigMap {
            metadata: metadata(name),
            data: Some([("grant".to_owned(), json!(grant).to_string())].into()),
            ..ConfigMap::default()
        };
        api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(stored)).await?;
        tokio::spawn(delete_expired(api));
        Ok(())
    }
}

impl Grant {
    /// A grant for this request alone.
    pub fn new(context: &Context<'_>, reason: &str) -> Self {
        let revocations = context.state.revocations.iter().map(|revocation| revocation.fingerprint.clone());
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

    pub fn covers(&self, finding: &Finding, context: &Context<'_>) -> bool {
        let mut revocations = context.state.revocations.iter();
        let knows_revocations =
            revocations.all(|revocation| self.revocations.contains(&revocation.fingerprint));
        self.covers_image(&finding.image) && (finding.reason != "revoked" || knows_revocations)
    }

    /// A CEL policy's finding has no image.
    fn covers_image(&self, image: &str) -> bool {
        let is_it = |granted: &String| match (image.parse::<ImageRef>(), granted.parse::<ImageRef>()) {
            (Ok(image), Ok(granted)) => image == granted || image.is_pin_of(&granted),
            _ => granted == image,
        };
        self.images.is_empty() || image.is_empty() || self.images.iter().any(is_it)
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

fn bar_name(uid: &str, reason: &str, spec: &str) -> String {
    let change = Digest::sha256(format!("{uid} {spec} {reason}").as_bytes());
    format!("countersign-barred-{:.32}", change.hex())
}

fn read(stored: &ConfigMap) -> Option<Grant> {
    serde_json::from_str(stored.data.as_ref()?.get("grant")?).ok()
}

async fn delete_expired(api: Api<ConfigMap>) {
    let ours = ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    for stored in api.list(&ours).await.into_iter().flatten() {
        if read(&stored).is_some_and(|grant| !grant.is_live()) {
            api.delete(&stored.name_any(), &DeleteParams::default()).await.ok();
        }
    }
}
