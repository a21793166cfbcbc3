//! `countersign-shim`, running outside its cluster with only the rights that it needs.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, ensure};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::{Cluster, Process, Service, free_address, http, scratch_dir, tools, wait_for};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct Shim {
    server: Option<Process>,
    pub address: SocketAddr,
    pub http_address: SocketAddr,
    kubeconfig: PathBuf,
    options: Vec<String>,
    folder: TempDir,
}

impl Shim {
    /// Adds the cluster to the fleet, and returns once its API server calls both webhooks for
    /// Pods in `namespace`.
    pub fn join(
        service: &Service,
        cluster: &Cluster,
        name: &str,
        labels: &[&str],
        namespace: &str,
        options: &[&str],
    ) -> anyhow::Result<Self> {
        let mut shim = Self {
            server: None,
            address: free_address()?,
            http_address: free_address()?,
            kubeconfig: cluster.kubeconfig("shim"),
            options: options.iter().map(|&option| option.to_owned()).collect(),
            folder: scratch_dir("shim")?,
        };
        let out = format!("--out={}", shim.join_file().display());
        let labels = labels.iter().flat_map(|label| ["--label", label]);
        service
            .cli(&["cluster", "add", name, &out].into_iter().chain(labels).collect::<Vec<_>>(), "")?
            .ok()?;
        Self::grant(cluster, &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"])?;
        shim.resume()?;
        let probe = json!({"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "probe", "image": "PROBE"}]}});
        let calls =
            |webhook| shim.metric("countersign_shim_requests_total", &[("webhook", webhook)]).unwrap_or(0);
        wait_for("the API server to call the webhooks", || {
            cluster
                .api(Method::POST, &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), Some(&probe))
                .ok()?;
            (calls("mutate") > 0 && calls("validate") > 0).then_some(())
        })?;
        Ok(shim)
    }

    /// Lets the shim keep these kinds of webhook configuration, and no others.
    pub fn grant(cluster: &Cluster, resources: &[&str]) -> anyhow::Result<()> {
        let (metadata, group) = (json!({"name": "countersign-shim"}), ["admissionregistration.k8s.io"]);
        let watched: Vec<_> = countersign_workload::WorkloadKind::all()
            .map(|kind| kind.resource)
            .chain(["namespaces"])
            .collect();
        let role = json!({"metadata": metadata, "rules": [
            {"apiGroups": group, "resources": resources, "verbs": ["create"]},
            {"apiGroups": group, "resources": resources, "verbs": ["get", "update", "delete"], "resourceNames": ["countersign"]},
            {"apiGroups": ["", "apps", "batch"], "resources": watched, "verbs": ["get", "list", "watch"]},
            {"apiGroups": group, "resources": ["validatingadmissionpolicies", "validatingadmissionpolicybindings"], "verbs": ["list", "create", "update", "delete"]},
            {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
            {"apiGroups": ["wgpolicyk8s.io"], "resources": ["policyreports"], "verbs": ["list", "create", "patch", "delete"]},
        ]});
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "countersign-shim"},
            "subjects": [{"kind": "User", "name": "shim"}],
        });
        for (kind, object) in [("clusterroles", role), ("clusterrolebindings", binding)] {
            let reply =
                cluster.api(Method::PUT, &format!("{RBAC}/{kind}/countersign-shim"), Some(&object))?;
            ensure!(reply.status.is_success(), "cannot write {kind}: {}", reply.text());
        }
        Ok(())
    }

    /// Starts it again, with the same addresses and state folder.
    pub fn resume(&mut self) -> anyhow::Result<()> {
        let mut command = Command::new(tools::built("countersign-shim")?);
        command
            .env_clear()
            .args(&self.options)
            .arg("--join")
            .arg(self.join_file())
            .arg("--kubeconfig")
            .arg(&self.kubeconfig);
        command
            .arg("--state-dir")
            .arg(self.state_dir())
            .arg(format!("--webhook-url=https://{}", self.address));
        command.arg(format!("--listen={}", self.address)).arg(format!("--http-listen={}", self.http_address));
        let mut server = Process::start(&mut command, &self.folder.path().join("shim.log"))?;
        server.wait_until(|| self.revision().is_some())?;
        self.server = Some(server);
        Ok(())
    }

    /// Starts it again with more flags.
    pub fn restart_with(&mut self, options: &[&str]) -> anyhow::Result<()> {
        self.stop(Signal::SIGTERM)?;
        self.options.extend(options.iter().map(|&option| option.to_owned()));
        self.resume()
    }

    /// Returns its exit code.
    pub fn stop(&mut self, signal: Signal) -> anyhow::Result<Option<i32>> {
        self.server.take().context("the shim is not running")?.stop(signal)
    }

    /// The revision whose webhooks are registered.
    pub fn revision(&self) -> Option<u64> {
        http::page(&format!("http://{}/readyz", self.http_address))?
            .trim()
            .strip_prefix("revision ")?
            .parse()
            .ok()
    }

    pub fn join_file(&self) -> PathBuf {
        self.folder.path().join("join.yaml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> anyhow::Result<u64> {
        http::metric(self.http_address, name, labels)
    }
}
