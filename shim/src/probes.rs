//! The plain HTTP port: probes and metrics.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use countersign_support::metrics::Exporter;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// `registered` is the revision whose webhooks are registered.
pub async fn serve(
    listener: TcpListener,
    registered: watch::Receiver<Option<i64>>,
    exporter: Exporter,
    shutdown: CancellationToken,
) -> std::io::Result<()> {
    let ready = move || async move {
        match *registered.borrow() {
            _ if shutdown.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".to_owned()),
            None => (StatusCode::SERVICE_UNAVAILABLE, "no webhooks registered yet; see the log\n".to_owned()),
            Some(revision) => (StatusCode::OK, format!("revision {revision}\n")),
        }
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move || async move { exporter.render() }));
    axum::serve(listener, routes).await
}
