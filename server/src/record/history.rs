//! Folds the sightings of one workload into runs.
//!
//! A run goes on through a pause that leaves out no whole day. So the record is exact for each day, and a
//! workload that comes and goes with the same image, as a CronJob does, stays one row.

use countersign_store::{Run, SeenImage, Sighting, State};
use countersign_workload::is_transient;
use jiff::SignedDuration;

use super::{day, family_of};

/// A Pod's node has told its digest within this time, or it has not begun to run.
const PULL_TIME: SignedDuration = SignedDuration::from_hours(1);

/// The latest runs of one family of workloads, oldest first.
#[derive(Default)]
pub(super) struct History {
    pub runs: Vec<Run>,
}

impl History {
    /// Whether a Pod has begun, as against one that is seen with another verdict.
    pub fn is_start(&self, sighting: &Sighting) -> bool {
        sighting.workload_id.is_none_or(|id| !self.runs.iter().any(|run| run.holders.contains(&id)))
    }

    pub fn add(&mut self, sighting: &Sighting) {
        // Those with a digest come first, so that a Pod that is still starting counts as one of them.
        let mut images: Vec<&SeenImage> = sighting.images.iter().collect();
        images.sort_by_key(|image| image.digest.is_none());
        let starting: Vec<Vec<Run>> =
            images.iter().map(|image| self.take_starting(image, sighting)).collect();

        let mut seen = Vec::new();
        for (image, starting) in images.into_iter().zip(starting) {
            let place = self.find(image, sighting).unwrap_or_else(|| self.begin(image, sighting));
            if let Some(run) = self.runs.get_mut(place) {
                extend(run, image, sighting, &starting);
            }
            seen.push(place);
        }

        let Some(holder) = sighting.workload_id else { return };
        for (place, run) in self.runs.iter_mut().enumerate() {
            if run.holders.contains(&holder) && !seen.contains(&place) {
                run.holders.retain(|other| *other != holder);
                run.last_seen = run.last_seen.max(sighting.time);
            }
        }
    }

    /// Takes out the runs that knew this image only by its tag, a moment ago.
    fn take_starting(&mut self, image: &SeenImage, sighting: &Sighting) -> Vec<Run> {
        let is_starting = |run: &mut Run| {
            let known = &run.image;
            (image.digest.is_some() && known.digest.is_none())
                && (&known.repository, &known.tag) == (&image.repository, &image.tag)
                && !is_waived(known)
                && run.since.duration_until(sighting.time).abs() < PULL_TIME
        };
        self.runs.extract_if(.., is_starting).collect()
    }

    /// Finds the run that goes on. One that the workload has already comes before the latest.
    fn find(&self, image: &SeenImage, sighting: &Sighting) -> Option<usize> {
        let fitting = self.runs.iter().enumerate().filter(|(_, run)| {
            has_image(run, image)
                && has_verdict(run, image, sighting)
                && has_team(run, sighting)
                && self.reaches(run, sighting)
        });
        let is_held = |run: &Run| sighting.workload_id.is_some_and(|id| run.holders.contains(&id));
        fitting.max_by_key(|(_, run)| is_held(run)).map(|(place, _)| place)
    }

    /// Whether the run can be stretched to the sighting's time.
    fn reaches(&self, run: &Run, sighting: &Sighting) -> bool {
        let time = sighting.time;
        if time < run.since {
            return day(run.since) - day(time) <= 1;
        }
        if !run.holders.is_empty() || time <= run.last_seen {
            return true;
        }
        day(time) - day(run.last_seen) <= 1 && !self.is_replaced(run, sighting)
    }

    /// Whether the workload has gone on to another image or verdict in between, as before a rollback.
    /// Pods and Jobs that come and go may take turns, and none replaces another.
    fn is_replaced(&self, run: &Run, sighting: &Sighting) -> bool {
        let is_still_there = |other: &Run| {
            sighting
                .images
                .iter()
                .any(|image| (&image.digest, image.state) == (&other.image.digest, other.image.state))
        };
        let replaces = |other: &Run| {
            (other.image.repository == run.image.repository && other.image.digest.is_some())
                && (run.since < other.since && other.since <= sighting.time)
                && !is_still_there(other)
        };
        !is_transient(&sighting.kind, &sighting.name) && self.runs.iter().any(replaces)
    }

    fn begin(&mut self, image: &SeenImage, sighting: &Sighting) -> usize {
        self.runs.push(Run {
            id: None,
            family: family_of(sighting),
            name: sighting.name.clone(),
            team: sighting.team.clone(),
            image: SeenImage { written: None, ..image.clone() },
            since: sighting.time,
            last_seen: sighting.time,
            holders: Vec::new(),
        });
        self.runs.len() - 1
    }
}

fn has_image(run: &Run, image: &SeenImage) -> bool {
    let known = &run.image;
    known.repository == image.repository
        && match (&known.digest, &image.digest) {
            (Some(known), Some(seen)) => known == seen,
            (None, None) => known.tag == image.tag,
            // Another Pod of a workload that runs is taken to pull the same, until its node says otherwise.
            (Some(_), None) => known.tag == image.tag && !run.holders.is_empty(),
            (None, Some(_)) => false,
        }
}

fn has_verdict(run: &Run, image: &SeenImage, sighting: &Sighting) -> bool {
    // A registry's outage changes nothing about what runs, and must not begin a run in every workload.
    if image.state == State::Unknown && !is_waived(image) && !run.holders.is_empty() {
        return true;
    }
    // Only admission knows of break glass.
    let has_break_glass = sighting.workload_id.is_some() || run.image.break_glass == image.break_glass;
    let known = &run.image;
    (known.state, &known.reason, &known.exception) == (image.state, &image.reason, &image.exception)
        && has_break_glass
}

/// Admission goes by a Pod's labels, so the inventory may put a new run's team right. After that it stays.
fn has_team(run: &Run, sighting: &Sighting) -> bool {
    run.team == sighting.team
        || sighting.workload_id.is_none()
        || run.since.duration_until(sighting.time) < PULL_TIME
}

fn is_waived(image: &SeenImage) -> bool {
    !image.exception.is_empty() || !image.break_glass.is_empty()
}

/// `starting` are the runs that knew the image only by its tag.
fn extend(run: &mut Run, image: &SeenImage, sighting: &Sighting, starting: &[Run]) {
    run.since = starting.iter().map(|start| start.since).fold(run.since.min(sighting.time), Ord::min);
    run.last_seen = run.last_seen.max(sighting.time);
    if starting.iter().map(|start| &start.name).chain([&sighting.name]).any(|name| *name != run.name) {
        run.name.clone_from(&run.family.family);
    }
    if sighting.workload_id.is_some() {
        run.team.clone_from(&sighting.team);
    }
    add_to_set(
        &mut run.holders,
        starting.iter().flat_map(|start| &start.holders).chain(&sighting.workload_id),
    );
    add_to_set(&mut run.image.policies, &image.policies);
}

fn add_to_set<'a, T: Ord + Clone + 'a>(set: &mut Vec<T>, more: impl IntoIterator<Item = &'a T>) {
    set.extend(more.into_iter().cloned());
    set.sort();
    set.dedup();
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const HOUR: i64 = 3600;

    /// `v1` is a digest, `:v1` only a tag, and `v1!` fails.
    fn image(text: &str) -> SeenImage {
        let state = match text.chars().last() {
            Some('!') => State::Failing,
            Some('?') => State::Unknown,
            _ => State::Passing,
        };
        let tag = text.trim_matches([':', '!', '?']).to_owned();
        let digest = (!text.starts_with(':')).then(|| tag.clone());
        SeenImage { repository: "web".into(), tag: Some(tag), digest, state, ..SeenImage::default() }
    }

    fn sighting(workload: &str, hour: i64, workload_id: Option<i64>, images: &[&str]) -> Sighting {
        let (kind, name) = workload.split_once('/').unwrap();
        Sighting {
            time: Timestamp::from_second(hour * HOUR).unwrap(),
            cluster_id: serde_json::from_str("1").unwrap(),
            namespace: "shop".into(),
            kind: kind.into(),
            name: name.into(),
            uid: String::new(),
            team: "shop".into(),
            workload_id,
            namespace_labels: None,
            images: images.iter().copied().map(image).collect(),
        }
    }

    /// Each run as `NAME DIGEST STATE SINCE-UNTIL`, in hours.
    fn runs_of(sightings: impl IntoIterator<Item = Sighting>) -> Vec<String> {
        let mut history = History::default();
        sightings.into_iter().for_each(|sighting| history.add(&sighting));
        let describe = |run: &Run| {
            let until = if run.holders.is_empty() {
                (run.last_seen.as_second() / HOUR).to_string()
            } else {
                String::new()
            };
            let digest = run.image.digest.as_deref().unwrap_or("-");
            format!("{} {digest} {:?} {}-{until}", run.name, run.image.state, run.since.as_second() / HOUR)
        };
        history.runs.iter().map(describe).collect()
    }

    fn web(hour: i64, images: &[&str]) -> Sighting {
        sighting("Deployment/web", hour, Some(1), images)
    }

    #[test]
    fn a_rollback_and_a_new_verdict_each_begin_a_run() {
        let seen = [
            web(0, &["v1"]),
            web(1, &["v1", "v2"]),
            web(2, &["v2"]),
            web(3, &["v1"]),
            web(4, &["v1!"]),
            web(5, &[]),
        ];
        assert_eq!(
            runs_of(seen),
            ["web v1 Passing 0-2", "web v2 Passing 1-3", "web v1 Passing 3-4", "web v1 Failing 4-5"]
        );
    }

    #[test]
    fn an_outage_and_a_starting_pod_begin_none() {
        let seen =
            [web(0, &[":v1"]), web(0, &["v1"]), web(1, &["v1?"]), web(2, &["v1", ":v1"]), web(3, &["v1"])];
        assert_eq!(runs_of(seen), ["web v1 Passing 0-"]);
    }

    #[test]
    fn a_new_team_does_not_get_what_ran_before() {
        let moved = Sighting { team: "finance".into(), ..web(5, &["v1"]) };
        assert_eq!(runs_of([web(0, &["v1"]), moved]), ["web v1 Passing 0-5", "web v1 Passing 5-"]);
    }

    #[test]
    fn a_nightly_job_is_one_run_until_it_misses_a_day() {
        let night = |day: i64| {
            let name = format!("Job/nightly-2027030{day}");
            [(None, vec!["v1"]), (Some(day), vec!["v1"]), (Some(day), vec![])]
                .map(|(id, images)| sighting(&name, 24 * day, id, &images))
        };
        assert_eq!(
            runs_of([1, 2, 3, 5].into_iter().flat_map(night)),
            ["nightly-* v1 Passing 24-72", "nightly-20270305 v1 Passing 120-120"]
        );
    }

    #[test]
    fn a_shared_run_ends_with_the_last_of_its_pods() {
        let pod =
            |id, hour, images: &[&str]| sighting(&format!("Pod/build-0000{id}"), hour, Some(id), images);
        assert_eq!(
            runs_of([pod(1, 0, &["v1"]), pod(2, 1, &["v1"]), pod(1, 2, &[])]),
            ["build-* v1 Passing 0-"]
        );
    }

    #[test]
    fn a_scan_keeps_the_break_glass_that_let_an_image_in() {
        let mut admitted = sighting("Deployment/web", 0, None, &["v1!"]);
        admitted.images[0].break_glass = "break glass by dana".into();
        let mut history = History::default();
        history.add(&admitted);
        history.add(&web(1, &["v1!"]));
        let [run] = history.runs.as_slice() else { panic!("{:?}", history.runs) };
        assert_eq!(
            (run.image.break_glass.as_str(), run.holders.as_slice()),
            ("break glass by dana", [1].as_slice())
        );
    }
}
