//! A real API server with a real shim.

use anyhow::{Context as _, ensure};
use countersign_testbed::{Cluster, Controllers, Shim};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::Central;
use crate::load::block_on;
use crate::simulated::made_up;

pub const NAMESPACE: &str = "shop";

pub struct Site {
    pub shim: Shim,
    pub cluster: Cluster,
}

/// Pods as a Deployment's controller would make them.
#[derive(Clone)]
pub struct Template {
    pub namespace: String,
    pub pod: Value,
}

impl Template {
    /// The shim has no answer to reuse for such a Pod.
    pub fn with_new_label(&self) -> Self {
        let mut template = self.clone();
        if let Some(labels) = template.pod.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.insert("instance".to_owned(), made_up::uid().into());
        }
        template
    }
}

impl Site {
    pub fn start(central: &Central) -> anyhow::Result<Self> {
        let cluster = Cluster::start(Controllers::Off)?;
        cluster.allow_pods_in(NAMESPACE)?;
        // One benchmark calls the shim's port itself, with the paths that it reads at the start.
        let options = ["--rotate-webhook-secret-after=24h"];
        Ok(Self {
            shim: Shim::join(central.service()?, &cluster, "real", &[], NAMESPACE, &options)?,
            cluster,
        })
    }

    /// Makes a Deployment and its ReplicaSet.
    pub async fn deploy(&self, namespace: &str, name: &str, image: &str) -> anyhow::Result<Template> {
        let labels = json!({"app": name, "team": "storefront", "pod-template-hash": "7c5ddbdf54"});
        let spec = json!({"containers": [{
            "name": "app", "image": image, "ports": [{"containerPort": 8080}],
            "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "north"}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        }]});
        let mut owners = json!([]);
        for (kind, resource) in [("Deployment", "deployments"), ("ReplicaSet", "replicasets")] {
            let object = json!({
                "metadata": {"name": name, "labels": labels, "ownerReferences": owners},
                "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
            });
            let path = format!("/apis/apps/v1/namespaces/{namespace}/{resource}");
            let made = answer(self.cluster.request(Method::POST, &path).json(&object)).await?;
            let uid = made.pointer("/metadata/uid").context("an object has no uid")?;
            owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]);
        }
        let metadata =
            json!({"generateName": format!("{name}-"), "labels": labels, "ownerReferences": owners});
        Ok(Template { namespace: namespace.to_owned(), pod: json!({"metadata": metadata, "spec": spec}) })
    }

    /// Fails unless a webhook has annotated the Pod.
    pub fn create_pod(&self, template: &Template) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let request = self.pod_request(template, "");
        async move {
            answer(request).await?.pointer("/metadata/annotations").map(drop).context("no webhook was called")
        }
    }

    /// The Pod as it would be stored.
    pub fn dry_run(&self, template: &Template) -> anyhow::Result<Value> {
        block_on(answer(self.pod_request(template, "?dryRun=All")))
    }

    fn pod_request(&self, Template { namespace, pod }: &Template, query: &str) -> RequestBuilder {
        self.cluster.request(Method::POST, &format!("/api/v1/namespaces/{namespace}/pods{query}")).json(pod)
    }
}

pub async fn answer(request: RequestBuilder) -> anyhow::Result<Value> {
    let reply = request.send().await?;
    let (status, body) = (reply.status(), reply.bytes().await?);
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}
