//! A connection to whichever replica of the service answers.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::http::{self, HeaderMap, HeaderValue};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt as _};

/// The header in which a shim says which Kubernetes cluster it runs in.
pub const CLUSTER_UID_HEADER: &str = "countersign-cluster-uid";
/// Probes are this far apart while a replica is in doubt, as it is once a call has waited this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Otherwise they are rare, or they would be most of an idle fleet's calls.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(10);
const PROBE_TIME: Duration = Duration::from_secs(3);
const PROBE_PATH: &str = "/grpc.health.v1.Health/Probe";

/// What the generated clients are built on. It keeps to one replica until that fails.
#[derive(Clone)]
pub struct Connection {
    replicas: Arc<RwLock<Arc<Replicas>>>,
    headers: Arc<RwLock<HeaderMap>>,
    slow_call: Arc<Notify>,
}

struct Replicas {
    all: Vec<Replica>,
    current: AtomicUsize,
}

struct Replica {
    channel: Channel,
    /// It neither answers nor refuses, so a call would only wait.
    is_silent: watch::Sender<bool>,
}

impl Connection {
    pub(crate) fn new(channels: Vec<Channel>, token: HeaderValue) -> Self {
        let headers = HeaderMap::from_iter([(http::header::AUTHORIZATION, token)]);
        // Each client starts somewhere else, which spreads a fleet over the replicas.
        let current = AtomicUsize::new(rand::random_range(0..channels.len().max(1)));
        let all = channels
            .into_iter()
            .map(|channel| Replica { channel, is_silent: watch::Sender::new(false) })
            .collect();
        Self {
            replicas: Arc::new(RwLock::new(Arc::new(Replicas { all, current }))),
            headers: Arc::new(RwLock::new(headers)),
            slow_call: Arc::default(),
        }
    }

    /// Every clone goes on with `other`'s addresses and token.
    pub fn switch_to(&self, other: &Self) {
        *self.replicas.write().unwrap_or_else(PoisonError::into_inner) = other.replicas();
        self.headers.write().unwrap_or_else(PoisonError::into_inner).extend(other.headers());
    }

    pub fn set_cluster_uid(&self, uid: &str) {
        let header = HeaderValue::from_str(uid)
            .ok()
            .map(|uid| (http::HeaderName::from_static(CLUSTER_UID_HEADER), uid));
        self.headers.write().unwrap_or_else(PoisonError::into_inner).extend(header);
    }

    pub fn replica_count(&self) -> usize {
        self.replicas().all.len()
    }

    /// Finds replicas that hang, so that calls fail over, or fail at once, and do not each wait.
    pub async fn keep_probing(&self) {
        loop {
            let replicas = self.replicas();
            let in_use = replicas.choose().map(|(index, _)| index);
            let probed = replicas
                .all
                .iter()
                .enumerate()
                .filter(|(index, replica)| Some(*index) == in_use || *replica.is_silent.borrow());
            futures::future::join_all(probed.map(|(_, replica)| replica.probe())).await;
            sleep(PROBE_INTERVAL).await;
            if !replicas.all.iter().any(|replica| *replica.is_silent.borrow()) {
                timeout(IDLE_PROBE_INTERVAL, self.slow_call.notified()).await.ok();
            }
        }
    }

    fn replicas(&self) -> Arc<Replicas> {
        Arc::clone(&self.replicas.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn headers(&self) -> HeaderMap {
        self.headers.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Replicas {
    fn choose(&self) -> Option<(usize, &Replica)> {
        let from_current = self.all.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed));
        from_current.take(self.all.len()).find(|(_, replica)| !*replica.is_silent.borrow())
    }
}

impl Replica {
    /// There is no such method. Any answer will do, and so will a refusal, since that is quick.
    async fn probe(&self) {
        let mut request = http::Request::new(Body::empty());
        (*request.method_mut(), *request.uri_mut()) =
            (http::Method::POST, http::Uri::from_static(PROBE_PATH));
        let answers = || timeout(PROBE_TIME, self.channel.clone().oneshot(request));
        let is_silent = answers().await.is_err();
        self.is_silent.send_replace(is_silent);
    }
}

impl Service<http::Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.headers());
        let replicas = self.replicas();
        let slow_call = Arc::clone(&self.slow_call);
        Box::pin(async move {
            let silent = || BoxError::from("it does not answer");
            let (index, replica) = replicas.choose().ok_or_else(silent)?;
            let mut silence = replica.is_silent.subscribe();
            let falls_silent = async {
                while timeout(PROBE_INTERVAL, silence.wait_for(|is_silent| *is_silent)).await.is_err() {
                    slow_call.notify_one();
                }
            };
            let result = tokio::select! {
                result = replica.channel.clone().oneshot(request) => result.map_err(BoxError::from),
                () = falls_silent => Err(silent()),
            };
            let moves_on = result.as_ref().map_or(true, is_unavailable);
            replicas.current.store(index + usize::from(moves_on), Ordering::Relaxed);
            result
        })
    }
}

/// A replica says this when it has lost its database, which another may not have.
fn is_unavailable(response: &http::Response<Body>) -> bool {
    Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::Unavailable)
}
