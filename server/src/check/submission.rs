//! A manifest as the API server would show it to admission, and what its controllers would make of it.

use countersign_decision::WorkloadName;
use countersign_manifest::{Resource, complete, resource_of};
use countersign_policy::{Manifest, Request};
use countersign_workload::text::shorten;
use countersign_workload::{Labels, Workload, WorkloadKind};
use serde_json::{Value, json};

pub struct Submission {
    pub file: String,
    pub line: u64,
    /// This is KIND/NAME, with `generateName` for a name that is not known yet.
    pub title: String,
    /// Its name is empty under `generateName`, since a new name has no exception.
    pub name: WorkloadName,
    /// This is empty for a kind that has none.
    pub namespace: String,
    pub resource: Resource,
    pub object: Value,
}

impl Submission {
    /// `others` may hold its CustomResourceDefinition. None for what is no Kubernetes object.
    pub fn new(
        Manifest { file, line, mut object }: Manifest,
        namespace: &str,
        others: &[Value],
    ) -> Option<Self> {
        let resource = resource_of(&object, others)?;
        let (written, prefix) = (metadata(&object, "name"), metadata(&object, "generateName"));
        let title = format!("{}/{}", resource.kind, if written.is_empty() { prefix } else { written });
        let name = if prefix.is_empty() { written } else { "" };
        let name = WorkloadName { kind: resource.kind.clone(), name: name.to_owned() };
        if metadata(&object, "namespace").is_empty() {
            let metadata = object.as_object_mut()?.entry("metadata").or_insert_with(|| json!({}));
            if let Some(fields) = metadata.as_object_mut() {
                fields.insert("namespace".to_owned(), namespace.into());
            }
        }
        complete(&mut object, &resource);
        let namespace = shorten(metadata(&object, "namespace"), super::LONGEST_NAME);
        Some(Self { file, line, title, name, namespace, resource, object })
    }

    pub fn workload(&self) -> Option<Workload> {
        WorkloadKind::of(&self.object).map(|kind| Workload::new(kind, self.object.clone()))
    }

    pub fn is_namespace(&self) -> bool {
        self.resource.group.is_empty() && self.resource.kind == "Namespace"
    }

    /// Returns the ReplicaSet or the Job that a workload makes, if any, and then its Pod.
    pub(super) fn descendants(&self) -> Vec<(Resource, Value)> {
        let Some(workload) = self.workload().filter(|workload| !workload.is_pod()) else { return Vec::new() };
        let template = workload.template().cloned().unwrap_or_default();
        let mut made = Vec::new();
        if let Some(kind) = workload.kind().intermediate() {
            let spec = |field: &str| self.object.get("spec").and_then(|spec| spec.get(field));
            let pattern = spec("jobTemplate").cloned().unwrap_or_else(|| {
                let spec =
                    json!({"replicas": spec("replicas"), "selector": spec("selector"), "template": template});
                json!({"metadata": {"labels": template.pointer("/metadata/labels")}, "spec": spec})
            });
            made.extend(made_from(&pattern, kind, &self.object));
        }
        let owner = made.last().map_or(&self.object, |(_, intermediate)| intermediate);
        let pod = made_from(&template, WorkloadKind::POD, owner);
        made.extend(pod);
        made
    }
}

/// Returns a namespace with its `known` labels, as it would be once its manifest, if one is `given`, is applied.
pub fn namespace_object(name: &str, known: &Labels, given: &[Value]) -> Value {
    let is_it = |object: &&Value| {
        object.get("kind").is_some_and(|kind| kind == "Namespace") && metadata(object, "name") == name
    };
    let blank = || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let mut namespace = given.iter().find(is_it).cloned().unwrap_or_else(blank);
    let mut labels = known.clone();
    labels.extend(Request::labels_of(&namespace));
    if let Some(metadata) = namespace.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.insert("labels".to_owned(), json!(labels));
    }
    if let Some(resource) = resource_of(&namespace, &[]) {
        complete(&mut namespace, &resource);
    }
    namespace
}

/// Makes an object from a template, as the controller of its owner would.
fn made_from(template: &Value, kind: WorkloadKind, owner: &Value) -> Option<(Resource, Value)> {
    let reference = json!({
        "apiVersion": owner.get("apiVersion"), "kind": owner.get("kind"), "name": metadata(owner, "name"), "uid": "",
        "controller": true, "blockOwnerDeletion": true,
    });
    let mut fields = template.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
    fields.retain(|field, value| matches!(field.as_str(), "labels" | "annotations") && !value.is_null());
    fields.insert("generateName".to_owned(), format!("{}-", metadata(owner, "name")).into());
    fields.insert("namespace".to_owned(), metadata(owner, "namespace").into());
    fields.insert("ownerReferences".to_owned(), json!([reference]));
    let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": fields, "spec": template.get("spec")});
    let resource = resource_of(&object, &[])?;
    complete(&mut object, &resource);
    Some((resource, object))
}

fn metadata<'a>(object: &'a Value, field: &str) -> &'a str {
    object.get("metadata").and_then(|metadata| metadata.get(field)?.as_str()).unwrap_or_default()
}
