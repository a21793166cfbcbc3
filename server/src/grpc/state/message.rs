//! Puts a cluster's state into one message: whole, or as its difference from the last one.

use std::sync::Arc;

use countersign_client::to_exception;
use countersign_decision::Exception;
use countersign_policy::{Fingerprint, pair_exceptions};
use countersign_proto::v1::{ClusterState, Difference};
use countersign_store::Cluster;
use prost::Message as _;

use super::describe;
use super::shared::{Basis, ClassState};
use crate::fleet::Snapshot;

pub(super) struct State {
    pub summary: Summary,
    /// These are all the fields but the revision and the three lists that are sent in part.
    other_fields: ClusterState,
}

/// What a stream keeps of the state that it has sent. It is small, since a replica has thousands.
pub(super) struct Summary {
    pub revision: i64,
    class: Arc<ClassState>,
    /// These are the live exceptions that name the cluster.
    own: Vec<Arc<Exception>>,
    other_fields: Fingerprint,
}

impl State {
    pub fn of(snapshot: &Snapshot, basis: &Basis, cluster: &Cluster) -> Self {
        let class = basis.state_of_class(&cluster.labels);
        let mut own = basis.policies.exceptions_naming(&cluster.name).to_vec();
        own.retain(|exception| {
            basis.time < exception.expires && exception.cluster_selector.matches(&cluster.labels)
        });
        let settings = class.state.settings.clone();
        let other_fields = ClusterState { settings, ..describe::cel_policies(snapshot, cluster) };
        let hash = Fingerprint::of_bytes(&other_fields.encode_to_vec());
        Self {
            summary: Summary { revision: snapshot.revision, class, own, other_fields: hash },
            other_fields,
        }
    }

    pub fn whole(&self) -> ClusterState {
        let Summary { revision, class, own, .. } = &self.summary;
        let mut exceptions = class.state.exceptions.clone();
        exceptions.extend(own.iter().map(|exception| to_exception(exception)));
        exceptions.sort_by(|a, b| a.name.cmp(&b.name));
        ClusterState {
            revision: *revision,
            policies: class.state.policies.clone(),
            exceptions,
            revocations: class.state.revocations.clone(),
            ..self.other_fields.clone()
        }
    }

    /// None if nothing differs.
    pub fn difference_from(&self, sent: &Summary) -> Option<ClusterState> {
        let Summary { revision, class, own, other_fields } = &self.summary;
        let ClusterState { policies, mut exceptions, revocations, difference, .. } =
            class.difference_from(&sent.class);
        let mut difference = difference.unwrap_or_default();
        for pair in pair_exceptions(&sent.own, own) {
            match pair {
                (old, Some(new)) if old != Some(new) => exceptions.push(to_exception(new)),
                (Some(old), None) => difference.removed_exceptions.push(old.name.clone()),
                _ => {}
            }
        }
        difference.keeps_other_fields = *other_fields == sent.other_fields;

        let has_additions = !(policies.is_empty() && exceptions.is_empty() && revocations.is_empty());
        let keeps_all = difference == Difference { keeps_other_fields: true, ..Difference::default() };
        if *revision == sent.revision && !has_additions && keeps_all {
            return None;
        }
        let others =
            if difference.keeps_other_fields { ClusterState::default() } else { self.other_fields.clone() };
        let difference = Some(difference);
        Some(ClusterState { revision: *revision, policies, exceptions, revocations, difference, ..others })
    }
}
