//! `delete`, and `delete secret --purge`.

use std::collections::BTreeSet;

use countersign_policy::{DocumentId, Kind, check_name};

use super::{Edit, Edited, not_found};
use crate::app::{App, Error, Result};

/// A document as a user names it.
pub struct DocumentName {
    /// The kind may be abbreviated.
    pub kind: String,
    /// The namespace may be empty where only one has the name.
    pub namespace: String,
    pub name: String,
}

impl App {
    pub async fn delete(&self, author: &str, named: &DocumentName) -> Result<Edited> {
        let edit = Edit::begin(self).await?;
        let id = named.find_among(edit.after.keys())?;
        self.delete_in(edit, author, &id).await
    }

    /// Deletes the Secret if it is in force, and then erases it. If it stops between the two, it can be run again.
    pub async fn purge_secret(&self, author: &str, named: &DocumentName) -> Result<Edited> {
        if named.kind.parse() != Ok(Kind::Secret) {
            return Err(Error::input("only a Secret can be purged; leave out --purge"));
        }
        check_name(&named.name).map_err(|rule| Error::invalid(&named.name, rule))?;
        let stored = self.store.stored_secrets(&named.name).await?;
        if stored.is_empty() {
            return Err(Error::NoStoredSecret(named.name.clone()));
        }
        let id = named.find_among(stored.iter())?;

        let edit = Edit::begin(self).await?;
        let deleted = if edit.after.contains_key(&id) {
            self.delete_in(edit, author, &id).await?
        } else {
            edit.abandon();
            Edited::default()
        };
        let (revision, purged_versions) = self.store.purge_secret(author, &id).await?;
        tracing::info!(author, versions = purged_versions, "purged {id}");
        self.fleet.catch_up().await;
        Ok(Edited { revision, purged_versions, ..deleted })
    }

    async fn delete_in(&self, mut edit: Edit, author: &str, id: &DocumentId) -> Result<Edited> {
        edit.after.remove(id);
        if let Err(broken) = edit.policies() {
            let users: BTreeSet<String> = broken.into_iter().map(|problem| problem.file).collect();
            return Err(Error::DocumentInUse { id: id.clone(), users: Vec::from_iter(users) });
        }
        let changes = vec![edit.change(id)];
        let revision = edit.commit(self, author, "delete").await?;
        Ok(Edited { revision, changes, ..Edited::default() })
    }
}

impl DocumentName {
    fn find_among<'a>(&self, ids: impl Iterator<Item = &'a DocumentId>) -> Result<DocumentId> {
        let Self { kind, namespace, name } = self;
        let namesakes: Vec<_> = ids.filter(|id| id.is_of(kind) && id.name == *name).collect();
        if let Some(&exact) = namesakes.iter().find(|id| id.namespace == *namespace) {
            return Ok(exact.clone());
        }
        if namesakes.is_empty() || !namespace.is_empty() {
            return Err(not_found(kind, name));
        }
        match *namesakes.as_slice() {
            [only] => Ok(only.clone()),
            _ => Err(Error::input(format!("several namespaces have {name}; write NAMESPACE/NAME"))),
        }
    }
}
