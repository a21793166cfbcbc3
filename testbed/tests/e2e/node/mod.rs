//! What only a real node can show. Each test runs in namespaces of its own, and needs root.

mod figures;
mod install;

use crate::support::*;

#[track_caller]
fn kubectl(cluster: &Cluster, command: &str) -> String {
    cluster.kubectl(&Vec::from_iter(command.split(' ')), "").unwrap().ok().unwrap()
}

/// Waits until the node has reported what the Pod runs.
#[track_caller]
fn await_running(cluster: &Cluster, namespace: &str, pod: &str) -> Value {
    let running = wait_for("a Pod to run", || {
        let found =
            cluster.kubectl(&["get", "pod", pod, "-n", namespace, "-o", "json"], "").unwrap().ok().ok()?;
        Some(parse(&found)).filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
    });
    running.unwrap_or_else(|_| panic!("{}", kubectl(cluster, &format!("describe pods -n {namespace}"))))
}
