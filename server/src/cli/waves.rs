//! `countersign rollout status`, `approve`, `pause` and `resume`.

use countersign_proto::v1::rollout_service_client::RolloutServiceClient;
use countersign_proto::v1::{ListWavesRequest, SteerRolloutRequest, SteerRolloutResponse, Wave};
use countersign_workload::text::one_line;

use super::message::MessageArgs;
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Remote};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each wave: done, soaking, or what it waits for
    Status {
        /// Only this policy's
        policy: Option<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Let a wave with `approval: true` begin once it is ready
    Approve {
        #[command(flatten)]
        args: SteerArgs,
        /// The wave [default: the next that needs an approval]
        #[arg(long, value_name = "NAME")]
        wave: Option<String>,
    },
    /// Let no further cluster begin. What enforces goes on doing so
    Pause(SteerArgs),
    /// Go on after a pause or a halt
    Resume(SteerArgs),
}

#[derive(clap::Args)]
pub(super) struct SteerArgs {
    /// The policy whose Rollout has the waves
    policy: String,
    #[command(flatten)]
    message: MessageArgs,
}

pub(super) async fn run(remote: &Remote, command: Command) -> anyhow::Result<Answer> {
    match command {
        Command::Status { policy, output } => status(remote, policy, &output).await,
        Command::Approve { args, wave } => steer(remote, args, "approve", wave).await,
        Command::Pause(args) => steer(remote, args, "pause", None).await,
        Command::Resume(args) => steer(remote, args, "resume", None).await,
    }
}

async fn status(remote: &Remote, policy: Option<String>, output: &OutputArgs) -> anyhow::Result<Answer> {
    let request = ListWavesRequest { policy: policy.unwrap_or_default() };
    let mut waves =
        remote.call(RolloutServiceClient::new(remote.connection()).list_waves(request)).await?.items;
    // A table has no room for them in a cell.
    let mut workloads = Vec::new();
    if matches!(output.format, Format::Table) {
        workloads
            .extend(waves.iter_mut().map(|wave| (wave.wave.clone(), std::mem::take(&mut wave.workloads))));
    }
    output.list(&waves)?;
    for (wave, workloads) in workloads.into_iter().filter(|(_, workloads)| !workloads.is_empty()) {
        output::print(format!("\nThese hold up {wave}:"))?;
        workloads.iter().try_for_each(|workload| output::print(format!("  {}", one_line(workload))))?;
    }
    Ok(Answer::Yes)
}

async fn steer(
    remote: &Remote,
    args: SteerArgs,
    action: &str,
    wave: Option<String>,
) -> anyhow::Result<Answer> {
    let request = SteerRolloutRequest {
        policy: args.policy,
        action: action.to_owned(),
        wave: wave.unwrap_or_default(),
    };
    let request = args.message.attach(remote, request).await?;
    let SteerRolloutResponse { revision, outcome, warnings } =
        remote.call(RolloutServiceClient::new(remote.connection()).steer_rollout(request)).await?;
    for warning in warnings {
        output::note(one_line(&format!("warning: {warning}")));
    }
    output::print(one_line(&format!("{outcome}. The fleet is at revision {revision}.")))?;
    Ok(Answer::Yes)
}

impl Tabular for Wave {
    const HEADER: &[&str] = &["POLICY", "WAVE", "STATE", "ENFORCING", "UNTIL", "WAITING FOR"];
    const NONE: &str = "No Rollout has waves.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![vec![
            self.policy.clone(),
            self.wave.clone(),
            self.state.clone(),
            format!("{} of {}", self.enforcing, self.clusters),
            output::stamp(self.until),
            [self.waiting_for.as_slice(), &self.workloads].concat().join("; "),
        ]]
    }
}
