//! A change that is not made yet, and what the documents alone say of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_policy::{ClusterChange, Ending, PolicySet, Tightening, Transition};
use countersign_store::Cluster;
use jiff::Timestamp;
use serde_json::Value;
use tokio::task::block_in_place;

/// A message names at most this many clusters.
const MAX_NAMED: usize = 20;

pub struct Proposal {
    pub before: Arc<PolicySet>,
    pub after: PolicySet,
    /// These are the documents that the CEL policies would go by.
    pub cel_documents: Vec<Value>,
    /// These are the clusters that the change concerns, as they are before it.
    pub clusters: Vec<Cluster>,
    /// Where the change gives the one cluster other labels, this is it afterwards.
    pub relabelled: Option<Cluster>,
}

impl Proposal {
    pub fn afterwards<'a>(&'a self, cluster: &'a Cluster) -> &'a Cluster {
        self.relabelled.as_ref().unwrap_or(cluster)
    }

    /// Says for each cluster what may be newly denied there.
    pub fn tightenings(&self) -> Vec<(&Cluster, Tightening)> {
        block_in_place(|| {
            let transition = Transition::new(&self.before, &self.after, Timestamp::now());
            self.clusters
                .iter()
                .map(|cluster| (cluster, transition.tightening(self.change_of(cluster))))
                .collect()
        })
    }

    /// Says where enforcement ends, in a sentence for each policy.
    pub fn endings(&self) -> Vec<String> {
        let mut endings = BTreeMap::<Ending, Vec<&str>>::new();
        block_in_place(|| {
            let transition = Transition::new(&self.before, &self.after, Timestamp::now());
            for cluster in &self.clusters {
                for ending in transition.endings(self.change_of(cluster)) {
                    endings.entry(ending).or_default().push(&cluster.name);
                }
            }
        });
        let sentence = |(ending, clusters): (Ending, Vec<&str>)| {
            let clusters = list_of(clusters);
            match ending {
                Ending::Policy(name) => format!("this ends enforcement of {name} in {clusters}"),
                Ending::PartOfPolicy(name) => {
                    format!(
                        "this ends enforcement of {name} for some namespaces, kinds or images in {clusters}"
                    )
                }
                Ending::NoMatch => format!("this ends enforcement of noMatch: deny in {clusters}"),
                Ending::Namespaces => {
                    format!(
                        "this ends enforcement in the namespaces that the settings leave out in {clusters}"
                    )
                }
            }
        };
        endings.into_iter().map(sentence).collect()
    }

    fn change_of<'a>(&'a self, cluster: &'a Cluster) -> ClusterChange<'a> {
        ClusterChange {
            name: &cluster.name,
            labels_before: &cluster.labels,
            labels_after: &self.afterwards(cluster).labels,
        }
    }
}

/// Names clusters in a message, in order.
pub fn list_of(mut clusters: Vec<&str>) -> String {
    clusters.sort_unstable();
    clusters.dedup();
    let rest = clusters.split_off(clusters.len().min(MAX_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    let noun = if clusters.len() == 1 { "the cluster" } else { "the clusters" };
    format!("{noun} {}{more}", clusters.join(", "))
}
