//! `audit`, and the break-glass grants that are in force.

use countersign_store::{AuditEntry, BreakGlassGrant, Filter};
use jiff::Timestamp;

use super::{Error, Result, View};

impl View<'_> {
    /// Newest first.
    pub async fn audit(&self, since: Option<Timestamp>, limit: Option<u32>) -> Result<Vec<AuditEntry>> {
        self.require_whole_fleet()?;
        Ok(self.store.audit(since, limit).await?)
    }

    pub async fn break_glass_grants(&self, filter: &Filter) -> Result<Vec<BreakGlassGrant>> {
        if filter.policy.is_some() {
            return Err(Error::input("break glass is for every policy; leave out --policy"));
        }
        self.require_cluster(filter).await?;
        Ok(self.store.break_glass_grants(&self.narrow(filter)).await?)
    }
}
