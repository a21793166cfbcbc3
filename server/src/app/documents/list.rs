//! `get`.

use countersign_policy::{DocumentId, Kind};
use serde_json::Value;

use super::delivery::{delivery, problems};
use super::not_found;
use crate::app::{App, Result};

pub struct Listing {
    /// This is the fleet's revision.
    pub revision: i64,
    pub documents: Vec<ListedDocument>,
}

pub struct ListedDocument {
    pub id: DocumentId,
    /// The body is without its secrets.
    pub body: Value,
    /// This revision last changed the document.
    pub revision: i64,
    pub has_rollout: bool,
    /// Only a CEL policy has a delivery, and problems that clusters have reported.
    pub delivery: Option<String>,
    pub problems: Vec<String>,
}

impl App {
    /// An empty `kind` or `name` matches every document.
    pub async fn list_documents(&self, kind: &str, name: &str) -> Result<Listing> {
        let snapshot = self.fleet.now();
        let policies = &snapshot.policies;
        let has_cel = policies.cel_policies().next().is_some();
        let standings =
            if has_cel { self.store.object_standings().await.unwrap_or_default() } else { Vec::new() };

        let mut documents = Vec::new();
        for (document, revision) in snapshot.documents.iter() {
            let id = document.id();
            if !is_wanted(id, kind, name) {
                continue;
            }
            let bound = match id.kind {
                Kind::ValidatingAdmissionPolicy => {
                    policies.cel_policies().find(|bound| bound.policy.name == id.name)
                }
                _ => None,
            };
            documents.push(ListedDocument {
                id: id.clone(),
                body: document.shown(),
                revision: *revision,
                has_rollout: id.kind.is_policy() && policies.rollout(&id.name).changes_anything(),
                delivery: bound.map(|bound| delivery(bound, &standings)),
                problems: bound.map(|bound| problems(bound, &standings)).unwrap_or_default(),
            });
        }
        if documents.is_empty() && !kind.is_empty() && (!name.is_empty() || kind.parse::<Kind>().is_err()) {
            return Err(not_found(kind, name));
        }
        Ok(Listing { revision: snapshot.revision, documents })
    }
}

fn is_wanted(id: &DocumentId, kind: &str, name: &str) -> bool {
    let has_kind = kind.is_empty() || id.is_of(kind);
    let has_name = name.is_empty() || name == id.name || name == format!("{}/{}", id.namespace, id.name);
    has_kind && has_name
}
