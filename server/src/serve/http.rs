//! The plain HTTP port: probes, metrics and the web page. It answers only once a revision is loaded.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use countersign_support::metrics::Exporter;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;

/// Answers scrapes one at a time, since each has a large fleet's whole page in memory.
#[derive(Clone)]
pub(super) struct Scrapes {
    exporter: Arc<Mutex<Exporter>>,
    metrics: Metrics,
}

impl Scrapes {
    pub fn new(exporter: Exporter, metrics: Metrics) -> Self {
        Self { exporter: Arc::new(Mutex::new(exporter)), metrics }
    }

    async fn answer(self) -> String {
        let exporter = self.exporter.lock().await;
        // Admissions that are queued on this thread must not wait for it.
        block_in_place(|| exporter.render() + self.metrics.ready_gauge().text())
    }
}

pub(super) async fn serve(
    listener: TcpListener,
    pages: Router,
    scrapes: Scrapes,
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
        .route("/metrics", get(move || scrapes.answer()));
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
