//! Sends the outbox's messages. Each channel has a task of its own, so a dead receiver delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Channel, Hidden, PolicySet, Topic};
use countersign_store::{Message, Result, in_time};
use countersign_support::process::causes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::format;
use crate::app::App;
use crate::wire::storable;

const INTERVAL: Duration = Duration::from_secs(1);
const SEND_TIME: Duration = Duration::from_secs(10);
/// If its replica dies meanwhile, another sends the message after this long.
const LEASE: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(3 * 24);

struct Failure {
    /// This never has the URL's path, which is the secret.
    cause: String,
    retry_after: Option<Duration>,
}

pub(super) async fn keep_delivering(app: &Arc<App>, page: &Url) {
    let mut senders = HashMap::<String, AbortOnDropHandle<()>>::new();
    loop {
        sleep(INTERVAL).await;
        if app.fleet.now().policies.channels().is_empty() {
            continue;
        }
        senders.retain(|_, sender| !sender.is_finished());
        for channel in in_time(app.store.channels_with_due_messages()).await.unwrap_or_default() {
            senders.entry(channel).or_insert_with_key(|channel| {
                AbortOnDropHandle::new(tokio::spawn(send_all(Arc::clone(app), channel.clone(), page.clone())))
            });
        }
    }
}

/// Sends a channel's messages in order, until one fails.
async fn send_all(app: Arc<App>, channel: String, page: Url) {
    loop {
        match in_time(send_next(&app, &channel, &page)).await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return tracing::debug!("cannot work on the outbox: {error}"),
        }
    }
}

/// Returns whether to go on.
async fn send_next(app: &App, name: &str, page: &Url) -> Result<bool> {
    let Some(message) = app.store.claim_message(name, LEASE).await? else { return Ok(false) };
    // The channel may have been made, or given to another team, a moment ago.
    app.fleet.catch_up().await;
    let policies = Arc::clone(&app.fleet.now().policies);
    let channel = policies.channels().iter().find(|channel| channel.name == name);
    let Some((channel, topic)) = channel.zip(Topic::named(&message.topic)) else { return Ok(false) };

    if channel.hears(topic, &message.team)
        && let Err(Failure { cause, retry_after }) =
            send(app, &policies, channel, &message, topic, page).await
    {
        if message.made_at.duration_until(Timestamp::now()) < GIVE_UP_AFTER {
            tracing::warn!("cannot notify the channel {name}, and will try again: {cause}");
            let backoff = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(message.failures));
            let pause = backoff.max(retry_after.unwrap_or_default()).min(LONGEST_PAUSE);
            app.store.retry_message(&message.id, pause, &storable(&cause)).await?;
            return Ok(false);
        }
        tracing::error!("gave up the message {} to the channel {name}: {cause}", message.id);
        app.store.give_up_message(name, &message.id, &storable(&cause)).await?;
        return Ok(true);
    }
    app.store.remove_message(name, &message.id).await?;
    Ok(true)
}

async fn send(
    app: &App,
    policies: &PolicySet,
    channel: &Channel,
    message: &Message,
    topic: Topic,
    page: &Url,
) -> std::result::Result<(), Failure> {
    let failure = |cause: String| Failure { cause, retry_after: None };
    let Hidden(receiver) = channel.receiver.as_ref().ok_or_else(|| failure("it has no URL".to_owned()))?;
    let http = app.engine.guarded_http(policies, &receiver.url).map_err(|fault| failure(fault.detail))?;
    let body = format::body(channel.format, message, topic, page);
    let mut request =
        http.post(receiver.url.clone()).timeout(SEND_TIME).header(CONTENT_TYPE, "application/json");
    for (name, value) in
        format::headers(&message.id, &body, receiver.signing_key.as_deref(), Timestamp::now())
    {
        request = request.header(name, value);
    }

    let response = request.body(body).send().await.map_err(|error| failure(causes(&error.without_url())))?;
    if response.status().is_success() {
        return Ok(());
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Failure {
        cause: format!("the receiver answered {}", response.status()),
        retry_after: seconds.map(Duration::from_secs),
    })
}
