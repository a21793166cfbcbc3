//! The trust material and the registries that the policies need.

use std::collections::{BTreeMap, BTreeSet};

use countersign_policy::Hidden;
use countersign_store::RegistryTrouble;
use countersign_verify::registry_at;
use countersign_workload::{Glob, Registry};
use futures::future::join_all;
use tokio::time::timeout;

use super::{App, CHECK_TIME, Check, Diagnosis};
use crate::fleet::Snapshot;

const FIX_TRUST: &str = "Check the network, the proxy and the credentials. With no internet, give --tuf-mirror or --no-tuf-refresh.";
const FIX_REGISTRY: &str =
    "Check the network and the proxy, or give it a CA or a mirror in a Registry document.";

pub(super) async fn trust(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    let Ok(results) = timeout(CHECK_TIME, app.engine.materials.refresh(&snapshot.policies)).await else {
        return vec![Check::new("trust", "").fail("a key or a trust root is slow to fetch", FIX_TRUST)];
    };
    if results.is_empty() {
        return vec![Check::new("trust", "").ok("no policy needs a key or a root from outside")];
    }
    let diagnose = |(source, result): (String, Result<(), countersign_policy::Fault>)| match result {
        Ok(()) => Check::new("trust", &source).ok("it is loaded, and no refresh is overdue"),
        Err(fault) => Check::new("trust", &source)
            .fail(format!("{}; any last good copy stays in use", fault.detail), FIX_TRUST),
    };
    results.into_iter().map(diagnose).collect()
}

/// Checks the registries that documents name, and those that keep scans from judging an image.
pub(super) async fn registries(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    let stored = timeout(CHECK_TIME, app.store.registry_troubles()).await.ok().and_then(Result::ok);
    let is_unread = stored.is_none();
    let mut troubles = BTreeMap::new();
    for trouble in stored.unwrap_or_default() {
        if let Some(registry) = trouble.registry() {
            troubles.insert(registry, trouble);
        }
    }

    let mut registries: BTreeSet<Registry> = troubles.keys().cloned().collect();
    // A Registry that only lets a channel past the address guard has no registry behind it.
    let receivers = snapshot.policies.channels().iter().filter_map(|channel| channel.receiver.as_ref());
    let receivers: BTreeSet<Registry> =
        receivers.filter_map(|Hidden(receiver)| registry_at(&receiver.url)).collect();
    registries
        .extend(snapshot.policies.registries().keys().filter(|host| !receivers.contains(host)).cloned());
    for policy in snapshot.policies.policies().filter(|policy| policy.needs_signatures()) {
        registries.extend(policy.globs.included.iter().filter_map(Glob::registry));
    }

    let pings = registries.iter().map(|name| registry(app, snapshot, name, troubles.get(name)));
    let mut diagnoses = join_all(pings).await;
    if is_unread {
        diagnoses.push(super::unread("registry"));
    }
    diagnoses
}

async fn registry(
    app: &App,
    snapshot: &Snapshot,
    registry: &Registry,
    trouble: Option<&RegistryTrouble>,
) -> Diagnosis {
    let check = Check::new("registry", registry.as_str());
    let Ok(answer) = timeout(CHECK_TIME, app.engine.ping(&snapshot.policies, registry)).await else {
        return check.fail("it does not answer", FIX_REGISTRY);
    };
    if let Err(fault) = answer {
        return check.fail(fault.detail, FIX_REGISTRY);
    }
    let Some(RegistryTrouble { image, reason, workloads }) = trouble else { return check.ok("it answers") };
    check.warn(
        format!("it answers, but scans found {reason} in {workloads} of the workloads"),
        format!(
            "See `countersign explain {image}`. Credentials go in a Registry document or the Docker config."
        ),
    )
}
