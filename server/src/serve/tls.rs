//! TLS for gRPC and the web page: a certificate from the fleet's CA, or the operator's own files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_support::pki::Identity;
use futures::{Stream, StreamExt as _, stream};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::expiry::Expiry;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const PARALLEL_HANDSHAKES: usize = 4096;
/// After an error such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "TLS (files are read again when they change)")]
pub struct TlsArgs {
    /// Your own certificate chain [default: one from the fleet's CA]
    #[arg(long, env = "COUNTERSIGN_TLS_CERT", requires_all = ["tls_key", "tls_ca"], value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "COUNTERSIGN_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Its CA, which goes into join files
    #[arg(long, env = "COUNTERSIGN_TLS_CA", requires = "tls_cert", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Require a client certificate from this CA, as well as a token
    #[arg(long, env = "COUNTERSIGN_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,
}

/// What a port speaks inside TLS.
#[derive(Clone, Copy)]
struct Protocol {
    name: &'static [u8],
    /// The flags that give its certificate and key begin with this.
    flags: &'static str,
}

const GRPC: Protocol = Protocol { name: b"h2", flags: "--tls" };
const PAGE: Protocol = Protocol { name: b"http/1.1", flags: "--web-tls" };

pub(super) struct Tls {
    protocol: Protocol,
    args: TlsArgs,
    /// The certificate, its key and its CA, where the operator gives none.
    defaults: [String; 3],
    config: watch::Sender<Arc<ServerConfig>>,
    /// What clients are to trust.
    pub ca: watch::Sender<String>,
    pub expiries: watch::Sender<Vec<Expiry>>,
}

/// The certificate, its key, its CA and the clients' CA, in PEM.
type Pems = [String; 4];

impl Tls {
    pub fn open(
        args: TlsArgs,
        Identity { certificate, key }: Identity,
        fleet_ca: String,
    ) -> anyhow::Result<Self> {
        Self::open_for(GRPC, args, [certificate, key, fleet_ca])
    }

    /// `files` are the page's own certificate and key, if it has any. A browser is asked for no certificate.
    pub fn for_page(&self, files: Option<(PathBuf, PathBuf)>) -> anyhow::Result<Self> {
        let mut args = TlsArgs { client_ca: None, ..self.args.clone() };
        if let Some((certificate, key)) = files {
            args.tls_cert = Some(certificate);
            args.tls_key = Some(key);
        }
        Self::open_for(PAGE, args, self.defaults.clone())
    }

    fn open_for(protocol: Protocol, args: TlsArgs, defaults: [String; 3]) -> anyhow::Result<Self> {
        let pems @ [_, _, ca, _] = &read(&args, &defaults)?;
        Ok(Self {
            config: watch::Sender::new(configure(protocol, pems, args.client_ca.is_some())?),
            ca: watch::Sender::new(ca.clone()),
            expiries: watch::Sender::new(expiries(pems)),
            protocol,
            args,
            defaults,
        })
    }

    /// Files that do not go together, as in the middle of being replaced, are not taken.
    pub async fn keep_current(&self) {
        let mut last = None;
        loop {
            let pems = read(&self.args, &self.defaults).ok();
            if let Some(pems @ [_, _, ca, _]) = pems.as_ref().filter(|_| pems != last) {
                match configure(self.protocol, pems, self.args.client_ca.is_some()) {
                    Ok(config) => {
                        self.config.send_replace(config);
                        self.ca.send_replace(ca.clone());
                        self.expiries.send_replace(expiries(pems));
                    }
                    Err(error) => tracing::warn!("the last good certificate stays in use: {error:#}"),
                }
            }
            last = pems;
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }

    pub fn accept(&self, listener: TcpListener) -> impl Stream<Item = TlsStream<TcpStream>> + use<> {
        let connections = stream::unfold(listener, async |listener| {
            let accepted = listener.accept().await.ok();
            if accepted.is_none() {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            Some((accepted, listener))
        });
        let config = self.config.subscribe();
        let handshake = move |accepted: Option<(TcpStream, _)>| {
            let acceptor = TlsAcceptor::from(Arc::clone(&config.borrow()));
            tokio::spawn(async move {
                let (stream, _) = accepted?;
                stream.set_nodelay(true).ok()?;
                tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await.ok()?.ok()
            })
        };
        connections
            .map(handshake)
            .buffer_unordered(PARALLEL_HANDSHAKES)
            .filter_map(async |stream| stream.ok().flatten())
    }
}

fn read(args: &TlsArgs, [certificate, key, ca]: &[String; 3]) -> anyhow::Result<Pems> {
    let read = |path: &Option<PathBuf>, default: &str| match path {
        Some(path) => {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        }
        None => Ok(default.to_owned()),
    };
    Ok([
        read(&args.tls_cert, certificate)?,
        read(&args.tls_key, key)?,
        read(&args.tls_ca, ca)?,
        read(&args.client_ca, "")?,
    ])
}

/// A chain lasts as long as its shortest link, and a bundle of CAs as long as its newest.
fn expiries([chain, _, ca, _]: &Pems) -> Vec<Expiry> {
    let ends = |pem: &str| {
        let end = |der: CertificateDer<'_>| {
            Some(x509_parser::parse_x509_certificate(&der).ok()?.1.validity().not_after.timestamp())
        };
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .flatten()
            .filter_map(end)
            .collect::<Vec<_>>()
            .into_iter()
    };
    let expiry = |(certificate, end): (_, Option<i64>)| {
        Some(Expiry { certificate, time: jiff::Timestamp::from_second(end?).ok()? })
    };
    [("serving", ends(chain).min()), ("ca", ends(ca).max())].into_iter().filter_map(expiry).collect()
}

fn configure(
    Protocol { name, flags }: Protocol,
    [certificate, key, _, client_ca]: &Pems,
    checks_clients: bool,
) -> anyhow::Result<Arc<ServerConfig>> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if checks_clients {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(client_ca).unwrap_or_default());
        clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
            .build()
            .context("--client-ca has no PEM certificate")?;
    }
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .ok()
        .with_context(|| format!("{flags}-key has no PEM private key"))?;
    let chain = certificates(certificate).with_context(|| format!("{flags}-cert is not PEM"))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .with_context(|| format!("{flags}-cert does not go with {flags}-key"))?;
    config.alpn_protocols = vec![name.to_vec()];
    Ok(Arc::new(config))
}
