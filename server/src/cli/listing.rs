//! The flags that `events` and `findings` share.

use super::Answer;
use super::output::{self, Format, OutputArgs, Tabular};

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
    /// Show at most this many; 0 shows all [default: 100 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    output: OutputArgs,
}

impl ListArgs {
    /// Cluster, namespace, team and policy.
    pub fn filter(&self) -> [String; 4] {
        [&self.cluster, &self.namespace, &self.team, &self.policy]
            .map(|part| part.clone().unwrap_or_default())
    }

    /// One more than is shown tells whether there are more.
    pub fn limit_to_ask(&self) -> u32 {
        self.limit().map_or(0, |limit| limit.saturating_add(1))
    }

    /// `which` says which were kept, if not all.
    pub fn show<T: Tabular>(&self, mut items: Vec<T>, which: &str) -> anyhow::Result<Answer> {
        let cut_short =
            self.limit().is_some_and(|limit| items.len() > limit as usize) && items.pop().is_some();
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
