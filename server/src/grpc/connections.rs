//! Serves each connection, and at shutdown sends them away one by one, so that a fleet does not all
//! arrive at another replica at once.

use std::convert::Infallible;
use std::time::Duration;

use futures::{Stream, StreamExt as _};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tonic::body::Body;
use tower::{Service, ServiceExt as _};

use super::deadline;

const PING_INTERVAL: Duration = Duration::from_secs(30);
const TIME_FOR_EACH: Duration = Duration::from_millis(20);
pub const LONGEST_FAREWELL: Duration = Duration::from_secs(10);

/// In each request: cancelled when its connection is sent away.
#[derive(Clone, Default)]
pub(super) struct Farewell(pub CancellationToken);

/// Returns once it is shut down and the calls in progress are answered.
pub(super) async fn serve<S>(
    service: S,
    connections: impl Stream<Item = TlsStream<TcpStream>>,
    shutdown: CancellationToken,
) where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: Clone + Send + Sync + 'static,
    S::Future: Send,
{
    let open = TaskTracker::new();
    let spawn = |stream| {
        let (count, shutdown) = (open.clone(), shutdown.clone());
        let its_turn = async move {
            shutdown.cancelled().await;
            let all = TIME_FOR_EACH.saturating_mul(count.len().try_into().unwrap_or(u32::MAX));
            tokio::time::sleep(all.min(LONGEST_FAREWELL).mul_f64(rand::random())).await;
        };
        open.spawn(serve_one(service.clone(), stream, its_turn));
        std::future::ready(())
    };
    shutdown.run_until_cancelled(connections.for_each(spawn)).await;
    open.close();
    open.wait().await;
}

async fn serve_one<S>(service: S, stream: TlsStream<TcpStream>, its_turn: impl Future<Output = ()>)
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let farewell = Farewell::default();
    let of_requests = farewell.clone();
    let answer = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let mut request = request.map(Body::new);
        let time = deadline::stamp(&mut request);
        request.extensions_mut().insert(of_requests.clone());
        let reply = tokio::time::timeout(time, service.clone().oneshot(request));
        let too_late = |_| Ok(Status::deadline_exceeded("the service ran out of time").into_http());
        async move { reply.await.unwrap_or_else(too_late) }
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(None)
        .serve_connection(TokioIo::new(stream), answer);
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = its_turn => connection.as_mut().graceful_shutdown(),
    }
    farewell.0.cancel();
    connection.await.ok();
}
