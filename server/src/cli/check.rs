//! `countersign check`: the service's decision, made here from files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::{Place, WorkloadName};
use countersign_policy::{Batch, PolicySet, Problem, Request, Selection, read_manifests};
use countersign_workload::{Workload, WorkloadKind};
use futures::{StreamExt as _, stream};
use serde_json::Value;
use tokio::time::Instant;

use super::explain::{self, Explained};
use super::output::{self, Format, OutputArgs};
use super::{Answer, Refusal, check_objects, files};
use crate::engine::{Engine, Lifetimes, Purpose};
use crate::metrics::Metrics;
use crate::sources::SourceArgs;
use crate::wire::explanation;
use crate::workload::{Judge, Parts};

const TIME_PER_IMAGE: Duration = Duration::from_secs(120);
const PARALLEL_IMAGES: usize = 8;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy file or folder, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", required = true, value_name = "POLICIES")]
    policies: Vec<PathBuf>,
    /// Images to judge
    #[arg(required_unless_present = "resource", conflicts_with = "resource", value_name = "IMAGE")]
    images: Vec<String>,
    /// Judge these Kubernetes manifests and their images, or - for standard input; may be repeated
    #[arg(long, value_name = "FILE")]
    resource: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

/// An image, and the manifest that names it if there is one.
struct Case {
    image: String,
    manifest: Option<Arc<Workload>>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Answer> {
    let batch = Batch::read(&files::read(&args.policies)?);
    files::show(&batch.problems);
    let refuse = |problems: Vec<Problem>| {
        files::show(&problems);
        Refusal("the policies cannot be used".to_owned())
    };
    if !batch.is_valid() {
        return Err(refuse(Vec::new()).into());
    }
    let policies = &PolicySet::new(&batch.documents).map_err(refuse)?;
    for bound in policies.cel_policies().filter(|bound| bound.policy.asks_authorizer) {
        output::note(format!(
            "warning: {} asks a cluster's authorizer, so it is not checked",
            bound.policy.name
        ));
    }
    let cautions: Vec<Problem> = batch
        .documents
        .iter()
        .filter_map(|document| policies.caution(document, jiff::Timestamp::now()))
        .collect();
    files::show(&cautions);
    let manifests = read(&args.resource)?;
    let known = batch.documents.iter().map(|document| document.body());
    let all: &Vec<Value> = &manifests.iter().chain(known).cloned().collect();
    let objects = check_objects::check(policies, &manifests, all);
    let has_image_rules = policies.policies().next().is_some()
        || policies.can_deny()
        || policies.cel_policies().next().is_none();
    let mut cases = if has_image_rules { images_in(manifests) } else { Vec::new() };
    if cases.is_empty() && objects.is_empty() && !args.resource.is_empty() {
        output::note("The manifests have nothing that the policies are for.");
    }
    cases.extend(args.images.into_iter().map(|image| Case { image, manifest: None }));

    let unexported = Metrics::new(&opentelemetry::global::meter("countersign"));
    let engine = &Engine::new(
        args.sources.client(None)?,
        args.sources.fetcher()?,
        None,
        Lifetimes::ONE_RUN,
        unexported,
    );
    let problems =
        crate::engine::lint(policies.prerequisites().iter().map(|(_, prerequisite)| prerequisite)).await;
    if problems.iter().any(Problem::is_error) {
        return Err(refuse(problems).into());
    }
    for fault in engine.materials.refresh(policies).await.into_iter().filter_map(|(_, result)| result.err()) {
        output::note(format!("warning: {}", fault.detail));
    }
    let judge = |case| judge_case(engine, policies, all, case);
    let checked: Vec<Explained> =
        stream::iter(cases).map(judge).buffered(PARALLEL_IMAGES).chain(stream::iter(objects)).collect().await;
    match args.output.format {
        Format::Table => checked.iter().try_for_each(Explained::print)?,
        _ => args.output.data(&checked)?,
    }
    explain::answer(&checked)
}

/// `all` are the manifests and documents that were given, which may hold the case's Namespace.
async fn judge_case(engine: &Engine, policies: &PolicySet, all: &[Value], case: Case) -> Explained {
    let manifest = case.manifest.as_deref();
    let metadata = |field| manifest?.metadata(field);
    let kind = manifest.map_or(WorkloadKind::POD, Workload::kind).kind;
    let workload =
        WorkloadName { kind: kind.to_owned(), name: metadata("name").unwrap_or_default().to_owned() };
    let namespace = metadata("namespace").unwrap_or("default");
    let labels = Request::labels_of(&check_objects::namespace_named(namespace, all).unwrap_or_default());
    let place = Place { namespace, namespace_labels: Some(&labels), workload: &workload, ..Place::nowhere() };

    let judge = Judge {
        engine,
        policies,
        selection: Selection::All,
        purpose: Purpose::Request,
        deadline: Instant::now() + TIME_PER_IMAGE,
    };
    let parts = manifest.map_or_else(Parts::bare_pod, Parts::of_manifest);
    let judged = judge.image(place, parts, &case.image).await;

    let explanation = explanation(judged.iter().map(|judged| &judged.verdict));
    let name = metadata("name").or(metadata("generateName")).unwrap_or_default();
    let resource = manifest.map(|_| format!("{kind}/{name}"));
    Explained::new(case.image, resource, explanation)
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Value>> {
    let mut manifests = Vec::new();
    for file in files::read(paths)? {
        manifests.extend(read_manifests(&file.name, &file.content).map_err(|problems| {
            files::show(&problems);
            Refusal("the manifests are not valid".to_owned())
        })?);
    }
    Ok(manifests)
}

fn images_in(manifests: Vec<Value>) -> Vec<Case> {
    let mut cases = Vec::new();
    for manifest in manifests.into_iter().filter_map(Workload::from_manifest) {
        let manifest = Arc::new(manifest);
        for slot in manifest.images() {
            cases.push(Case { image: slot.image, manifest: Some(Arc::clone(&manifest)) });
        }
    }
    cases
}
