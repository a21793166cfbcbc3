//! Finds the images in Pods and in the objects that make Pods.

use serde_json::Value;

use crate::scope::Labels;

/// A kubelet runs no Pod that has this annotation, and the API server lets nobody add or remove it.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// A built-in kind that holds a Pod spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkloadKind {
    pub group: &'static str,
    pub kind: &'static str,
    pub resource: &'static str,
    /// A JSON pointer to the object that has the Pod's `metadata` and `spec`.
    template: &'static str,
}

impl WorkloadKind {
    pub const POD: Self = Self::new("", "Pod", "pods", "");
    pub const JOB: Self = Self::new("batch", "Job", "jobs", "/spec/template");
    /// Every kind but the Pod.
    pub const TEMPLATED: [Self; 7] = [
        Self::new("", "ReplicationController", "replicationcontrollers", "/spec/template"),
        Self::new("apps", "Deployment", "deployments", "/spec/template"),
        Self::new("apps", "ReplicaSet", "replicasets", "/spec/template"),
        Self::new("apps", "StatefulSet", "statefulsets", "/spec/template"),
        Self::new("apps", "DaemonSet", "daemonsets", "/spec/template"),
        Self::JOB,
        Self::new("batch", "CronJob", "cronjobs", "/spec/jobTemplate/spec/template"),
    ];

    const fn new(
        group: &'static str,
        kind: &'static str,
        resource: &'static str,
        template: &'static str,
    ) -> Self {
        Self { group, kind, resource, template }
    }

    pub fn find(group: &str, kind: &str) -> Option<Self> {
        Self::all().find(|known| (known.group, known.kind) == (group, kind))
    }

    /// Goes by the object's own `apiVersion` and `kind`.
    pub fn of(object: &Value) -> Option<Self> {
        let api_version = object.get("apiVersion")?.as_str()?;
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self::find(group, object.get("kind")?.as_str()?)
    }

    /// What a workload of this kind makes on the way to its Pods.
    pub fn intermediate(self) -> Option<Self> {
        match self.kind {
            "Deployment" => Self::find("apps", "ReplicaSet"),
            "CronJob" => Some(Self::JOB),
            _ => None,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::once(Self::POD).chain(Self::TEMPLATED)
    }

    pub fn api_version(self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) }
    }
}

/// The list in a Pod spec that an image is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    InitContainers,
    Containers,
    EphemeralContainers,
    Volumes,
}

impl Field {
    const ALL: [Self; 4] = [Self::InitContainers, Self::Containers, Self::EphemeralContainers, Self::Volumes];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::InitContainers => "initContainers",
            Self::Containers => "containers",
            Self::EphemeralContainers => "ephemeralContainers",
            Self::Volumes => "volumes",
        }
    }

    fn image_pointer(self) -> &'static str {
        if self == Self::Volumes { "/image/reference" } else { "/image" }
    }
}

/// One place in an object that names an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSlot {
    pub field: Field,
    pub index: usize,
    /// The container's or volume's name.
    pub name: String,
    /// The reference as written, which may be malformed.
    pub image: String,
    /// A JSON pointer to the reference.
    pub pointer: String,
}

/// A Kubernetes object of a kind that holds a Pod spec.
#[derive(Clone, Debug)]
pub struct Workload {
    kind: WorkloadKind,
    object: Value,
}

impl Workload {
    pub fn new(kind: WorkloadKind, object: Value) -> Self {
        Self { kind, object }
    }

    pub fn from_manifest(object: Value) -> Option<Self> {
        Some(Self { kind: WorkloadKind::of(&object)?, object })
    }

    pub fn kind(&self) -> WorkloadKind {
        self.kind
    }

    pub fn is_pod(&self) -> bool {
        self.kind == WorkloadKind::POD
    }

    pub fn object(&self) -> &Value {
        &self.object
    }

    /// A string field of `metadata`.
    pub fn metadata(&self, field: &str) -> Option<&str> {
        self.object.get("metadata")?.get(field)?.as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.pointer("/metadata/annotations")?.get(key)?.as_str()
    }

    pub fn labels(&self) -> Labels {
        let labels = self.object.pointer("/metadata/labels").and_then(Value::as_object).into_iter().flatten();
        labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// Whether this only shows a static Pod, which a node runs from a file of its own.
    pub fn is_mirror_pod(&self) -> bool {
        self.is_pod() && self.annotation(MIRROR_ANNOTATION).is_some()
    }

    /// The owner reference that is marked as the object's controller.
    pub fn controller(&self) -> Option<&Value> {
        let owners = self.object.pointer("/metadata/ownerReferences")?.as_array()?;
        owners.iter().find(|owner| owner.get("controller") == Some(&Value::Bool(true)))
    }

    /// The Pod template, or for a Pod the whole object.
    pub fn template(&self) -> Option<&Value> {
        self.object.pointer(self.kind.template)
    }

    pub fn images(&self) -> Vec<ImageSlot> {
        let mut slots = Vec::new();
        for field in Field::ALL {
            let list = format!("{}/spec/{}", self.kind.template, field.as_str());
            let items = self.object.pointer(&list).and_then(Value::as_array).into_iter().flatten();
            for (index, item) in items.enumerate() {
                let Some(image) = item.pointer(field.image_pointer()).and_then(Value::as_str) else {
                    continue;
                };
                slots.push(ImageSlot {
                    field,
                    index,
                    name: item.get("name").and_then(Value::as_str).unwrap_or_default().to_owned(),
                    image: image.to_owned(),
                    pointer: format!("{list}/{index}{}", field.image_pointer()),
                });
            }
        }
        slots
    }

    pub fn set_image(&mut self, slot: &ImageSlot, image: &str) {
        if let Some(value) = self.object.pointer_mut(&slot.pointer) {
            *value = image.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_list_of_images_is_read() {
        let spec = json!({
            "containers": [{"name": "app", "image": "a"}],
            "initContainers": [{"name": "init", "image": "b"}],
            "ephemeralContainers": [{"name": "debug", "image": "c"}],
            "volumes": [{"name": "tmp", "emptyDir": {}}, {"name": "model", "image": {"reference": "d"}}],
        });
        let mut cron_job = Workload::from_manifest(json!({
            "apiVersion": "batch/v1", "kind": "CronJob",
            "spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}},
        }))
        .unwrap();
        let slots = cron_job.images();
        let found: Vec<_> =
            slots.iter().map(|slot| (slot.name.as_str(), slot.index, slot.image.as_str())).collect();
        assert_eq!(found, [("init", 0, "b"), ("app", 0, "a"), ("debug", 0, "c"), ("model", 1, "d")]);

        cron_job.set_image(&slots[3], "e");
        assert_eq!(cron_job.template().unwrap()["spec"]["volumes"][1]["image"]["reference"], "e");
    }

    #[test]
    fn a_custom_kind_with_a_familiar_name_is_not_a_workload() {
        assert!(Workload::from_manifest(json!({"apiVersion": "example.com/v1", "kind": "Job"})).is_none());
    }
}
