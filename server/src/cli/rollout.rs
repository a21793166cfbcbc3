//! `countersign promote` and `demote`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use countersign_client::Connection;
use countersign_proto::v1::rollout_service_client::RolloutServiceClient;
use countersign_proto::v1::{Affected, DemoteRequest, PromoteRequest, PromoteResponse};
use countersign_workload::text::{brief, count};
use serde::Serialize;
use serde_json::{Value, json};

use super::documents::show_changes;
use super::events::Finding;
use super::message::MessageArgs;
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Refusal, Remote};

#[derive(clap::Args)]
struct TargetArgs {
    policy: String,
    /// Only in clusters with these labels, such as env=staging or countersign.dev/cluster=NAME
    #[arg(long, default_value = "", hide_default_value = true, value_name = "SELECTOR")]
    clusters: String,
    /// Only in the namespaces that have this team's label
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    team: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct PromoteArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Only in namespaces with these labels, such as tier=web or kubernetes.io/metadata.name=shop
    #[arg(long, value_name = "SELECTOR", conflicts_with = "team", value_parser = NonEmptyStringValueParser::new())]
    namespaces: Option<String>,
    /// Give the workloads that fail today an exception for today's digests, for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = countersign_support::process::parse_time)]
    grandfather: Option<Duration>,
    /// Enforce even if that is not known to be safe
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(super) struct DemoteArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Only in this namespace
    #[arg(short, long, value_name = "NAME", conflicts_with = "team", value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Only for this long, such as 4h
    #[arg(long = "for", value_name = "TIME", value_parser = countersign_support::process::parse_time)]
    duration: Option<Duration>,
}

/// A workload whose verdict on restart is in question.
#[derive(Serialize)]
pub(super) struct Listed {
    cluster: String,
    namespace: String,
    kind: String,
    name: String,
    team: String,
    before: &'static str,
    after: &'static str,
    findings: Vec<Finding>,
}

pub(super) async fn promote(
    remote: &Remote,
    PromoteArgs { target, namespaces, grandfather, force }: PromoteArgs,
) -> anyhow::Result<Answer> {
    if namespaces.is_some() || target.team.is_some() {
        remote.require_support_for("--namespaces and --team").await?;
    }
    let grandfather = grandfather.map(TryInto::try_into).transpose()?;
    let request = PromoteRequest {
        policy: target.policy.clone(),
        clusters: target.clusters.clone(),
        grandfather,
        dry_run: target.dry_run,
        force,
        namespaces: namespaces.unwrap_or_default(),
        team: target.team.clone().unwrap_or_default(),
    };
    let request = target.message.attach(remote, request).await?;
    let response = remote.call(client(remote).promote(request)).await?;
    if target.output.format == Format::Table {
        let fate = if grandfather.is_some() {
            "would be denied on restart without an exception"
        } else {
            "would be denied on restart"
        };
        output::print(format!("{} {fate}.", count(response.denied.len(), "workload")))?;
    }
    show(&target, response)
}

pub(super) async fn demote(
    remote: &Remote,
    DemoteArgs { target, namespace, duration }: DemoteArgs,
) -> anyhow::Result<Answer> {
    if namespace.is_some() || target.team.is_some() || duration.is_some() {
        remote.require_support_for("--namespace, --team and --for").await?;
    }
    let request = DemoteRequest {
        policy: target.policy.clone(),
        clusters: target.clusters.clone(),
        dry_run: target.dry_run,
        namespace: namespace.unwrap_or_default(),
        team: target.team.clone().unwrap_or_default(),
        duration: duration.map(TryInto::try_into).transpose()?,
    };
    let request = target.message.attach(remote, request).await?;
    show(&target, remote.call(client(remote).demote(request)).await?)
}

fn show(args: &TargetArgs, response: PromoteResponse) -> anyhow::Result<Answer> {
    let PromoteResponse { revision, refused, blockers, warnings, denied, documents, changes, one_offs } =
        response;
    let one_offs: Vec<Listed> = one_offs.into_iter().map(Listed::from).collect();
    let denied: Vec<Listed> = denied.into_iter().map(Listed::from).collect();
    let documents =
        documents.iter().map(|json| serde_json::from_str(json)).collect::<Result<Vec<Value>, _>>()?;
    match args.output.format {
        Format::Json => args.output.data(&json!({
            "applied": !refused && !args.dry_run, "revision": revision, "blockers": blockers, "warnings": warnings,
            "wouldBeDenied": denied, "oneOffs": one_offs, "documents": documents,
        }))?,
        Format::Yaml => documents.iter().try_for_each(|document| output::print("---").and_then(|()| args.output.data(document)))?,
        Format::Table if denied.is_empty() => {}
        Format::Table | Format::Csv => args.output.list(&denied)?,
    }
    if args.output.format == Format::Table && !one_offs.is_empty() {
        output::print(
            "These ran on one day only and are gone. They would be denied, but are not in the way:",
        )?;
        args.output.list(&one_offs)?;
    }
    for warning in &warnings {
        output::note(format!("warning: {warning}"));
    }
    blockers.iter().for_each(|blocker| {
        output::note(format!("{}: {blocker}", if refused { "not safe" } else { "warning" }))
    });
    if refused {
        return Err(Refusal(format!(
            "{} promoted; --force overrides this",
            if args.dry_run { "it would not be" } else { "it was not" }
        ))
        .into());
    }
    if args.output.format == Format::Table {
        show_changes(&changes, revision, args.dry_run)?;
    }
    Ok(Answer::Yes)
}

pub(super) fn client(remote: &Remote) -> RolloutServiceClient<Connection> {
    RolloutServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
}

impl From<Affected> for Listed {
    fn from(affected: Affected) -> Self {
        let (before, after) = (affected.before().word(), affected.after().word());
        let Affected { cluster, namespace, kind, name, team, findings, .. } = affected;
        Self {
            cluster,
            namespace,
            kind,
            name,
            team,
            before,
            after,
            findings: findings.into_iter().map(Finding::from).collect(),
        }
    }
}

impl Tabular for Listed {
    const HEADER: &[&str] = &["CLUSTER", "NAMESPACE", "WORKLOAD", "TEAM", "NOW", "THEN", "REASON", "IMAGE"];
    const NONE: &str = "No workload's verdict would change.";

    fn rows(&self) -> Vec<Vec<String>> {
        let workload = format!("{}/{}", self.kind, self.name);
        let reasons = Finding::join(&self.findings, |finding| finding.reason.clone());
        let images = Finding::join(&self.findings, |finding| brief(&finding.image));
        vec![
            [
                &self.cluster,
                &self.namespace,
                &workload,
                &self.team,
                self.before,
                self.after,
                &reasons,
                &images,
            ]
            .map(str::to_owned)
            .into(),
        ]
    }
}
