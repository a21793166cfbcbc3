//! Gives each notice to the channels that hear of it, and groups what is new into messages.

use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Channel, Fingerprint, Topic};
use countersign_store::{ChannelItem, Notice, Result, Store, in_time};
use countersign_workload::family_name;
use tokio::time::sleep;

use crate::app::App;
use crate::fleet::Snapshot;

const INTERVAL: Duration = Duration::from_secs(2);
/// What follows a first notice within this time shares its message.
const GATHER_TIME: Duration = Duration::from_secs(10);
/// A notice is a repeat until none like it has come for this long. A controller's longest backoff is shorter.
const QUIET_TIME: Duration = Duration::from_secs(3600);
const BATCH_LENGTH: u32 = 2000;
const MOST_LISTED: i32 = 100;

pub(super) async fn keep_sorting(app: &App) {
    let mut changes = app.fleet.subscribe();
    loop {
        let snapshot = Arc::clone(&changes.borrow_and_update());
        let sorted = in_time(sort(&app.store, &snapshot)).await;
        let has_channels = !snapshot.policies.channels().is_empty();
        drop(snapshot);
        match sorted {
            Ok(Some(taken)) if taken == BATCH_LENGTH as usize => {}
            // Nothing is stored until there is a channel.
            Ok(Some(_)) if !has_channels => drop(changes.changed().await),
            Ok(_) => sleep(INTERVAL).await,
            Err(error) => {
                tracing::debug!("cannot sort the notices: {error}");
                sleep(INTERVAL).await;
            }
        }
    }
}

/// Returns how many notices it took, or None if it was not this replica's turn.
async fn sort(store: &Store, snapshot: &Snapshot) -> Result<Option<usize>> {
    let Some(mut sorting) = store.sort_notices(snapshot.revision).await? else { return Ok(None) };
    let channels = snapshot.policies.channels();
    let notices = sorting.take(snapshot.revision, BATCH_LENGTH).await?;
    let items: Vec<ChannelItem<'_>> = notices.iter().flat_map(|notice| items_of(notice, channels)).collect();
    sorting.forget(QUIET_TIME, &Vec::from_iter(channels.iter().map(|channel| channel.name.as_str()))).await?;
    if !items.is_empty() {
        sorting.add_items(&items).await?;
    }
    sorting.make_messages(GATHER_TIME, MOST_LISTED).await?;
    sorting.commit().await?;
    Ok(Some(notices.len()))
}

fn items_of<'a>(notice: &'a Notice, channels: &'a [Arc<Channel>]) -> Vec<ChannelItem<'a>> {
    let Notice { topic, team, cluster, namespace, kind, name, occasion, .. } = notice;
    let Some(topic) = Topic::named(topic) else { return Vec::new() };
    // A Pod that is made again and again has a new name each time.
    let family = if namespace.is_empty() { name.clone() } else { family_name(kind, name) };
    let key =
        Fingerprint::of(&(topic.as_str(), team, cluster, namespace, kind, family, occasion)).to_string();
    let hearing = channels.iter().filter(|channel| channel.hears(topic, team));
    hearing.map(|channel| ChannelItem { channel: &channel.name, key: key.clone(), notice }).collect()
}
