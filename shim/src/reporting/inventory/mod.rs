//! Watches the cluster's workloads, and keeps the service's copy of them current.

mod lend;
mod objects;
mod policy_reports;
mod publish;
mod slim;
mod sync;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::Connection;
use countersign_client::pace::HEARTBEAT;
use countersign_decision::{PolicyOutline, Readers};
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_workload::{NamespaceScope, Reads, WorkloadKind};
use futures::StreamExt as _;
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt as _;
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use objects::{Objects, Watched};
pub use slim::is_over;
use sync::Reporter;

use crate::cluster::custom_owners;
use crate::cluster::directory::Directory;
use crate::service::state::{ClusterState, CurrentState};

const PAGE_SIZE: u32 = 100;
/// Changes that come within this time of each other share a report.
const GATHER_TIME: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A watch says nothing when it has recovered. One that still fails has failed again by then.
const DOUBT_TIME: Duration = Duration::from_secs(70);

type Service = InventoryServiceClient<Connection>;

pub struct Inventory {
    pub kubernetes: kube::Client,
    pub directory: Arc<Directory>,
    pub service: Service,
    pub own_namespace: String,
    /// Whether the shim forwards pull secrets.
    pub lends_logins: bool,
    /// Changes when the service wants every object listed again.
    pub rescans: watch::Sender<String>,
}

/// Which fields of each object are kept.
#[derive(Clone, PartialEq)]
struct Interest {
    reads: Reads,
    readers: Readers,
    team_label: String,
    /// The shim's own namespace, and the service's.
    exempt_namespaces: Vec<String>,
    /// The namespaces whose logins may be lent, if any may.
    lends_logins_in: Option<NamespaceScope>,
}

impl Inventory {
    fn interest(&self, state: &ClusterState) -> Interest {
        let scanned = || state.cluster.policies.iter().filter(|policy| policy.background);
        let exempt = std::iter::once(&self.own_namespace).chain(&state.service_namespace);
        Interest {
            reads: scanned().map(|policy| policy.reads).fold(Reads::default(), Reads::union),
            readers: Readers::new(state.selected_namespaces(), scanned().map(PolicyOutline::reader)),
            team_label: state.settings.team_label.clone(),
            exempt_namespaces: exempt.cloned().collect(),
            lends_logins_in: self.lends_logins.then(|| state.selected_namespaces()),
        }
    }

    pub async fn run(&self, mut states: CurrentState) {
        let (findings, versions) = watch::channel(String::new());
        let report = async {
            loop {
                let interest = states.borrow_and_update().as_deref().map(|state| self.interest(state));
                let watch = async {
                    match &interest {
                        Some(interest) => self.watch(interest, &findings).await,
                        None => std::future::pending().await,
                    }
                };
                // What was left out of memory is needed now, so everything is listed again.
                let changed = async {
                    states
                        .wait_for(|state| state.as_deref().map(|state| self.interest(state)) != interest)
                        .await
                        .is_ok()
                };
                tokio::select! {
                    () = watch => {}
                    is_open = changed => if !is_open { return },
                }
            }
        };
        tokio::join!(report, publish::keep_published(&self.kubernetes, self.service.clone(), versions));
    }

    async fn watch(&self, interest: &Interest, findings: &watch::Sender<String>) {
        let kinds: Vec<Watched> = WorkloadKind::all().map(Some).chain([None]).collect();
        let mut events = futures::stream::select_all(kinds.iter().map(|&kind| {
            let resource = kind.map_or_else(
                || ApiResource::erase::<k8s_openapi::api::core::v1::Namespace>(&()),
                crate::cluster::kubernetes::resource,
            );
            let api = Api::<DynamicObject>::all_with(self.kubernetes.clone(), &resource);
            watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE))
                .default_backoff()
                .map(move |event| (kind, event))
                .boxed()
        }));
        let mut objects = Objects::new(interest.clone());
        let mut reporter = Reporter::new(self.service.clone());
        let mut next_lending = Instant::now();
        let mut next_owner_check = Instant::now();
        let (mut listed, mut doubt_until, mut next_report) = (HashSet::new(), Instant::now(), Instant::now());
        loop {
            tokio::select! {
                Some((kind, event)) = events.next() => match event {
                    Ok(event) => {
                        if matches!(event, Event::InitDone) {
                            listed.insert(kind.map(|kind| kind.kind));
                        }
                        objects.apply(kind, event);
                        next_report = next_report.min(Instant::now() + GATHER_TIME);
                    }
                    // The watch was too far behind, and lists again.
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                    Err(error) => {
                        if doubt_until <= Instant::now() {
                            tracing::warn!("cannot watch {}, and will keep trying: {error}", kind.map_or("namespaces", |kind| kind.resource));
                        }
                        doubt_until = Instant::now() + DOUBT_TIME;
                    }
                },
                () = sleep_until(next_lending), if self.lends_logins && listed.len() == kinds.len() => {
                    lend::answer_requests(&self.kubernetes, self.service.clone(), &objects).await;
                    next_lending = Instant::now() + lend::POLL_INTERVAL;
                }
                () = sleep_until(next_report), if listed.len() == kinds.len() => {
                    if next_owner_check <= Instant::now() {
                        objects.mark_custom_owners_dirty();
                        next_owner_check = Instant::now() + custom_owners::LIFETIME / 2;
                    }
                    objects.read_owner_teams(&self.directory.custom_owners).await;
                    let reply = reporter.report(&mut objects, doubt_until <= Instant::now()).await;
                    next_report = Instant::now() + if reply.is_some() { HEARTBEAT } else { RETRY_INTERVAL };
                    for (channel, version) in reply.into_iter().flat_map(|reply| [(findings, reply.findings_version), (&self.rescans, reply.rescan)]) {
                        channel.send_if_modified(|known| std::mem::replace(known, version) != *known);
                    }
                }
            }
        }
    }
}
