//! A TCP relay that puts a distance between its two ends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_testbed::free_address;
use countersign_testbed::http::runtime;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

pub const ROUND_TRIP: Duration = Duration::from_millis(30);

pub struct Relay {
    pub address: SocketAddr,
    is_far: Arc<AtomicBool>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn start(upstream: SocketAddr) -> anyhow::Result<Self> {
        let (runtime, address, is_far) = (runtime()?, free_address()?, Arc::new(AtomicBool::new(false)));
        let (listener, switch) = (runtime.block_on(TcpListener::bind(address))?, Arc::clone(&is_far));
        let server = runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, upstream, Arc::clone(&switch)));
            }
        });
        Ok(Self { address, is_far, _server: AbortOnDropHandle::new(server) })
    }

    pub fn set_far(&self, is_far: bool) {
        self.is_far.store(is_far, Ordering::Relaxed);
    }
}

async fn connect(client: TcpStream, upstream: SocketAddr, is_far: Arc<AtomicBool>) -> std::io::Result<()> {
    let server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(carry(from_client, to_server, &is_far), carry(from_server, to_client, &is_far)).map(drop)
}

/// Bytes are delayed, but do not wait for each other.
async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, is_far: &AtomicBool) -> std::io::Result<()> {
    let (sent, mut under_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut bytes = Vec::with_capacity(16 << 10);
        while from.read_buf(&mut bytes).await? > 0 {
            let arrival = is_far.load(Ordering::Relaxed).then(|| Instant::now() + ROUND_TRIP / 2);
            sent.send((arrival, bytes.clone())).ok();
            bytes.clear();
        }
        Ok(())
    };
    let write = async move {
        while let Some((arrival, bytes)) = under_way.recv().await {
            if let Some(arrival) = arrival {
                sleep_until(arrival).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
