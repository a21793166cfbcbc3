//! AdmissionReview, in and out.
//!
//! kube's admission types rebuild an object's metadata, and CEL policies must see it as it was sent.

use std::collections::BTreeMap;

use countersign_workload::text::{one_line, shorten};
use json_patch::PatchOperation;
use k8s_openapi::ByteString;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Past 4,096 characters the API server cuts every warning short, other webhooks' too.
const WARNINGS_LENGTH: usize = 3000;
const DENIAL_LENGTH: usize = 8000;
const LINE_LENGTH: usize = 1000;
/// A kubelet is in the first of these groups, or in a small cluster may have the admin's credentials.
pub const NODE_GROUPS: [&str; 2] = ["system:nodes", "system:masters"];

#[derive(Deserialize)]
pub(super) struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub uid: String,
    pub kind: Kind,
    pub resource: Resource,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub namespace: String,
    pub operation: String,
    #[serde(default)]
    pub user_info: User,
    pub object: Option<Value>,
    pub old_object: Option<Value>,
    pub dry_run: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Kind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    pub group: String,
    pub version: String,
    pub resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: Option<Value>,
}

/// By default, admits the object as it is.
#[derive(Default)]
pub(super) struct Answer {
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
    pub audit_annotations: BTreeMap<String, String>,
    /// Of a denial. None for Forbidden.
    pub status_reason: Option<String>,
    pub patch: Vec<PatchOperation>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
}

impl User {
    pub fn may_be_node(&self) -> bool {
        self.groups.iter().any(|group| NODE_GROUPS.contains(&group.as_str()))
    }
}

impl Review {
    /// The request as CEL policies see it.
    pub fn attributes(body: &[u8]) -> Value {
        let mut review: Value = serde_json::from_slice(body).unwrap_or_default();
        let mut request = review.get_mut("request").map(Value::take).unwrap_or_default();
        if let Some(fields) = request.as_object_mut() {
            fields.remove("object");
            fields.remove("oldObject");
        }
        request
    }

    pub fn parse(body: &[u8]) -> serde_json::Result<Request> {
        let Self { request } = serde_json::from_slice(body)?;
        let needs_object = matches!(request.operation.as_str(), "CREATE" | "UPDATE");
        if request.uid.is_empty() || (needs_object && !request.object.as_ref().is_some_and(Value::is_object))
        {
            return Err(serde_json::Error::custom("the request has no uid or no object"));
        }
        Ok(request)
    }
}

impl Answer {
    pub fn into_review(self, uid: &str) -> Value {
        let allowed = self.denials.is_empty();
        let patch = (!self.patch.is_empty()).then(|| ByteString(json!(self.patch).to_string().into_bytes()));
        let message = match self.denials.as_slice() {
            [only] if self.status_reason.is_some() => shorten(only, DENIAL_LENGTH),
            all => summarise(all, DENIAL_LENGTH).join("\n"),
        };
        let reason = self.status_reason.as_deref().unwrap_or("Forbidden");
        let code = match reason {
            "Invalid" => 422,
            "Unauthorized" => 401,
            "RequestEntityTooLarge" => 413,
            _ => 403,
        };
        let response = Response {
            uid,
            allowed,
            status: (!allowed).then(|| json!({"code": code, "reason": reason, "message": message})),
            warnings: summarise(&self.warnings, WARNINGS_LENGTH),
            audit_annotations: self.audit_annotations,
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch,
        };
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// As many lines as fit, and a last one that counts the rest.
fn summarise(lines: &[String], mut room: usize) -> Vec<String> {
    let lines_that_fit = lines.iter().map(|line| one_line(&shorten(line, LINE_LENGTH))).take_while(|line| {
        let left = room.checked_sub(line.chars().count());
        room = left.unwrap_or_default();
        left.is_some()
    });
    let mut kept: Vec<String> = lines_that_fit.collect();
    if kept.len() < lines.len() {
        kept.push(format!(
            "{} more findings are not shown; `countersign events` lists them.",
            lines.len() - kept.len()
        ));
    }
    kept
}
