//! Lists a scanned workload's images with their states, for `images` and for the record.

use std::collections::{BTreeMap, BTreeSet};

use countersign_proto::v1::Container;
use countersign_store::{Moment, PolicyOutcome, ScanFinding, SeenImage, SetMember, State};
use countersign_workload::{ImageRef, is_transient};

use super::image::ImageResult;
use super::outcomes::is_same_image;
use super::summary::Summary;

/// The repository with the tag and the digest, so that each spelling of an image comes to the same.
pub(super) fn reference_of(image: &ImageRef) -> String {
    let tag = image.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
    let digest = image.digest().map(|digest| format!("@{digest}")).unwrap_or_default();
    format!("{}{tag}{digest}", image.repository())
}

/// One container's image, in one of the two verdicts.
struct Placed<'a> {
    container: &'a Container,
    reference: String,
    seen: SeenImage,
}

impl Summary<'_> {
    /// Returns all of the workload's images, and those that its Pods run.
    pub(super) fn images(
        &self,
        results: &[PolicyOutcome],
        is_judged: bool,
    ) -> (Vec<SetMember>, Vec<SeenImage>) {
        let running = self.placed(Moment::Running, results);
        let restart = self.placed(Moment::Restart, results);
        let is_shown_by_a_pod = |image: &SeenImage| {
            let has_its_tag =
                |pod: &Placed<'_>| (&pod.seen.repository, &pod.seen.tag) == (&image.repository, &image.tag);
            image.digest.is_none() && running.iter().filter(|pod| pod.seen.digest.is_some()).any(has_its_tag)
        };

        let mut members = BTreeMap::<&String, SetMember>::new();
        for Placed { reference, seen, .. } in running.iter().chain(&restart) {
            let member = members.entry(reference).or_insert_with(|| SetMember {
                reference: reference.clone(),
                repository: seen.repository.clone(),
                tag: seen.tag.clone(),
                digest: seen.digest.clone(),
                state: seen.state,
                policies: seen.policies.clone(),
                is_judged,
                is_listed: !is_shown_by_a_pod(seen),
            });
            member.state = member.state.max(seen.state);
        }

        let is_remembered = is_judged && is_transient(&self.item.name.kind, &self.item.name.name);
        let seen = running.iter().take(crate::record::MAX_IMAGES).map(|pod| {
            let template = restart.iter().find(|template| template.container.name == pod.container.name);
            let written = template.filter(|_| is_remembered).map(|template| template.container.image.clone());
            SeenImage { written, ..pod.seen.clone() }
        });
        (members.into_values().collect(), Vec::from_iter(BTreeSet::from_iter(seen)))
    }

    /// A workload that admission leaves alone has no results, and is listed as it is reported.
    fn placed(&self, moment: Moment, results: &[PolicyOutcome]) -> Vec<Placed<'_>> {
        let (containers, judged) = match moment {
            Moment::Running => (&self.item.reported.running, &self.running),
            Moment::Restart | Moment::Both => (&self.item.reported.on_restart, &self.restart),
        };
        let mut placed = Vec::new();
        for (place, container) in containers.iter().enumerate() {
            let result = judged.get(place).map(|(_, known)| &known.result);
            let text = result.map_or(&container.image, |result| &result.image);
            let Ok(image) = text.parse::<ImageRef>() else { continue };
            let findings = results.iter().flat_map(|outcome| &outcome.findings);
            let findings = findings
                .filter(|finding| finding.verdict.includes(moment) && is_same_image(&finding.image, text));
            let seen = seen(&image, result, &Vec::from_iter(findings));
            placed.push(Placed { container, reference: reference_of(&image), seen });
        }
        placed
    }
}

fn seen(image: &ImageRef, result: Option<&ImageResult>, findings: &[&ScanFinding]) -> SeenImage {
    let outcomes = result.iter().flat_map(|result| &result.outcomes);
    let policies: Vec<String> = outcomes.filter_map(|outcome| outcome.policy.clone()).collect();
    let worst = findings.iter().max_by_key(|finding| (finding.state, &finding.reason));
    let with_no_finding = if policies.is_empty() { State::Uncovered } else { State::Passing };
    let exceptions = findings.iter().filter(|finding| finding.state == State::Excepted);
    SeenImage {
        repository: image.repository().to_string(),
        tag: image.tag().map(str::to_owned),
        digest: image.digest().map(ToString::to_string),
        state: worst.map_or(with_no_finding, |finding| finding.state),
        reason: worst.map(|finding| finding.reason.clone()).unwrap_or_default(),
        exception: exceptions.map(|finding| finding.exception.clone()).min().unwrap_or_default(),
        policies,
        ..SeenImage::default()
    }
}
