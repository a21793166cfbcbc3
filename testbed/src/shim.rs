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

const HOME: &str = "countersign-system";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct Shim {
    server: Option<Process>,
    pub address: SocketAddr,
    pub http_address: SocketAddr,
    /// Where the API server calls, if not at `address`.
    pub webhook_address: Option<SocketAddr>,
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
            webhook_address: None,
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
        Self::grant_home(cluster)?;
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
            {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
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

    /// Gives the shim its own namespace, where its replicas meet and it keeps its summary.
    pub fn grant_home(cluster: &Cluster) -> anyhow::Result<()> {
        cluster.allow_pods_in(HOME)?;
        let metadata = json!({"name": "countersign-shim"});
        let role = json!({"metadata": metadata, "rules": [
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "update", "patch", "delete", "list"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "create", "update"]},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]},
        ]});
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "countersign-shim"},
            "subjects": [{"kind": "User", "name": "shim"}],
        });
        for (kind, object) in [("roles", role), ("rolebindings", binding)] {
            let path = format!("{RBAC}/namespaces/{HOME}/{kind}/countersign-shim");
            let reply = cluster.api(Method::PUT, &path, Some(&object))?;
            ensure!(reply.status.is_success(), "cannot write {kind}: {}", reply.text());
        }
        Ok(())
    }

    /// A second replica, with the same join file and a state folder of its own. It is not started.
    pub fn twin(&self) -> anyhow::Result<Self> {
        let twin = Self {
            server: None,
            address: free_address()?,
            http_address: free_address()?,
            webhook_address: self.webhook_address,
            kubeconfig: self.kubeconfig.clone(),
            options: self.options.clone(),
            folder: scratch_dir("shim")?,
        };
        std::fs::copy(self.join_file(), twin.join_file())?;
        Ok(twin)
    }

    pub fn process(&self) -> anyhow::Result<&Process> {
        self.server.as_ref().context("the shim is not running")
    }

    /// Starts it again, with the same addresses and state folder.
    pub fn resume(&mut self) -> anyhow::Result<()> {
        let mut server = self.spawn()?;
        server.wait_until(|| self.revision().is_some())?;
        self.server = Some(server);
        Ok(())
    }

    /// Starts it, and does not wait until it is ready.
    pub fn spawn(&self) -> anyhow::Result<Process> {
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
            .arg(format!("--webhook-url=https://{}", self.webhook_address.unwrap_or(self.address)));
        command.arg(format!("--listen={}", self.address)).arg(format!("--http-listen={}", self.http_address));
        Process::start(&mut command, &self.folder.path().join("shim.log"))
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
