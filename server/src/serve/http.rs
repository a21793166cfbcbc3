//! The plain HTTP port: probes, metrics and the web page. It answers only once a revision is loaded.

use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use countersign_support::metrics::Exporter;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(super) async fn serve(
    listener: TcpListener,
    pages: Router,
    exporter: Exporter,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let ready = move || async move {
        if shutdown.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    };
    let routes = pages
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move || async move { exporter.render() }));
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
