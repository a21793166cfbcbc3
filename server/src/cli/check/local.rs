//! `countersign check -f`: the service's decision, made here from files.

use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_policy::{Batch, CLUSTER_NAME_LABEL, Kind, PolicySet, Problem, read_manifests};
use countersign_workload::Labels;
use jiff::Timestamp;
use serde_json::Value;

use super::{Args, invalid_manifests};
use crate::check::{Case, ImageChecker, ObjectChecker, Site, Submission, namespace_object};
use crate::cli::{Answer, Refusal, files, output};
use crate::engine::{Engine, Lifetimes};
use crate::metrics::Metrics;

pub(in crate::cli) async fn with_files(args: Args) -> anyhow::Result<Answer> {
    let batch = Batch::read(&files::read(&args.policies)?);
    let policies = &link(&batch)?;
    let mut cases = cases(&args, &batch)?;
    let engine = &start_engine(&args, policies).await?;

    let cluster = args.cluster.as_deref().unwrap_or_default();
    let mut cluster_labels: Labels = args.cluster_labels.iter().cloned().collect();
    cluster_labels.extend(args.cluster.iter().map(|name| (CLUSTER_NAME_LABEL.to_owned(), name.clone())));
    let site = Site { policies, cluster, cluster_labels: &cluster_labels };

    let has_only_cel = policies.policies().next().is_none()
        && !policies.can_deny()
        && policies.cel_policies().next().is_some();
    let mut checked = Vec::new();
    if !has_only_cel || !args.images.is_empty() {
        checked = ImageChecker { engine, site, due: None }.check(&mut cases, &mut BTreeSet::new()).await;
    }
    let objects = ObjectChecker { site, is_asked: |bound| !bound.policy.asks_authorizer };
    checked.extend(cases.iter().filter_map(|case| objects.check(case)));
    args.report(checked)
}

fn link(batch: &Batch) -> anyhow::Result<PolicySet> {
    files::show(&batch.problems);
    if !batch.is_valid() {
        return Err(unusable(&[]));
    }
    // No verdict rests on these, so their Secrets need not be given.
    let documents = batch.documents.iter();
    let documents =
        documents.filter(|document| !matches!(document.id().kind, Kind::Channel | Kind::IdentityProvider));
    let (policies, missing_logins) =
        PolicySet::with_any_logins(documents).map_err(|problems| unusable(&problems))?;
    for Problem { file, message, .. } in missing_logins {
        output::note(format!("note: {file}: {message}"));
    }
    for bound in policies.cel_policies().filter(|bound| bound.policy.asks_authorizer) {
        output::note(format!(
            "warning: {} asks a cluster's authorizer, so it is not checked",
            bound.policy.name
        ));
    }
    let cautions = batch.documents.iter().filter_map(|document| policies.caution(document, Timestamp::now()));
    files::show(&Vec::from_iter(cautions));
    Ok(policies)
}

fn cases(args: &Args, batch: &Batch) -> anyhow::Result<Vec<Case>> {
    let mut manifests = Vec::new();
    for file in args.read_manifests()? {
        manifests.extend(
            read_manifests(&file.name, &file.content).map_err(|problems| invalid_manifests(&problems))?,
        );
    }
    // Namespaces and CustomResourceDefinitions may come with either flag.
    let mut given: Vec<Value> = manifests.iter().map(|manifest| manifest.object.clone()).collect();
    given.extend(batch.documents.iter().map(|document| document.body().clone()));
    let namespace = |name: &str| {
        Arc::new(if name.is_empty() { Value::Null } else { namespace_object(name, &Labels::new(), &given) })
    };

    let mut cases =
        vec![Case::of_images(args.images.clone(), &args.namespace, Some(namespace(&args.namespace)))];
    for submission in
        manifests.into_iter().filter_map(|manifest| Submission::new(manifest, &args.namespace, &given))
    {
        let namespace_object = namespace(&submission.namespace);
        cases.push(Case::of_manifest(submission, Some(namespace_object)));
    }
    Ok(cases)
}

async fn start_engine(args: &Args, policies: &PolicySet) -> anyhow::Result<Engine> {
    let unexported = Metrics::new(&opentelemetry::global::meter("countersign"));
    let engine = Engine::new(
        args.sources.client(None)?,
        args.sources.fetcher()?,
        None,
        Lifetimes::ONE_RUN,
        unexported,
    );
    let problems =
        crate::engine::lint(policies.prerequisites().iter().map(|(_, prerequisite)| prerequisite)).await;
    if problems.iter().any(Problem::is_error) {
        return Err(unusable(&problems));
    }
    for fault in engine.materials.refresh(policies).await.into_iter().filter_map(|(_, result)| result.err()) {
        output::note(format!("warning: {}", fault.detail));
    }
    Ok(engine)
}

fn unusable(problems: &[Problem]) -> anyhow::Error {
    files::show(problems);
    Refusal("the policies cannot be used".to_owned()).into()
}
