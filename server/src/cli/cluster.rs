//! `countersign cluster`.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use countersign_proto::v1::cluster_service_client::ClusterServiceClient;
use countersign_proto::v1::{AddClusterRequest, AddClusterResponse, ListClustersRequest};
use countersign_proto::{Access, from_timestamp};
use countersign_support::files::PrivateFile;
use countersign_workload::Labels;
use jiff::Timestamp;
use serde::Serialize;

use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Refusal, Remote};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a cluster, and write the join file that its shim needs
    Add {
        name: String,
        /// A label for selectors to match; may be repeated
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
        labels: Vec<(String, String)>,
        /// Where to write the join file, or - for standard output
        #[arg(long, value_name = "JOINFILE")]
        out: PathBuf,
    },
    /// List clusters, and when each was last connected
    List(OutputArgs),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    labels: Labels,
    last_seen: Option<Timestamp>,
    shim_version: Option<String>,
    revision: Option<i64>,
}

pub(super) async fn run(remote: &Remote, command: Command) -> anyhow::Result<Answer> {
    match command {
        Command::Add { name, labels, out } => add(remote, name, labels.into_iter().collect(), &out).await?,
        Command::List(output) => output.list(&list(remote).await?)?,
    }
    Ok(Answer::Yes)
}

async fn add(remote: &Remote, name: String, labels: Labels, out: &Path) -> anyhow::Result<()> {
    let unwritable = || format!("cannot write {}", out.display());
    // The token can be had only once, so first make sure that it has somewhere to go.
    let file =
        (out != Path::new("-")).then(|| PrivateFile::prepare(out)).transpose().with_context(unwritable)?;
    if file.is_some() && out.metadata().is_ok_and(|existing| existing.len() > 0) {
        return Err(Refusal(format!("{} exists; remove it, or give another --out", out.display())).into());
    }
    let mut client = ClusterServiceClient::new(remote.connection());
    let AddClusterResponse { address, ca, token } =
        remote.call(client.add_cluster(AddClusterRequest { name: name.clone(), labels })).await?;
    let join = Access { cluster: Some(name.clone()), address, token, ca }.to_yaml();
    let Some(file) = file else { return output::print(join.trim_end()) };
    file.write(join.as_bytes()).with_context(unwritable)?;
    output::print(format!("Added {name}. Start its shim with: countersign-shim --join {}", out.display()))
}

async fn list(remote: &Remote) -> anyhow::Result<Vec<Listed>> {
    let mut client = ClusterServiceClient::new(remote.connection());
    let clusters = remote.call(client.list_clusters(ListClustersRequest {})).await?.clusters;
    let listed = clusters.into_iter().map(|cluster| Listed {
        name: cluster.name,
        labels: cluster.labels,
        last_seen: cluster.last_seen.and_then(from_timestamp),
        shim_version: cluster.last_seen.map(|_| cluster.shim_version),
        revision: cluster.last_seen.map(|_| cluster.revision),
    });
    Ok(listed.collect())
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["NAME", "LABELS", "LAST SEEN", "SHIM", "REVISION"];
    const NONE: &str = "No clusters. Add one with `countersign cluster add NAME --out JOINFILE`.";

    fn rows(&self) -> Vec<Vec<String>> {
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        vec![vec![
            self.name.clone(),
            labels.join(","),
            output::time(self.last_seen),
            self.shim_version.clone().unwrap_or_default(),
            self.revision.map(|revision| revision.to_string()).unwrap_or_default(),
        ]]
    }
}
