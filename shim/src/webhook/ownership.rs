//! Checks the owner that an object claims, before an exception for that owner counts.
//! Anyone can write an owner reference.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_proto::v1::Owner;
use countersign_workload::{Workload, WorkloadKind};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{ApiResource, DynamicObject};
use kube::discovery::Scope;
use kube::{Api, ResourceExt as _};
use serde_json::{Value, json};

use crate::cluster::custom_owners::discover;
use crate::cluster::directory::counted_under;
use crate::cluster::kubernetes::{built_in, cause, has_code, is_name, resource, selector_matches};

const CHECK_TIME: Duration = Duration::from_secs(3);

/// What Kubernetes' own controllers make, and for which kinds of owner.
const MADE_FOR: [(&str, &[&str]); 3] = [
    ("Pod", &["ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"]),
    ("ReplicaSet", &["Deployment"]),
    ("Job", &["CronJob"]),
];

/// An object's claim to belong to another.
pub(super) struct Claim {
    kind: WorkloadKind,
    pub controller: Owner,
    pub uid: String,
    author: Author,
    /// The request only tidies up, as when a finalizer goes. The owner may have gone before.
    is_upkeep: bool,
}

/// Who puts the object's images under that owner.
enum Author {
    /// One of Kubernetes' own controllers.
    Controller,
    /// Nobody: an update leaves the owner and the images as they were.
    Nobody,
    /// Anyone else, with the Pod spec that they wrote.
    User(Value),
}

/// Why a claim does not count.
#[derive(Clone)]
pub(super) enum Doubt {
    Refuted(String),
    /// A lookup failed, which is a fault.
    Unchecked(String),
}

struct Lookups<'a> {
    kubernetes: &'a kube::Client,
    namespace: &'a str,
}

impl Claim {
    /// None for an object that counts as a workload of its own.
    pub fn of(new: Option<&Value>, old: Option<&Value>, is_from_controller: bool) -> Option<Self> {
        let object = new.or(old)?;
        let kind = WorkloadKind::of(object)?;
        let (controller, uid) = counted_under(kind, object)?;
        let is_kept = old.is_some_and(|old| keeps_owner_and_images(kind, old, object));
        let is_ending =
            old.and_then(|old| old.pointer("/metadata/deletionTimestamp")).is_some_and(Value::is_string);
        let author = if is_from_controller {
            Author::Controller
        } else if is_kept {
            Author::Nobody
        } else {
            Author::User(pod_spec(kind, object))
        };
        Some(Self { kind, controller, uid, author, is_upkeep: is_kept && (is_ending || is_from_controller) })
    }

    pub fn needs_check(&self) -> bool {
        !self.is_upkeep
    }

    /// Gives the top owner, if every step up to it is real.
    pub async fn check(&self, kubernetes: &kube::Client, namespace: &str) -> Result<Owner, Doubt> {
        let lookups = Lookups { kubernetes, namespace };
        let too_slow = |_| Doubt::Unchecked("the API server did not answer in time".to_owned());
        tokio::time::timeout(CHECK_TIME, self.climb(&lookups)).await.map_err(too_slow)?
    }

    async fn climb(&self, lookups: &Lookups<'_>) -> Result<Owner, Doubt> {
        let Some(controller_kind) = built_in(&self.controller) else {
            lookups.check_custom(&self.controller, &self.uid).await?;
            return Ok(self.controller.clone());
        };
        let controller = lookups.find(&resource(controller_kind), &self.controller, &self.uid).await?;
        let above = counted_under(controller_kind, &json!({"metadata": controller.metadata}));
        let Some((top, top_uid)) = above else {
            self.check_author(controller_kind, &controller)?;
            return Ok(self.controller.clone());
        };
        let Some(top_kind) = built_in(&top) else {
            // Some operators have one Pod make others, as Spark's driver does.
            if controller_kind != WorkloadKind::POD {
                self.check_author(controller_kind, &controller)?;
            }
            lookups.check_custom(&top, &top_uid).await?;
            return Ok(top);
        };
        self.check_author(controller_kind, &controller)?;
        check_kinds(controller_kind, top_kind)?;
        let found = lookups.find(&resource(top_kind), &top, &top_uid).await?;
        if !is_made_from((controller_kind, &controller), (top_kind, &found)) {
            return Err(Doubt::Refuted(format!(
                "{} was not made from {}",
                named(&self.controller),
                named(&top)
            )));
        }
        Ok(top)
    }

    fn check_author(&self, controller_kind: WorkloadKind, controller: &DynamicObject) -> Result<(), Doubt> {
        check_kinds(self.kind, controller_kind)?;
        match &self.author {
            Author::Controller | Author::Nobody => Ok(()),
            // This is `kubectl create job --from=cronjob/NAME`.
            Author::User(spec)
                if self.kind == WorkloadKind::JOB && *spec == pod_spec(controller_kind, &controller.data) =>
            {
                Ok(())
            }
            Author::User(_) => Err(Doubt::Refuted(format!(
                "this request is not from Kubernetes' controller for {}",
                named(&self.controller)
            ))),
        }
    }
}

impl Lookups<'_> {
    async fn find(&self, resource: &ApiResource, owner: &Owner, uid: &str) -> Result<DynamicObject, Doubt> {
        let found = self.get(resource, &owner.name).await.map_err(unchecked)?;
        found.filter(|found| found.metadata.uid.as_deref() == Some(uid)).ok_or_else(|| missing(owner))
    }

    async fn get(&self, resource: &ApiResource, name: &str) -> kube::Result<Option<DynamicObject>> {
        if !is_name(name) || !is_name(self.namespace) {
            return Ok(None);
        }
        Api::namespaced_with(self.kubernetes.clone(), self.namespace, resource).get_opt(name).await
    }

    /// Where the shim may not read a custom owner, the exception holds within its namespace.
    async fn check_custom(&self, owner: &Owner, uid: &str) -> Result<(), Doubt> {
        // An Exception names no group, so a built-in workload of that kind and name is the one that it means.
        if let Some(namesake) = WorkloadKind::all().find(|kind| kind.kind == owner.kind)
            && self.get(&resource(namesake), &owner.name).await.map_err(unchecked)?.is_some()
        {
            return Err(Doubt::Refuted(format!("{} is not in that API group", named(owner))));
        }
        let Some((resource, scope)) = discover(self.kubernetes, owner).await.map_err(unchecked)? else {
            return Err(Doubt::Refuted(format!("the API group of {} has no such kind", named(owner))));
        };
        if !is_path_segment(&owner.name) || !is_name(self.namespace) {
            return Err(missing(owner));
        }
        let api: Api<DynamicObject> = match scope {
            Scope::Namespaced => Api::namespaced_with(self.kubernetes.clone(), self.namespace, &resource),
            Scope::Cluster => Api::all_with(self.kubernetes.clone(), &resource),
        };
        match api.get_metadata_opt(&owner.name).await {
            Ok(Some(found)) if found.metadata.uid.as_deref() == Some(uid) => Ok(()),
            Ok(_) => Err(missing(owner)),
            Err(error) if has_code(&error, 403) => Ok(()),
            Err(error) => Err(unchecked(error)),
        }
    }
}

fn check_kinds(made: WorkloadKind, owner: WorkloadKind) -> Result<(), Doubt> {
    if MADE_FOR.iter().any(|(kind, owners)| *kind == made.kind && owners.contains(&owner.kind)) {
        return Ok(());
    }
    Err(Doubt::Refuted(format!("Kubernetes makes no {} for a {}", made.kind, owner.kind)))
}

/// Anyone can make a ReplicaSet or a Job that names an owner, and real controllers then make its Pods.
/// A real one has its owner's images, unless the owner has been edited since.
fn is_made_from(made: (WorkloadKind, &DynamicObject), owner: (WorkloadKind, &DynamicObject)) -> bool {
    let ((made_kind, made), (owner_kind, owner)) = (made, owner);
    if !selector_matches(owner.data.pointer("/spec/selector"), made.labels()) {
        return false;
    }
    let sets_images =
        |entry: &&ManagedFieldsEntry| json!(entry.fields_v1).to_string().contains("\"f:image\"");
    let edits = owner.managed_fields().iter().filter(sets_images);
    let last_edit = edits.filter_map(|entry| entry.time.clone()).max();
    let is_edited_since = last_edit.is_none_or(|time| Some(time) >= made.creation_timestamp());
    is_edited_since || images(made_kind, &made.data) == images(owner_kind, &owner.data)
}

fn keeps_owner_and_images(kind: WorkloadKind, old: &Value, new: &Value) -> bool {
    counted_under(kind, old) == counted_under(kind, new) && images(kind, old) == images(kind, new)
}

fn images(kind: WorkloadKind, object: &Value) -> BTreeSet<String> {
    Workload::new(kind, object.clone()).images().into_iter().map(|slot| slot.image).collect()
}

fn pod_spec(kind: WorkloadKind, object: &Value) -> Value {
    let workload = Workload::new(kind, object.clone());
    workload.template().and_then(|template| template.get("spec")).cloned().unwrap_or_default()
}

/// Some kinds allow more in a name than workloads do.
fn is_path_segment(name: &str) -> bool {
    is_name(&name.replace([':', '_'], "-"))
}

fn named(owner: &Owner) -> String {
    format!("{}/{}", owner.kind, owner.name)
}

fn missing(owner: &Owner) -> Doubt {
    Doubt::Refuted(format!("there is no {} with that uid", named(owner)))
}

fn unchecked(error: kube::Error) -> Doubt {
    Doubt::Unchecked(cause(&error))
}
