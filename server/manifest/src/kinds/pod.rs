//! What a Pod gets and a template does not: its own defaults, and the default admission plugins' work.

use serde_json::{Value, json};

use super::object_with;
use super::pod_spec::POD_SPEC;
use crate::RANDOM_SUFFIX;
use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

pub const POD: Shape = object_with!(POD_SPEC).then(admit);

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
const TOLERATED_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

fn admit(pod: &mut Object) {
    let annotations = json::at(pod, &["metadata", "annotations"]).cloned().unwrap_or_default();
    let Some(spec) = json::child(pod, "spec") else { return };
    json::default(spec, "enableServiceLinks", true);
    each_container(spec, request_limits);
    if spec.get("hostNetwork") == Some(&Value::Bool(true)) {
        each_container(spec, expose_ports);
    }
    json::default(spec, "serviceAccountName", "default");
    json::default(spec, "serviceAccount", "default");
    if spec.get("automountServiceAccountToken") != Some(&Value::Bool(false)) {
        mount_token(spec);
    }
    tolerate_node_trouble(spec);
    prioritise(spec);
    adopt_app_armor(spec, &annotations);
}

fn each_container(spec: &mut Object, mut change: impl FnMut(&mut Object)) {
    for key in ["initContainers", "containers"] {
        json::items_mut(spec, key).for_each(&mut change);
    }
}

fn request_limits(container: &mut Object) {
    if let Some(Value::Object(limits)) = json::at(container, &["resources", "limits"]).cloned()
        && let Some(requests) = json::descendant(container, &["resources", "requests"])
    {
        for (name, limit) in limits {
            json::default(requests, &name, limit);
        }
    }
}

fn expose_ports(container: &mut Object) {
    for port in json::items_mut(container, "ports") {
        if let Some(number) = port.get("containerPort").cloned() {
            json::default(port, "hostPort", number);
        }
    }
}

fn mount_token(spec: &mut Object) {
    let existing = json::items(spec, "volumes")
        .filter_map(|volume| json::text(volume, "name"))
        .find(|name| name.starts_with(TOKEN_VOLUME_PREFIX))
        .map(str::to_owned);
    let name = existing.clone().unwrap_or_else(|| format!("{TOKEN_VOLUME_PREFIX}{RANDOM_SUFFIX}"));
    let mut is_mounted = false;
    each_container(spec, |container| {
        if !json::items(container, "volumeMounts")
            .any(|mount| json::text(mount, "mountPath") == Some(TOKEN_PATH))
        {
            json::push(
                container,
                "volumeMounts",
                json!({"name": name, "mountPath": TOKEN_PATH, "readOnly": true}),
            );
            is_mounted = true;
        }
    });
    if is_mounted && existing.is_none() {
        let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
        ]);
        json::push(
            spec,
            "volumes",
            json!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}}),
        );
    }
}

fn tolerate_node_trouble(spec: &mut Object) {
    for taint in TOLERATED_TAINTS {
        let is_tolerated = json::items(spec, "tolerations").any(|toleration| {
            json::text(toleration, "key").is_none_or(|key| key == taint)
                && json::text(toleration, "effect").is_none_or(|effect| effect == "NoExecute")
        });
        if !is_tolerated {
            let toleration =
                json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            json::push(spec, "tolerations", toleration);
        }
    }
}

/// Only the cluster knows the value of a class of its own.
fn prioritise(spec: &mut Object) {
    let priority = match json::text(spec, "priorityClassName") {
        Some("system-node-critical") => 2_000_001_000,
        Some("system-cluster-critical") => 2_000_000_000,
        _ => 0,
    };
    json::default(spec, "priority", priority);
    json::default(spec, "preemptionPolicy", "PreemptLowerPriority");
}

/// The old annotation becomes the container's field, unless the Pod's field says the same.
fn adopt_app_armor(spec: &mut Object, annotations: &Value) {
    let shared = json::at(spec, &["securityContext", "appArmorProfile"]).cloned();
    each_container(spec, |container| {
        let key = format!("{APP_ARMOR_PREFIX}{}", json::text(container, "name").unwrap_or_default());
        let profile = match annotations.get(key).and_then(Value::as_str) {
            Some("runtime/default") => Some(json!({"type": "RuntimeDefault"})),
            Some("unconfined") => Some(json!({"type": "Unconfined"})),
            other => other
                .and_then(|text| text.strip_prefix("localhost/"))
                .map(|name| json!({"type": "Localhost", "localhostProfile": name})),
        };
        if let Some(profile) = profile.filter(|profile| Some(profile) != shared.as_ref())
            && let Some(context) = json::child(container, "securityContext")
        {
            json::default(context, "appArmorProfile", profile);
        }
    });
}
