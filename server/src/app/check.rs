//! `check --cluster`: judges manifests as one of the fleet's clusters would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_decision::WorkloadName;
use countersign_policy::{Bound, Problem, Request, SourceFile, read_manifests};
use countersign_proto::v1::{Checked, Explanation, Outcome};
use countersign_store::{Cluster, WorkloadKey};
use countersign_workload::Labels;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::explain::{Namesake, why_skipped};
use super::namespaces::{DEFAULT_NAMESPACE, Sight, closed_note};
use super::{Error, Result, View};
use crate::check::{Case, ImageChecker, ObjectChecker, Site, Submission, namespace_object};
use crate::fleet::Snapshot;

const MAX_MANIFESTS: usize = 2000;
const MAX_IMAGES: usize = 2000;
const MAX_NAMESPACE_BYTES: usize = 63;

pub struct Check {
    pub cluster: String,
    /// This is for the images, and for manifests that name none.
    pub namespace: Option<String>,
    pub images: Vec<String>,
    pub manifests: Vec<SourceFile>,
}

#[derive(Default)]
pub struct CheckResult {
    pub items: Vec<Checked>,
    /// If there are any, nothing was judged.
    pub problems: Vec<Problem>,
    pub notes: BTreeSet<String>,
}

/// How a cluster would treat what goes into one namespace.
#[derive(Clone)]
struct Treatment {
    /// None where it is not known.
    object: Option<Arc<Value>>,
    is_closed: bool,
    why_skipped: Option<String>,
    note: Option<String>,
}

/// Finds out where each case would go.
struct Destinations<'a> {
    view: &'a View<'a>,
    snapshot: &'a Snapshot,
    cluster: &'a Cluster,
    /// These are the Namespaces among the manifests.
    declared: Vec<Value>,
    treatments: BTreeMap<String, Treatment>,
}

impl View<'_> {
    pub async fn check(&self, request: Check, due: Instant) -> Result<CheckResult> {
        self.fleet.catch_up().await;
        let snapshot = &self.fleet.now();
        let Check { cluster, namespace, images, manifests } = request;
        let cluster = self.cluster(snapshot, &cluster).await?;
        let namespace = namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
        if namespace.len() > MAX_NAMESPACE_BYTES {
            return Err(Error::input(format!(
                "a namespace's name has up to {MAX_NAMESPACE_BYTES} characters"
            )));
        }
        let default_namespace = namespace.clone();
        let reading = spawn_blocking(move || read(&manifests, &default_namespace));
        let submissions = match reading.await.map_err(Error::internal)?? {
            Ok(submissions) => submissions,
            Err(problems) => return Ok(CheckResult { problems, ..CheckResult::default() }),
        };

        if submissions.is_empty() && images.is_empty() {
            return Err(Error::input(
                "--resource has no Kubernetes object; each needs an apiVersion and a kind",
            ));
        }
        let declared =
            submissions.iter().filter(|given| given.is_namespace()).map(|given| given.object.clone());
        let mut destinations = Destinations {
            view: self,
            snapshot,
            cluster,
            declared: declared.collect(),
            treatments: BTreeMap::new(),
        };
        let mut cases: Vec<Case> =
            submissions.into_iter().map(|given| Case::of_manifest(given, None)).collect();
        if !images.is_empty() {
            cases.push(Case::of_images(images, &namespace, None));
        }
        if cases.iter().map(|case| case.images.len()).sum::<usize>() > MAX_IMAGES {
            return Err(Error::input(format!("one check takes up to {MAX_IMAGES} images; split it up")));
        }

        let mut result = CheckResult::default();
        let mut judged = Vec::new();
        for mut case in cases {
            match destinations.settle(&mut case).await? {
                None => judged.push(case),
                Some(why) => result.items.extend(case.images.iter().map(|image| skipped(&case, image, &why))),
            }
        }
        let treatments = destinations.treatments;
        result.notes.extend(treatments.values().filter_map(|treatment| treatment.note.clone()));

        // As in admission, CEL policies see the images once they are pinned.
        let images =
            ImageChecker { engine: &self.app.engine, site: site_of(snapshot, cluster), due: Some(due) };
        result.items.extend(images.check(&mut judged, &mut result.notes).await);
        let of_objects = self.check_objects(cluster, judged, due).await?;
        result.items.extend(of_objects.items);
        result.notes.extend(of_objects.notes);

        let own_policies = self.policies().await?;
        for item in &mut result.items {
            let name = if item.resource.is_empty() { &namespace } else { &item.namespace };
            if treatments.get(name).is_some_and(|treatment| treatment.is_closed)
                && let Some(explanation) = &mut item.explanation
            {
                own_policies.hide_other_policies(explanation);
            }
        }
        Ok(result)
    }

    async fn check_objects(&self, cluster: &Cluster, cases: Vec<Case>, due: Instant) -> Result<CheckResult> {
        let mut result = CheckResult::default();
        if self.fleet.now().policies.cel_policies().next().is_none() {
            return Ok(result);
        }
        let work = move |snapshot: &Snapshot, cluster: &Cluster| {
            let site = site_of(snapshot, cluster);
            let checker = ObjectChecker { site, is_asked: |bound| !bound.needs_its_cluster() };
            let left_out = ObjectChecker { site, is_asked: Bound::needs_its_cluster };
            for case in &cases {
                if Instant::now() >= due {
                    return Err(Error::input(
                        "there was no time to judge all these manifests; split them up",
                    ));
                }
                result.items.extend(checker.check(case));
                for reviewed in left_out.review(case) {
                    // In a namespace that is closed, it may be another team's policy.
                    let is_known = case.destination.namespace_object.is_some();
                    let policy = if is_known { &reviewed.policy } else { "a policy" };
                    result.notes.insert(format!(
                        "{policy} needs what only the cluster has, such as its params, so it is not checked"
                    ));
                }
            }
            Ok(result)
        };
        self.app.evaluate_at_leisure(cluster.id, work).await
    }
}

impl Destinations<'_> {
    /// Fills in the case's destination. Returns why the cluster would not judge it, if that is so.
    async fn settle(&mut self, case: &mut Case) -> Result<Option<String>> {
        let name = case.destination.namespace.clone();
        if name.is_empty() {
            case.destination.namespace_object = Some(Arc::default());
            let Some(given) = case.submission.as_ref().filter(|given| given.is_namespace()) else {
                return Ok(None);
            };
            return Ok(self.treatment(&given.name.name).await?.why_skipped);
        }
        let treatment = self.treatment(&name).await?;
        case.destination.namespace_object = treatment.object;
        if treatment.is_closed {
            case.destination.namespace.clear();
            case.destination.workload.name.clear();
        } else if !case.images.is_empty() {
            self.look_for_namesake(case).await?;
        }
        Ok(treatment.why_skipped)
    }

    async fn treatment(&mut self, name: &str) -> Result<Treatment> {
        if let Some(known) = self.treatments.get(name) {
            return Ok(known.clone());
        }
        let treatment = self.treatment_of(name).await?;
        self.treatments.insert(name.to_owned(), treatment.clone());
        Ok(treatment)
    }

    async fn treatment_of(&self, name: &str) -> Result<Treatment> {
        let sight = self.view.namespace(self.snapshot, self.cluster, name).await?;
        let is_declared =
            self.declared.iter().any(|given| given.pointer("/metadata/name").is_some_and(|own| own == name));
        let as_declared = is_declared.then(|| namespace_object(name, &Labels::new(), &self.declared));
        let (object, note) = match &sight {
            Sight::Known(known) => (Some(namespace_object(name, &known.labels, &self.declared)), None),
            Sight::Unreported if is_declared => (as_declared, None),
            // It may exist, with labels that applying a manifest would leave on it.
            Sight::Closed => (None, Some(closed_note(name))),
            Sight::Unreported => (
                None,
                Some(format!(
                    "the cluster has not reported the namespace {name}, so it is judged as strictly as any"
                )),
            ),
        };
        let is_exempt = matches!(&sight, Sight::Known(known) if known.is_exempt);
        let labels = object.as_ref().map(Request::labels_of);
        let why_skipped =
            why_skipped(&self.snapshot.policies, &self.cluster.labels, name, labels.as_ref(), is_exempt);
        Ok(Treatment {
            object: object.map(Arc::new),
            is_closed: matches!(sight, Sight::Closed),
            why_skipped,
            note,
        })
    }

    /// A workload that runs already may have logins to lend, or be another team's.
    async fn look_for_namesake(&self, case: &mut Case) -> Result<()> {
        let destination = &mut case.destination;
        match self
            .view
            .namesake(self.snapshot, self.cluster, &destination.namespace, &destination.workload)
            .await?
        {
            Namesake::AnotherTeams => destination.workload.name.clear(),
            Namesake::InView(item) if item.reported.lends_logins => {
                let WorkloadName { kind, name } = item.name;
                destination.lender =
                    Some((self.cluster.clone(), WorkloadKey { namespace: item.namespace, kind, name }));
            }
            Namesake::InView(_) | Namesake::None => {}
        }
        Ok(())
    }
}

/// The inner error has the problems of files that cannot be read.
fn read(files: &[SourceFile], namespace: &str) -> Result<std::result::Result<Vec<Submission>, Vec<Problem>>> {
    let mut manifests = Vec::new();
    for file in files {
        match read_manifests(&file.name, &file.content) {
            Ok(found) => manifests.extend(found),
            Err(problems) => return Ok(Err(problems)),
        }
        if manifests.len() > MAX_MANIFESTS {
            return Err(Error::input(format!(
                "one check takes up to {MAX_MANIFESTS} manifests; split them up"
            )));
        }
    }
    let all: Vec<Value> = manifests.iter().map(|manifest| manifest.object.clone()).collect();
    Ok(Ok(manifests.into_iter().filter_map(|manifest| Submission::new(manifest, namespace, &all)).collect()))
}

fn site_of<'a>(snapshot: &'a Snapshot, cluster: &'a Cluster) -> Site<'a> {
    Site { policies: &snapshot.policies, cluster: &cluster.name, cluster_labels: &cluster.labels }
}

fn skipped(case: &Case, image: &str, why: &str) -> Checked {
    case.answer(
        image,
        Explanation { outcome: Outcome::Allow.into(), skipped: why.to_owned(), ..Explanation::default() },
    )
}
