//! Tells channels what has happened. Any replica may take each step, since all that waits is in Postgres.
//!
//! 1. A notice is stored with what causes it: by a trigger, by a change, or by the watch here.
//! 2. `sort` gives it to each channel that hears of it, drops repeats, and groups the rest into messages.
//! 3. `deliver` sends those, and tries again until the receiver takes them.

mod deliver;
mod format;
mod sort;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use url::Url;

use crate::app::{App, Result};

const WATCH_INTERVAL: Duration = Duration::from_secs(20);
/// After the service itself has been away, shims have this long to come back before they count as silent.
const RETURN_TIME: Duration = Duration::from_secs(90);

/// `page` is where messages link to. `stale_after` is how long a cluster may be silent.
pub async fn run(app: Arc<App>, page: Url, stale_after: Duration) {
    tokio::join!(
        watch(&app, RETURN_TIME.min(stale_after)),
        sort::keep_sorting(&app),
        deliver::keep_delivering(&app, &page)
    );
}

/// Looks for what comes about by time alone: an exception's end, and a cluster's silence.
async fn watch(app: &App, return_time: Duration) {
    let mut changes = app.fleet.subscribe();
    let mut able_since = Instant::now();
    loop {
        let has_channels = !changes.borrow_and_update().policies.channels().is_empty();
        if has_channels && notice_the_time(app, able_since.elapsed() >= return_time).await.is_err() {
            able_since = Instant::now();
        }
        timeout(WATCH_INTERVAL, changes.changed()).await.ok();
    }
}

async fn notice_the_time(app: &App, may_judge_silence: bool) -> Result<()> {
    if may_judge_silence {
        app.store.add_notices(&app.silence_notices().await?).await?;
    }
    // A failure here says nothing of whether shims can reach us.
    match app.expiry_notices().await {
        Ok(notices) => app.store.add_notices(&notices).await?,
        Err(error) => tracing::warn!("cannot look for exceptions and signatures that end soon: {error}"),
    }
    Ok(())
}
