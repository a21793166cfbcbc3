//! The flags that say how people reach the web page, and the port that has the page alone.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use countersign_policy::is_confidential;
use countersign_support::process::parse_time;
use futures::StreamExt as _;
use futures::stream::BoxStream;
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use url::Url;

use super::tls::Tls;
use crate::app::App;
use crate::web::{self, Entrance};

#[derive(clap::Args)]
#[command(next_help_heading = "The web page")]
pub struct PageArgs {
    /// Where people open the page, for signing in and for links in notifications [default: from where it is served]
    #[arg(long, env = "COUNTERSIGN_WEB_URL", value_name = "URL", value_parser = parse_url)]
    pub(super) web_url: Option<Url>,
    /// Also serve the page alone here: over TLS or, with --web-proxy and no --web-tls-cert, to that proxy
    #[arg(long, env = "COUNTERSIGN_WEB_LISTEN", value_name = "ADDR")]
    pub(super) web_listen: Option<SocketAddr>,
    /// The certificate chain for --web-listen [default: that of gRPC]
    #[arg(long, env = "COUNTERSIGN_WEB_TLS_CERT", requires_all = ["web_tls_key", "web_listen"], value_name = "FILE")]
    web_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "COUNTERSIGN_WEB_TLS_KEY", requires = "web_tls_cert", value_name = "FILE")]
    web_tls_key: Option<PathBuf>,
    /// The address or range of a proxy that ends TLS and sets X-Forwarded-Proto; may be repeated
    #[arg(long, env = "COUNTERSIGN_WEB_PROXY", value_delimiter = ',', value_name = "CIDR", value_parser = parse_range)]
    web_proxy: Vec<IpNet>,
    /// End a session after this long, or sooner with its token
    #[arg(long, env = "COUNTERSIGN_KEEP_SESSION_FOR", default_value = "8h", value_name = "TIME", value_parser = parse_time)]
    pub(super) keep_session_for: Duration,
}

/// The port of `--web-listen`.
pub(super) struct PagePort {
    listener: TcpListener,
    tls: Option<Tls>,
    entrance: Entrance,
}

struct TlsListener {
    connections: BoxStream<'static, TlsStream<TcpStream>>,
    address: SocketAddr,
}

impl PageArgs {
    /// This is for a port with no TLS.
    pub(super) fn entrance(&self) -> Entrance {
        Entrance { has_tls: false, url: self.web_url.clone(), proxies: self.web_proxy.clone() }
    }

    pub(super) fn port(&self, listener: TcpListener, of_grpc: &Tls) -> anyhow::Result<PagePort> {
        let files = self.web_tls_cert.clone().zip(self.web_tls_key.clone());
        let has_tls = files.is_some() || self.web_proxy.is_empty();
        let tls = has_tls.then(|| of_grpc.for_page(files)).transpose()?;
        Ok(PagePort { listener, tls, entrance: Entrance { has_tls, ..self.entrance() } })
    }

    /// Returns where people open the page. `host` is the one at which the service is reached.
    pub(super) fn url(&self, port: Option<&PagePort>, host: &str, plain: SocketAddr) -> anyhow::Result<Url> {
        if let Some(url) = &self.web_url {
            return Ok(url.clone());
        }
        match port.filter(|port| port.tls.is_some()) {
            Some(port) => Ok(format!("https://{host}:{}/", port.listener.local_addr()?.port()).parse()?),
            None if plain.ip().is_loopback() => Ok(format!("http://{plain}/").parse()?),
            None => Ok(format!("http://127.0.0.1:{}/", plain.port()).parse()?),
        }
    }
}

/// With no port, it waits for ever.
pub(super) async fn serve(port: Option<PagePort>, app: Arc<App>) -> anyhow::Result<()> {
    let Some(PagePort { listener, tls, entrance }) = port else { return std::future::pending().await };
    let routes = web::routes(app, entrance);
    let Some(tls) = tls else {
        return Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?);
    };
    let listener = TlsListener { address: listener.local_addr()?, connections: tls.accept(listener).boxed() };
    tokio::select! {
        result = axum::serve(listener, routes).into_future() => Ok(result?),
        () = tls.keep_current() => Ok(()),
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let Some(connection) = self.connections.next().await else { return std::future::pending().await };
        let peer = connection.get_ref().0.peer_addr().unwrap_or(self.address);
        (connection, peer)
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.address)
    }
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
    let url = url.filter(|url| is_confidential(url) && url.query().is_none() && url.fragment().is_none());
    url.ok_or("write https://HOST[:PORT][/PATH]; plain HTTP is only for loopback")
}

fn parse_range(text: &str) -> Result<IpNet, &'static str> {
    let one_address = || text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| one_address()).map_err(|_| "write an address or a range, such as 10.0.0.0/8")
}
