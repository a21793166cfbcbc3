//! `countersign exceptions request`, `requests`, `approve` and `reject`.

use countersign_decision::WorkloadName;
use countersign_proto::to_timestamp;
use countersign_proto::v1::request_service_client::RequestServiceClient;
use countersign_proto::v1::{
    AnswerRequestRequest, ExceptionRequest, ListRequestsRequest, RequestExceptionRequest, RequestResponse,
};
use countersign_workload::text::one_line;
use jiff::Timestamp;

use super::explain::parse_workload;
use super::listing::PageArgs;
use super::message::MessageArgs;
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Remote, times};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Ask for an exception in one of your team's namespaces. It has no effect until an admin approves it
    Request(RequestArgs),
    /// List the requests, those that wait first
    Requests(PageArgs),
    /// Make the Exception that someone else has asked for
    Approve(AnswerArgs),
    /// Turn a request down
    Reject(AnswerArgs),
}

#[derive(clap::Args)]
pub(super) struct RequestArgs {
    /// The policy that may be failed
    #[arg(long, value_name = "NAME")]
    policy: String,
    /// A namespace whose own label names your team
    #[arg(short, long, value_name = "NAME")]
    namespace: String,
    /// Only in this cluster; may be repeated [default: each in which the namespace is your team's]
    #[arg(long = "cluster", value_name = "NAME")]
    clusters: Vec<String>,
    /// Only for this workload, such as Deployment/web
    #[arg(long, value_name = "KIND/NAME", value_parser = parse_workload)]
    workload: Option<WorkloadName>,
    /// Only for these images; may be repeated
    #[arg(long = "image", value_name = "GLOB")]
    images: Vec<String>,
    /// Why it is needed
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// When it ends: a day, a time, or a span such as 14d
    #[arg(long, value_name = "WHEN", value_parser = times::parse_end)]
    expires: Timestamp,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(super) struct AnswerArgs {
    /// As in `countersign exceptions requests`
    name: String,
    #[command(flatten)]
    message: MessageArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(remote: &Remote, command: Command) -> anyhow::Result<Answer> {
    match command {
        Command::Request(args) => request(remote, args).await,
        Command::Approve(args) => answer(remote, args, true).await,
        Command::Reject(args) => answer(remote, args, false).await,
        Command::Requests(page) => {
            let request = ListRequestsRequest { limit: page.limit_to_ask() };
            let listed =
                remote.call(RequestServiceClient::new(remote.connection()).list_requests(request)).await?;
            page.show(listed.items, "first")
        }
    }
}

async fn request(remote: &Remote, args: RequestArgs) -> anyhow::Result<Answer> {
    let workload = args.workload.unwrap_or_default();
    let request = RequestExceptionRequest {
        policy: args.policy,
        namespace: args.namespace,
        clusters: args.clusters,
        workload_kind: workload.kind,
        workload_name: workload.name,
        images: args.images,
        reason: args.reason,
        expires: Some(to_timestamp(args.expires)),
    };
    show(
        remote.call(RequestServiceClient::new(remote.connection()).request_exception(request)).await?,
        &args.output,
    )
}

async fn answer(remote: &Remote, args: AnswerArgs, approve: bool) -> anyhow::Result<Answer> {
    let request = args.message.attach(remote, AnswerRequestRequest { name: args.name, approve }).await?;
    show(
        remote.call(RequestServiceClient::new(remote.connection()).answer_request(request)).await?,
        &args.output,
    )
}

fn show(
    RequestResponse { request, warnings }: RequestResponse,
    output: &OutputArgs,
) -> anyhow::Result<Answer> {
    let request = request.unwrap_or_default();
    match output.format {
        Format::Table => {
            let ExceptionRequest { name, status, policy, scope, expires, .. } = &request;
            output::print(one_line(&format!(
                "{name} is {status}: {policy} until {}, for {scope}",
                output::stamp(*expires)
            )))?;
        }
        Format::Csv => output.list(&[request])?,
        Format::Json | Format::Yaml => output.data(&request)?,
    }
    for warning in warnings {
        output::note(one_line(&format!("warning: {warning}")));
    }
    Ok(Answer::Yes)
}

impl Tabular for ExceptionRequest {
    const HEADER: &[&str] = &[
        "NAME",
        "STATUS",
        "TEAM",
        "POLICY",
        "EXPIRES",
        "REQUESTER",
        "REASON",
        "SCOPE",
        "ANSWERED BY",
        "ANSWER",
    ];
    const NONE: &str = "No requests.";

    fn rows(&self) -> Vec<Vec<String>> {
        let Self {
            name, status, team, policy, scope, reason, expires, requester, answered_by, answer, ..
        } = self.clone();
        vec![vec![
            name,
            status,
            team,
            policy,
            output::stamp(expires),
            requester,
            reason,
            scope,
            answered_by,
            answer,
        ]]
    }
}
