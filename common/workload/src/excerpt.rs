//! The parts of an object that policies read. Only these leave the cluster.

use serde_json::{Map, Value};

pub const RESULTS_ANNOTATION: &str = "policy.sigstore.dev/policy-controller-results";

/// Our own verdict is never an input, and the others repeat or follow from the rest of the object.
const UNREAD_ANNOTATIONS: [&str; 3] = [
    RESULTS_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub labels: bool,
    pub metadata: bool,
    pub spec: bool,
}

impl Reads {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            labels: self.labels || other.labels,
            metadata: self.metadata || other.metadata,
            spec: self.spec || other.spec,
        }
    }

    /// An object with at most `metadata` and `spec`.
    pub fn excerpt(self, object: &Value) -> Value {
        let metadata = object.get("metadata").and_then(Value::as_object).into_iter().flatten();
        let metadata = metadata.filter(|(field, _)| match field.as_str() {
            "labels" => self.labels || self.metadata,
            // The API server sets these, some of them between the two webhooks.
            "managedFields" | "uid" | "creationTimestamp" | "resourceVersion" | "generation" => false,
            _ => self.metadata,
        });
        let mut metadata: Map<_, _> = metadata.map(|(field, value)| (field.clone(), value.clone())).collect();
        if let Some(Value::Object(mut annotations)) = metadata.remove("annotations") {
            annotations.retain(|key, _| !UNREAD_ANNOTATIONS.contains(&key.as_str()));
            metadata
                .extend((!annotations.is_empty()).then(|| ("annotations".to_owned(), annotations.into())));
        }
        let spec = object.get("spec").filter(|_| self.spec).map(|spec| ("spec", spec.clone()));
        [("metadata", metadata.into())].into_iter().chain(spec).collect()
    }

    /// Whether an update changes what is read. Scaling, finalizers and deletion never count.
    pub fn changed(self, old: &Value, new: &Value) -> bool {
        let view = |object| {
            let mut excerpt = self.excerpt(object);
            if let Some(Value::Object(spec)) = excerpt.get_mut("spec") {
                spec.remove("replicas");
            }
            ["/metadata/labels", "/metadata/annotations", "/spec"]
                .map(|part| excerpt.pointer_mut(part).map(Value::take))
        };
        new.pointer("/metadata/deletionTimestamp").is_none_or(Value::is_null) && view(old) != view(new)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALL: Reads = Reads { labels: true, metadata: true, spec: true };

    #[test]
    fn only_what_is_read_is_kept() {
        let object = json!({
            "metadata": {"name": "a", "labels": {"b": "c"}, "annotations": {RESULTS_ANNOTATION: "{}"}, "managedFields": []},
            "spec": {"env": "secret"}, "status": {},
        });
        assert_eq!(
            Reads { labels: true, ..Reads::default() }.excerpt(&object),
            json!({"metadata": {"labels": {"b": "c"}}})
        );
        assert_eq!(
            ALL.excerpt(&object),
            json!({"metadata": {"name": "a", "labels": {"b": "c"}}, "spec": {"env": "secret"}})
        );
    }

    #[test]
    fn scaling_finalizers_and_deletion_are_no_change() {
        let old = json!({"metadata": {"finalizers": ["a"]}, "spec": {"replicas": 1}});
        assert!(!ALL.changed(&old, &json!({"metadata": {}, "spec": {"replicas": 2}})));
        assert!(!ALL.changed(&old, &json!({"metadata": {"deletionTimestamp": "now", "labels": {"a": "b"}}})));
        assert!(ALL.changed(&old, &json!({"metadata": {"labels": {"a": "b"}}, "spec": {}})));
    }
}
