//! An admission request, as expressions see it.

use countersign_workload::Labels;
use serde_json::{Value, json};

/// A part that is absent is null.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The AdmissionRequest without its objects.
    pub attributes: Value,
    pub object: Value,
    pub old_object: Value,
    pub namespace_object: Value,
}

#[derive(Clone, Copy)]
pub struct ResourceName<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
}

impl Request {
    /// The request that would create an object. Nobody makes it.
    pub fn creating(
        ResourceName { group, version, resource }: ResourceName<'_>,
        object: Value,
        namespace_object: Value,
    ) -> Self {
        let kind = json!({"group": group, "version": version, "kind": object.get("kind")});
        let (name, is_namespace) =
            (object.pointer("/metadata/name"), (group, resource) == ("", "namespaces"));
        let namespace = if is_namespace { name } else { object.pointer("/metadata/namespace") };
        let resource = json!({"group": group, "version": version, "resource": resource});
        let mut attributes = json!({
            "uid": "", "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
            "name": name, "namespace": namespace, "operation": "CREATE", "dryRun": false,
            "userInfo": {"username": "", "groups": []},
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
        });
        attributes.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Self { attributes, object, old_object: Value::Null, namespace_object }
    }

    /// The same object, written again with no change.
    pub(super) fn as_update(&self) -> Self {
        let mut update = Self { old_object: self.object.clone(), ..self.clone() };
        for (pointer, text) in [("/operation", "UPDATE"), ("/options/kind", "UpdateOptions")] {
            update.attributes.pointer_mut(pointer).into_iter().for_each(|value| *value = text.into());
        }
        update
    }

    pub fn namespace(&self) -> &str {
        self.text("/namespace")
    }

    pub fn labels_of(object: &Value) -> Labels {
        let labels = object.pointer("/metadata/labels").and_then(Value::as_object).into_iter().flatten();
        labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    pub(super) fn text(&self, pointer: &str) -> &str {
        self.attributes.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// As it was asked for. The object may have been converted to another version since.
    pub(super) fn resource(&self) -> ResourceName<'_> {
        ResourceName {
            group: self.text("/resource/group"),
            version: self.text("/requestResource/version"),
            resource: self.text("/resource/resource"),
        }
    }

    pub(super) fn is_for_namespace(&self) -> bool {
        matches!(self.resource(), ResourceName { group: "", resource: "namespaces", .. })
    }

    /// A namespace selector says nothing of other objects that have no namespace.
    pub(super) fn has_namespace_labels(&self) -> bool {
        self.is_for_namespace() || !self.namespace().is_empty()
    }
}
