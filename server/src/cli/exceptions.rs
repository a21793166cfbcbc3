//! `countersign exceptions`.

use countersign_proto::v1::{BreakGlassGrant, ExceptionUse, ListExceptionsRequest, PastException};
use countersign_workload::text::shorten;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, audit, reports, requests};

/// A table shows this much of a scope, whose digests are long.
const SCOPE_LENGTH: usize = 100;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<requests::Command>,
    /// List those that have expired, or were deleted or replaced, instead
    #[arg(long)]
    past: bool,
    /// List the break-glass grants that are in force instead
    #[arg(long, conflicts_with_all = ["past", "policy"])]
    break_glass: bool,
    #[command(flatten)]
    list: ListArgs,
}

pub(super) async fn run(
    remote: &Remote,
    Args { command, past, break_glass, list }: Args,
) -> anyhow::Result<Answer> {
    if let Some(command) = command {
        return requests::run(remote, command).await;
    }
    let [cluster, namespace, team, policy] = list.filter();
    let request = ListExceptionsRequest { cluster, namespace, team, policy };
    if past {
        let listed = remote.call(audit::client(remote).list_past_exceptions(request)).await?;
        return list.show(remote, listed.items, "newest").await;
    }
    if break_glass {
        let listed = remote.call(audit::client(remote).list_break_glass(request)).await?;
        return list.show(remote, listed.items, "first").await;
    }
    if request != ListExceptionsRequest::default() {
        remote.require_support_for("filters").await?;
    }
    let listed = remote.call(reports::client(remote).list_exceptions(request)).await?;
    list.show(remote, listed.items, "first").await
}

impl Tabular for ExceptionUse {
    const HEADER: &[&str] =
        &["NAME", "POLICY", "STATUS", "EXPIRES", "USES", "LAST USED", "REASON", "TEAM", "WORKLOADS", "SCOPE"];
    const NONE: &str = "No exceptions.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![cells(self, self.workloads.len().to_string(), shorten(&self.scope, SCOPE_LENGTH))]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![cells(self, self.workloads.join(" "), self.scope.clone())]
    }
}

fn cells(exception: &ExceptionUse, workloads: String, scope: String) -> Vec<String> {
    vec![
        exception.name.clone(),
        exception.policy.clone(),
        exception.status.clone(),
        output::stamp(exception.expires),
        exception.uses.to_string(),
        output::stamp(exception.last_used),
        exception.reason.clone(),
        exception.teams.join(","),
        workloads,
        scope,
    ]
}

impl Tabular for PastException {
    const HEADER: &[&str] =
        &["NAME", "POLICY", "STATUS", "SINCE", "UNTIL", "AUTHOR", "REASON", "TEAM", "SCOPE"];
    const NONE: &str = "No exception has ended.";

    fn rows(&self) -> Vec<Vec<String>> {
        let scope = shorten(&self.scope, SCOPE_LENGTH);
        Self { scope, ..self.clone() }.records()
    }

    fn records(&self) -> Vec<Vec<String>> {
        let Self { name, policy, reason, scope, author, since, until, status, teams } = self.clone();
        vec![vec![
            name,
            policy,
            status,
            output::stamp(since),
            output::stamp(until),
            author,
            reason,
            teams.join(","),
            scope,
        ]]
    }
}

impl Tabular for BreakGlassGrant {
    const HEADER: &[&str] =
        &["CLUSTER", "NAMESPACE", "WORKLOAD", "TEAM", "USER", "SINCE", "EXPIRES", "REASON"];
    const NONE: &str = "No break-glass grant is in force.";

    fn rows(&self) -> Vec<Vec<String>> {
        let Self { cluster, namespace, kind, name, team, user, reason, since, expires } = self.clone();
        vec![vec![
            cluster,
            namespace,
            format!("{kind}/{name}"),
            team,
            user,
            output::stamp(since),
            output::stamp(expires),
            reason,
        ]]
    }
}
