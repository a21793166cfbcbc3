//! The ConfigMaps in which a shim that stops leaves the reports that it could not send.

use countersign_proto::v1::ReportRequest;
use countersign_workload::Digest;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt as _;
use kube::api::{DeleteParams, ListParams, PostParams};
use prost::Message as _;
use tokio::time::timeout;

use super::packing::{content_of, holder, pack, unpack};
use super::{REQUEST_TIME, SharedStore};
use crate::cluster::kubernetes::has_code;

/// Its value stands for the fleet and the cluster's name in it.
const LABEL: &str = "countersign.dev/unsent-events";

impl SharedStore {
    /// Leaving the same report again changes nothing.
    pub async fn leave_report(&self, report: &ReportRequest) -> anyhow::Result<()> {
        let packed = pack(report.encode_to_vec()).await?;
        let name = format!("countersign-events-{:.32}", Digest::sha256(&packed).hex());
        let config_map = holder(&name, LABEL, &self.short_fleet(), packed);
        match timeout(REQUEST_TIME, self.api().create(&PostParams::default(), &config_map)).await? {
            Err(error) if !has_code(&error, 409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Any one of them, with its name. One that is damaged stands for a lost event.
    pub async fn left_report(&self) -> anyhow::Result<Option<(String, ReportRequest)>> {
        let first = ListParams::default().labels(&format!("{LABEL}={}", self.short_fleet())).limit(1);
        let found = timeout(REQUEST_TIME, self.api::<ConfigMap>().list(&first)).await??;
        let Some(config_map) = found.into_iter().next() else { return Ok(None) };
        let name = config_map.name_any();
        let encoded = unpack(content_of(config_map)).await.ok();
        let report = encoded.and_then(|encoded| ReportRequest::decode(encoded.as_slice()).ok());
        Ok(Some((name, report.unwrap_or(ReportRequest { dropped: 1, ..ReportRequest::default() }))))
    }

    /// Returns false if another shim came first.
    pub async fn delete_report(&self, name: &str) -> anyhow::Result<bool> {
        match timeout(REQUEST_TIME, self.api::<ConfigMap>().delete(name, &DeleteParams::default())).await? {
            Ok(_) => Ok(true),
            Err(error) if has_code(&error, 404) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// A label's value is too short for all of it.
    fn short_fleet(&self) -> String {
        format!("{:.32}", self.fleet)
    }
}
