//! The stream that tells a shim its cluster's settings and what enforces there.

use std::time::Duration;

use countersign_policy::{ClusterSettings, Mode, NoMatch, OnOutage, Workloads};
use countersign_proto::to_requirements;
use countersign_proto::v1::{self, ClusterState, Outcome, settings};
use countersign_store::ClusterId;
use futures::stream::{self, BoxStream, StreamExt as _};
use tokio::sync::mpsc;
use tonic::Status;

use super::{Api, errors};
use crate::fleet::Snapshot;

const CONTACT_INTERVAL: Duration = Duration::from_secs(30);

/// Ends when the shim leaves or the service shuts down.
pub(super) fn watch(
    api: &Api,
    cluster: ClusterId,
    shim_version: String,
) -> BoxStream<'static, Result<ClusterState, Status>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let (store, mut snapshots) = (api.store.clone(), api.fleet.subscribe());
    let follow = async move {
        let mut sent = None;
        let mut contact = tokio::time::interval(CONTACT_INTERVAL);
        loop {
            let state = describe(&snapshots.borrow_and_update(), cluster);
            let Some(state) = state else { return drop(sender.send(Err(errors::unknown_token())).await) };
            let revision = state.revision;
            if sent.as_ref() != Some(&state) {
                sent = Some(state.clone());
                sender.send(Ok(state)).await.ok();
                contact.reset_immediately();
            }
            tokio::select! {
                () = sender.closed() => return,
                _ = snapshots.changed() => {}
                _ = contact.tick() => {
                    let (store, version) = (store.clone(), shim_version.clone());
                    // A slow database must not hold back the next revision.
                    tokio::spawn(async move { store.record_contact(cluster, &version, revision).await });
                }
            }
        }
    };
    tokio::spawn(api.shutdown.clone().run_until_cancelled_owned(follow));
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

fn describe(snapshot: &Snapshot, cluster: ClusterId) -> Option<ClusterState> {
    let labels = &snapshot.clusters.get(&cluster)?.labels;
    let settings = snapshot.policies.settings(labels);
    let policies = snapshot.policies.policies().map(|policy| {
        let staging = snapshot.policies.staging(policy, labels);
        v1::PolicyScope {
            name: policy.name.clone(),
            globs: policy.globs.iter().map(ToString::to_string).collect(),
            enforced: staging.mode(None) == Some(Mode::Enforce),
            resources: policy.resources.iter().map(Into::into).collect(),
            reads: Some(policy.reads().into()),
            stages: staging.stages().iter().map(Into::into).collect(),
            background: policy.background,
        }
    });
    Some(ClusterState {
        revision: snapshot.revision,
        settings: Some(describe_settings(settings)),
        policies: policies.collect(),
    })
}

fn describe_settings(settings: &ClusterSettings) -> v1::Settings {
    let workloads = match settings.workloads {
        Workloads::Check => settings::Workloads::Check,
        Workloads::Pin => settings::Workloads::Pin,
        Workloads::Skip => settings::Workloads::Skip,
    };
    let no_match = match settings.no_match {
        NoMatch::Allow => Outcome::Allow,
        NoMatch::Warn => Outcome::Warn,
        NoMatch::Deny => Outcome::Deny,
    };
    let on_outage = match settings.on_outage {
        OnOutage::Warn => Outcome::Warn,
        OnOutage::Deny => Outcome::Deny,
    };
    v1::Settings {
        namespace_selector: to_requirements(&settings.namespaces.selector),
        exclude_namespaces: settings.namespaces.excluded.clone(),
        workloads: workloads.into(),
        no_match: no_match.into(),
        annotate_results: settings.annotate_results,
        on_outage: on_outage.into(),
        team_label: settings.team_label.clone(),
    }
}
