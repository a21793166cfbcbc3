//! The part of a state that many clusters have in common. It is made once for each class of cluster.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use countersign_client::difference;
use countersign_policy::{ClusterClass, Fingerprint, PolicySet};
use countersign_proto::v1::ClusterState;
use countersign_workload::Labels;
use jiff::Timestamp;
use tokio::time::Instant;

use super::describe;
use crate::app::App;
use crate::engine::RevokedIndex;
use crate::fleet::Snapshot;

/// Trust material changes without notice, so it is looked at again after this long.
const MATERIALS_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SharedStates {
    /// This is the latest basis, and when it was last found to be that.
    latest: Mutex<Option<(Arc<Basis>, Instant)>>,
    /// One stream at a time renews it.
    renewal: tokio::sync::Mutex<()>,
}

/// All that the shared parts depend on.
pub(super) struct Basis {
    /// It is one more than that of the basis before.
    pub number: u64,
    pub policies: Arc<PolicySet>,
    /// What each source of trust material holds.
    pub materials: HashMap<Fingerprint, Fingerprint>,
    pub revoked_indexes: Arc<[RevokedIndex]>,
    pub time: Timestamp,
    /// An exception ends then.
    pub ends: Option<Timestamp>,
    classes: Mutex<HashMap<ClusterClass, Arc<ClassState>>>,
}

pub(super) struct ClassState {
    pub state: ClusterState,
    /// Each is from an earlier state that some stream had sent.
    differences: Mutex<Vec<(Weak<ClassState>, ClusterState)>>,
}

impl SharedStates {
    /// Returns the replica's snapshot, and a basis with its policies.
    pub(super) async fn current(&self, app: &App) -> (Arc<Snapshot>, Arc<Basis>) {
        // A revision wakes every stream. In a queue for a lock, each would wait behind all other work.
        if let Some(current) = self.checked_lately(app) {
            return current;
        }
        let _turn = self.renewal.lock().await;
        match self.checked_lately(app) {
            Some(current) => current,
            None => self.renew(app).await,
        }
    }

    fn checked_lately(&self, app: &App) -> Option<(Arc<Snapshot>, Arc<Basis>)> {
        let (basis, checked) = self.latest().clone()?;
        let snapshot = app.fleet.now();
        let holds = basis.is_for(&snapshot, &revoked_indexes(app));
        (holds && checked.elapsed() < MATERIALS_TIME).then_some((snapshot, basis))
    }

    async fn renew(&self, app: &App) -> (Arc<Snapshot>, Arc<Basis>) {
        let snapshot = app.fleet.now();
        let revoked_indexes = revoked_indexes(app);
        let materials = app.engine.materials.held(&snapshot.policies).await;
        let mut latest = self.latest();
        let basis = match latest.take() {
            Some((basis, _)) if basis.is_for(&snapshot, &revoked_indexes) && basis.materials == materials => {
                basis
            }
            earlier => {
                let number = earlier.map_or(0, |(basis, _)| basis.number + 1);
                let policies = Arc::clone(&snapshot.policies);
                let time = Timestamp::now();
                let ends = policies.next_expiry(time);
                Arc::new(Basis {
                    number,
                    policies,
                    materials,
                    revoked_indexes,
                    time,
                    ends,
                    classes: Mutex::default(),
                })
            }
        };
        *latest = Some((Arc::clone(&basis), Instant::now()));
        (snapshot, basis)
    }

    fn latest(&self) -> MutexGuard<'_, Option<(Arc<Basis>, Instant)>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn revoked_indexes(app: &App) -> Arc<[RevokedIndex]> {
    Arc::clone(&app.engine.revoked_indexes().borrow())
}

impl Basis {
    fn is_for(&self, snapshot: &Snapshot, revoked_indexes: &Arc<[RevokedIndex]>) -> bool {
        Arc::ptr_eq(&self.policies, &snapshot.policies)
            && Arc::ptr_eq(&self.revoked_indexes, revoked_indexes)
            && self.ends.is_none_or(|end| Timestamp::now() < end)
    }

    pub fn state_of_class(&self, labels: &Labels) -> Arc<ClassState> {
        let describe =
            || Arc::new(ClassState { state: describe::class(self, labels), differences: Mutex::default() });
        let class = self.policies.class_of(labels);
        let mut classes = self.classes.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(classes.entry(class).or_insert_with(describe))
    }
}

impl ClassState {
    pub fn difference_from(&self, earlier: &Arc<Self>) -> ClusterState {
        let mut known = self.differences.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier_ref = Arc::downgrade(earlier);
        if let Some((_, found)) = known.iter().find(|(from, _)| from.ptr_eq(&earlier_ref)) {
            return found.clone();
        }
        let found = difference::between(&earlier.state, &self.state);
        known.push((earlier_ref, found.clone()));
        found
    }
}
