//! Starting and stopping a long-running program.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context as _;
use jiff::{Span, SpanRelativeTo};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Makes rustls use aws-lc-rs, whichever other provider a dependency has compiled in.
pub fn init_tls() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
}

/// A token that is cancelled by SIGTERM or Ctrl-C.
pub fn shutdown_token() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let cancel_on_drop = token.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel_on_drop);
    });
    Ok(token)
}

/// An error and its causes on one line, without those that an outer one has quoted already.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    chain.fold(
        error.to_string(),
        |line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") },
    )
}

/// `flag` is the one that chose the address.
pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

/// For flags. A day is 24 hours.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = duration.ok().filter(|duration| duration.as_hours() <= 24 * 3650);
    duration
        .and_then(|duration| duration.try_into().ok())
        .ok_or("write a time of up to ten years, such as 30s, 5m, 24h or 30d")
}
