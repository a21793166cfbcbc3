//! The few fields of an object that the inventory keeps.

use countersign_proto::v1::{Container, Owner};
use countersign_workload::{Digest, Field, ImageRef, ImageSlot, RESULTS_ANNOTATION, Workload};
use serde_json::Value;

use super::Interest;
use crate::cluster::directory;
use crate::cluster::pull_secrets::PullAccess;
use crate::webhook::{break_glass_reason, judged_digests};

#[derive(PartialEq)]
pub(super) struct Slim {
    pub uid: String,
    pub created: String,
    pub owner: Option<(Owner, String)>,
    pub team: Option<String>,
    /// The reason in its break-glass annotation.
    pub break_glass: Option<Box<str>>,
    /// A Pod or Job that has ended, or a controller's ReplicaSet that has been replaced.
    pub is_over: bool,
    /// For a Pod, by the digest that runs where that is known.
    pub containers: Vec<Container>,
    /// What admission would see in a new Pod. None where that is the same as the above.
    on_restart: Option<Vec<Container>>,
    /// Only where the shim forwards pull secrets.
    pub pull_access: Option<Box<PullAccess>>,
    /// What policies read of the object, and of its Pod template.
    pub excerpt: Vec<u8>,
    pub pod_excerpt: Vec<u8>,
}

impl Slim {
    pub fn new(object: &Workload, interest: &Interest) -> Self {
        let slots = object.images();
        let admitted = judged_digests(object.annotation(RESULTS_ANNOTATION).unwrap_or_default(), &slots);
        let containers: Vec<Container> =
            slots.iter().zip(admitted).map(|(slot, admitted)| as_running(object, slot, admitted)).collect();
        // A debugging container does not come back with a new Pod, and a static Pod is never admitted.
        let comes_back = |slot: &&ImageSlot| {
            slot.field != Field::EphemeralContainers && !slot.image.is_empty() && !object.is_mirror_pod()
        };
        let on_restart: Vec<Container> = slots.iter().filter(comes_back).map(as_written).collect();
        let excerpt = |part: Option<&Value>| {
            part.filter(|_| interest.reads.any())
                .map(|part| interest.reads.excerpt(part).to_string().into_bytes())
        };
        Self {
            uid: object.metadata("uid").unwrap_or_default().to_owned(),
            created: object.metadata("creationTimestamp").unwrap_or_default().to_owned(),
            team: object.labels().remove(&interest.team_label),
            break_glass: break_glass_reason(object.object()).map(Into::into),
            is_over: is_over(object),
            on_restart: (on_restart != containers).then_some(on_restart),
            pull_access: interest.lends_logins_in.is_some().then(|| Box::new(PullAccess::of(object))),
            excerpt: excerpt(Some(object.object()).filter(|_| !object.is_pod())).unwrap_or_default(),
            pod_excerpt: excerpt(object.template()).unwrap_or_default(),
            containers,
            owner: directory::counted_under(object.kind(), object.object()),
        }
    }

    pub fn on_restart(&self) -> &[Container] {
        self.on_restart.as_deref().unwrap_or(&self.containers)
    }
}

fn as_written(slot: &ImageSlot) -> Container {
    Container { name: slot.name.clone(), image: slot.image.clone(), ..Container::default() }
}

/// A digest in the spec settles what runs, except in a mirror Pod, whose spec no node reads.
fn as_running(pod: &Workload, slot: &ImageSlot, admitted: Option<Digest>) -> Container {
    let mut container = as_written(slot);
    let Ok(image) = slot.image.parse::<ImageRef>() else { return container };
    if image.digest().is_some() && !pod.is_mirror_pod() {
        return container;
    }
    let Some(image_id) = image_id(pod.object(), slot) else { return container };
    // One with no `@` is the id of a config file, which no signature names.
    if let Some(digest) = image_id.split_once('@').and_then(|(_, digest)| digest.parse().ok()) {
        container.image = image.pinned(digest).to_string();
    }
    container.image_id = image_id.to_owned();
    let admitted = admitted.or_else(|| image.digest().cloned());
    container.admitted_digest = admitted.map(|digest| digest.to_string()).unwrap_or_default();
    container
}

/// None until the container has been pulled.
fn image_id<'a>(pod: &'a Value, slot: &ImageSlot) -> Option<&'a str> {
    let list = format!("/status/{}Statuses", slot.field.as_str().trim_end_matches('s'));
    let mut statuses = pod.pointer(&list)?.as_array()?.iter();
    let status = statuses.find(|status| status.get("name").is_some_and(|name| *name == slot.name))?;
    status.get("imageID")?.as_str().filter(|id| !id.is_empty())
}

pub fn is_over(object: &Workload) -> bool {
    let field = |pointer| object.object().pointer(pointer).unwrap_or(&Value::Null);
    match object.kind().kind {
        "Pod" => matches!(field("/status/phase").as_str(), Some("Succeeded" | "Failed")),
        "Job" => field("/status/conditions").as_array().into_iter().flatten().any(|condition| {
            let text = |name| condition.get(name).and_then(Value::as_str);
            matches!((text("type"), text("status")), (Some("Complete" | "Failed"), Some("True")))
        }),
        _ => {
            directory::counted_under(object.kind(), object.object()).is_some() && field("/spec/replicas") == 0
        }
    }
}
