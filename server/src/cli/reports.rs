//! `countersign readiness` and `rescan`.

use countersign_client::Connection;
use countersign_proto::v1::report_service_client::ReportServiceClient;
use countersign_proto::v1::rollout_service_client::RolloutServiceClient;
use countersign_proto::v1::{self, Readiness};
use countersign_workload::text::{count, one_line};

use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote, progress};

#[derive(clap::Args)]
pub(super) struct ReadinessArgs {
    /// [default: every policy]
    policy: Option<String>,
    /// Only clusters with these labels, such as env=staging or countersign.dev/cluster=NAME
    #[arg(long, default_value = "", hide_default_value = true, value_name = "SELECTOR")]
    clusters: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct RescanArgs {
    /// Only workloads with an image of this one's repository
    image: Option<String>,
    /// Show progress until no workload awaits a scan
    #[arg(long)]
    wait: bool,
}

pub(super) async fn readiness(remote: &Remote, args: ReadinessArgs) -> anyhow::Result<Answer> {
    let request =
        v1::GetReadinessRequest { policy: args.policy.unwrap_or_default(), clusters: args.clusters };
    let rows = remote.call(client(remote).get_readiness(request)).await?.items;
    args.output.list(&rows)?;
    for Readiness { policy, cluster, notes, .. } in &rows {
        for note in notes {
            output::note(one_line(&format!("note: under {policy} in {cluster}, {note}")));
        }
    }
    Ok(Answer::Yes)
}

pub(super) async fn rescan(remote: &Remote, args: RescanArgs) -> anyhow::Result<Answer> {
    let request = v1::RescanRequest { image: args.image.unwrap_or_default() };
    let asked = remote.call(RolloutServiceClient::new(remote.connection()).rescan(request)).await?.workloads;
    output::print(format!("Scanning {} again.", count(asked.try_into()?, "workload")))?;
    if args.wait {
        let scanned = async || {
            let v1::ScanProgress { workloads, awaiting_scan } = scan_progress(remote).await?;
            anyhow::Ok(((workloads - awaiting_scan).max(0), workloads))
        };
        progress::follow(scanned).await?;
    }
    Ok(Answer::Yes)
}

/// Says that a listing may lag behind.
pub(super) async fn point_out_scan(remote: &Remote) -> anyhow::Result<()> {
    let v1::ScanProgress { workloads, awaiting_scan } = scan_progress(remote).await?;
    if awaiting_scan > 0 {
        output::note(format!("{awaiting_scan} of {workloads} workloads await a scan."));
    }
    Ok(())
}

async fn scan_progress(remote: &Remote) -> anyhow::Result<v1::ScanProgress> {
    remote.call(client(remote).get_scan_progress(v1::GetScanProgressRequest {})).await
}

pub(super) fn client(remote: &Remote) -> ReportServiceClient<Connection> {
    ReportServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
}

impl Tabular for Readiness {
    const HEADER: &[&str] = &["POLICY", "CLUSTER", "MODE", "READY", "REASONS"];
    const NONE: &str = "No policy is in a cluster yet.";

    fn rows(&self) -> Vec<Vec<String>> {
        let ready = if self.ready { "yes" } else { "no" };
        let reasons = self.reasons.join(". ");
        vec![[&self.policy, &self.cluster, &self.mode, ready, &reasons].map(str::to_owned).into()]
    }
}
