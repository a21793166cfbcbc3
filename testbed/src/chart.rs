//! The Helm charts, through the real helm.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context as _;
use serde_json::Value;

use crate::{Cluster, Output, run, scratch_dir, tools};

/// The objects that a chart renders.
pub struct Rendered(pub Vec<Value>);

pub fn path(name: &str) -> PathBuf {
    tools::repository_root().join("deploy/helm").join(name)
}

/// With no settings of the user's, and no cluster unless one is given.
pub fn helm(cluster: Option<&Cluster>, arguments: &[&str]) -> anyhow::Result<Output> {
    let (home, mut command) = (scratch_dir("helm")?, Command::new(tools::find("helm")?));
    command
        .env_clear()
        .env("HOME", home.path())
        .envs(cluster.map(|cluster| ("KUBECONFIG", cluster.kubeconfig("admin"))));
    run(command.current_dir(tools::repository_root()).args(arguments), "")
}

impl Rendered {
    /// The release has the chart's name. `options` are helm's, such as `--set=replicas=3`.
    pub fn template(name: &str, namespace: &str, options: &[&str]) -> anyhow::Result<Self> {
        let chart = path(name).display().to_string();
        Self::parse(
            &helm(None, &[&["template", name, &chart, "--namespace", namespace], options].concat())?.ok()?,
        )
    }

    pub fn parse(yaml: &str) -> anyhow::Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(yaml)?))
    }

    /// The first of that kind.
    pub fn object(&self, kind: &str) -> anyhow::Result<&Value> {
        self.0
            .iter()
            .find(|object| object.get("kind").is_some_and(|its| its == kind))
            .with_context(|| format!("the chart has no {kind}"))
    }

    /// Of the Deployment's container.
    pub fn arguments(&self) -> anyhow::Result<Vec<String>> {
        let arguments = self.object("Deployment")?.pointer("/spec/template/spec/containers/0/args");
        Ok(serde_json::from_value(arguments.context("the container has no arguments")?.clone())?)
    }
}
