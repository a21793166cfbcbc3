//! Reads the logins that a node would try for a Pod's images.

use std::collections::BTreeSet;

use countersign_proto::v1::Login;
use countersign_workload::{Credential, ImageRef, Logins, Workload};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use serde_json::Value;

use super::kubernetes::is_name;

const MAX_SECRETS: usize = 20;

/// Where a Pod's logins are kept.
#[derive(Clone, PartialEq)]
pub struct PullAccess {
    service_account: String,
    secrets: BTreeSet<String>,
}

impl PullAccess {
    pub fn of(workload: &Workload) -> Self {
        let field = |name| workload.template()?.get("spec")?.get(name);
        let account = field("serviceAccountName").and_then(Value::as_str).filter(|name| is_name(name));
        let listed = field("imagePullSecrets").and_then(Value::as_array).into_iter().flatten();
        Self {
            service_account: account.unwrap_or("default").to_owned(),
            secrets: listed.filter_map(|secret| Some(secret.get("name")?.as_str()?.to_owned())).collect(),
        }
    }

    /// Returns the logins that are for these images, and no others.
    pub async fn logins(&self, kubernetes: &kube::Client, namespace: &str, images: &[&str]) -> Vec<Login> {
        let secrets = self.read(kubernetes, namespace).await;
        let mut logins = Vec::new();
        for &written in images {
            let Ok(image) = written.parse::<ImageRef>() else { continue };
            for credential in secrets.iter().filter_map(|secret| secret.credential(image.repository())) {
                let (user, secret) = match credential {
                    Credential::Password { user, password } => (user, password),
                    Credential::RefreshToken(token) => (String::new(), token),
                };
                logins.push(Login { image: written.to_owned(), user, secret });
            }
        }
        logins
    }

    async fn read(&self, kubernetes: &kube::Client, namespace: &str) -> Vec<Logins> {
        let accounts = Api::<ServiceAccount>::namespaced(kubernetes.clone(), namespace);
        let account = logged(accounts.get_opt(&self.service_account).await);
        let of_account = account.and_then(|account| account.image_pull_secrets).unwrap_or_default();
        let mut names = self.secrets.clone();
        names.extend(of_account.into_iter().map(|secret| secret.name));

        let secrets = Api::<Secret>::namespaced(kubernetes.clone(), namespace);
        let names = names.iter().filter(|name| is_name(name)).take(MAX_SECRETS);
        let found = join_all(names.map(|name| secrets.get_opt(name))).await;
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
