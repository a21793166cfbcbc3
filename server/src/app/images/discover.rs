//! `discover`: has the scan look up who signed the images of the inventory.

use std::time::Duration;

use countersign_store::InventoryReference;
use countersign_workload::{Glob, ImageRef, Spellings};
use tokio::time::{Instant, sleep};

use crate::app::access::{Principal, Right};
use crate::app::{App, Error, Result, View};

/// A workload's images are known once it is scanned, which takes a moment after its cluster has joined.
const SCAN_PATIENCE: Duration = Duration::from_secs(10);
const SCAN_POLL: Duration = Duration::from_millis(250);

impl App {
    /// Returns how many images will be looked up, and how many workloads await a scan.
    pub async fn discover(&self, principal: &Principal, globs: &[String]) -> Result<(usize, i64)> {
        principal.require(Right::Administer)?;
        let parse =
            |text: &String| text.parse::<Glob>().map_err(|error| Error::invalid(text, &error.to_string()));
        let globs = globs.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let awaiting_scan = self.await_scan().await?;
        let is_wanted = |known: &InventoryReference| {
            if globs.is_empty() {
                return !known.is_verified;
            }
            let spellings = known.reference.parse::<ImageRef>().map(|image| Spellings::from(&image));
            spellings.is_ok_and(|spellings| globs.iter().any(|glob| glob.matches(&spellings)))
        };
        let references = self.store.inventory_references().await?;
        let wanted: Vec<String> =
            references.into_iter().filter(is_wanted).map(|known| known.reference).collect();
        self.store.request_lookups(&wanted).await?;
        Ok((wanted.len(), awaiting_scan))
    }

    /// Returns how many workloads still await one.
    async fn await_scan(&self) -> Result<i64> {
        let give_up = Instant::now() + SCAN_PATIENCE;
        loop {
            let (_, awaiting) = self.store.scan_progress().await?;
            if awaiting == 0 || Instant::now() >= give_up {
                return Ok(awaiting);
            }
            sleep(SCAN_POLL).await;
        }
    }
}

impl View<'_> {
    /// Returns how many images wait to be looked up, and for how many others that has met a fault.
    pub async fn discovery_progress(&self) -> Result<(i64, i64)> {
        self.require_whole_fleet()?;
        Ok(self.store.lookup_progress().await?)
    }
}
