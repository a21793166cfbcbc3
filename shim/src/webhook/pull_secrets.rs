//! Finds a Pod's logins for one image, for a registry that has refused the service.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_proto::v1::Login;
use countersign_workload::{Credential, ImageRef, Logins, Repository};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use serde_json::Value;

use super::Call;
use crate::cluster::kubernetes::is_name;

/// For this long the service's asking stands, so that it need not be refused again for each Pod.
const ASKED_FOR: Duration = Duration::from_secs(600);
const MAX_REPOSITORIES: u64 = 10_000;
const MAX_SECRETS: usize = 20;

pub struct PullSecrets {
    kubernetes: kube::Client,
    asked: moka::sync::Cache<Repository, ()>,
}

impl PullSecrets {
    pub fn new(kubernetes: kube::Client) -> Self {
        Self {
            kubernetes,
            asked: moka::sync::Cache::builder()
                .max_capacity(MAX_REPOSITORIES)
                .time_to_live(ASKED_FOR)
                .build(),
        }
    }

    pub(super) fn note_asked(&self, image: &str) {
        if let Ok(image) = image.parse::<ImageRef>() {
            self.asked.insert(image.repository().clone(), ());
        }
    }

    /// For those of the images that the service has asked about.
    pub(super) async fn logins(&self, call: &Call<'_>, images: &[String]) -> Vec<Login> {
        let parsed = images.iter().filter_map(|written| Some((written, written.parse::<ImageRef>().ok()?)));
        let wanted: Vec<_> =
            parsed.filter(|(_, image)| self.asked.contains_key(image.repository())).collect();
        if wanted.is_empty() {
            return Vec::new();
        }
        let secrets = tokio::time::timeout_at(call.deadline, self.read(call)).await.unwrap_or_default();
        let pairs = wanted.iter().flat_map(|image| secrets.iter().map(move |secret| (image, secret)));
        let logins = pairs.filter_map(|((written, image), secret)| {
            let (user, secret) = match secret.credential(image.repository())? {
                Credential::Password { user, password } => (user, password),
                Credential::RefreshToken(token) => (String::new(), token),
            };
            Some(Login { image: (*written).clone(), user, secret })
        });
        logins.collect()
    }

    async fn read(&self, call: &Call<'_>) -> Vec<Logins> {
        let (namespace, spec) =
            (&call.request.namespace, call.object.new.template().and_then(|template| template.get("spec")));
        let field = |name| spec.and_then(|spec| spec.get(name));
        let listed = field("imagePullSecrets").and_then(Value::as_array).into_iter().flatten();
        let mut names: BTreeSet<String> =
            listed.filter_map(|secret| Some(secret.get("name")?.as_str()?.to_owned())).collect();
        let account = field("serviceAccountName")
            .and_then(Value::as_str)
            .filter(|name| is_name(name))
            .unwrap_or("default");
        let account = logged(
            Api::<ServiceAccount>::namespaced(self.kubernetes.clone(), namespace).get_opt(account).await,
        );
        names.extend(
            account
                .and_then(|account| account.image_pull_secrets)
                .into_iter()
                .flatten()
                .map(|secret| secret.name),
        );
        let secrets = Api::<Secret>::namespaced(self.kubernetes.clone(), namespace);
        let found = join_all(
            names.iter().filter(|name| is_name(name)).take(MAX_SECRETS).map(|name| secrets.get_opt(name)),
        )
        .await;
        let data = found.into_iter().filter_map(|secret| logged(secret)?.data);
        data.filter_map(|data| Logins::from_secret(|key| data.get(key).map(|value| value.0.as_slice())).ok())
            .collect()
    }
}

fn logged<T>(result: kube::Result<Option<T>>) -> Option<T> {
    // Other errors may quote what was read.
    let cause = |error| {
        if let kube::Error::Api(status) = error {
            status.message
        } else {
            "the API server did not answer".to_owned()
        }
    };
    result.map_err(|error| tracing::warn!("cannot read a pull secret: {}", cause(error))).ok()?
}
