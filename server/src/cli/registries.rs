//! The flags that say how to reach registries.

use std::path::PathBuf;

use countersign_verify::{Client, DockerConfig};
use countersign_workload::Registry;

#[derive(clap::Args)]
#[command(next_help_heading = "Registries")]
pub struct RegistryArgs {
    /// Speak plain HTTP to this registry; may be repeated
    #[arg(long, env = "COUNTERSIGN_INSECURE_REGISTRY", value_delimiter = ',', value_name = "HOST:PORT")]
    insecure_registry: Vec<Registry>,
    /// Registry credentials [default: config.json in $DOCKER_CONFIG or ~/.docker]
    #[arg(long, env = "COUNTERSIGN_DOCKER_CONFIG", value_name = "FILE")]
    docker_config: Option<PathBuf>,
}

impl RegistryArgs {
    pub fn client(&self) -> anyhow::Result<Client> {
        let credentials = match &self.docker_config {
            Some(path) => DockerConfig::open(path)?,
            None => DockerConfig::from_environment(),
        };
        Ok(Client::new(self.insecure_registry.iter().cloned().collect(), credentials)?)
    }
}
