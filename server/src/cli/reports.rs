//! `countersign adoption`, `findings`, `exceptions` and `rescan`.

use std::io::IsTerminal as _;
use std::time::Duration;

use countersign_client::Connection;
use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::report_service_client::ReportServiceClient;
use countersign_proto::v1::rollout_service_client::RolloutServiceClient;
use countersign_proto::v1::{self, Adoption, ExceptionUse, OpenFinding};
use countersign_workload::text::{brief, count};

use super::listing::ListArgs;
use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote, documents};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct AdoptionArgs {
    /// What to count workloads by
    #[arg(long, default_value = "cluster", value_parser = ["cluster", "namespace", "team", "policy", "fleet"])]
    by: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct FindingsArgs {
    /// List what an exception covers, or what could not be checked, instead
    #[arg(long, default_value = "failing", value_parser = ["failing", "excepted", "unknown"])]
    state: String,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Args)]
pub(super) struct RescanArgs {
    /// Only workloads with an image of this one's repository
    image: Option<String>,
    /// Show progress until no workload awaits a scan
    #[arg(long)]
    wait: bool,
}

pub(super) async fn adoption(remote: &Remote, args: AdoptionArgs) -> anyhow::Result<Answer> {
    args.output.list(
        &remote.call(client(remote).get_adoption(v1::GetAdoptionRequest { by: args.by })).await?.items,
    )?;
    let progress = progress(remote).await?;
    if progress.awaiting_scan > 0 {
        output::note(format!("{} of {} workloads await a scan.", progress.awaiting_scan, progress.workloads));
    }
    Ok(Answer::Yes)
}

pub(super) async fn findings(
    remote: &Remote,
    FindingsArgs { state, list }: FindingsArgs,
) -> anyhow::Result<Answer> {
    let [cluster, namespace, team, policy] = list.filter();
    let limit = list.limit_to_ask();
    let request = v1::ListFindingsRequest { cluster, namespace, team, policy: policy.clone(), state, limit };
    let found = remote.collect(client(remote).list_findings(request)).await?;
    // A slip in the name must not read as "nothing fails".
    if found.is_empty() && !policy.is_empty() && documents::is_missing(remote, &policy).await {
        output::note(format!("warning: no policy is named {policy:?}; see `countersign get`"));
    }
    list.show(found, "first")
}

pub(super) async fn exceptions(remote: &Remote, output: OutputArgs) -> anyhow::Result<Answer> {
    output.list(&remote.call(client(remote).list_exceptions(v1::ListExceptionsRequest {})).await?.items)?;
    Ok(Answer::Yes)
}

pub(super) async fn rescan(remote: &Remote, args: RescanArgs) -> anyhow::Result<Answer> {
    let request = v1::RescanRequest { image: args.image.unwrap_or_default() };
    let asked = remote.call(RolloutServiceClient::new(remote.connection()).rescan(request)).await?.workloads;
    output::print(format!("Scanning {} again.", count(asked.try_into()?, "workload")))?;
    let mut shown = None;
    while args.wait && shown.is_none_or(|(done, all)| done < all) {
        let v1::ScanProgress { workloads, awaiting_scan } = progress(remote).await?;
        let done = workloads - awaiting_scan;
        if shown.replace((done, workloads)) != Some((done, workloads)) {
            let bar = "#".repeat(usize::try_from(30 * done / workloads.max(1))?);
            let ending = if std::io::stderr().is_terminal() && done < workloads { "\r" } else { "\n" };
            std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("[{bar:<30}] {done}/{workloads}{ending}").as_bytes(),
            )
            .ok();
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
    Ok(Answer::Yes)
}

async fn progress(remote: &Remote) -> anyhow::Result<v1::ScanProgress> {
    remote.call(client(remote).get_scan_progress(v1::GetScanProgressRequest {})).await
}

fn client(remote: &Remote) -> ReportServiceClient<Connection> {
    ReportServiceClient::new(remote.connection()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl Tabular for Adoption {
    const HEADER: &[&str] =
        &["NAME", "TOTAL", "PASSING", "FAILING", "EXCEPTED", "UNCOVERED", "UNKNOWN", "STALE"];
    const NONE: &str = "No workloads yet. They appear once a cluster's shim is running.";

    fn rows(&self) -> Vec<Vec<String>> {
        let counts = [self.total, self.passing, self.failing, self.excepted, self.uncovered, self.unknown]
            .map(|count| count.to_string());
        vec![
            [
                std::slice::from_ref(&self.name),
                &counts[..],
                &[if self.stale { "yes" } else { "no" }.to_owned()],
            ]
            .concat(),
        ]
    }
}

impl Tabular for OpenFinding {
    const HEADER: &[&str] =
        &["CLUSTER", "NAMESPACE", "WORKLOAD", "TEAM", "POLICY", "REASON", "IMAGE", "SINCE"];
    const NONE: &str = "No findings.";
    const CSV_HEADER: &[&str] = &[
        "cluster",
        "namespace",
        "kind",
        "name",
        "team",
        "policy",
        "container",
        "image",
        "reason",
        "message",
        "exception",
        "since",
    ];

    fn rows(&self) -> Vec<Vec<String>> {
        let (workload, image, since) =
            (format!("{}/{}", self.kind, self.name), brief(&self.image), output::stamp(self.since));
        vec![
            [
                &self.cluster,
                &self.namespace,
                &workload,
                &self.team,
                &self.policy,
                &self.reason,
                &image,
                &since,
            ]
            .map(String::clone)
            .into(),
        ]
    }

    fn records(&self) -> Vec<Vec<String>> {
        let Self {
            cluster,
            namespace,
            kind,
            name,
            team,
            policy,
            container,
            image,
            reason,
            message,
            exception,
            ..
        } = self;
        vec![
            [
                cluster,
                namespace,
                kind,
                name,
                team,
                policy,
                container,
                image,
                reason,
                message,
                exception,
                &output::stamp(self.since),
            ]
            .map(String::clone)
            .into(),
        ]
    }
}

impl Tabular for ExceptionUse {
    const HEADER: &[&str] = &["NAME", "POLICY", "STATUS", "EXPIRES", "USES", "LAST USED", "REASON"];
    const NONE: &str = "No exceptions.";

    fn rows(&self) -> Vec<Vec<String>> {
        let (expires, uses, last_used) =
            (output::stamp(self.expires), self.uses.to_string(), output::stamp(self.last_used));
        vec![
            [&self.name, &self.policy, &self.status, &expires, &uses, &last_used, &self.reason]
                .map(String::clone)
                .into(),
        ]
    }
}
