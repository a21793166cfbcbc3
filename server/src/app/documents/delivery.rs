//! Says how a CEL policy reaches the clusters, and what they have reported of it.

use countersign_policy::Bound;
use countersign_store::ObjectStanding;

pub(super) fn delivery(bound: &Bound, standings: &[ObjectStanding]) -> String {
    let statuses = standings.iter().flat_map(|standing| &standing.statuses);
    let installed = statuses.filter(|status| status.policy == bound.policy.name && status.installed).count();
    if bound.is_native {
        format!("native, installed in {installed} of {} clusters", standings.len())
    } else {
        "central".to_owned()
    }
}

pub(super) fn problems(bound: &Bound, standings: &[ObjectStanding]) -> Vec<String> {
    let of_cluster = |standing: &ObjectStanding| {
        let native = standing
            .statuses
            .iter()
            .filter(|status| bound.is_native && status.policy == bound.policy.name)
            .flat_map(|status| &status.problems);
        native
            .chain(standing.problems.get(&bound.policy.name).into_iter().flatten())
            .map(|problem| format!("{}: {problem}", standing.cluster))
            .collect::<Vec<_>>()
    };
    standings.iter().flat_map(of_cluster).collect()
}
