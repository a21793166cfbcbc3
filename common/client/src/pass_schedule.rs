//! When a shim asks for its cluster's passes. The service announces a new version, so an idle shim hardly asks.

use std::time::Duration;

use countersign_proto::v1::WatchPassesRequest;
use countersign_proto::v1::pass_service_client::PassServiceClient;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Connection;
use crate::pace::Retry;

/// During a scan the version changes all the time, so two calls are about this far apart.
const USUAL_PAUSE: Duration = Duration::from_secs(5);
/// A call also tells the service that the shim is still there.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct PassSchedule {
    /// None while no stream is open, so that nothing shows the shim's version to be current.
    announced: watch::Sender<Option<String>>,
}

impl PassSchedule {
    /// Never returns.
    pub async fn follow(&self, connection: &Connection) {
        let mut service = PassServiceClient::new(connection.clone());
        let mut retry = Retry::default();
        loop {
            if let Ok(response) = service.watch_passes(WatchPassesRequest {}).await {
                let mut versions = response.into_inner();
                while let Ok(Some(message)) = versions.message().await {
                    self.announced.send_replace(Some(message.version));
                    retry = Retry::default();
                }
            }
            self.announced.send_replace(None);
            retry.wait().await;
        }
    }

    /// Waits until the next call is due. `version` is what the last call gave, or None if it failed.
    pub async fn wait(&self, version: Option<&str>) {
        // A revision wakes every shim at once, and with fixed pauses they would stay in step.
        let jitter = rand::random_range(0.2..1.8);
        sleep(USUAL_PAUSE.mul_f64(jitter)).await;
        let Some(version) = version else { return };
        let mut announced = self.announced.subscribe();
        tokio::select! {
            _ = announced.wait_for(|announced| announced.as_deref() != Some(version)) => {}
            () = sleep(LONGEST_PAUSE.mul_f64(jitter)) => {}
        }
    }
}
