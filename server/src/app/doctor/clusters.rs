//! Each cluster's last contact, version and revision.

use std::collections::HashSet;

use countersign_store::{Contact, Store};
use jiff::{SignedDuration, Timestamp};

use super::{Check, Diagnosis};

/// A connected shim is noted every 30 seconds.
const SILENCE: SignedDuration = SignedDuration::from_secs(90);
/// Earlier shims ignore the fields that keep specs in the cluster and hand a policy over without a gap.
const FIRST_SAFE_SHIM: &str = "0.2.0";
const LOOK_AT_THE_SHIM: &str = "See that its shim runs, and read its log; with the chart: kubectl -n countersign-system logs -l app.kubernetes.io/name=countersign-shim";

pub(super) async fn all(store: &Store, revision: i64) -> countersign_store::Result<Vec<Diagnosis>> {
    // Contacts are dated by the database's clock, which may differ from ours.
    let (contacts, adoption, now) =
        tokio::try_join!(store.contacts(), store.adoption("cluster"), store.now())?;
    if contacts.is_empty() {
        let fix = "Add one with `countersign cluster add NAME --out JOINFILE`.";
        return Ok(vec![Check::new("cluster", "").warn("there is none", fix)]);
    }
    let stale: HashSet<_> = adoption.into_iter().filter(|row| row.counts.stale).map(|row| row.name).collect();
    let check = |(cluster, contact): (countersign_store::Cluster, Option<Contact>)| {
        diagnose(Check::new("cluster", &cluster.name), contact, revision, stale.contains(&cluster.name), now)
    };
    Ok(contacts.into_iter().map(check).collect())
}

/// Says the worst that can be said of one cluster.
fn diagnose(
    cluster: Check<'_>,
    contact: Option<Contact>,
    current: i64,
    is_stale: bool,
    now: Timestamp,
) -> Diagnosis {
    let Some(Contact { time, shim_version, revision, events_dropped, call_failure }) = contact else {
        return cluster.warn(
            "it has never connected",
            "Install its shim with the join file, and see that it can reach the service's address.",
        );
    };
    let facts = format!("shim {shim_version}, revision {revision}, last contact {time:.0}");
    let but = |problem: &str| format!("{facts}; {problem}");
    if time.duration_until(now) > SILENCE {
        cluster.fail(but("it is silent"), LOOK_AT_THE_SHIM)
    } else if let Some(failure) = call_failure {
        cluster.fail(but(&format!("its API server cannot call the shim: {failure}")), likely_fix(&failure))
    } else if revision != current {
        cluster.warn(
            but(&format!("the fleet is at revision {current}")),
            "Run this again. If it stays behind, check that each replica reaches Postgres.",
        )
    } else if is_newer(&shim_version, env!("CARGO_PKG_VERSION")) {
        cluster.warn(but("the shim is newer than the service"), "Upgrade the service. It goes first.")
    } else if is_newer(FIRST_SAFE_SHIM, &shim_version) {
        cluster.warn(
            but("this shim believes any caller of its webhook port and any claimed owner, sends every spec, leaves a gap when a policy changes its delivery, pins under warn, ignores excludeImages and a Notation signature's end in an outage, leaves short-lived Pods out of the record, reports no empty namespace and no custom resource's team, and judges the service's own Pods"),
            "Upgrade the shim. CHANGELOG.md has the steps.",
        )
    } else if is_stale {
        cluster.warn(
            but("it does not report its workloads"),
            format!("Unless it has --no-inventory, it may not reach its API server, and so have no webhooks either. {LOOK_AT_THE_SHIM}"),
        )
    } else if events_dropped > 0 {
        cluster.warn(
            but(&format!("it has lost {events_dropped} events so far")),
            "If that number grows, look in the shim's log for a full disk, or give its spool more room with --spool-bytes.",
        )
    } else {
        cluster.ok(facts)
    }
}

/// Goes by the words of Go's HTTP client and of the API server's tunnel to the nodes.
fn likely_fix(failure: &str) -> &'static str {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| failure.contains(phrase));
    if says(&["x509", "tls:"]) {
        "Something else answers at the shim's address, such as a mesh's proxy. Leave the webhook port out of the mesh."
    } else if says(&["no endpoints", "not found"]) {
        "The shim's Service has no ready Pod, or is gone. See that --service names it."
    } else if says(&["Address is not allowed", "no route to host"]) {
        "The control plane cannot reach Pods' addresses, as with an overlay network on EKS. Set the chart's hostNetwork: true."
    } else {
        "A firewall or a NetworkPolicy probably keeps the control plane from the shim's webhookPort. Open it, or with an overlay network set the chart's hostNetwork: true."
    }
}

fn is_newer(version: &str, than: &str) -> bool {
    semver::Version::parse(version)
        .ok()
        .zip(semver::Version::parse(than).ok())
        .is_some_and(|(version, than)| version > than)
}
