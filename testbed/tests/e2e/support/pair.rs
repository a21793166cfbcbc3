//! A cluster with two shims, behind what a Kubernetes Service would be.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinHandle};

use super::*;

/// The API server may take this long to see that a connection is closed.
const CLOSE_TIME: Duration = Duration::from_millis(250);

pub struct Pair {
    pub shims: [Shim; 2],
    pub balancer: Arc<Balancer>,
    /// Its own shim is stopped.
    pub member: Arc<Member>,
    server: JoinHandle<()>,
}

#[derive(Default)]
pub struct Balancer(Mutex<Endpoints>);

#[derive(Default)]
struct Endpoints {
    ready: Vec<SocketAddr>,
    connections: Vec<(SocketAddr, AbortHandle)>,
    last_cut: Option<Instant>,
}

impl Pair {
    /// `options` are the shims'.
    pub fn join(service: &Service, name: &str, options: &[&str]) -> Self {
        let mut member = Member::on(
            Cluster::start(Controllers::Off).unwrap(),
            service,
            name,
            &[&format!("env={name}")],
            options,
        );
        member.shim.stop(SIGTERM).unwrap();
        let (address, balancer) = (free_address().unwrap(), Arc::new(Balancer::default()));
        member.shim.webhook_address = Some(address);
        let runtime = http::runtime().unwrap();
        let server =
            runtime.spawn(Arc::clone(&balancer).serve(runtime.block_on(TcpListener::bind(address)).unwrap()));
        let mut shims = [(); 2].map(|()| member.shim.twin().unwrap());
        shims.iter_mut().for_each(|shim| shim.resume().unwrap());
        balancer.0.lock().unwrap().ready.extend(shims.iter().map(|shim| shim.address));
        eventually("the API server to call the pair", || {
            drop(member.dry_run(&pod("probe")));
            let calls = |webhook| {
                shims
                    .iter()
                    .map(|shim| {
                        shim.metric("countersign_shim_requests_total", &[("webhook", webhook)]).unwrap()
                    })
                    .sum::<u64>()
            };
            calls("mutate") > 0 && calls("validate") > 0
        });
        Self { shims, balancer, member: Arc::new(member), server }
    }

    /// Its connections break with no warning, and new ones go to the other shim.
    pub fn without_shim(&mut self, index: usize, signal: Signal, meanwhile: impl FnOnce()) {
        let shim = &mut self.shims[index];
        self.balancer.cut(shim.address, || shim.process().unwrap().signal(signal).unwrap());
        if signal == SIGSTOP {
            meanwhile();
            shim.process().unwrap().signal(SIGCONT).unwrap();
        } else {
            shim.stop(signal).unwrap();
            meanwhile();
            shim.resume().unwrap();
        }
        self.balancer.0.lock().unwrap().ready.push(shim.address);
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Balancer {
    pub fn has_cut_since(&self, start: Instant) -> bool {
        self.0.lock().unwrap().last_cut.is_some_and(|cut| cut + CLOSE_TIME >= start)
    }

    fn cut(&self, shim: SocketAddr, hurt: impl FnOnce()) {
        let mut endpoints = self.0.lock().unwrap();
        hurt();
        endpoints.ready.retain(|address| *address != shim);
        endpoints
            .connections
            .extract_if(.., |(address, _)| *address == shim)
            .for_each(|(_, task)| task.abort());
        endpoints.last_cut = Some(Instant::now());
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        for turn in 0.. {
            let (mut from, _) = listener.accept().await.unwrap();
            let mut endpoints = self.0.lock().unwrap();
            let Some(&shim) = endpoints.ready.get(turn % endpoints.ready.len().max(1)) else { continue };
            let task = tokio::spawn(async move {
                let mut to = TcpStream::connect(shim).await?;
                from.set_nodelay(true).and(to.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut from, &mut to).await
            });
            endpoints.connections.push((shim, task.abort_handle()));
        }
    }
}

/// Waits until the shim has a pass of this image on disk.
#[track_caller]
pub fn await_remembered(shim: &Shim, image: &Image) {
    let (file, digest) = (shim.state_dir().join("passes.pb"), image.digest.to_string());
    eventually("a remembered pass", || {
        String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).contains(&digest)
    });
}
