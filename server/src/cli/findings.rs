//! `countersign findings`.

use countersign_proto::v1::{ListFindingsRequest, OpenFinding};
use countersign_workload::text::brief;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, reports};

#[derive(clap::Args)]
pub(super) struct Args {
    /// List the workloads in another state instead
    #[arg(long, default_value = "failing", value_parser = crate::app::reports::FINDING_STATES)]
    state: String,
    #[command(flatten)]
    list: ListArgs,
}

pub(super) async fn run(remote: &Remote, Args { state, list }: Args) -> anyhow::Result<Answer> {
    let [cluster, namespace, team, policy] = list.filter();
    let request =
        ListFindingsRequest { cluster, namespace, team, policy, state, limit: list.page.limit_to_ask() };
    let found = remote.collect(reports::client(remote).list_findings(request)).await?;
    list.show(remote, found, "first").await
}

impl Tabular for OpenFinding {
    const HEADER: &[&str] = &[
        "CLUSTER",
        "NAMESPACE",
        "WORKLOAD",
        "TEAM",
        "POLICY",
        "REASON",
        "IMAGE",
        "SINCE",
        "FAILS",
        "MODE",
        "CHECKED",
    ];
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
        "verdict",
        "mode",
        "checked",
        "unchecked",
        "exception_ends",
    ];

    fn rows(&self) -> Vec<Vec<String>> {
        let mode = match self.exception_ends {
            Some(_) => format!("{}, excepted until {}", self.mode, output::stamp(self.exception_ends)),
            None => self.mode.clone(),
        };
        let checked = output::stamp(self.checked);
        vec![vec![
            self.cluster.clone(),
            self.namespace.clone(),
            format!("{}/{}", self.kind, self.name),
            self.team.clone(),
            self.policy.clone(),
            self.reason.clone(),
            brief(&self.image),
            output::stamp(self.since),
            self.verdict.clone(),
            mode,
            if self.unchecked { format!("not since {checked}") } else { checked },
        ]]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![vec![
            self.cluster.clone(),
            self.namespace.clone(),
            self.kind.clone(),
            self.name.clone(),
            self.team.clone(),
            self.policy.clone(),
            self.container.clone(),
            self.image.clone(),
            self.reason.clone(),
            self.message.clone(),
            self.exception.clone(),
            output::stamp(self.since),
            self.verdict.clone(),
            self.mode.clone(),
            output::stamp(self.checked),
            self.unchecked.to_string(),
            output::stamp(self.exception_ends),
        ]]
    }
}
