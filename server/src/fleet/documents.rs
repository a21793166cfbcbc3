//! The documents of one revision. The next revision shares all that it does not change.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::anyhow;
use countersign_policy::{Document, DocumentId, Problem};
use countersign_store::{DocumentUpdate, StoredDocument};

pub type Documents = BTreeMap<DocumentId, Owned>;

#[derive(Clone)]
pub struct Owned {
    pub document: Arc<Document>,
    pub owner: String,
    /// This revision wrote the document.
    pub since: i64,
}

/// Returns `known` itself where the update changes nothing.
pub fn updated(known: &Arc<Documents>, update: &DocumentUpdate) -> anyhow::Result<Arc<Documents>> {
    let written = read_stored(&update.written)?;
    if update.is_whole {
        return Ok(Arc::new(written));
    }
    if update.ended.is_empty()
        && written.iter().all(|(id, new)| known.get(id).is_some_and(|old| old.is_like(new)))
    {
        return Ok(Arc::clone(known));
    }
    let mut documents = Documents::clone(known);
    if !update.ended.is_empty() {
        let ended: HashSet<[&str; 3]> =
            update.ended.iter().map(|key| key.each_ref().map(String::as_str)).collect();
        documents.retain(|id, _| !ended.contains(&[id.kind_name(), &id.namespace, &id.name]));
    }
    documents.extend(written);
    Ok(Arc::new(documents))
}

/// All or nothing: leaving out a policy that cannot be read would admit what it denies.
pub fn read_stored(stored: &[StoredDocument]) -> anyhow::Result<Documents> {
    let read = |row: &StoredDocument| {
        let document = Arc::new(Document::from_body(&row.body).map_err(unreadable)?);
        Ok((document.id().clone(), Owned { document, owner: row.owner.clone(), since: row.since }))
    };
    stored.iter().map(read).collect()
}

pub(super) fn unreadable(problems: Vec<Problem>) -> anyhow::Error {
    let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
    anyhow!("a newer version stored a document; upgrade this replica: {}", problems.join("; "))
}

impl Owned {
    pub fn has_body_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.document, &other.document) || self.document.body() == other.document.body()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.has_body_of(other) && self.owner == other.owner && self.since == other.since
    }
}
