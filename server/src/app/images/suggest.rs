//! `suggest`: warn policies that trust, for each repository, the signers that its images have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use countersign_policy::{Discovery, PolicySet};
use countersign_store::SurveyedSet;
use countersign_workload::Glob;
use serde_json::{Value, json};

use super::globs::globs_for;
use super::survey::{Candidate, Image, ImageSet, LeftoverReason, read_sets};
use crate::app::{Error, Result, View};

/// A policy's name has at most this much of its first glob.
const NAME_LENGTH: usize = 40;

/// A policy, with the workloads that it would cover.
pub struct Suggestion {
    pub document: Value,
    pub passing: i64,
    pub failing: i64,
    /// These have an image that has not been looked up.
    pub unknown: i64,
}

/// The images of one repository that no policy covers, and for which none can be suggested.
pub struct Leftover {
    pub repository: String,
    pub reason: &'static str,
    pub workloads: i64,
}

type Signers = BTreeSet<Candidate>;

impl View<'_> {
    pub async fn suggest(&self) -> Result<(Vec<Suggestion>, Vec<Leftover>)> {
        self.require_whole_fleet()?;
        self.app.name_signers().await?;
        let snapshot = self.fleet.now();
        let discovery = self.app.signers.discovery(&snapshot).await.map_err(Error::internal)?;
        let surveyed = self.store.survey_images().await?;
        let work = tokio::task::spawn_blocking(move || suggest(&surveyed, &discovery, &snapshot.policies));
        work.await.map_err(Error::internal)
    }
}

fn suggest(
    surveyed: &[SurveyedSet],
    discovery: &Discovery,
    applied: &PolicySet,
) -> (Vec<Suggestion>, Vec<Leftover>) {
    let sets = read_sets(surveyed, discovery, applied);
    let mut sets_by_repository = BTreeMap::<&str, BTreeSet<usize>>::new();
    for (place, set) in sets.iter().enumerate() {
        for image in &set.images {
            sets_by_repository.entry(image.repository).or_default().insert(place);
        }
    }
    let sets_of = |repositories: &BTreeSet<&str>| {
        let places =
            repositories.iter().filter_map(|repository| sets_by_repository.get(repository)).flatten();
        BTreeSet::from_iter(places).into_iter().filter_map(|place| sets.get(*place)).collect::<Vec<_>>()
    };

    let all: BTreeSet<&str> = sets_by_repository.keys().copied().collect();
    let mut by_signers = BTreeMap::<Signers, BTreeSet<&str>>::new();
    for repository in all.iter().filter(|repository| repository.parse::<Glob>().is_ok()) {
        let signers = fewest_signers(repository, &sets_of(&BTreeSet::from([*repository])));
        if !signers.is_empty() {
            by_signers.entry(signers).or_default().insert(repository);
        }
    }

    let mut groups = Vec::from_iter(by_signers);
    groups.sort_by(|a, b| a.1.cmp(&b.1));
    let mut names = BTreeSet::new();
    let mut suggestions = Vec::new();
    for (signers, repositories) in &groups {
        let globs = globs_for(repositories, &all);
        let name =
            free_name(&globs, |name| applied.is_scanned(name).is_none() && names.insert(name.to_owned()));
        suggestions.push(predict(
            policy(&name, &globs, signers, discovery),
            repositories,
            signers,
            &sets_of(repositories),
        ));
    }
    (suggestions, leftovers(&sets))
}

/// Takes the signer that covers the most workloads, then the next, until every signed image has one.
fn fewest_signers(repository: &str, sets: &[&ImageSet<'_>]) -> Signers {
    let images = sets.iter().flat_map(|set| set.images.iter().map(|image| (image, set.workloads)));
    let mut left: Vec<_> =
        images.filter(|(image, _)| image.repository == repository && !image.is_covered).collect();
    let mut chosen = Signers::new();
    loop {
        let mut reach = BTreeMap::<&Candidate, i64>::new();
        for (image, workloads) in &left {
            for signer in &image.signers {
                *reach.entry(signer).or_default() += workloads;
            }
        }
        let Some((best, _)) = reach.into_iter().min_by_key(|(_, workloads)| Reverse(*workloads)) else {
            return chosen;
        };
        left.retain(|(image, _)| !image.signers.contains(best));
        chosen.insert(best.clone());
    }
}

fn predict(
    document: Value,
    repositories: &BTreeSet<&str>,
    signers: &Signers,
    sets: &[&ImageSet<'_>],
) -> Suggestion {
    let mut suggestion = Suggestion { document, passing: 0, failing: 0, unknown: 0 };
    for set in sets {
        let covered = set.images.iter().filter(|image| repositories.contains(image.repository));
        let refused: Vec<&Image<'_>> = covered.filter(|image| image.signers.is_disjoint(signers)).collect();
        if refused.is_empty() {
            suggestion.passing += set.workloads;
        } else if refused.iter().all(|image| image.reason == LeftoverReason::NotLookedUp) {
            suggestion.unknown += set.workloads;
        } else {
            suggestion.failing += set.workloads;
        }
    }
    suggestion
}

fn leftovers(sets: &[ImageSet<'_>]) -> Vec<Leftover> {
    let mut workloads = BTreeMap::<(LeftoverReason, &str), i64>::new();
    for set in sets {
        let left = set.images.iter().filter(|image| !image.is_covered && image.signers.is_empty());
        for key in BTreeSet::from_iter(left.map(|image| (image.reason, image.repository))) {
            *workloads.entry(key).or_default() += set.workloads;
        }
    }
    let leftover = |((reason, repository), workloads): ((LeftoverReason, &str), i64)| Leftover {
        repository: repository.to_owned(),
        reason: reason.word(),
        workloads,
    };
    workloads.into_iter().map(leftover).collect()
}

/// Each key or trust root is one authority, written as the documents have it.
fn policy(name: &str, globs: &[String], signers: &Signers, discovery: &Discovery) -> Value {
    let mut authorities = Vec::new();
    for (place, anchor) in discovery.anchors.iter().enumerate() {
        let trusted: Vec<&Candidate> = signers.iter().filter(|signer| signer.anchor == place).collect();
        if trusted.is_empty() {
            continue;
        }
        let mut authority = anchor.authority.clone();
        let kind = if anchor.is_notation() { "notation" } else { "keyless" };
        if let Some(signer) = authority.get_mut(kind).and_then(Value::as_object_mut) {
            let mut identities: Vec<Value> = trusted.iter().filter_map(|signer| signer.identity()).collect();
            identities.dedup();
            signer.insert("identities".to_owned(), identities.into());
        }
        authorities.push(authority);
    }
    let images: Value = globs.iter().map(|glob| json!({"glob": glob})).collect();
    let mut spec = vec![("mode", json!("warn")), ("images", images), ("authorities", json!(authorities))];
    spec.extend(rule_for_shared_workflows(signers).map(|rule| ("policy", rule)));
    let spec = Value::from_iter(spec);
    json!({"apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": name}, "spec": spec})
}

/// A shared workflow signs under the same subject for whoever calls it, so the rule also asks who did.
fn rule_for_shared_workflows(signers: &Signers) -> Option<Value> {
    let (workflows, sources): (BTreeSet<&str>, BTreeSet<&str>) =
        signers.iter().filter_map(Candidate::shared_workflow).unzip();
    if workflows.is_empty() {
        return None;
    }
    let (workflows, sources) = (json!(workflows), json!(sources));
    let is_not_shared =
        format!("!has(s.subject) || !{workflows}.exists(workflow, s.subject.startsWith(workflow))");
    let is_ours = format!("has(s.sourceRepositoryURI) && s.sourceRepositoryURI in {sources}");
    let data = format!(
        "authorityMatches.exists(name, authorityMatches[name].signatures.exists(s, {is_not_shared} || {is_ours}))"
    );
    Some(json!({"type": "cel", "data": data}))
}

/// Names a policy after the path of its first glob. `take` says whether a name was still free.
fn free_name(globs: &[String], mut take: impl FnMut(&str) -> bool) -> String {
    let path = globs.first().and_then(|glob| glob.split_once('/')).map_or("", |(_, path)| path);
    let readable: String =
        path.chars().take(NAME_LENGTH).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let name = format!("signed-{}", readable.trim_matches('-'));
    let numbered = (2..).map(|number: u32| format!("{name}-{number}"));
    std::iter::once(name.clone()).chain(numbered).find(|name| take(name)).unwrap_or_default()
}
