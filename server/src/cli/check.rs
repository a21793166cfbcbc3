//! `countersign check`: the service's decision, made here from files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use countersign_policy::{Batch, Mode, Outcome, PolicySet, Question, Verdict, read_manifests};
use countersign_workload::text::one_line;
use countersign_workload::{Labels, Workload};
use futures::{StreamExt as _, stream};
use serde::Serialize;
use tokio::time::Instant;

use super::events::Finding;
use super::output::{self, Format, OutputArgs};
use super::{Answer, Refusal, RegistryArgs, files};
use crate::engine::{Engine, Lifetimes};
use crate::grpc::wire;
use crate::metrics::Metrics;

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
    /// Judge the images in these Kubernetes manifests, or - for standard input; may be repeated
    #[arg(long, value_name = "FILE")]
    resource: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    registries: RegistryArgs,
}

/// An image, and the manifest that names it if there is one.
#[derive(Serialize)]
struct Subject {
    image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Checked {
    #[serde(flatten)]
    subject: Subject,
    /// What the tag resolved to, where a policy needed to know.
    digest: Option<String>,
    result: Outcome,
    policy_results: BTreeMap<String, countersign_policy::PolicyResult>,
    findings: Vec<Finding>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Answer> {
    let batch = Batch::read(&files::read(&args.policies)?);
    files::show(&batch.problems);
    if !batch.is_valid() {
        return Err(Refusal("the policies are not valid".to_owned()).into());
    }
    let mut subjects = images_in(&args.resource)?;
    subjects.extend(args.images.into_iter().map(|image| Subject { image, resource: None }));

    let policies = &PolicySet::new(&batch.documents);
    let settings = policies.settings(&Labels::new());
    let unexported = Metrics::new(&opentelemetry::global::meter("countersign"));
    let engine = &Engine::new(args.registries.client()?, None, Lifetimes::ONE_RUN, unexported);
    let judge = |subject: &Subject| {
        let image = subject.image.clone();
        async move {
            let question = Question { policies, settings, image: &image, may_resolve_tag: true };
            engine.judge(&question, Instant::now() + TIME_PER_IMAGE).await
        }
    };
    let verdicts: Vec<Verdict> = stream::iter(&subjects).map(judge).buffered(PARALLEL_IMAGES).collect().await;

    let denials =
        verdicts.iter().flat_map(|verdict| &verdict.findings).filter(|finding| finding.mode == Mode::Enforce);
    let (faults, failures): (Vec<_>, Vec<_>) =
        denials.map(|finding| finding.reason).partition(|reason| reason.is_fault());
    let checked: Vec<Checked> = subjects.into_iter().zip(verdicts).map(Checked::from).collect();
    match args.output.format {
        Format::Table => checked.iter().try_for_each(Checked::print)?,
        Format::Json | Format::Yaml => args.output.data(&checked)?,
    }
    if failures.is_empty() && !faults.is_empty() {
        bail!("an image could not be checked");
    }
    Ok(if failures.is_empty() { Answer::Yes } else { Answer::No })
}

fn images_in(paths: &[PathBuf]) -> anyhow::Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    for file in files::read(paths)? {
        let manifests = read_manifests(&file.name, &file.content).map_err(|problems| {
            files::show(&problems);
            Refusal("the manifests are not valid".to_owned())
        })?;
        for workload in manifests.into_iter().filter_map(Workload::from_manifest) {
            let name = workload.metadata("name").or(workload.metadata("generateName")).unwrap_or_default();
            let resource = format!("{}/{name}", workload.kind().kind);
            let images = workload.images().into_iter();
            subjects
                .extend(images.map(|slot| Subject { image: slot.image, resource: Some(resource.clone()) }));
        }
    }
    if subjects.is_empty() && !paths.is_empty() {
        output::note("The manifests have no Pods, and nothing that makes Pods.");
    }
    Ok(subjects)
}

impl From<(Subject, Verdict)> for Checked {
    fn from((subject, verdict): (Subject, Verdict)) -> Self {
        Self {
            digest: verdict.pinned.as_ref().and_then(|image| image.digest()).map(ToString::to_string),
            result: verdict.outcome(),
            policy_results: verdict
                .passed
                .iter()
                .map(|result| (result.policy.clone(), result.clone()))
                .collect(),
            findings: wire::verdict(&subject.image, verdict)
                .findings
                .into_iter()
                .map(Finding::from)
                .collect(),
            subject,
        }
    }
}

impl Checked {
    fn print(&self) -> anyhow::Result<()> {
        let digest = self.digest.as_ref().map(|digest| format!("@{digest}")).unwrap_or_default();
        let place =
            self.subject.resource.as_ref().map(|resource| format!(" in {resource}")).unwrap_or_default();
        let mut lines = vec![format!("{:<5}  {}{digest}{place}", self.result.as_str(), self.subject.image)];
        for (policy, result) in &self.policy_results {
            let authorities: Vec<&str> = result.authority_matches.keys().map(String::as_str).collect();
            lines.push(format!("       passed policy {policy} by {}", authorities.join(", ")));
        }
        lines.extend(
            self.findings.iter().map(|finding| format!("       {}: {}", finding.result, finding.message)),
        );
        if lines.len() == 1 {
            lines.push("       no policy covers this image".to_owned());
        }
        lines.iter().try_for_each(|line| output::print(one_line(line)))
    }
}
