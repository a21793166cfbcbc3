//! Keeps the cluster's two webhook configurations as the cluster's state says they should be.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context as _;
use countersign_proto::v1::settings::Workloads;
use countersign_workload::{RESULTS_ANNOTATION, Reads, WorkloadKind};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::PostParams;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use url::Url;

use crate::admission::WEBHOOK_TIME;
use crate::cluster_state::{ClusterState, CurrentState};

const NAME: &str = "countersign";
const WEBHOOK: &str = "images.countersign.dev";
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
    pub ca: String,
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
                        let cause = match error.downcast_ref() {
                            Some(kube::Error::Api(status)) => status.message.clone(),
                            _ => countersign_support::process::causes(error.as_ref()),
                        };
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
        let workloads = state.settings.workloads();
        let mutating = self.webhook(state, "mutate", workloads == Workloads::Pin);
        let validating = self.webhook(state, "validate", workloads != Workloads::Skip);
        let mutating = self.ensure::<MutatingWebhookConfiguration>(mutating).await;
        self.ensure::<ValidatingWebhookConfiguration>(validating).await.and(mutating)
    }

    async fn ensure<K>(&self, webhook: Value) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        let api = Api::<K>::all(self.kubernetes.clone());
        let metadata = json!({"name": NAME, "labels": {"app.kubernetes.io/managed-by": "countersign-shim"}});
        let mut wanted: K = serde_json::from_value(json!({"metadata": metadata, "webhooks": [webhook]}))?;
        match api.get_opt(NAME).await? {
            Some(live) if json!(live).get("webhooks") == json!(wanted).get("webhooks") => return Ok(()),
            Some(live) => {
                *wanted.meta_mut() = live.meta().clone();
                api.replace(NAME, &PostParams::default(), &wanted).await?
            }
            None => api.create(&PostParams::default(), &wanted).await?,
        };
        tracing::info!("wrote {} {NAME}", K::kind(&()));
        Ok(())
    }

    /// Spells out what the API server would default, so that an unchanged webhook compares equal.
    fn webhook(&self, state: &ClusterState, path: &str, with_workloads: bool) -> Value {
        let ca = ByteString(self.ca.clone().into_bytes());
        let client_config = match &self.endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": ca, "url": format!("{}/{path}", url.as_str().trim_end_matches('/'))})
            }
            Endpoint::Service { namespace, name } => json!({
                "caBundle": ca,
                "service": {"namespace": namespace, "name": name, "path": format!("/{path}"), "port": 443},
            }),
        };
        let mut rules = vec![rule("", "pods"), rule("", "pods/ephemeralcontainers")];
        if with_workloads {
            rules.extend(WorkloadKind::TEMPLATED.map(|kind| rule(kind.group, kind.resource)));
        }
        json!({
            "name": WEBHOOK,
            "clientConfig": client_config,
            "rules": rules,
            "failurePolicy": if state.can_deny() { "Fail" } else { "Ignore" },
            "namespaceSelector": namespace_selector(state),
            "objectSelector": {},
            "matchConditions": match_conditions(state),
            "matchPolicy": "Equivalent",
            // Only the mutating kind has this field; the other drops it.
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": WEBHOOK_TIME.as_secs(),
            "admissionReviewVersions": ["v1"],
        })
    }
}

fn rule(group: &str, resource: &str) -> Value {
    json!({
        "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource],
        "operations": ["CREATE", "UPDATE"], "scope": "Namespaced",
    })
}

/// Exclusions are in the configuration itself, so those namespaces work with the shim down.
fn namespace_selector(state: &ClusterState) -> Value {
    let names: Vec<&String> = state.scope.excluded.iter().filter(|name| !name.contains('*')).collect();
    let mut expressions =
        vec![json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": names})];
    expressions.extend(state.settings.namespace_selector.iter().map(|requirement| {
        let values = Some(&requirement.values).filter(|values| !values.is_empty());
        json!({"key": requirement.key, "operator": requirement.operator, "values": values})
    }));
    json!({"matchExpressions": expressions})
}

fn match_conditions(state: &ClusterState) -> Vec<Value> {
    let mut conditions =
        vec![json!({"name": "may-change-the-verdict", "expression": may_change_the_verdict(state.reads)})];
    let patterns = state.scope.excluded.iter().filter(|name| name.contains('*'));
    let patterns: Vec<String> = patterns.map(|pattern| pattern.replace('*', ".*")).collect();
    if !patterns.is_empty() {
        let expression =
            format!("!request.namespace.matches({})", json!(format!("^({})$", patterns.join("|"))));
        conditions.push(json!({"name": "not-excluded", "expression": expression}));
    }
    conditions
}

/// Other updates never reach the shim, so scaling, labels and finalizers work even with it down.
fn may_change_the_verdict(reads: Reads) -> String {
    let read = |object: &str| {
        let (spec, annotations) = (format!("{object}.spec"), format!("{object}.metadata.annotations"));
        format!(
            "[dyn(has({spec}.template) ? {spec}.template : has({spec}.jobTemplate) ? {spec}.jobTemplate : {spec}), \
             dyn(has({annotations}) && '{RESULTS_ANNOTATION}' in {annotations} ? [{annotations}['{RESULTS_ANNOTATION}']] : [])]"
        )
    };
    let mut expression =
        format!("request.operation != 'UPDATE' || {} != {}", read("object"), read("oldObject"));
    let parts =
        [("metadata.labels", reads.labels || reads.metadata), ("metadata.annotations", reads.metadata)];
    for (part, _) in parts.into_iter().filter(|(_, is_read)| *is_read) {
        expression += &format!(" || object.?{part} != oldObject.?{part}");
    }
    if reads.spec {
        expression += " || object.spec.exists(k, k != 'replicas' && oldObject.spec[?k] != object.spec[?k]) || oldObject.spec.exists(k, !(k in object.spec))";
    }
    expression
}
