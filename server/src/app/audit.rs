//! `audit`, and the break-glass grants that are in force.

use countersign_store::{AuditEntry, BreakGlassGrant, Filter};
use jiff::Timestamp;

use super::{App, Error, Result};

impl App {
    /// Newest first.
    pub async fn audit(&self, since: Option<Timestamp>, limit: Option<u32>) -> Result<Vec<AuditEntry>> {
        Ok(self.store.audit(since, limit).await?)
    }

    pub async fn break_glass_grants(&self, filter: &Filter) -> Result<Vec<BreakGlassGrant>> {
        if filter.policy.is_some() {
            return Err(Error::input("break glass is for every policy; leave out --policy"));
        }
        self.require_cluster(filter)?;
        Ok(self.store.break_glass_grants(filter).await?)
    }
}
