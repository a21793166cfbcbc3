//! `countersign adoption`, `readiness` and `rescan`.

use std::io::IsTerminal as _;
use std::time::Duration;

use countersign_client::Connection;
use countersign_proto::v1::report_service_client::ReportServiceClient;
use countersign_proto::v1::rollout_service_client::RolloutServiceClient;
use countersign_proto::v1::{self, Adoption, Readiness};
use countersign_workload::text::count;

use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Remote};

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

pub(super) async fn readiness(remote: &Remote, args: ReadinessArgs) -> anyhow::Result<Answer> {
    let request =
        v1::GetReadinessRequest { policy: args.policy.unwrap_or_default(), clusters: args.clusters };
    args.output.list(&remote.call(client(remote).get_readiness(request)).await?.items)?;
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

pub(super) fn client(remote: &Remote) -> ReportServiceClient<Connection> {
    ReportServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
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

impl Tabular for Readiness {
    const HEADER: &[&str] = &["POLICY", "CLUSTER", "MODE", "READY", "REASONS"];
    const NONE: &str = "No policy is in a cluster yet.";

    fn rows(&self) -> Vec<Vec<String>> {
        let ready = if self.ready { "yes" } else { "no" };
        let reasons = self.reasons.join(". ");
        vec![[&self.policy, &self.cluster, &self.mode, ready, &reasons].map(str::to_owned).into()]
    }
}
