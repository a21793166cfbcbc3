//! Keeps, for each namespace and repository, the last Pod or Job with no lasting owner that has begun there.

use std::collections::HashMap;

use countersign_store::{PastJob, SeenImage, Sighting};
use countersign_workload::{ImageRef, is_transient};
use jiff::SignedDuration;

use super::day;

/// A Job, its Pod and the inventory each tell of one start, within this time.
const START_TIME: SignedDuration = SignedDuration::from_hours(1);

pub(super) fn started_by(sighting: &Sighting) -> Vec<PastJob> {
    if !is_transient(&sighting.kind, &sighting.name) {
        return Vec::new();
    }
    let job = |image: &SeenImage| {
        Some(PastJob {
            cluster_id: sighting.cluster_id,
            namespace: sighting.namespace.clone(),
            repository: image.repository.clone(),
            reference: image.written.clone()?,
            digest: image.digest.clone(),
            kind: sighting.kind.clone(),
            name: sighting.name.clone(),
            uid: sighting.uid.clone(),
            is_renamed: false,
            team: sighting.team.clone(),
            namespace_labels: sighting.namespace_labels.clone(),
            last_start: sighting.time,
            earlier_start: None,
        })
    };
    sighting.images.iter().filter_map(job).collect()
}

pub(super) fn after_starts(known: Vec<PastJob>, starts: Vec<PastJob>) -> Vec<PastJob> {
    let mut jobs = HashMap::new();
    for start in known.into_iter().chain(starts) {
        let key = (start.cluster_id, start.namespace.clone(), start.repository.clone());
        let job = match jobs.remove(&key) {
            Some(known) => joined(known, start),
            None => start,
        };
        jobs.insert(key, job);
    }
    jobs.into_values().collect()
}

/// A start can be told late, as after an outage.
fn joined(known: PastJob, start: PastJob) -> PastJob {
    let (first, mut last) =
        if known.last_start <= start.last_start { (known, start) } else { (start, known) };
    last.namespace_labels = last.namespace_labels.or_else(|| first.namespace_labels.clone());
    last.earlier_start = last.earlier_start.max(first.earlier_start);
    // A Job may make another Pod hours later, when one has failed.
    let is_same_object = !first.uid.is_empty() && first.uid == last.uid;
    let is_soon_after = first.last_start.duration_until(last.last_start) < START_TIME;
    if first.name == last.name && (is_same_object || is_soon_after) {
        // A Job's Pod is pinned where a policy enforces, but the next Job will have the tag again.
        if is_pin_of(&last.reference, &first.reference) {
            last.reference = first.reference;
        }
        return PastJob {
            last_start: first.last_start,
            is_renamed: first.is_renamed || last.is_renamed,
            ..last
        };
    }
    if day(first.last_start) < day(last.last_start) {
        last.earlier_start = last.earlier_start.max(Some(first.last_start));
    }
    PastJob { is_renamed: first.name != last.name, ..last }
}

fn is_pin_of(pinned: &str, tagged: &str) -> bool {
    matches!((pinned.parse::<ImageRef>(), tagged.parse()), (Ok(pinned), Ok(tagged)) if pinned.is_pin_of(&tagged))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(name: &str, reference: &str, time: &str) -> PastJob {
        PastJob {
            cluster_id: serde_json::from_str("1").unwrap(),
            namespace: "ci".into(),
            repository: "tool".into(),
            reference: reference.into(),
            digest: None,
            kind: "Job".into(),
            name: name.into(),
            uid: String::new(),
            is_renamed: false,
            team: "ci".into(),
            namespace_labels: None,
            last_start: format!("2027-03-{time}:00Z").parse().unwrap(),
            earlier_start: None,
        }
    }

    fn after(starts: &[(&str, &str, &str)]) -> (String, bool) {
        let starts = starts.iter().map(|(name, reference, time)| start(name, reference, time)).collect();
        let job = after_starts(Vec::new(), starts).remove(0);
        (job.reference, job.earlier_start.is_some())
    }

    #[test]
    fn a_job_recurs_once_it_has_begun_on_two_days() {
        assert!(!after(&[("a", "tool:1", "01T02:00"), ("b", "tool:1", "01T23:00")]).1);
        assert!(!after(&[("a", "tool:1", "01T23:59"), ("a", "tool:1", "02T00:01")]).1);
        assert!(after(&[("a", "tool:1", "01T23:59"), ("b", "tool:1", "02T00:01")]).1);
        assert!(
            after(&[("a", "tool:1", "01T02:00"), ("a", "tool:1", "02T02:00"), ("b", "tool:1", "02T03:00")]).1
        );
    }

    #[test]
    fn another_pod_of_the_same_job_is_no_start() {
        let of_job = |time| PastJob { uid: "1".into(), ..start("a", "tool:1", time) };
        assert_eq!(after_starts(vec![of_job("01T22:00")], vec![of_job("02T00:30")])[0].earlier_start, None);
    }

    #[test]
    fn the_last_reference_counts_as_it_was_written() {
        assert_eq!(
            after(&[("b", "tool:2", "02T02:00"), ("a", "tool:1", "01T02:00")]),
            ("tool:2".into(), true)
        );
        let pinned = format!("tool:1@sha256:{}", "0".repeat(64));
        assert_eq!(after(&[("a", "tool:1", "01T02:00"), ("a", &pinned, "01T02:01")]).0, "tool:1");
    }
}
