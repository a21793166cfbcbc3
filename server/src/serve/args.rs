//! The flags of `countersign serve`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, bail};
use countersign_proto::v1::ServicePod;
use countersign_store::PgConnectOptions;
use countersign_support::process::parse_time;
use url::Url;

use crate::engine::Lifetimes;
use crate::sources::SourceArgs;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct ServeArgs {
    /// Where admin.yaml and the private Postgres live [default: ~/.local/share/countersign]
    #[arg(long, env = "COUNTERSIGN_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// A Postgres 15 or later; also read from DATABASE_URL [default: run a private one]
    #[arg(long, env = "COUNTERSIGN_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// A file with the fleet's first admin token, of at least 32 characters [default: make one]
    #[arg(long, env = "COUNTERSIGN_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub(super) admin_token_file: Option<PathBuf>,
    /// Where to serve gRPC over TLS
    #[arg(long, env = "COUNTERSIGN_LISTEN", default_value = "127.0.0.1:7443", value_name = "ADDR")]
    pub(super) listen: SocketAddr,
    /// The https:// URL at which shims and the command line reach the service; repeat it to have
    /// them fail over between replicas [default: from --listen]
    #[arg(long, env = "COUNTERSIGN_ADVERTISE_URL", value_delimiter = ',', value_name = "URL")]
    advertise_url: Vec<Url>,
    /// The Pod that this replica runs in, so that a shim in the same cluster leaves its namespace alone
    #[arg(long, env = "COUNTERSIGN_POD", value_name = "NAMESPACE/NAME/UID", value_parser = parse_pod)]
    pub(super) pod: Option<ServicePod>,
    /// Ask no registry but this one; may be repeated
    #[arg(long, env = "COUNTERSIGN_ONLY_REGISTRY", value_delimiter = ',', value_name = "HOST[:PORT]")]
    pub(super) only_registry: Vec<countersign_workload::Registry>,
    /// How many admission requests this replica works on at once, shared equally among busy clusters
    #[arg(long, env = "COUNTERSIGN_MAX_REQUESTS", default_value = "4096", value_name = "N")]
    pub(super) max_requests: NonZeroU32,
    /// How many admission requests a second this replica takes from one cluster
    #[arg(long, env = "COUNTERSIGN_CLUSTER_RATE", default_value = "1000", value_name = "N")]
    pub(super) cluster_rate: NonZeroU32,
    /// Where to serve /healthz, /readyz and /metrics, and the web page to loopback and to --web-proxy
    #[arg(long, env = "COUNTERSIGN_HTTP_LISTEN", default_value = "127.0.0.1:7080", value_name = "ADDR")]
    pub(super) http_listen: SocketAddr,
    #[command(flatten)]
    pub telemetry: countersign_support::telemetry::TelemetryArgs,
    #[command(flatten)]
    pub(super) sources: SourceArgs,
    #[command(flatten)]
    pub(super) lifetimes: Lifetimes,
    #[command(flatten)]
    pub(super) scans: ScanArgs,
    #[command(flatten)]
    pub(super) tls: super::tls::TlsArgs,
    #[command(flatten)]
    pub(super) page: super::page::PageArgs,
}

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Scans and figures")]
pub struct ScanArgs {
    /// Judge each workload again at least this often
    #[arg(long, env = "COUNTERSIGN_SCAN_EVERY", default_value = "1h", value_name = "TIME", value_parser = parse_time)]
    pub scan_every: Duration,
    /// How many requests a second this replica's scans may send to one registry
    #[arg(long, env = "COUNTERSIGN_SCAN_RATE", default_value = "20", value_name = "N")]
    pub scan_rate: NonZeroU32,
    /// Show a cluster as stale once it has not reported for this long
    #[arg(long, env = "COUNTERSIGN_STALE_AFTER", default_value = "5m", value_name = "TIME", value_parser = parse_time)]
    pub stale_after: Duration,
    /// Delete events after this long; their daily counts are kept
    #[arg(long, env = "COUNTERSIGN_KEEP_EVENTS_FOR", default_value = "30d", value_name = "TIME", value_parser = parse_time)]
    pub keep_events_for: Duration,
    /// Forget what ran in a workload this long after it ended
    #[arg(long, env = "COUNTERSIGN_KEEP_RECORD_FOR", default_value = "400d", value_name = "TIME", value_parser = parse_time)]
    pub keep_record_for: Duration,
    /// Read the figures for /metrics again after this long
    #[arg(long, env = "COUNTERSIGN_REFRESH_FIGURES_AFTER", default_value = "15s", value_name = "TIME", value_parser = parse_time)]
    pub refresh_figures_after: Duration,
}

impl ServeArgs {
    pub(super) fn database(&self) -> anyhow::Result<Option<PgConnectOptions>> {
        Self::database_at(self.database_url.clone())
    }

    /// The database at the URL that a flag gave, or else at `DATABASE_URL`.
    pub fn database_at(given: Option<String>) -> anyhow::Result<Option<PgConnectOptions>> {
        let url = given.or_else(|| std::env::var("DATABASE_URL").ok());
        let Some(url) = url.filter(|url| !url.is_empty()) else { return Ok(None) };
        // To libpq this means the system's CAs. We trust those anyway, and sqlx would look for a file.
        let url = url.replace("sslrootcert=system", "sslmode=verify-full");
        // The URL holds a password, so the error does not repeat it.
        let options = url.starts_with("postgres").then(|| url.parse().ok()).flatten();
        options
            .map(Some)
            .context("the database URL is not valid; write postgres://USER:PASSWORD@HOST:PORT/DATABASE")
    }

    pub(super) fn advertised(&self, bound: SocketAddr) -> anyhow::Result<Vec<Url>> {
        match self.advertise_url.iter().find(|url| url.scheme() != "https" || url.path() != "/") {
            Some(url) => bail!("--advertise-url {url} is not valid; write https://HOST:PORT"),
            None if !self.advertise_url.is_empty() => Ok(self.advertise_url.clone()),
            None if bound.ip().is_unspecified() => {
                tracing::warn!(
                    "join files will name localhost; set --advertise-url to where shims reach the service"
                );
                Ok(vec![format!("https://localhost:{}", bound.port()).parse()?])
            }
            None => Ok(vec![format!("https://{bound}").parse()?]),
        }
    }
}

fn parse_pod(text: &str) -> Result<ServicePod, &'static str> {
    match Vec::from_iter(text.split('/')).as_slice() {
        &[namespace, name, uid] => {
            Ok(ServicePod { namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.to_owned() })
        }
        _ => Err("write it as NAMESPACE/NAME/UID"),
    }
}

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || set("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    let folder = set("COUNTERSIGN_DATA_DIR").or_else(|| Some(shared()?.join("countersign")));
    folder.context("there is no home folder; set COUNTERSIGN_DATA_DIR")
}
