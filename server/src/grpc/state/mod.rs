//! The stream that tells a shim its cluster's settings and what enforces there.

mod describe;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::Fingerprint;
use countersign_proto::v1::ClusterState;
use countersign_store::ClusterId;
use futures::stream::{self, BoxStream, StreamExt as _, TryStreamExt as _};
use jiff::Timestamp;
use prost::Message as _;
use tokio::sync::mpsc;
use tonic::Status;

use describe::describe;

use super::connections::Farewell;
use crate::app::{App, Error};
use crate::fleet::Snapshot;

const CONTACT_INTERVAL: Duration = Duration::from_secs(30);

/// Ends when the shim leaves or is sent away.
pub(super) fn watch(
    app: &App,
    cluster: ClusterId,
    shim_version: String,
    Farewell(farewell): Farewell,
) -> BoxStream<'static, Result<ClusterState, Status>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let (store, mut snapshots, materials) =
        (app.store.clone(), app.fleet.subscribe(), app.engine.materials.clone());
    let mut revoked_indexes = app.engine.revoked_indexes();
    let follow = async move {
        let mut described = None;
        let mut contact = tokio::time::interval(CONTACT_INTERVAL);
        loop {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            let Some(known) = snapshot.clusters.get(&cluster) else {
                return drop(sender.send(Err(Status::from(Error::UnknownToken))).await);
            };
            let (revision, held) = (snapshot.revision, materials.held(&snapshot.policies).await);
            let expiry = snapshot.policies.next_expiry(Timestamp::now());
            let contents: BTreeMap<_, _> =
                held.iter().map(|(source, content)| (source.as_bytes(), content)).collect();
            let indexes = Arc::clone(&revoked_indexes.borrow_and_update());
            let basis = Fingerprint::of(&(
                Vec::from_iter(indexes.iter().map(|index| (index.digest.hex(), index.member.hex()))),
                snapshot.content,
                revision,
                &known.labels,
                expiry,
                Vec::from_iter(contents),
                Vec::from_iter(snapshot.previews_for(known).map(|(preview, _)| &preview.id)),
            ));
            if described.replace(basis) != Some(basis) {
                sender.send(Ok((snapshot, held, indexes))).await.ok();
                contact.reset_immediately();
            } else {
                drop(snapshot);
            }
            let to_expiry = expiry.map_or(CONTACT_INTERVAL, |time| {
                time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
            });
            tokio::select! {
                () = tokio::time::sleep(to_expiry.min(CONTACT_INTERVAL)) => {}
                () = sender.closed() => return,
                _ = snapshots.changed() => {}
                Ok(()) = revoked_indexes.changed() => {}
                _ = contact.tick() => {
                    let (store, version) = (store.clone(), shim_version.clone());
                    // A slow database must not hold back the next revision.
                    tokio::spawn(async move { store.record_contact(cluster, &version, revision).await });
                }
            }
        }
    };
    tokio::spawn(farewell.run_until_cancelled_owned(follow));
    // A state is made only when it can be encoded at once, and only its hash is kept. A revision wakes
    // a thousand streams, and their states must not all be in memory together.
    let mut sent = None;
    let service_pod = app.pod.clone();
    let if_news = move |(snapshot, held, indexes): (Arc<Snapshot>, _, Arc<[_]>)| {
        let state = snapshot.clusters.get(&cluster).map(|known| describe(&snapshot, known, &held, &indexes));
        let state = state.map(|state| ClusterState { service_pod: service_pod.clone(), ..state });
        let is_news = |state: &ClusterState| {
            let hash = Fingerprint::of_bytes(&state.encode_to_vec());
            sent.replace(hash) != Some(hash)
        };
        std::future::ready(Ok(state.filter(is_news)))
    };
    stream::poll_fn(move |context| receiver.poll_recv(context)).try_filter_map(if_news).boxed()
}
