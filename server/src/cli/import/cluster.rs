//! Reads policy-controller's objects from a cluster. It only ever gets and lists.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Selector;
use kube::{Api, Client, ResourceExt as _};
use serde_json::{Value, json};

use super::references::{self, Reference};

const WEBHOOKS: &str = "policy.sigstore.dev";
const OPT_IN_LABEL: &str = "policy.sigstore.dev/include";
const CONFIG: &str = "config-policy-controller";
const BACKGROUND: &str = "countersign.dev/background";
const READ_TIME: Duration = Duration::from_secs(30);

/// What policy-controller has in one cluster. Its documents have no metadata but what bears on a verdict.
pub(super) struct Installation {
    pub policies: Vec<Value>,
    pub referred: BTreeMap<Reference, Value>,
    pub namespace_selector: LabelSelector,
    /// The names of those that it selects.
    pub namespaces: Vec<String>,
    pub no_match: String,
    /// Its `enable-oci11`.
    pub reads_referrers: bool,
}

impl Installation {
    pub async fn read(kubeconfig: &Path, context: Option<&String>, home: &str) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: context.cloned(), ..KubeConfigOptions::default() };
        let mut config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &options).await?;
        config.read_timeout = Some(READ_TIME);
        let client = &Client::try_from(config)?;

        let resource = resource_of("ClusterImagePolicy");
        let listed = Api::all_with(client.clone(), &resource).list(&ListParams::default()).await;
        let listed = listed.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 404 => {
                anyhow!("it has no ClusterImagePolicy CRD, so policy-controller is not installed there")
            }
            other => in_its_words(other),
        })?;
        let mut policies: Vec<Value> = listed.into_iter().map(|policy| document(policy, &resource)).collect();
        let mut referred = BTreeMap::new();
        for policy in &mut policies {
            let name = references::name_of(policy);
            for (reference, _) in references::of(policy) {
                let found = fetch(client, &reference, home).await;
                let found = found.with_context(|| {
                    format!("the policy {name} needs {}/{}", reference.kind, reference.name)
                })?;
                referred.insert(reference, found);
            }
        }
        let namespace_selector = namespace_selector(client).await?;
        let selected = ListParams::default().labels_from(&Selector::try_from(namespace_selector.clone())?);
        let namespaces =
            Api::<Namespace>::all(client.clone()).list_metadata(&selected).await.map_err(in_its_words)?;
        let config =
            Api::<ConfigMap>::namespaced(client.clone(), home).get_opt(CONFIG).await.map_err(in_its_words)?;
        let config = config.and_then(|config| config.data).unwrap_or_default();
        let setting = |name: &str| config.get(name).map(|word| word.trim().to_lowercase());
        Ok(Self {
            policies,
            referred,
            namespace_selector,
            namespaces: namespaces.iter().map(kube::ResourceExt::name_any).collect(),
            no_match: setting("no-match-policy").unwrap_or_else(|| "deny".to_owned()),
            reads_referrers: setting("enable-oci11")
                .is_some_and(|word| matches!(word.as_str(), "true" | "t" | "1")),
        })
    }
}

/// As its webhook has it, since installations change it; else its usual one.
async fn namespace_selector(client: &Client) -> anyhow::Result<LabelSelector> {
    let live = Api::<ValidatingWebhookConfiguration>::all(client.clone())
        .get_opt(WEBHOOKS)
        .await
        .map_err(in_its_words)?;
    let usual = || LabelSelector {
        match_labels: Some([(OPT_IN_LABEL.to_owned(), "true".to_owned())].into()),
        match_expressions: None,
    };
    Ok(live.and_then(|live| live.webhooks?.into_iter().next()?.namespace_selector).unwrap_or_else(usual))
}

async fn fetch(client: &Client, reference: &Reference, home: &str) -> anyhow::Result<Value> {
    let resource = resource_of(reference.kind);
    let api: Api<DynamicObject> = match reference.kind == "TrustRoot" || reference.is_in_each_namespace {
        true => Api::all_with(client.clone(), &resource),
        false => {
            Api::namespaced_with(client.clone(), reference.namespace.as_deref().unwrap_or(home), &resource)
        }
    };
    let named = ListParams::default().fields(&format!("metadata.name={}", reference.name));
    let found = match reference.is_in_each_namespace {
        true => api.list(&named).await.map(|list| list.items),
        false => api.get_opt(&reference.name).await.map(Vec::from_iter),
    };
    let mut found: Vec<Value> =
        found.map_err(in_its_words)?.into_iter().map(|object| document(object, &resource)).collect();
    found.dedup();
    if found.len() > 1 {
        bail!(
            "namespaces have different ones of that name, and the fleet can have only one; make them the same"
        );
    }
    found.pop().context("the cluster does not have it; if policy-controller runs elsewhere, give --namespace")
}

/// v1alpha1 is what is stored, so reading it needs no conversion webhook.
fn resource_of(kind: &str) -> ApiResource {
    let (group, version) =
        if matches!(kind, "Secret" | "ConfigMap") { ("", "v1") } else { ("policy.sigstore.dev", "v1alpha1") };
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

fn document(object: DynamicObject, resource: &ApiResource) -> Value {
    let namespace = object.namespace().map(|_| ("namespace", json!(references::NAMESPACE)));
    let ours = object.annotations().get(BACKGROUND).map(|value| ("annotations", json!({BACKGROUND: value})));
    let metadata: Value =
        [("name", json!(object.name_any()))].into_iter().chain(namespace).chain(ours).collect();
    let content = ["type", "data", "binaryData", "spec"]
        .into_iter()
        .filter_map(|field| Some((field, object.data.get(field)?.clone())));
    [("apiVersion", json!(resource.api_version)), ("kind", json!(resource.kind)), ("metadata", metadata)]
        .into_iter()
        .chain(content)
        .collect()
}

fn in_its_words(error: kube::Error) -> anyhow::Error {
    if let kube::Error::Api(status) = error { anyhow!(status.message) } else { error.into() }
}
