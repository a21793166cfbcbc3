//! `get`.

use countersign_policy::{DocumentId, Kind};
use serde_json::Value;

use super::delivery::{delivery, problems};
use super::not_found;
use crate::app::{Result, View};
use crate::fleet::Owned;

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

impl View<'_> {
    /// An empty `kind` or `name` matches every document. A team sees its policies and its own Exceptions,
    /// since the other kinds name all teams' namespaces.
    pub async fn list_documents(&self, kind: &str, name: &str) -> Result<Listing> {
        let snapshot = self.fleet.now();
        let policies = &snapshot.policies;
        let has_cel = policies.cel_policies().next().is_some();
        let standings =
            if has_cel { self.store.object_standings().await.unwrap_or_default() } else { Vec::new() };
        let (visible_policies, own_exceptions) = tokio::try_join!(self.policies(), self.own_exceptions())?;
        let is_visible = |id: &DocumentId| match id.kind {
            Kind::Exception => own_exceptions.has(&id.name),
            kind if kind.is_policy() => visible_policies.has(&id.name),
            _ => self.teams().is_none(),
        };

        let mut documents = Vec::new();
        for Owned { document, since, .. } in snapshot.stored.values() {
            let id = document.id();
            if !is_wanted(id, kind, name) || !is_visible(id) {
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
                revision: *since,
                has_rollout: id.kind.is_policy() && policies.rollout(&id.name).changes_anything(),
                delivery: bound.map(|bound| delivery(bound, &standings)),
                // What clusters say of a policy may name any team's objects.
                problems: bound
                    .filter(|_| self.teams().is_none())
                    .map(|bound| problems(bound, &standings))
                    .unwrap_or_default(),
            });
        }
        if documents.is_empty() && !kind.is_empty() && (!name.is_empty() || kind.parse::<Kind>().is_err()) {
            return Err(not_found(kind, name));
        }
        documents.sort_by(|a, b| a.id.kind_name().cmp(b.id.kind_name()));
        Ok(Listing { revision: snapshot.revision, documents })
    }
}

fn is_wanted(id: &DocumentId, kind: &str, name: &str) -> bool {
    let has_kind = kind.is_empty() || id.is_of(kind);
    let has_name = name.is_empty() || name == id.name || name == format!("{}/{}", id.namespace, id.name);
    has_kind && has_name
}
