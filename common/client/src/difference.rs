//! How one state of a cluster differs from the one before it, so that a revision sends only what it changes.

use std::collections::BTreeMap;
use std::mem::take;

use countersign_proto::v1::{ClusterState, Difference, LiveException, PolicyScope, Revoked};

/// An entry in one of the lists that are sent in part.
trait Entry: Clone + PartialEq {
    /// Tells it from the list's other entries, and orders them.
    type Key: Ord;

    fn key(&self) -> Self::Key;
}

impl Entry for PolicyScope {
    type Key = String;

    fn key(&self) -> String {
        self.name.clone()
    }
}

impl Entry for LiveException {
    type Key = String;

    fn key(&self) -> String {
        self.name.clone()
    }
}

impl Entry for Revoked {
    type Key = [String; 3];

    fn key(&self) -> Self::Key {
        [self.fingerprint.clone(), self.digest.clone(), self.signer.clone()]
    }
}

/// Compares the policies, exceptions and revocations, and leaves the other fields out.
pub fn between(old: &ClusterState, new: &ClusterState) -> ClusterState {
    let (policies, removed_policies) = compare(&old.policies, &new.policies);
    let (exceptions, removed_exceptions) = compare(&old.exceptions, &new.exceptions);
    let (revocations, removed_revocations) = compare(&old.revocations, &new.revocations);
    let difference = Difference {
        removed_policies: removed_policies.into_iter().map(Entry::key).collect(),
        removed_exceptions: removed_exceptions.into_iter().map(Entry::key).collect(),
        removed_revocations: removed_revocations.into_iter().cloned().collect(),
        keeps_other_fields: true,
    };
    ClusterState {
        policies,
        exceptions,
        revocations,
        difference: Some(difference),
        ..ClusterState::default()
    }
}

/// Returns the whole state that `message` stands for, when it follows `old`.
pub fn apply(mut old: ClusterState, mut message: ClusterState) -> ClusterState {
    let Some(difference) = message.difference.take() else { return message };
    let lifted = difference.removed_revocations.iter().map(Entry::key).collect();
    let policies = merge(take(&mut old.policies), difference.removed_policies, take(&mut message.policies));
    let exceptions =
        merge(take(&mut old.exceptions), difference.removed_exceptions, take(&mut message.exceptions));
    let revocations = merge(take(&mut old.revocations), lifted, take(&mut message.revocations));
    let revision = message.revision;
    let service_pod = message.service_pod.take();
    let other_fields = if difference.keeps_other_fields { old } else { message };
    ClusterState { revision, service_pod, policies, exceptions, revocations, ..other_fields }
}

/// Returns the entries that are new or have changed, and those that are gone.
fn compare<'a, T: Entry>(old: &'a [T], new: &[T]) -> (Vec<T>, Vec<&'a T>) {
    let mut unmatched: BTreeMap<T::Key, Option<&T>> =
        old.iter().map(|entry| (entry.key(), Some(entry))).collect();
    let mut changed = Vec::new();
    for entry in new {
        if unmatched.insert(entry.key(), None).flatten() != Some(entry) {
            changed.push(entry.clone());
        }
    }
    (changed, unmatched.into_values().flatten().collect())
}

fn merge<T: Entry>(old: Vec<T>, removed: Vec<T::Key>, changed: Vec<T>) -> Vec<T> {
    let keyed = |entry: T| (entry.key(), entry);
    let mut entries: BTreeMap<T::Key, T> = old.into_iter().map(keyed).collect();
    for key in removed {
        entries.remove(&key);
    }
    entries.extend(changed.into_iter().map(keyed));
    entries.into_values().collect()
}
