//! Whether each identity provider publishes its keys.

use std::sync::Arc;

use countersign_policy::IdentityProvider;
use countersign_workload::text::{count, one_line};
use futures::future::join_all;
use tokio::time::timeout;

use super::{App, CHECK_TIME, Check, Diagnosis};
use crate::fleet::Snapshot;

const FIX: &str = "Check spec.issuer, spec.ca and the network. Static tokens, and keys that were fetched before, go on working.";

pub(super) async fn all(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    join_all(snapshot.policies.identity_providers().iter().map(|provider| diagnose(app, provider))).await
}

async fn diagnose(app: &App, provider: &Arc<IdentityProvider>) -> Diagnosis {
    let check = Check::new("provider", &provider.name);
    let issuer = match app.issuers.of(provider) {
        Ok(issuer) => issuer,
        Err(error) => return check.fail(error, FIX),
    };
    match timeout(CHECK_TIME, issuer.refresh()).await {
        Err(_) => check.fail("it does not answer", FIX),
        Ok(Err(cause)) => check.fail(one_line(&cause), FIX),
        Ok(Ok(published)) => {
            let flows = match (published.has_code_flow(), published.has_device_flow()) {
                (true, true) => "the web page and `login`",
                (true, false) => "the web page, but not `login`",
                (false, true) => "`login`, but not the web page",
                (false, false) => "pipelines only",
            };
            check.ok(format!("it publishes {}, and serves {flows}", count(published.key_count(), "key")))
        }
    }
}
