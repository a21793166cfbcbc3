//! `Demotion`: holds a policy at warn somewhere, whatever its Rollout says.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::check_name;
use super::exception::read_time;
use super::rollout::Region;
use crate::fingerprint::Fingerprint;
use crate::read::Fields;

#[derive(Clone, Debug)]
pub struct Demotion {
    pub policy: String,
    pub region: Region,
    /// The service deletes the document then.
    pub expires: Option<Timestamp>,
}

impl Demotion {
    pub(super) fn read(top: &Fields<'_>) -> Option<Self> {
        let spec =
            top.require("spec")?.fields(&["policy", "clusterSelector", "namespaceSelector", "expires"])?;
        let policy = spec.require("policy").and_then(|at| at.checked(check_name));
        let region = Region::read(&spec);
        let expires = spec.get("expires").and_then(|at| read_time(&at));
        Some(Self { policy: policy?.to_owned(), region, expires })
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// The name follows from what it covers, so demoting again only sets its end anew.
    pub fn to_json(&self) -> Value {
        let scope: Vec<_> = self.region.to_fields().chain([("policy", json!(self.policy))]).collect();
        let policy = format!("{:.200}", self.policy);
        let name = format!("{}-{:.10}", policy.trim_end_matches('.'), Fingerprint::of(&scope).to_string());
        let expires = self.expires.map(|expires| ("expires", json!(format!("{expires:.0}"))));
        let spec: Value = scope.into_iter().chain(expires).collect();
        json!({"apiVersion": "countersign.dev/v1", "kind": "Demotion", "metadata": {"name": name}, "spec": spec})
    }
}
