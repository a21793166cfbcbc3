//! `countersign import`: a cluster's policy-controller set-up, or Notation's trust policy, as documents for the fleet.

mod cluster;
mod merge;
mod notation;
mod references;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use countersign_policy::{Batch, PolicySet, SourceFile, check_label};

use cluster::Installation;
use merge::Merger;

use super::{Answer, Refusal, Remote, files, output};

#[derive(clap::Args)]
pub(super) struct Args {
    /// How to reach the cluster; repeat it with --cluster for several
    #[arg(long, required_unless_present = "notation", value_name = "FILE")]
    kubeconfig: Vec<PathBuf>,
    /// The cluster's name in the fleet
    #[arg(long, required_unless_present = "notation", value_name = "NAME")]
    cluster: Vec<String>,
    /// The context to use, one for each --cluster [default: the kubeconfig's current one]
    #[arg(long, value_name = "NAME")]
    context: Vec<String>,
    /// Where policy-controller runs
    #[arg(long, default_value = references::NAMESPACE, value_name = "NAME")]
    namespace: String,
    /// Import Notation's trustpolicy.json and truststore/ from this folder instead
    #[arg(long, conflicts_with_all = ["kubeconfig", "cluster", "context", "namespace"], value_name = "DIR")]
    pub notation: Option<PathBuf>,
}

/// `remote` is None where no service is set up, and then only the given clusters are merged.
pub(super) async fn run(remote: Option<Remote>, args: Args) -> anyhow::Result<Answer> {
    let count = args.cluster.len();
    ensure!(
        [1, count].contains(&args.kubeconfig.len())
            && (args.context.len() == count || (args.context.is_empty() && args.kubeconfig.len() == count)),
        "give a --kubeconfig or a --context for each --cluster"
    );
    if remote.is_none() {
        output::note(
            "There is no config for a service, so names were not checked against a fleet's documents.",
        );
    }
    let mut merger = Merger::open(remote.as_ref()).await?;
    for (number, (name, kubeconfig)) in args.cluster.iter().zip(args.kubeconfig.iter().cycle()).enumerate() {
        check_label("cluster", name)
            .map_err(|rule| Refusal(format!("a selector cannot name the cluster {name:?}: {rule}")))?;
        let read = Installation::read(kubeconfig, args.context.get(number), &args.namespace).await;
        merger
            .add(name, read.with_context(|| format!("cannot import {name} (from {})", kubeconfig.display()))?)
            .await?;
    }
    let (documents, mut notes) = merger.finish();
    notes.push(
        "Apply this before you import another cluster, so that names are checked against it.".to_owned(),
    );
    print(&documents, &notes)
}

pub(super) fn from_notation(folder: &Path) -> anyhow::Result<Answer> {
    let (documents, notes) = notation::import(folder)?;
    print(&documents, &notes)
}

/// The answer is no if `apply` would refuse the documents.
fn print(documents: &[impl serde::Serialize], notes: &[String]) -> anyhow::Result<Answer> {
    let yaml = documents.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n");
    output::print(yaml.trim_end())?;
    notes.iter().for_each(output::note);

    let mut batch = Batch::read(&[SourceFile { name: "<output>".to_owned(), content: yaml.into_bytes() }]);
    if batch.is_valid() {
        batch.problems.extend(PolicySet::new(&batch.documents).err().into_iter().flatten());
    }
    files::show(&batch.problems);
    Ok(if batch.is_valid() { Answer::Yes } else { Answer::No })
}
