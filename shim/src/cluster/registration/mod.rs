//! Keeps the cluster's two webhook configurations as the cluster's state says they should be.

mod configuration;
mod path_secret;
mod webhooks;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, ValidatingWebhook};
use kube::ResourceExt as _;
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use url::Url;

pub use configuration::Configuration;
pub use path_secret::Ending;
use webhooks::Webhook;
pub use webhooks::confine;

use crate::cluster::kubernetes::{cause, metadata};
use crate::cluster::native::handover::Handover;
use crate::cluster::owner::{Claim, Owner};
use crate::service::state::{ClusterState, CurrentState};
use crate::webhook::WEBHOOK_TIME;

const REVISION: &str = "countersign.dev/revision";
/// Lists the CEL policies that have a webhook, so that all shims agree on when a native one loses its own.
const SERVED_POLICIES: &str = "countersign.dev/cel-policies";
/// Without this, AKS adds to each webhook's `namespaceSelector`, and we would undo each other's changes.
const NO_AKS_ENFORCER: &str = "admissions.enforcer/disabled";
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const REQUEST_TIME: Duration = Duration::from_secs(20);

/// Where the API server finds the shim.
pub enum Endpoint {
    Url(Url),
    Service { namespace: String, name: String },
}

pub struct Registrar {
    pub kubernetes: kube::Client,
    pub mutating: Arc<Configuration>,
    pub validating: Arc<Configuration>,
    pub handover: Arc<Handover>,
    pub endpoint: Endpoint,
    pub owner: Owner,
    pub own_namespace: String,
    pub ca: watch::Receiver<String>,
    /// Whether the state is the service's of now, and not one that is remembered.
    pub is_following: watch::Receiver<bool>,
}

/// What a configuration should hold.
struct Content {
    revision: i64,
    webhooks: Value,
    cel_policies: BTreeSet<String>,
}

impl Endpoint {
    /// The name that the serving certificate must have.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host_str().unwrap_or_default().to_owned(),
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        }
    }
}

impl Registrar {
    /// Registers on every change, and repairs what someone has edited or deleted.
    pub async fn keep_registered(&self, mut states: CurrentState, registered: watch::Sender<Option<i64>>) {
        let mut logged = String::new();
        loop {
            let Some(state) = states.borrow_and_update().clone() else {
                states.changed().await.ok();
                continue;
            };
            let result = tokio::time::timeout(REQUEST_TIME, self.register(&state)).await;
            if let Err(error) = result.context("the API server did not answer").flatten() {
                let cause = error.downcast_ref().map_or_else(|| error.to_string(), cause);
                if cause != logged {
                    tracing::warn!("cannot register the webhooks, and will keep trying: {cause}");
                }
                logged = cause;
                tokio::time::timeout(RETRY_INTERVAL, states.changed()).await.ok();
                continue;
            }
            registered.send_replace(Some(state.revision));
            logged.clear();
            tokio::select! {
                _ = tokio::time::timeout(CHECK_INTERVAL, states.changed()) => {}
                () = self.mutating.secret_is_due() => {}
                () = self.validating.secret_is_due() => {}
                () = self.handover.changed() => {}
            }
        }
    }

    async fn register(&self, state: &ClusterState) -> anyhow::Result<()> {
        let claim = self.owner.claim(&self.kubernetes).await?;
        let mutating = self.register_mutating(state, &claim).await;
        self.register_validating(state, &claim).await.and(mutating)
    }

    async fn register_mutating(&self, state: &ClusterState, claim: &Claim) -> anyhow::Result<()> {
        let live = self.mutating.read().await?;
        let webhooks = self.complete::<MutatingWebhook>(webhooks::mutating(state), &self.mutating)?;
        let content = Content { revision: state.revision, webhooks, cel_policies: BTreeSet::new() };
        self.ensure(&self.mutating, live, content, claim).await
    }

    async fn register_validating(&self, state: &ClusterState, claim: &Claim) -> anyhow::Result<()> {
        let live = self.validating.read().await?;
        let served_so_far = live.as_ref().map_or_else(|| self.handover.served(), served_policies);
        let cel_policies = self.handover.to_serve(state, &served_so_far);
        let mut webhooks = webhooks::validating(state, &state.intercepts_with(&cel_policies));
        // While the paths are plain a shim of version 0.1 may get the call, and it does not know this one.
        if self.validating.wanted_ending() != Ending::Plain {
            webhooks.push(webhooks::for_call_check(&self.own_namespace));
        }
        let webhooks = self.complete::<ValidatingWebhook>(webhooks, &self.validating)?;
        let content = Content { revision: state.revision, webhooks, cel_policies: cel_policies.clone() };
        self.ensure(&self.validating, live, content, claim).await?;
        self.handover.note_served(cel_policies);
        Ok(())
    }

    async fn ensure(
        &self,
        configuration: &Configuration,
        live: Option<DynamicObject>,
        content: Content,
        claim: &Claim,
    ) -> anyhow::Result<()> {
        let mut is_routine = false;
        let mut wanted = DynamicObject::new(configuration::NAME, &configuration.resource);
        wanted.metadata = metadata(configuration::NAME);
        if let Some(live) = live {
            let is_as_wanted = claim.is_on(&live.metadata)
                && live.annotations().contains_key(NO_AKS_ENFORCER)
                && live.data.get("webhooks") == Some(&content.webhooks)
                && served_policies(&live) == content.cel_policies;
            let live_revision = live.annotations().get(REVISION).and_then(|text| text.parse().ok());
            // Another shim of this cluster knows of a later revision.
            let is_newer = !*self.is_following.borrow() && live_revision > Some(content.revision);
            if is_as_wanted {
                return Ok(());
            }
            if is_newer {
                return Ok(configuration.renew_secret(live).await?);
            }
            is_routine = live_revision == Some(content.revision);
            wanted.metadata = live.metadata;
        }
        claim.put_on(&mut wanted.metadata);
        let annotations = wanted.annotations_mut();
        annotations.insert(NO_AKS_ENFORCER.to_owned(), "true".to_owned());
        annotations.insert(REVISION.to_owned(), content.revision.to_string());
        annotations.insert(SERVED_POLICIES.to_owned(), Vec::from_iter(content.cel_policies).join(","));
        annotations.retain(|key, value| key != SERVED_POLICIES || !value.is_empty());
        configuration.write(&wanted.data(json!({"webhooks": content.webhooks}))).await?;
        if !is_routine {
            tracing::info!("wrote {} {}", configuration.resource.kind, configuration::NAME);
        }
        Ok(())
    }

    /// Spells out what the API server would default, so that unchanged webhooks compare equal.
    /// `W` is the Kubernetes type, which drops the fields that its kind does not have.
    fn complete<W: Serialize + DeserializeOwned>(
        &self,
        mut webhooks: Vec<Webhook>,
        configuration: &Configuration,
    ) -> serde_json::Result<Value> {
        let ending = configuration.wanted_ending();
        if let Some(first) = webhooks.first_mut().filter(|_| ending == Ending::Plain) {
            first.add_condition(path_secret::PROBE, "true");
        }
        let mut completed = Vec::new();
        for Webhook { name, path, fields } in webhooks {
            let common = json!({
                "name": name,
                "clientConfig": self.client_config(&ending.append_to(&path)),
                "reinvocationPolicy": "IfNeeded",
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": WEBHOOK_TIME.as_secs(),
                "admissionReviewVersions": ["v1"],
            });
            let parts = [common, fields];
            let fields = parts.iter().filter_map(Value::as_object).flatten();
            let webhook = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
            completed.push(serde_json::from_value::<W>(webhook)?);
        }
        serde_json::to_value(completed)
    }

    fn client_config(&self, path: &str) -> Value {
        let ca = ByteString(self.ca.borrow().clone().into_bytes());
        match &self.endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": ca, "url": format!("{}/{path}", url.as_str().trim_end_matches('/'))})
            }
            Endpoint::Service { namespace, name } => json!({
                "caBundle": ca,
                "service": {"namespace": namespace, "name": name, "path": format!("/{path}"), "port": 443},
            }),
        }
    }
}

fn served_policies(live: &DynamicObject) -> BTreeSet<String> {
    let listed = live.annotations().get(SERVED_POLICIES).into_iter().flat_map(|list| list.split(','));
    listed.map(str::to_owned).collect()
}

/// For a shim with `--no-webhook`: removes what it may have registered in an earlier run.
pub async fn unregister(kubernetes: &kube::Client) {
    Configuration::mutating(kubernetes, Duration::ZERO).delete().await;
    Configuration::validating(kubernetes, Duration::ZERO).delete().await;
}
