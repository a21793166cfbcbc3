//! Hands a CEL policy over between its webhook and the API server, so that one of them always enforces it.
//!
//! The shim that leads installs native policies, and says here how each is doing. Every shim registers
//! webhooks, and says here which policies they serve. Only the leader takes a native policy's webhook away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::service::state::ClusterState;

/// API servers take up a new policy within a second. This leaves a margin.
pub const SETTLE_TIME: Duration = Duration::from_secs(5);
/// The cluster's other shims learn within 10 seconds which policies a webhook serves.
const WEBHOOK_SETTLE_TIME: Duration = Duration::from_secs(15);

pub struct Handover {
    has_webhooks: bool,
    /// The policies that a webhook serves, each with when this shim first saw that.
    served: Mutex<BTreeMap<String, Instant>>,
    /// Empty unless this shim leads. A policy that has only just been installed is left out.
    installations: Mutex<BTreeMap<String, Installation>>,
    changed: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Installation {
    InForce,
    Refused,
}

impl Handover {
    pub fn new(has_webhooks: bool) -> Self {
        Self {
            has_webhooks,
            served: Mutex::default(),
            installations: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// The policies that need a webhook now, given those that have one.
    pub fn to_serve(&self, state: &ClusterState, served: &BTreeSet<String>) -> BTreeSet<String> {
        let installations = lock(&self.installations);
        let needs_stand_in = |policy: &&String| match installations.get(*policy) {
            Some(Installation::InForce) => false,
            Some(Installation::Refused) => true,
            None => served.contains(*policy),
        };
        let central = state.intercepts.iter().flat_map(|intercept| intercept.bindings.values());
        let native = state.stand_ins.iter().flat_map(|intercept| intercept.bindings.values());
        central.chain(native.filter(needs_stand_in)).cloned().collect()
    }

    pub fn served(&self) -> BTreeSet<String> {
        lock(&self.served).keys().cloned().collect()
    }

    pub fn note_served(&self, policies: BTreeSet<String>) {
        let mut served = lock(&self.served);
        served.retain(|policy, _| policies.contains(policy));
        for policy in policies {
            served.entry(policy).or_insert_with(Instant::now);
        }
    }

    pub fn note_installations(&self, installations: BTreeMap<String, Installation>) {
        let mut known = lock(&self.installations);
        if *known != installations {
            *known = installations;
            self.changed.notify_one();
        }
    }

    /// Whether a policy's native objects must stay, because its webhook is due but not in force yet.
    pub fn awaits_webhook(&self, state: &ClusterState, policy: &str) -> bool {
        let mut intercepts = state.intercepts.iter();
        let is_due = intercepts.any(|intercept| intercept.bindings.values().any(|name| name == policy));
        self.has_webhooks && is_due && !self.has_webhook(policy)
    }

    pub fn has_webhook(&self, policy: &str) -> bool {
        lock(&self.served).get(policy).is_some_and(|since| since.elapsed() >= WEBHOOK_SETTLE_TIME)
    }

    /// Returns when a native policy has come into force, or has been refused.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
