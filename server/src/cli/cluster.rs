//! `countersign cluster`.

use std::path::PathBuf;

use countersign_proto::from_timestamp;
use countersign_proto::v1::cluster_service_client::ClusterServiceClient;
use countersign_proto::v1::{
    AddClusterRequest, LabelClusterRequest, ListClustersRequest, RemoveClusterRequest, RotateClusterRequest,
};

use countersign_workload::Labels;
use jiff::Timestamp;
use serde::Serialize;

use super::edit::EditArgs;
use super::message::MessageArgs;
use super::output::{self, OutputArgs, Tabular};
use super::token::{Destination, Rotation};
use super::{Answer, Refusal, Remote};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a cluster, and write the join file that its shim needs; safe to run again
    Add {
        name: String,
        /// A label for selectors to match; may be repeated
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
        labels: Vec<(String, String)>,
        /// Where to write the join file, or - for standard output
        #[arg(long, value_name = "JOINFILE")]
        out: PathBuf,
        #[command(flatten)]
        message: MessageArgs,
    },
    /// Write a join file with a new token. The old one works on for a while
    Rotate {
        name: String,
        #[command(flatten)]
        rotation: Rotation,
        /// The name now stands for another Kubernetes cluster; the old token ends at once
        #[arg(long)]
        rebuilt: bool,
    },
    /// Set labels as KEY=VALUE, and remove them as KEY-
    Label {
        name: String,
        #[arg(required = true, value_name = "LABEL")]
        labels: Vec<String>,
        #[command(flatten)]
        edit: EditArgs,
    },
    /// Remove a cluster, with its tokens and workloads. Its events, its history and the record of what ran there are kept
    Remove {
        name: String,
        #[command(flatten)]
        message: MessageArgs,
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
    events_dropped: i64,
}

pub(super) async fn run(remote: &Remote, command: Command) -> anyhow::Result<Answer> {
    let mut client = ClusterServiceClient::new(remote.connection());
    match command {
        Command::Add { name, labels, out, message } => {
            let destination = Destination::prepare(&out, Some(&name))?;
            let known_token =
                destination.existing.as_ref().map(|access| access.token.clone()).unwrap_or_default();
            let request =
                AddClusterRequest { name: name.clone(), labels: labels.into_iter().collect(), known_token };
            destination.write(
                remote.call(client.add_cluster(message.attach(remote, request).await?)).await?,
                &format!("Added {name}. Start its shim with: countersign-shim --join"),
            )?;
        }
        Command::Rotate { name, rotation: Rotation { new, overlap }, rebuilt } => {
            let destination = Destination::prepare(&new.out, Some(&name))?;
            let request =
                RotateClusterRequest { name, overlap: Some(overlap), lifetime: new.expires, rebuilt };
            destination.write(
                remote.call(client.rotate_cluster(new.message.attach(remote, request).await?)).await?,
                "The shim needs no restart once its join file is replaced with",
            )?;
        }
        Command::Label { name, labels, edit } => return label(remote, name, &labels, &edit).await,
        Command::Remove { name, message } => {
            let request = message.attach(remote, RemoveClusterRequest { name: name.clone() }).await?;
            remote.call(client.remove_cluster(request)).await?;
            output::print(format!(
                "Removed {name}, and kept its events. Its shim goes on from what it remembers until it is uninstalled."
            ))?;
        }
        Command::List(output) => output.list(&list(remote).await?)?,
    }
    Ok(Answer::Yes)
}

async fn label(remote: &Remote, name: String, labels: &[String], edit: &EditArgs) -> anyhow::Result<Answer> {
    let (remove, set): (Vec<_>, Vec<_>) =
        labels.iter().partition(|label| label.ends_with('-') && !label.contains('='));
    let set = set.into_iter().map(|label| parse_label(label).map_err(|rule| Refusal(rule.to_owned())));
    let set = set.collect::<Result<_, _>>()?;
    let remove = remove.into_iter().map(|key| key.trim_end_matches('-').to_owned()).collect();
    if edit.dry_run {
        remote.require_support_for("--dry-run").await?;
    }
    let headline = format!("Labelled {name}{}.", if edit.dry_run { " (dry run)" } else { "" });
    let request = LabelClusterRequest {
        name,
        set,
        remove,
        dry_run: edit.dry_run,
        force: edit.force,
        list_refusal: true,
    };
    let mut client = ClusterServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX);
    let changed = remote.call(client.label_cluster(edit.message.attach(remote, request).await?)).await?;
    edit.show(changed.preview.unwrap_or_default(), Some(headline))
}

async fn list(remote: &Remote) -> anyhow::Result<Vec<Listed>> {
    let mut client = ClusterServiceClient::new(remote.connection());
    let clusters = remote.call(client.list_clusters(ListClustersRequest {})).await?.clusters;
    let listed = clusters.into_iter().map(|cluster| Listed {
        name: cluster.name,
        events_dropped: cluster.events_dropped,
        labels: cluster.labels,
        last_seen: cluster.last_seen.and_then(from_timestamp),
        shim_version: cluster.last_seen.map(|_| cluster.shim_version),
        revision: cluster.last_seen.map(|_| cluster.revision),
    });
    Ok(listed.collect())
}

pub(super) fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["NAME", "LABELS", "LAST SEEN", "SHIM", "REVISION", "EVENTS LOST"];
    const NONE: &str = "No clusters. Add one with `countersign cluster add NAME --out JOINFILE`.";

    fn rows(&self) -> Vec<Vec<String>> {
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        vec![vec![
            self.name.clone(),
            labels.join(","),
            output::time(self.last_seen),
            self.shim_version.clone().unwrap_or_default(),
            self.revision.map(|revision| revision.to_string()).unwrap_or_default(),
            self.events_dropped.to_string(),
        ]]
    }
}
