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
    let name = &bound.policy.name;
    let mut problems = Vec::new();
    for standing in standings {
        let mut reported = Vec::new();
        for status in &standing.statuses {
            if bound.is_native && status.policy == *name {
                reported.extend(&status.problems);
            }
        }
        reported.extend(standing.problems.get(name).into_iter().flatten());
        problems.extend(reported.iter().map(|problem| format!("{}: {problem}", standing.cluster)));
    }
    problems
}
