//! `countersign exceptions`.

use countersign_proto::v1::{ExceptionUse, ListExceptionsRequest};
use countersign_workload::text::shorten;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, reports};

/// A table shows this much of a scope, whose digests are long.
const SCOPE_LENGTH: usize = 100;

pub(super) async fn run(remote: &Remote, list: ListArgs) -> anyhow::Result<Answer> {
    let [cluster, namespace, team, policy] = list.filter();
    let request = ListExceptionsRequest { cluster, namespace, team, policy };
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
