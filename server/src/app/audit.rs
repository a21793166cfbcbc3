//! `audit`, and the break-glass grants that are in force.

use countersign_store::{AuditEntry, BreakGlassGrant, Filter};
use jiff::Timestamp;

use super::{Error, Result, View};

impl View<'_> {
    /// The newest come first. `text` is part of an entry, in any case.
    pub async fn audit(
        &self,
        since: Option<Timestamp>,
        text: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Vec<AuditEntry>> {
        self.require_whole_fleet()?;
        Ok(self.store.audit(since, text, limit).await?)
    }

    pub async fn break_glass_grants(&self, filter: &Filter) -> Result<Vec<BreakGlassGrant>> {
        if filter.policy.is_some() {
            return Err(Error::input("break glass is for every policy; leave out --policy"));
        }
        self.require_cluster(filter).await?;
        Ok(self.store.break_glass_grants(&self.narrow(filter)).await?)
    }
}
