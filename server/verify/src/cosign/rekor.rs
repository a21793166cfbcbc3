//! Looks up the log entry of a signature that carries none, as those of Tekton Chains do not.
//! What the log answers is then checked like an entry that was attached.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{Fault, Fingerprint};
use reqwest::redirect;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::limits;
use crate::registry::Reply;

const REQUEST_TIME: Duration = Duration::from_secs(10);
const KEPT_BYTES: u64 = 8 << 20;
/// An entry never changes, but what the log answered may prove not to be one.
const KEPT_FOR: Duration = Duration::from_secs(6 * 3600);

pub(crate) struct Rekor {
    http: reqwest::Client,
    found: moka::sync::Cache<Fingerprint, Arc<str>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    body: String,
    integrated_time: i64,
    #[serde(rename = "logID")]
    log_id: String,
    log_index: u64,
    verification: Verification,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verification {
    signed_entry_timestamp: String,
}

impl Rekor {
    pub fn new() -> reqwest::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(limits::CONNECT_TIME)
            .timeout(REQUEST_TIME)
            .build()?;
        let weigh = |_: &Fingerprint, entry: &Arc<str>| entry.len().try_into().unwrap_or(u32::MAX);
        let found =
            moka::sync::Cache::builder().max_capacity(KEPT_BYTES).weigher(weigh).time_to_live(KEPT_FOR);
        Ok(Self { http, found: found.build() })
    }

    /// Returns the entry as cosign would have attached it. It may have any of the `ids`.
    /// Fails if no log has it, and one that might did not answer.
    pub async fn find(&self, logs: &[Url], ids: &[String]) -> Result<Option<Arc<str>>, Fault> {
        let mut outcome = Ok(None);
        for log in logs {
            let key = Fingerprint::of(&(log.as_str(), ids));
            if let Some(entry) = self.found.get(&key) {
                return Ok(Some(entry));
            }
            match self.ask(log, ids).await {
                Ok(Some(entry)) => {
                    self.found.insert(key, Arc::clone(&entry));
                    return Ok(Some(entry));
                }
                Ok(None) => {}
                Err(fault) => {
                    let detail = format!("Its log entry could not be looked up. {}", fault.detail);
                    outcome = Err(Fault::new(Reason::TrustUnavailable, detail));
                }
            }
        }
        outcome
    }

    async fn ask(&self, log: &Url, ids: &[String]) -> Result<Option<Arc<str>>, Fault> {
        let url = format!("{}/api/v1/log/entries/retrieve", log.as_str().trim_end_matches('/'));
        let reply = Reply::to(self.http.post(url).json(&json!({"entryUUIDs": ids})), log).await?;
        let Some(reply) = reply.found()? else { return Ok(None) };
        let body = reply.body(limits::MANIFEST_BYTES).await?;
        let by_uuid: Vec<BTreeMap<String, Entry>> = serde_json::from_slice(&body)
            .map_err(|_| Fault::new(Reason::TrustUnavailable, "The log's answer cannot be read"))?;
        let earliest =
            by_uuid.into_iter().flat_map(BTreeMap::into_values).min_by_key(|entry| entry.integrated_time);
        Ok(earliest.map(|entry| entry.as_annotation().to_string().into()))
    }
}

impl Entry {
    fn as_annotation(&self) -> Value {
        let payload = json!({
            "body": self.body, "integratedTime": self.integrated_time, "logID": self.log_id, "logIndex": self.log_index,
        });
        json!({"SignedEntryTimestamp": self.verification.signed_entry_timestamp, "Payload": payload})
    }
}
