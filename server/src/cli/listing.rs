//! The flags that the commands which list things share.

use countersign_proto::v1::CheckFilterRequest;

use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Remote, reports};

const TABLE_LIMIT: u32 = 100;

#[derive(clap::Args)]
pub(super) struct ListArgs {
    /// Only in this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only in this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only of this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Only of this policy
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    pub page: PageArgs,
}

#[derive(clap::Args)]
pub(super) struct PageArgs {
    /// Show at most this many; 0 shows all [default: 100 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl ListArgs {
    /// Cluster, namespace, team and policy.
    pub fn filter(&self) -> [String; 4] {
        [&self.cluster, &self.namespace, &self.team, &self.policy]
            .map(|part| part.clone().unwrap_or_default())
    }

    /// `which` says which were kept, if not all.
    pub async fn show<T: Tabular>(
        &self,
        remote: &Remote,
        items: Vec<T>,
        which: &str,
    ) -> anyhow::Result<Answer> {
        if items.is_empty() {
            self.point_out_slips(remote).await;
        }
        self.page.show(items, which)
    }

    /// A slip in a name must not read as "there is nothing".
    async fn point_out_slips(&self, remote: &Remote) {
        let [_, namespace, team, policy] = self.filter();
        let request = CheckFilterRequest { namespace, team, policy };
        if request == CheckFilterRequest::default() {
            return;
        }
        let checked = remote.call(reports::client(remote).check_filter(request)).await;
        for warning in checked.unwrap_or_default().warnings {
            output::note(format!("warning: {warning}"));
        }
    }
}

impl PageArgs {
    /// One more than is shown tells whether there are more.
    pub fn limit_to_ask(&self) -> u32 {
        self.limit().map_or(0, |limit| limit.saturating_add(1))
    }

    /// `which` says which were kept, if not all.
    pub fn show<T: Tabular>(&self, mut items: Vec<T>, which: &str) -> anyhow::Result<Answer> {
        let limit = self.limit().map_or(usize::MAX, |limit| limit as usize);
        let cut_short = items.len() > limit;
        items.truncate(limit);
        self.output.list(&items)?;
        if cut_short {
            output::note(format!("These are the {which} {}. Use --limit 0 for all.", items.len()));
        }
        Ok(Answer::Yes)
    }

    fn limit(&self) -> Option<u32> {
        self.limit.or((self.output.format == Format::Table).then_some(TABLE_LIMIT)).filter(|limit| *limit > 0)
    }
}
