//! A manifest as the Kubernetes API server (1.34) shows it to validating admission, without a cluster.

mod json;
mod kinds;
mod quantity;
mod resource;
mod shape;

use serde_json::Value;

pub use resource::{Resource, is_cluster_scoped, resource_of};

/// Stands for the five random characters of a generated name, so that verdicts repeat.
const RANDOM_SUFFIX: &str = "xxxxx";
/// A generated name has at most 63 characters.
const MAX_PREFIX: usize = 63 - RANDOM_SUFFIX.len();

/// Makes the object what a validating admission policy would see on CREATE with `kubectl create`:
/// its namespace, a name from `generateName`, and for built-in kinds the API server's defaults and
/// normal forms. Parts of the wrong shape are left as they are.
pub fn complete(object: &mut Value, resource: &Resource) {
    let Some(object) = object.as_object_mut() else { return };
    if let Some(metadata) = json::child(object, "metadata") {
        kinds::METADATA.apply(metadata);
        if resource.is_namespaced {
            json::default(metadata, "namespace", "default");
        } else {
            metadata.remove("namespace");
        }
        if let Some(prefix) = json::text(metadata, "generateName") {
            let prefix: String = prefix.chars().take(MAX_PREFIX).collect();
            json::default(metadata, "name", prefix + RANDOM_SUFFIX);
        }
    }
    if let Some(shape) = kinds::shape_of(resource) {
        shape.apply(object);
    }
}
