//! One of the cluster's two webhook configurations, and the calls that it accounts for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::path_secret::{Ending, PathSecret};

pub(super) const NAME: &str = "countersign";
/// However many strangers call, the configuration is read no more often than this.
const REREAD_INTERVAL: Duration = Duration::from_millis(100);
const REREAD_TIME: Duration = Duration::from_secs(5);
const LOOKUP_TIME: Duration = Duration::from_secs(1);

pub struct Configuration {
    pub(super) resource: ApiResource,
    api: Api<DynamicObject>,
    secret: Mutex<PathSecret>,
    /// When the last read on a caller's account began.
    reread: tokio::sync::Mutex<Instant>,
    exposed: Notify,
}

impl Configuration {
    pub fn mutating(kubernetes: &kube::Client, secret_lifetime: Duration) -> Self {
        Self::new(kubernetes, "MutatingWebhookConfiguration", secret_lifetime)
    }

    pub fn validating(kubernetes: &kube::Client, secret_lifetime: Duration) -> Self {
        Self::new(kubernetes, "ValidatingWebhookConfiguration", secret_lifetime)
    }

    fn new(kubernetes: &kube::Client, kind: &str, secret_lifetime: Duration) -> Self {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
        Self {
            api: Api::all_with(kubernetes.clone(), &resource),
            resource,
            secret: Mutex::new(PathSecret::new(secret_lifetime)),
            reread: tokio::sync::Mutex::new(Instant::now()),
            exposed: Notify::new(),
        }
    }

    /// Whether a call to a path with this ending comes from the API server.
    pub async fn accounts_for(self: &Arc<Self>, ending: &Ending) -> bool {
        if self.secret().accepts(ending) {
            return true;
        }
        // Another shim may just have written a new secret. A caller who leaves must not cancel the
        // read that others wait for.
        timeout(REREAD_TIME, tokio::spawn(Arc::clone(self).reread())).await.ok();
        self.secret().accepts(ending)
    }

    /// The API server quotes the path to the requester when a call fails, so its secret must go.
    pub fn expose(&self, ending: &Ending) {
        self.secret().expose(ending);
        self.exposed.notify_one();
    }

    /// Whether the webhook for CEL policies with this id has `failurePolicy: Fail` now. None if that
    /// cannot be read.
    pub async fn fails_closed(&self, id: &str) -> Option<bool> {
        let live = timeout(LOOKUP_TIME, self.read()).await.ok()?.ok()??;
        let name = format!("{id}.policies.countersign.dev");
        let webhooks = live.data.get("webhooks")?.as_array()?;
        let webhook = webhooks.iter().find(|webhook| webhook.get("name").is_some_and(|own| *own == name))?;
        Some(webhook.get("failurePolicy")? == "Fail")
    }

    /// Returns when the paths may have to change.
    pub(super) async fn secret_is_due(&self) {
        loop {
            let Some(due) = self.secret().next_change() else { return std::future::pending().await };
            tokio::select! {
                () = sleep_until(due) => return,
                () = self.exposed.notified() => {}
            }
        }
    }

    pub(super) fn wanted_ending(&self) -> Ending {
        self.secret().wanted()
    }

    pub(super) async fn read(&self) -> kube::Result<Option<DynamicObject>> {
        let live = self.api.get_opt(NAME).await?;
        if let Some(live) = &live {
            self.secret().observe(&json!(live));
        }
        Ok(live)
    }

    /// Replaces the version that `wanted` names, or else creates the configuration.
    pub(super) async fn write(&self, wanted: &DynamicObject) -> kube::Result<()> {
        let written = match wanted.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &PostParams::default(), wanted).await?,
            None => self.api.create(&PostParams::default(), wanted).await?,
        };
        self.secret().observe(&json!(written));
        Ok(())
    }

    /// Gives a configuration a new secret if one is due, and changes nothing else in it.
    pub(super) async fn renew_secret(&self, mut live: DynamicObject) -> kube::Result<()> {
        let (Some(Ending::Secret(old)), Ending::Secret(new)) = (Ending::of(&live.data), self.wanted_ending())
        else {
            return Ok(());
        };
        if old == new {
            return Ok(());
        }
        let renewed = live.data.to_string().replace(&old, &new);
        live.data = serde_json::from_str(&renewed).map_err(kube::Error::SerdeError)?;
        self.write(&live).await
    }

    pub(super) async fn delete(&self) {
        self.api.delete(NAME, &DeleteParams::default()).await.ok();
    }

    /// Callers that wait together share one read.
    async fn reread(self: Arc<Self>) {
        let asked = Instant::now();
        let mut last = self.reread.lock().await;
        if *last > asked {
            return;
        }
        sleep_until(*last + REREAD_INTERVAL).await;
        *last = Instant::now();
        timeout(REREAD_TIME, self.read()).await.ok();
    }

    fn secret(&self) -> MutexGuard<'_, PathSecret> {
        self.secret.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
