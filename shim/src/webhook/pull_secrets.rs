//! Finds a Pod's logins for one image, for a registry that has refused the service.

use std::time::Duration;

use countersign_proto::v1::Login;
use countersign_workload::{ImageRef, Repository};

use super::Call;
use crate::cluster::pull_secrets::PullAccess;

/// For this long the service's asking stands, so that it need not be refused again for each Pod.
const ASKED_FOR: Duration = Duration::from_secs(600);
const MAX_REPOSITORIES: u64 = 10_000;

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
        let is_asked = |written: &&str| {
            written.parse::<ImageRef>().is_ok_and(|image| self.asked.contains_key(image.repository()))
        };
        let wanted: Vec<&str> = images.iter().map(String::as_str).filter(is_asked).collect();
        if wanted.is_empty() {
            return Vec::new();
        }
        let access = PullAccess::of(&call.object.new);
        let logins = access.logins(&self.kubernetes, &call.request.namespace, &wanted);
        tokio::time::timeout_at(call.deadline, logins).await.unwrap_or_default()
    }
}
