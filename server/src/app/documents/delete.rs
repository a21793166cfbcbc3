//! `delete`, and `delete secret --purge`.

use std::collections::BTreeSet;

use countersign_policy::{DocumentId, Kind, check_name};

use super::{Edit, EditOptions, Edited, Guard, Submitted, not_found};
use crate::app::access::Caller;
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
    pub async fn delete(
        &self,
        caller: &Caller,
        named: &DocumentName,
        options: EditOptions,
    ) -> Result<Edited> {
        let mut guard = Guard::new(self, caller, "delete", options)?;
        loop {
            let mut edit = Edit::begin(self).await?;
            let id = named.find_among(edit.after.keys())?;
            edit.after.remove(&id);
            let after = edit.policies().map_err(|broken| {
                let users: BTreeSet<String> = broken.into_iter().map(|problem| problem.file).collect();
                Error::DocumentInUse { id: id.clone(), users: Vec::from_iter(users) }
            })?;
            let changes = vec![edit.change(&id)];
            if let Submitted::Done(edited) = guard.submit(edit, after, changes).await? {
                return Ok(edited);
            }
        }
    }

    /// Deletes the Secret if it is in force, and then erases it. If it stops between the two, it can be run again.
    pub async fn purge_secret(
        &self,
        caller: &Caller,
        named: &DocumentName,
        options: EditOptions,
    ) -> Result<Edited> {
        let author = &caller.author_of_change(options.dry_run)?;
        if named.kind.parse() != Ok(Kind::Secret) {
            return Err(Error::input("only a Secret can be purged; leave out --purge"));
        }
        check_name(&named.name).map_err(|rule| Error::invalid(&named.name, rule))?;
        let stored = self.store.stored_secrets(&named.name).await?;
        if stored.is_empty() {
            return Err(Error::NoStoredSecret(named.name.clone()));
        }
        let id = named.find_among(stored.iter())?;

        let exact =
            DocumentName { kind: named.kind.clone(), namespace: id.namespace.clone(), name: id.name.clone() };
        let edit = Edit::begin(self).await?;
        let is_in_force = edit.after.contains_key(&id);
        let revision = edit.abandon();
        let deleted = match is_in_force {
            true => self.delete(caller, &exact, options).await?,
            false => Edited { revision, ..Edited::default() },
        };
        if options.dry_run || deleted.is_refused {
            return Ok(deleted);
        }
        let (revision, purged_versions) = self.store.purge_secret(author, &id).await?;
        tracing::info!(author = author.name, versions = purged_versions, "purged {id}");
        self.fleet.catch_up().await;
        Ok(Edited { revision, purged_versions, ..deleted })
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
