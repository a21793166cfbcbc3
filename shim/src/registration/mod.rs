//! Keeps the cluster's two webhook configurations as the cluster's state says they should be.

mod webhooks;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context as _;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource, ResourceExt as _};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use url::Url;

use webhooks::Webhook;
pub use webhooks::confine;

use crate::admission::WEBHOOK_TIME;
use crate::cluster_state::{ClusterState, CurrentState};
use crate::kubernetes::{MANAGED_BY, MANAGER, cause};
use crate::owner::{Claim, Owner};

const REVISION: &str = "countersign.dev/revision";
const NAME: &str = "countersign";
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
    pub endpoint: Endpoint,
    pub owner: Owner,
    pub ca: watch::Receiver<String>,
    /// Whether the state is the service's of now, and not one that is remembered.
    pub is_following: watch::Receiver<bool>,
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
            let state = states.borrow_and_update().clone();
            let mut wait = CHECK_INTERVAL;
            if let Some(state) = state {
                let result = tokio::time::timeout(REQUEST_TIME, self.register(&state)).await;
                match result.context("the API server did not answer").flatten() {
                    Ok(()) => {
                        registered.send_replace(Some(state.revision));
                        logged.clear();
                    }
                    Err(error) => {
                        let cause = error.downcast_ref().map_or_else(|| error.to_string(), cause);
                        if cause != logged {
                            tracing::warn!("cannot register the webhooks, and will keep trying: {cause}");
                        }
                        (logged, wait) = (cause, RETRY_INTERVAL);
                    }
                }
            }
            tokio::time::timeout(wait, states.changed()).await.ok();
        }
    }

    async fn register(&self, state: &ClusterState) -> anyhow::Result<()> {
        let claim = &self.owner.claim(&self.kubernetes).await?;
        let mutating = self
            .ensure::<MutatingWebhookConfiguration>(state.revision, claim, webhooks::mutating(state))
            .await;
        self.ensure::<ValidatingWebhookConfiguration>(state.revision, claim, webhooks::validating(state))
            .await
            .and(mutating)
    }

    async fn ensure<K>(&self, revision: i64, claim: &Claim, webhooks: Vec<Webhook>) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let api = Api::<K>::all(self.kubernetes.clone());
        let metadata = json!({"name": NAME, "labels": {MANAGED_BY: MANAGER}, "annotations": {REVISION: revision.to_string()}});
        let webhooks: Value = webhooks.into_iter().map(|webhook| self.complete(webhook)).collect();
        let mut wanted: K = serde_json::from_value(json!({"metadata": metadata, "webhooks": webhooks}))?;
        claim.put_on(wanted.meta_mut());
        match api.get_opt(NAME).await? {
            Some(live)
                if claim.is_on(live.meta())
                    && json!(live).get("webhooks") == json!(wanted).get("webhooks") =>
            {
                return Ok(());
            }
            // Another shim of this cluster knows of a later revision.
            Some(live)
                if !*self.is_following.borrow()
                    && live.annotations().get(REVISION).and_then(|text| text.parse().ok())
                        > Some(revision) =>
            {
                return Ok(());
            }
            Some(live) => {
                *wanted.meta_mut() = live.meta().clone();
                claim.put_on(wanted.meta_mut());
                wanted.annotations_mut().insert(REVISION.to_owned(), revision.to_string());
                api.replace(NAME, &PostParams::default(), &wanted).await?
            }
            None => api.create(&PostParams::default(), &wanted).await?,
        };
        tracing::info!("wrote {} {NAME}", K::kind(&()));
        Ok(())
    }

    /// With what the API server would default spelt out, so that an unchanged webhook compares equal.
    fn complete(&self, Webhook { name, path, fields }: Webhook) -> Value {
        let ca = ByteString(self.ca.borrow().clone().into_bytes());
        let client_config = match &self.endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": ca, "url": format!("{}/{path}", url.as_str().trim_end_matches('/'))})
            }
            Endpoint::Service { namespace, name } => json!({
                "caBundle": ca,
                "service": {"namespace": namespace, "name": name, "path": format!("/{path}"), "port": 443},
            }),
        };
        let common = json!({
            "name": name,
            "clientConfig": client_config,
            // Only the mutating kind has this field; the other drops it.
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": WEBHOOK_TIME.as_secs(),
            "admissionReviewVersions": ["v1"],
        });
        [common, fields]
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(field, value)| (field.clone(), value.clone()))
            .collect()
    }
}

/// For a shim with `--no-webhook`: removes what it may have registered in an earlier run.
pub async fn unregister(kubernetes: &kube::Client) {
    let how = DeleteParams::default();
    Api::<MutatingWebhookConfiguration>::all(kubernetes.clone()).delete(NAME, &how).await.ok();
    Api::<ValidatingWebhookConfiguration>::all(kubernetes.clone()).delete(NAME, &how).await.ok();
}
