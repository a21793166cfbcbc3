//! The part of a policy set that one cluster's shim is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_decision::{ClusterPolicies, Exception, PolicyOutline, Revocation};
use countersign_workload::{LabelSelector, Labels};
use jiff::Timestamp;
use serde_json::{Map, json};

use crate::documents::ImagePolicy;
use crate::fingerprint::Fingerprint;
use crate::set::PolicySet;

impl PolicySet {
    /// `fetched` gives what a source of trust material holds now.
    pub fn for_cluster(
        &self,
        name: &str,
        labels: &Labels,
        fetched: impl Fn(Fingerprint) -> Option<Fingerprint>,
        now: Timestamp,
    ) -> ClusterPolicies {
        let outline = |policy: &ImagePolicy| PolicyOutline {
            name: policy.name.clone(),
            help: policy.help.clone(),
            globs: policy.globs.clone(),
            resources: policy.resources.clone(),
            reads: policy.reads(),
            staging: self.staging(policy, labels),
            background: policy.background,
            fingerprint: policy.fingerprint(&fetched).map(|fingerprint| fingerprint.to_string()),
            static_result: static_result(policy),
            ignores_signatures: !policy.needs_signatures(),
        };
        let here = self.policies().filter(|policy| self.rollout(&policy.name).reaches(labels));

        let mut exceptions = BTreeMap::<String, Vec<Arc<Exception>>>::new();
        for exception in self.all_exceptions() {
            if now < exception.expires && exception.is_for_cluster(name, labels) {
                // The shim does not know its cluster's name or labels, and need not.
                let own = Exception {
                    clusters: Vec::new(),
                    cluster_selector: LabelSelector::default(),
                    ..exception.clone()
                };
                exceptions.entry(exception.policy.clone()).or_default().push(Arc::new(own));
            }
        }
        let revocations = self.revocations().map(|revocation| Revocation {
            fingerprint: revocation.fingerprint.to_string(),
            revoked: revocation.revoked.clone(),
        });
        let settings = self.settings(labels);
        ClusterPolicies {
            policies: here.map(outline).collect(),
            exceptions,
            revocations: revocations.collect(),
            no_match: settings.no_match,
            on_outage: settings.on_outage,
        }
    }
}

fn static_result(policy: &ImagePolicy) -> Option<String> {
    let matches: Map<_, _> =
        policy.static_passes().map(|name| (name.to_owned(), json!({"static": true}))).collect();
    (!matches.is_empty()).then(|| json!({"authorityMatches": matches}).to_string())
}
