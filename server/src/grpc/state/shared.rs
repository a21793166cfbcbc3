//! The part of a state that many clusters have in common. It is made once for each class of cluster.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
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

/// Has the latest basis, and when it was last found to be that.
#[derive(Default)]
pub struct SharedStates(tokio::sync::Mutex<Option<(Arc<Basis>, Instant)>>);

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
        let mut latest = self.0.lock().await;
        let snapshot = app.fleet.now();
        let revoked_indexes = Arc::clone(&app.engine.revoked_indexes().borrow());
        let still_holds = |basis: &Basis| {
            Arc::ptr_eq(&basis.policies, &snapshot.policies)
                && Arc::ptr_eq(&basis.revoked_indexes, &revoked_indexes)
                && basis.ends.is_none_or(|end| Timestamp::now() < end)
        };
        let known = latest.clone().filter(|(basis, _)| still_holds(basis));
        if let Some((basis, checked)) = &known
            && checked.elapsed() < MATERIALS_TIME
        {
            return (snapshot, Arc::clone(basis));
        }

        let materials = app.engine.materials.held(&snapshot.policies).await;
        let basis = match known {
            Some((basis, _)) if basis.materials == materials => basis,
            _ => {
                let number = latest.as_ref().map_or(0, |(basis, _)| basis.number + 1);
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
}

impl Basis {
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
