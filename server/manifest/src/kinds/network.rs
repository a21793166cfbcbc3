//! The defaults of Services, Ingresses and NetworkPolicies.

use serde_json::{Value, json};

use super::SELECTOR;
use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

/// Stand for what the cluster would allocate.
const CLUSTER_IP: &str = "10.96.0.0";
const FIRST_NODE_PORT: u16 = 30000;

pub const SERVICE: Shape =
    Shape::of(&[("metadata", Kept), ("spec", Always(&SERVICE_SPEC)), ("status", Json(NO_BALANCER))]);
pub const INGRESS: Shape = Shape::of(&[("metadata", Kept), ("status", Json(NO_BALANCER))]);
pub const NETWORK_POLICY: Shape = Shape::of(&[("metadata", Kept), ("spec", Always(&POLICY_SPEC))]);

const NO_BALANCER: &str = r#"{"loadBalancer": {}}"#;

const SERVICE_SPEC: Shape = Shape::of(&[
    ("allocateLoadBalancerNodePorts", Kept),
    ("ports", Nested(&Shape::of(&[("protocol", Text("TCP"))]).then(default_target))),
    ("selector", Strings),
    ("sessionAffinity", Text("None")),
    ("type", Text("ClusterIP")),
])
.then(default_service);

const POLICY_SPEC: Shape =
    Shape::of(&[("egress", Nested(&RULE)), ("ingress", Nested(&RULE)), ("podSelector", Always(&SELECTOR))])
        .then(|spec| {
            let types =
                if spec.contains_key("egress") { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) };
            json::default(spec, "policyTypes", types);
        });

const RULE: Shape = Shape::of(&[
    ("from", Nested(&PEER)),
    ("ports", Nested(&Shape::of(&[("protocol", Text("TCP"))]))),
    ("to", Nested(&PEER)),
]);

const PEER: Shape =
    Shape::of(&[("namespaceSelector", Nested(&SELECTOR)), ("podSelector", Nested(&SELECTOR))]);

fn default_target(port: &mut Object) {
    if let Some(number) = port.get("port").cloned() {
        json::default(port, "targetPort", number);
    }
}

fn default_service(spec: &mut Object) {
    if json::text(spec, "sessionAffinity") == Some("None") {
        spec.remove("sessionAffinityConfig");
    } else if let Some(client) = json::descendant(spec, &["sessionAffinityConfig", "clientIP"]) {
        json::default(client, "timeoutSeconds", 10800);
    }
    let has_node_ports = match json::text(spec, "type") {
        Some("ExternalName") => return,
        Some("LoadBalancer") => *json::default(spec, "allocateLoadBalancerNodePorts", true) == true,
        other => other == Some("NodePort"),
    };
    json::default(spec, "internalTrafficPolicy", "Cluster");
    if json::text(spec, "type") != Some("ClusterIP") || spec.contains_key("externalIPs") {
        json::default(spec, "externalTrafficPolicy", "Cluster");
    }
    allocate_address(spec);
    if has_node_ports {
        for (port, number) in json::items_mut(spec, "ports").zip(FIRST_NODE_PORT..u16::MAX) {
            json::default(port, "nodePort", number);
        }
    }
}

/// As a cluster with IPv4 alone does.
fn allocate_address(spec: &mut Object) {
    let address = json::default(spec, "clusterIP", CLUSTER_IP).clone();
    let needs_no_address = address == "None" && !spec.contains_key("selector");
    json::default(spec, "clusterIPs", Value::Array(vec![address]));
    let policy = if needs_no_address { "RequireDualStack" } else { "SingleStack" };
    let is_dual = *json::default(spec, "ipFamilyPolicy", policy) != "SingleStack" && needs_no_address;
    json::default(spec, "ipFamilies", if is_dual { json!(["IPv4", "IPv6"]) } else { json!(["IPv4"]) });
}
