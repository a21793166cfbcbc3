//! The flags that say how to reach registries and the default trust root.

use std::path::PathBuf;

use anyhow::Context as _;
use countersign_trust::{DefaultRoot, Fetcher};
use countersign_verify::{Boundary, Client, DockerConfig};
use countersign_workload::Registry;
use url::Url;

#[derive(clap::Args)]
#[command(next_help_heading = "Registries and trust")]
pub struct SourceArgs {
    /// Speak plain HTTP to this registry; may be repeated
    #[arg(long, env = "COUNTERSIGN_INSECURE_REGISTRY", value_delimiter = ',', value_name = "HOST:PORT")]
    insecure_registry: Vec<Registry>,
    /// Registry credentials [default: config.json in $DOCKER_CONFIG or ~/.docker]
    #[arg(long, env = "COUNTERSIGN_DOCKER_CONFIG", value_name = "FILE")]
    docker_config: Option<PathBuf>,
    /// Where to refresh the default trust root from [default: Sigstore's public TUF repository]
    #[arg(long, env = "COUNTERSIGN_TUF_MIRROR", value_name = "URL")]
    tuf_mirror: Option<Url>,
    /// The root.json of --tuf-mirror, where that is a private Sigstore's
    #[arg(long, env = "COUNTERSIGN_TUF_ROOT", requires = "tuf_mirror", value_name = "FILE")]
    tuf_root: Option<PathBuf>,
    /// Never fetch a newer copy of the public Sigstore root
    #[arg(long, env = "COUNTERSIGN_NO_TUF_REFRESH", value_parser = clap::builder::FalseyValueParser::new())]
    no_tuf_refresh: bool,
}

impl SourceArgs {
    /// `only` is the service's list of registries, which may be empty. A command that has none trusts its user.
    pub fn client(&self, only: Option<&[Registry]>) -> anyhow::Result<Client> {
        let credentials = match &self.docker_config {
            Some(path) => DockerConfig::open(path)?,
            None => DockerConfig::from_environment(),
        };
        let insecure = self.insecure_registry.iter().cloned().collect();
        Ok(Client::new(
            Boundary {
                insecure,
                is_guarded: only.is_some(),
                only: only.into_iter().flatten().cloned().collect(),
            },
            credentials,
        )?)
    }

    pub fn fetcher(&self) -> anyhow::Result<Fetcher> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {} (--tuf-root)", path.display()))
        };
        let tuf_root = self.tuf_root.as_ref().map(read).transpose()?;
        Fetcher::new(DefaultRoot {
            mirror: self.tuf_mirror.clone(),
            tuf_root,
            is_frozen: self.no_tuf_refresh,
        })
    }
}
