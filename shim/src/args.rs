//! The shim's flags.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use countersign_support::process::parse_time;
use kube::config::{KubeConfigOptions, Kubeconfig};
use url::Url;

use crate::cluster::registration::Endpoint;

const DEFAULT_NAMESPACE: &str = "countersign-system";
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Forward a cluster's admission requests to Countersign, and record every warning and denial
#[derive(clap::Parser)]
#[command(name = "countersign-shim", version, args_override_self = true)]
#[command(after_help = "Examples:
  # In a Pod
  countersign-shim --join join.yaml --state-dir /var/lib/countersign-shim
  # Outside the cluster
  countersign-shim --join join.yaml --kubeconfig ~/.kube/config --webhook-url https://THIS_HOST:8443")]
pub struct Args {
    /// The file that `countersign cluster add` wrote; it is read again when it changes
    #[arg(long, env = "COUNTERSIGN_JOIN", value_name = "JOINFILE")]
    pub join: PathBuf,
    /// For running outside the cluster: how to reach its API server
    #[arg(long, env = "COUNTERSIGN_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// For running outside the cluster: the https:// base URL at which its API server reaches --listen
    #[arg(long, env = "COUNTERSIGN_WEBHOOK_URL", value_name = "URL")]
    webhook_url: Option<Url>,
    /// Where to serve the webhooks over TLS
    #[arg(long, env = "COUNTERSIGN_LISTEN", default_value = "0.0.0.0:8443", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "COUNTERSIGN_HTTP_LISTEN", default_value = "0.0.0.0:8080", value_name = "ADDR")]
    pub http_listen: SocketAddr,
    /// Where to keep the CA, the settings and unsent events [default: ~/.local/state/countersign-shim/CLUSTER]
    #[arg(long, env = "COUNTERSIGN_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The shim's own namespace, which is never judged [default: its Pod's, or countersign-system]
    #[arg(long, env = "COUNTERSIGN_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The Service in that namespace whose port 443 leads to --listen
    #[arg(long, env = "COUNTERSIGN_SERVICE", default_value = "countersign-shim", value_name = "NAME")]
    service: String,
    /// Have Kubernetes delete the webhook configurations and native policies when this ClusterRole is deleted
    #[arg(long, env = "COUNTERSIGN_OWNER", value_name = "CLUSTERROLE")]
    pub owner: Option<String>,
    /// Send a Pod's pull secret for a registry to the service, when that registry refuses it
    #[arg(long, env = "COUNTERSIGN_FORWARD_PULL_SECRETS", value_parser = clap::builder::FalseyValueParser::new())]
    pub forward_pull_secrets: bool,
    /// Do not report the cluster's workloads, so that only admission is judged
    #[arg(long, env = "COUNTERSIGN_NO_INVENTORY", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_inventory: bool,
    /// Serve no webhook: only install natively delivered policies, and report workloads
    #[arg(long, env = "COUNTERSIGN_NO_WEBHOOK", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_webhook: bool,
    /// How much room unsent events may take while the service is away; past it, new ones are dropped and counted
    #[arg(long, env = "COUNTERSIGN_SPOOL_BYTES", default_value_t = 256 << 20, value_name = "N")]
    pub spool_bytes: u64,
    /// The state folder does not outlast the Pod, so at a stop the events that can be left nowhere else count as lost
    #[arg(long, env = "COUNTERSIGN_STATE_ENDS_WITH_POD", value_parser = clap::builder::FalseyValueParser::new())]
    pub state_ends_with_pod: bool,
    /// Make a new serving certificate this often
    #[arg(long, env = "COUNTERSIGN_ROTATE_CERTIFICATE_AFTER", default_value = "24h", value_name = "TIME", value_parser = parse_time)]
    pub rotate_certificate_after: std::time::Duration,
    /// Put a new secret in the webhooks' paths this often
    #[arg(long, env = "COUNTERSIGN_ROTATE_WEBHOOK_SECRET_AFTER", default_value = "1m", value_name = "TIME", value_parser = parse_time)]
    pub rotate_webhook_secret_after: std::time::Duration,
    #[command(flatten)]
    pub telemetry: countersign_support::telemetry::TelemetryArgs,
    #[command(flatten)]
    pub certificate: countersign_client::ClientCertificate,
    /// List the objects that ValidatingAdmissionPolicies match this often
    #[arg(long, env = "COUNTERSIGN_SCAN_OBJECTS_EVERY", default_value = "5m", value_name = "TIME", value_parser = parse_time)]
    pub scan_objects_every: std::time::Duration,
}

impl Args {
    pub fn namespace(&self) -> String {
        // With a kubeconfig, a Pod that we run in belongs to some other cluster.
        let of_pod =
            || self.kubeconfig.is_none().then(|| std::fs::read_to_string(POD_NAMESPACE_FILE).ok()).flatten();
        self.namespace
            .clone()
            .or_else(of_pod)
            .map_or(DEFAULT_NAMESPACE.to_owned(), |name| name.trim().to_owned())
    }

    pub fn endpoint(&self) -> anyhow::Result<Endpoint> {
        match &self.webhook_url {
            Some(url) if url.scheme() == "https" && url.query().is_none() => Ok(Endpoint::Url(url.clone())),
            Some(url) => bail!("--webhook-url {url} is not valid; write https://HOST:PORT"),
            None if self.kubeconfig.is_some() => {
                bail!("with --kubeconfig, give --webhook-url too, or --no-webhook")
            }
            None => Ok(Endpoint::Service { namespace: self.namespace(), name: self.service.clone() }),
        }
    }

    pub fn state_dir(&self, cluster: &str) -> anyhow::Result<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(".local/state/countersign-shim").join(cluster));
        self.state_dir.clone().or_else(default).context("there is no home folder; give --state-dir")
    }

    pub async fn kubernetes(&self) -> anyhow::Result<kube::Client> {
        let config = match &self.kubeconfig {
            Some(path) => {
                let unusable = || format!("cannot use {} (--kubeconfig)", path.display());
                let file = Kubeconfig::read_from(path).with_context(unusable)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .with_context(unusable)?
            }
            None => kube::Config::incluster()
                .ok()
                .context("this is not a Pod; give --kubeconfig and --webhook-url")?,
        };
        Ok(config.try_into()?)
    }
}
