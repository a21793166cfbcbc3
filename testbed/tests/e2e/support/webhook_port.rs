//! Calls the shim's webhook port without the API server.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

/// The review of a new Pod.
pub fn admission_review(namespace: &str, object: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "namespace": namespace, "object": object,
        "kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": {"version": "v1", "resource": "pods"},
    }})
}

impl Member {
    /// The path that the API server calls now. `webhook` is mutate or validate.
    pub fn webhook_path(&self, webhook: &str) -> String {
        let registered = self.webhook(if webhook == "mutate" { "mutating" } else { "validating" });
        registered["clientConfig"]["url"].as_str().unwrap().splitn(4, '/').last().unwrap().to_owned()
    }

    pub fn call_as_api_server(&self, webhook: &str, body: String) -> http::Reply {
        self.call_port(&self.webhook_path(webhook), body)
    }

    pub fn call_port(&self, path: &str, body: String) -> http::Reply {
        let registered = self.webhook("mutating");
        let ca = BASE64_STANDARD.decode(registered["clientConfig"]["caBundle"].as_str().unwrap()).unwrap();
        let client = http::client(Some(&String::from_utf8(ca).unwrap())).unwrap();
        http::send(client.post(format!("https://{}/{path}", self.shim.address)).body(body)).unwrap()
    }
}
