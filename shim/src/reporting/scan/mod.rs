//! Lists the objects that CEL policies match, a page at a time, and has the service judge them.

mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use countersign_client::from_requirements;
use countersign_proto::v1::{self, JudgeObjectsRequest, ListedObject, ParamSource, Unlisted, WorkloadId};
use countersign_workload::Workload;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::discovery::{Discovery, verbs};
use kube::{Api, ResourceExt as _};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use listing::{Listing, names, needs_scan};

use crate::cluster::directory::Directory;
use crate::cluster::kubernetes::cause;
use crate::service::redact::{redact, without_pod_spec};
use crate::service::state::{ClusterState, CurrentState};
use crate::webhook::ObjectService;

const PAGE_SIZE: u32 = 50;
const PAGE_BYTES: usize = 2 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(70);

pub struct Scanner {
    pub kubernetes: kube::Client,
    pub service: ObjectService,
    pub directory: Arc<Directory>,
    pub interval: Duration,
}

/// One pass over the cluster.
struct Scan<'a> {
    scanner: &'a Scanner,
    state: &'a ClusterState,
    listing: Listing<'a>,
    /// What every page has.
    blank: JudgeObjectsRequest,
}

impl Scanner {
    /// `rescans` changes when someone asks for a scan.
    pub async fn keep_scanning(&self, mut states: CurrentState, mut rescans: watch::Receiver<String>) {
        let mut failures = 0;
        loop {
            let state = states.borrow_and_update().clone();
            let result = match &state {
                Some(state) => self.scan(state).await,
                None => Ok(()),
            };
            failures = if result.is_ok() { 0 } else { failures + 1 };
            if let Some(error) = result.err().filter(|_| failures == 2) {
                tracing::warn!("cannot scan objects, and will keep trying: {error:#}");
            }
            let wait =
                if failures == 0 { self.interval } else { self.interval.min(RETRY_INTERVAL * failures) };
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                Ok(()) = news(&mut states, state.filter(|_| failures == 0)) => {}
                Ok(()) = rescans.changed() => {}
            }
        }
    }

    async fn scan(&self, state: &ClusterState) -> anyhow::Result<()> {
        let blank = JudgeObjectsRequest {
            scan: format!("{:032x}", rand::random::<u128>()),
            revision: state.revision,
            basis: state.scan_basis.clone(),
            previews: state.previews.iter().map(|preview| preview.id.clone()).collect(),
            ..Default::default()
        };
        let mut scan = Scan { scanner: self, state, listing: Listing::of(state), blank };
        let served = if scan.listing.resources.is_empty() { Vec::new() } else { self.discover().await? };
        for source in &scan.listing.param_sources {
            let Some(resource) = served
                .iter()
                .find(|served| (&served.api_version, &served.kind) == (&source.api_version, &source.kind))
            else {
                continue;
            };
            match self.params(resource, source).await? {
                Ok(params) => scan.blank.params.extend(params),
                Err(error) => scan
                    .blank
                    .problems
                    .push(Unlisted { param_kind: source.kind.clone(), ..unlisted(resource, &error) }),
            }
        }

        // A rule for every version takes the preferred one.
        let mut wanted = BTreeMap::new();
        for rule in &scan.listing.resources {
            let mut seen = BTreeSet::new();
            let matching = served.iter().filter(|resource| names(rule, resource));
            let firsts = matching.filter(|resource| seen.insert((&resource.group, &resource.plural)));
            wanted.extend(firsts.map(|resource| ((&resource.api_version, &resource.plural), resource)));
        }
        for resource in wanted.into_values() {
            let problem = scan.list(resource).await?.err().map(|error| unlisted(resource, &error));
            scan.blank.problems.extend(problem);
        }
        self.send(JudgeObjectsRequest { last: true, ..scan.blank }).await
    }

    /// Every version of every resource that can be listed, the preferred version first.
    async fn discover(&self) -> anyhow::Result<Vec<ApiResource>> {
        let discovery =
            timeout(CALL_TIME, Discovery::new(self.kubernetes.clone()).run_aggregated()).await??;
        let resources = discovery.groups().flat_map(|group| {
            group
                .preferred_version()
                .into_iter()
                .chain(group.versions())
                .flat_map(|version| group.versioned_resources(version))
        });
        Ok(resources
            .filter(|(_, can)| can.supports_operation(verbs::LIST))
            .map(|(resource, _)| resource)
            .collect())
    }

    async fn params(
        &self,
        resource: &ApiResource,
        source: &ParamSource,
    ) -> anyhow::Result<kube::Result<Vec<Vec<u8>>>> {
        let fields = [("metadata.name", &source.name), ("metadata.namespace", &source.namespace)];
        let fields: Vec<String> = fields
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(field, value)| format!("{field}={value}"))
            .collect();
        let found = timeout(
            CALL_TIME,
            Api::<DynamicObject>::all_with(self.kubernetes.clone(), resource)
                .list(&ListParams::default().fields(&fields.join(","))),
        )
        .await?;
        let selector = from_requirements(source.selector.clone());
        Ok(found.map(|found| {
            found
                .into_iter()
                .filter(|param| selector.matches(param.labels()))
                .map(|param| whole(param, resource).to_string().into_bytes())
                .collect()
        }))
    }

    async fn send(&self, page: JudgeObjectsRequest) -> anyhow::Result<()> {
        let reply = timeout(CALL_TIME, self.service.clone().judge_objects(page)).await?;
        reply.map(drop).map_err(|status| anyhow::anyhow!(countersign_client::describe(&status)))
    }
}

impl Scan<'_> {
    /// The inner error is the API server's, after which the scan goes on with other resources.
    async fn list(&self, resource: &ApiResource) -> anyhow::Result<kube::Result<()>> {
        let (api, mut params) = (
            Api::<DynamicObject>::all_with(self.scanner.kubernetes.clone(), resource),
            ListParams::default().limit(PAGE_SIZE),
        );
        let named = v1::Resource {
            group: resource.group.clone(),
            version: resource.version.clone(),
            resource: resource.plural.clone(),
            ..Default::default()
        };
        let blank = || JudgeObjectsRequest { resource: Some(named.clone()), ..self.blank.clone() };
        loop {
            let listed = match timeout(CALL_TIME, api.list(&params)).await? {
                Ok(listed) => listed,
                Err(error) => return Ok(Err(error)),
            };
            let (mut page, mut bytes) = (blank(), 0);
            for object in listed.items {
                bytes += self.add(&mut page, resource, object).await.unwrap_or(0);
                if bytes > PAGE_BYTES {
                    self.scanner.send(std::mem::replace(&mut page, blank())).await?;
                    bytes = 0;
                }
            }
            if !page.objects.is_empty() {
                self.scanner.send(page).await?;
            }
            match listed.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(Ok(())),
            }
        }
    }

    /// Gives the object's size, or None if it is not to be judged.
    async fn add(
        &self,
        page: &mut JudgeObjectsRequest,
        resource: &ApiResource,
        object: DynamicObject,
    ) -> Option<usize> {
        let (directory, namespace, label) = (
            &self.scanner.directory,
            object.namespace().unwrap_or_default(),
            &self.state.settings.team_label,
        );
        let (name, uid, own_labels) =
            (object.name_any(), object.uid().unwrap_or_default(), object.labels().clone());
        let mut labels = None;
        if !namespace.is_empty() {
            labels = directory.labels(&namespace).await;
            self.listing.covers(&namespace, labels.as_ref()).then_some(())?;
        } else if resource.kind == "Namespace" {
            self.listing.covers(&name, Some(&own_labels)).then_some(())?;
        }
        let reads_spec = self.listing.reads_spec(resource, labels.as_ref(), &own_labels)?;
        if !namespace.is_empty() && !page.namespaces.contains_key(&namespace) {
            let found = directory.namespace(&namespace).await;
            page.namespaces.extend(found.map(|found| (namespace.clone(), found.to_string().into_bytes())));
        }
        let mut object = whole(object, resource);
        // Through the copy that kubectl keeps there, a policy could read `env` values without naming them.
        if let Some(annotations) = object.pointer_mut("/metadata/annotations") {
            countersign_workload::blank_env_values(annotations);
        }
        // What has ended or been replaced is never admitted again.
        if Workload::from_manifest(object.clone())
            .is_some_and(|workload| crate::reporting::inventory::is_over(&workload))
        {
            return None;
        }
        let owner = directory.top_owner(&namespace, &object, false).await;
        let team = directory.team(label, &object, &owner, labels.as_ref()).await;
        let object = if reads_spec { object } else { without_pod_spec(object) }.to_string().into_bytes();
        let size = object.len();
        page.objects.push(ListedObject {
            team,
            uid: if owner.kind == resource.kind { uid } else { String::new() },
            workload: Some(WorkloadId { namespace, kind: owner.kind, name: owner.name }),
            api_version: owner.api_version,
            object,
        });
        Some(size)
    }
}

/// Waits for a state that calls for another scan. With no `scanned` state, any does.
async fn news(
    states: &mut CurrentState,
    mut scanned: Option<Arc<ClusterState>>,
) -> Result<(), watch::error::RecvError> {
    loop {
        states.changed().await?;
        let state = states.borrow_and_update().clone();
        match (&state, &scanned) {
            (Some(state), Some(last)) if !needs_scan(state, last) => {}
            _ => return Ok(()),
        }
        scanned = state;
    }
}

fn unlisted(resource: &ApiResource, error: &kube::Error) -> Unlisted {
    let message = format!("cannot list {}: {}", resource.plural, cause(error));
    Unlisted {
        group: resource.group.clone(),
        resource: resource.plural.clone(),
        param_kind: String::new(),
        message,
    }
}

/// The items of a built-in kind's list come without their type.
fn whole(mut object: DynamicObject, resource: &ApiResource) -> Value {
    object.types =
        Some(kube::api::TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() });
    redact(serde_json::to_value(object).unwrap_or_default())
}
