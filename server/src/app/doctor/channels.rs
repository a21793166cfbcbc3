//! Whether each channel's messages get through.

use countersign_policy::{Channel, Hidden};
use countersign_store::ChannelTrouble;
use countersign_workload::text::count;
use tokio::time::timeout;

use super::{App, CHECK_TIME, Check, Diagnosis};
use crate::fleet::Snapshot;

const FIX: &str =
    "Check the receiver, and the url in the channel's Secret. Each message is tried for 3 days.";

pub(super) async fn all(app: &App, snapshot: &Snapshot) -> Vec<Diagnosis> {
    let channels = snapshot.policies.channels();
    if channels.is_empty() {
        return Vec::new();
    }
    let Ok(Ok(troubles)) = timeout(CHECK_TIME, app.store.channel_troubles()).await else {
        return vec![super::unread("channel")];
    };
    let trouble_of = |channel: &Channel| troubles.iter().find(|trouble| trouble.channel == channel.name);
    channels.iter().map(|channel| diagnose(app, snapshot, channel, trouble_of(channel))).collect()
}

fn diagnose(
    app: &App,
    snapshot: &Snapshot,
    channel: &Channel,
    trouble: Option<&ChannelTrouble>,
) -> Diagnosis {
    let check = Check::new("channel", &channel.name);
    if let Some(ChannelTrouble { waiting, since, last_failure, .. }) = trouble {
        return check.fail(
            format!("{} undelivered since {since:.0}: {last_failure}", count(*waiting, "message")),
            FIX,
        );
    }
    if let Some(Hidden(receiver)) = &channel.receiver
        && let Err(fault) = app.engine.guarded_http(&snapshot.policies, &receiver.url)
    {
        return check.fail(fault.detail, FIX);
    }
    check.ok("no message has failed")
}
