//! Shows how far some work in the service has come.

use std::io::{self, IsTerminal as _, Write as _};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(250);
const BAR_LENGTH: i64 = 30;

/// Returns once all is done. `ask` gives how much is done, and how much there is.
pub(super) async fn follow(ask: impl AsyncFn() -> anyhow::Result<(i64, i64)>) -> anyhow::Result<()> {
    let mut shown = None;
    loop {
        let (done, all) = ask().await?;
        if shown.replace((done, all)) != Some((done, all)) {
            let bar = "#".repeat(usize::try_from(BAR_LENGTH * done / all.max(1))?);
            let ending = if io::stderr().is_terminal() && done < all { "\r" } else { "\n" };
            write!(io::stderr(), "[{bar:<30}] {done}/{all}{ending}").ok();
        }
        if done >= all {
            return Ok(());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
