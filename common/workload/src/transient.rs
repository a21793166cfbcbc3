//! Tells the Pods and Jobs that come and go from the workloads that last.

use crate::object::WorkloadKind;

/// Kubernetes adds five of these to a `generateName`.
const GENERATED_CHARACTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const GENERATED_LENGTH: usize = 5;
const RANDOM_LENGTH: usize = 8;

/// Whether a top owner is made for one run. A custom one is if its name is generated, as a pipeline's run has.
pub fn is_transient(kind: &str, name: &str) -> bool {
    match WorkloadKind::all().find(|known| known.kind == kind) {
        Some(known) => known == WorkloadKind::POD || known == WorkloadKind::JOB,
        None => name.rsplit_once('-').is_some_and(|(_, last)| is_generated(last)),
    }
}

/// Returns a transient workload's name with `*` for each generated part, and any other's as it is.
pub fn family_name(kind: &str, name: &str) -> String {
    if !is_transient(kind, name) {
        return name.to_owned();
    }
    let parts = name.split('-').enumerate();
    let parts: Vec<&str> =
        parts.map(|(place, part)| if place > 0 && is_generated(part) { "*" } else { part }).collect();
    parts.join("-")
}

/// What people choose, such as `useast1` or `postgres15`, is none of these.
fn is_generated(part: &str) -> bool {
    let is_kubernetes = part.chars().all(|c| GENERATED_CHARACTERS.contains(c));
    let is_hash_or_number =
        part.chars().all(|c| c.is_ascii_hexdigit()) && part.contains(|c: char| c.is_ascii_digit());
    let inner_digits =
        part.split(|c: char| c.is_ascii_digit()).skip(1).filter(|rest| !rest.is_empty()).count();
    let is_random = part.len() >= RANDOM_LENGTH && inner_digits >= 2;
    part.len() >= GENERATED_LENGTH && (is_kubernetes || is_hash_or_number || is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_generated_parts_of_a_transient_workloads_name_are_left_out() {
        for (kind, name, family) in [
            ("Job", "nightly-20270301", "nightly-*"),
            ("Pod", "build-x7k2p", "build-*"),
            ("Pod", "build-bcdfg", "build-*"),
            ("Pod", "runner-9fa31c-project-12", "runner-*-project-12"),
            ("Pod", "debug-shell", "debug-shell"),
            ("Pod", "task-a3ko9um1", "task-*"),
            ("Pod", "db-postgres15", "db-postgres15"),
            ("Rollout", "api-useast1", "api-useast1"),
            ("Kafka", "orders-prod1", "orders-prod1"),
            ("Pod", "web-1", "web-1"),
            ("Pod", "route53", "route53"),
            ("TaskRun", "build-run-x7k2p", "build-run-*"),
            ("Kafka", "orders-main", "orders-main"),
            ("Deployment", "web-20270301", "web-20270301"),
            ("CronJob", "nightly-x7k2p", "nightly-x7k2p"),
        ] {
            assert_eq!(family_name(kind, name), family);
        }
        assert!(is_transient("Pod", "debug") && !is_transient("Kafka", "orders-main"));
    }
}
