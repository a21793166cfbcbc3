//! `countersign-shim`, with the rights and the arguments that its chart gives it. It runs outside its
//! cluster, so only paths and addresses are replaced.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, ensure};
use nix::sys::signal::Signal;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::chart::Rendered;
use crate::{Cluster, Process, Service, free_address, http, scratch_dir, tools, wait_for};

pub const SHIM_USER: &str = "system:serviceaccount:countersign-system:countersign-shim";
const HOME: &str = "countersign-system";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct Shim {
    server: Option<Process>,
    pub address: SocketAddr,
    pub http_address: SocketAddr,
    /// Where the API server calls, if not at `address`.
    pub webhook_address: Option<SocketAddr>,
    /// For its next start.
    pub env: Vec<(String, String)>,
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
        let chart = render(options)?;
        let mut shim = Self {
            env: Vec::new(),
            server: None,
            address: free_address()?,
            http_address: free_address()?,
            webhook_address: None,
            kubeconfig: cluster.kubeconfig("shim"),
            options: chart
                .arguments()?
                .into_iter()
                .chain(options.iter().map(|&option| option.to_owned()))
                .collect(),
            folder: scratch_dir("shim")?,
        };
        let out = format!("--out={}", shim.join_file().display());
        let labels = labels.iter().flat_map(|label| ["--label", label]);
        service
            .cli(&["cluster", "add", name, &out].into_iter().chain(labels).collect::<Vec<_>>(), "")?
            .ok()?;
        bind(cluster, &chart, "Cluster").and(bind(cluster, &chart, ""))?;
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

    /// Gives the shim its chart's rights in the cluster, but over only these kinds of webhook configuration.
    pub fn grant(cluster: &Cluster, resources: &[&str]) -> anyhow::Result<()> {
        let mut chart = render(&[])?;
        let rules = chart.0.iter_mut().filter_map(|object| object.get_mut("rules")?.as_array_mut()).flatten();
        let lists = rules.filter_map(|rule| rule.get_mut("resources")?.as_array_mut());
        let is_kept = |name: &str| !name.ends_with("webhookconfigurations") || resources.contains(&name);
        lists.for_each(|list| list.retain(|name| name.as_str().is_some_and(is_kept)));
        bind(cluster, &chart, "Cluster")
    }

    /// A second replica, with the same join file and a state folder of its own. It is not started.
    pub fn twin(&self) -> anyhow::Result<Self> {
        let twin = Self {
            env: self.env.clone(),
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
            .envs(self.env.iter().cloned())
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

/// With the values that stand for these flags, since they change its rights.
fn render(flags: &[&str]) -> anyhow::Result<Rendered> {
    let values = [
        ("--no-inventory", "--set=noInventory=true"),
        ("--no-webhook", "--set=noWebhook=true"),
        ("--forward-pull-secrets", "--set=forwardPullSecrets=true"),
    ];
    let values = values.into_iter().filter(|(flag, _)| flags.contains(flag)).map(|(_, value)| value);
    Rendered::template("countersign-shim", HOME, &Vec::from_iter(values.chain(["--set=existingSecret=join"])))
}

/// Writes the chart's roles and their binding. `scope` is `Cluster` or empty.
fn bind(cluster: &Cluster, chart: &Rendered, scope: &str) -> anyhow::Result<()> {
    cluster.allow_pods_in(HOME)?;
    let namespace = if scope.is_empty() { format!("/namespaces/{HOME}") } else { String::new() };
    let kinds = [format!("{scope}Role"), format!("{scope}RoleBinding")];
    for mut object in chart.0.iter().cloned() {
        let Some(kind) = kinds.iter().find(|kind| object.get("kind").is_some_and(|own| own == *kind)) else {
            continue;
        };
        let name = object.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
        let path = format!("{RBAC}{namespace}/{}s/{name}?fieldManager=helm&force=true", kind.to_lowercase());
        let request =
            cluster.request(Method::PATCH, &path).header(CONTENT_TYPE, "application/apply-patch+yaml");
        // As helm marks them, so that a release that is installed still has them.
        let release =
            json!({"meta.helm.sh/release-name": "countersign-shim", "meta.helm.sh/release-namespace": HOME});
        object
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .map(|metadata| metadata.insert("annotations".into(), release));
        let reply = http::send(request.body(object.to_string()))?;
        ensure!(reply.status.is_success(), "cannot write a {kind}: {}", reply.text());
    }
    Ok(())
}
