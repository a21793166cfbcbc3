//! The few fields of an object that the inventory keeps.

use countersign_proto::v1::{Container, Owner};
use countersign_workload::{Digest, ImageRef, ImageSlot, Workload};
use serde_json::Value;

use super::Interest;
use crate::cluster::directory;

#[derive(PartialEq)]
pub(super) struct Slim {
    pub uid: String,
    pub created: String,
    pub owner: Option<(Owner, String)>,
    pub team: Option<String>,
    /// A Pod or Job that has ended, or a controller's ReplicaSet that has been replaced.
    pub is_over: bool,
    /// For a Pod, by the digest that runs where that is known.
    pub containers: Vec<Container>,
    /// Only where a Pod's images differ from the above.
    pub written: Vec<Container>,
    /// What policies read of the object, and of its Pod template.
    pub excerpt: Vec<u8>,
    pub pod_excerpt: Vec<u8>,
}

impl Slim {
    pub fn new(object: &Workload, interest: &Interest) -> Self {
        let (slots, owner) = (object.images(), directory::counted_under(object.kind(), object.object()));
        let list = |image: &dyn Fn(&ImageSlot) -> String| {
            slots
                .iter()
                .map(|slot| Container { name: slot.name.clone(), image: image(slot) })
                .collect::<Vec<_>>()
        };
        let containers =
            list(&|slot| running_image(object.object(), slot).unwrap_or_else(|| slot.image.clone()));
        // A debugging container does not come back with a new Pod.
        let mut written = list(&|slot| {
            if slot.field == countersign_workload::Field::EphemeralContainers {
                String::new()
            } else {
                slot.image.clone()
            }
        });
        written.retain(|container| !container.image.is_empty());
        let excerpt = |part: Option<&Value>| {
            part.filter(|_| interest.reads.any())
                .map(|part| interest.reads.excerpt(part).to_string().into_bytes())
        };
        Self {
            uid: object.metadata("uid").unwrap_or_default().to_owned(),
            created: object.metadata("creationTimestamp").unwrap_or_default().to_owned(),
            team: object.labels().remove(&interest.team_label),
            is_over: is_over(object),
            written: if written == containers { Vec::new() } else { written },
            excerpt: excerpt(Some(object.object()).filter(|_| !object.is_pod())).unwrap_or_default(),
            pod_excerpt: excerpt(object.template()).unwrap_or_default(),
            containers,
            owner,
        }
    }

    pub fn as_written(&self) -> &[Container] {
        if self.written.is_empty() { &self.containers } else { &self.written }
    }
}

/// An `imageID` with no `@` is the id of a config file, which no signature names.
fn running_image(pod: &Value, slot: &ImageSlot) -> Option<String> {
    let image = slot.image.parse::<ImageRef>().ok().filter(|image| image.digest().is_none())?;
    let list = format!("/status/{}Statuses", slot.field.as_str().trim_end_matches('s'));
    let status = pod
        .pointer(&list)?
        .as_array()?
        .iter()
        .find(|status| status.get("name").is_some_and(|name| *name == slot.name))?;
    let digest: Digest = status.get("imageID")?.as_str()?.split_once('@')?.1.parse().ok()?;
    Some(image.pinned(digest).to_string())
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
