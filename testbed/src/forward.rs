//! Passes TCP connections on, as a load balancer or a name in DNS would.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub struct Forward {
    pub address: SocketAddr,
    upstream: watch::Sender<SocketAddr>,
    server: JoinHandle<()>,
}

impl Forward {
    pub fn start(address: SocketAddr, upstream: SocketAddr) -> anyhow::Result<Self> {
        let runtime = crate::http::runtime()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let (upstream, current) = watch::channel(upstream);
        let server = runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let upstream = *current.borrow();
                tokio::spawn(carry(client, upstream));
            }
        });
        Ok(Self { address, upstream, server })
    }

    /// The connections that are open stay where they are.
    pub fn send_new_connections_to(&self, upstream: SocketAddr) {
        self.upstream.send_replace(upstream);
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn carry(mut client: TcpStream, upstream: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await
}
