//! The Exceptions of one revision. There may be tens of thousands, so a revision does little for each.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use countersign_decision::Exception;
use itertools::{EitherOrBoth, Itertools as _};
use jiff::Timestamp;

use crate::set::PolicySet;

/// An exception before a change and after it. Either may be missing.
type ExceptionPair<'a> = (Option<&'a Arc<Exception>>, Option<&'a Arc<Exception>>);

#[derive(Debug, Default)]
pub(crate) struct Exceptions {
    /// In order of name.
    all: Vec<Arc<Exception>>,
    by_policy: BTreeMap<String, Vec<Arc<Exception>>>,
    /// By each name in `spec.clusters`. It is made when first needed, which an edit does not wait for.
    by_cluster: OnceLock<HashMap<String, Vec<Arc<Exception>>>>,
}

impl Exceptions {
    pub fn new(mut all: Vec<Arc<Exception>>) -> Self {
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let mut by_policy = BTreeMap::<&str, Vec<_>>::new();
        for exception in &all {
            by_policy.entry(&exception.policy).or_default().push(Arc::clone(exception));
        }
        let by_policy = by_policy.into_iter().map(|(policy, own)| (policy.to_owned(), own)).collect();
        Self { all, by_policy, by_cluster: OnceLock::new() }
    }

    fn index_by_cluster(&self) -> HashMap<String, Vec<Arc<Exception>>> {
        let mut by_cluster = HashMap::<&str, Vec<_>>::new();
        for exception in &self.all {
            for cluster in &exception.clusters {
                let own = by_cluster.entry(cluster).or_default();
                // A cluster may be listed twice.
                if !own.last().is_some_and(|last| Arc::ptr_eq(last, exception)) {
                    own.push(Arc::clone(exception));
                }
            }
        }
        by_cluster.into_iter().map(|(cluster, own)| (cluster.to_owned(), own)).collect()
    }
}

impl PolicySet {
    /// Expired ones too.
    pub fn exceptions(&self, policy: &str) -> &[Arc<Exception>] {
        self.exceptions.by_policy.get(policy).map_or(&[], Vec::as_slice)
    }

    /// Of every policy, expired ones too, in order of name.
    pub fn all_exceptions(&self) -> impl Iterator<Item = &Exception> {
        self.exceptions.all.iter().map(Arc::as_ref)
    }

    /// Those that list the cluster by its name, expired ones too, in order of name.
    pub fn exceptions_naming(&self, cluster: &str) -> &[Arc<Exception>] {
        let by_cluster = self.exceptions.by_cluster.get_or_init(|| self.exceptions.index_by_cluster());
        by_cluster.get(cluster).map_or(&[], Vec::as_slice)
    }

    /// When the next exception ends.
    pub fn next_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        self.all_exceptions().map(|exception| exception.expires).filter(|expires| *expires > now).min()
    }

    /// Pairs each exception with its namesake in `later`.
    pub fn exceptions_beside<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = ExceptionPair<'a>> {
        pair_exceptions(&self.exceptions.all, &later.exceptions.all)
    }
}

/// Both lists must be in order of name.
pub fn pair_exceptions<'a>(
    earlier: &'a [Arc<Exception>],
    later: &'a [Arc<Exception>],
) -> impl Iterator<Item = ExceptionPair<'a>> {
    let by_name = |old: &&Arc<Exception>, new: &&Arc<Exception>| {
        if Arc::ptr_eq(old, new) { Ordering::Equal } else { old.name.cmp(&new.name) }
    };
    earlier.iter().merge_join_by(later, by_name).map(EitherOrBoth::left_and_right)
}
