//! Fits clusters' documents in with the fleet's. What is the same is shared, and what differs under one name is renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context as _;
use countersign_policy::{CLUSTER_NAME_LABEL, ClusterSettings, Document, Rollout};
use countersign_proto::v1::change::Action;
use countersign_proto::v1::{ApplyRequest, File, ListDocumentsRequest};
use serde_json::{Value, json};

use super::cluster::Installation;
use super::references::{self, name_of};
use crate::cli::Remote;

/// Above settings that were written for many clusters.
const PRIORITY: i64 = 100;
/// A dry run spends what time it has on judging workloads, which is of no use here.
const COMPARE_TIME: Duration = Duration::from_secs(5);

/// A kind and a name.
type Key = (String, String);

pub(super) struct Merger<'a> {
    remote: Option<&'a Remote>,
    /// As `get` shows them.
    applied: BTreeMap<Key, Value>,
    printed: BTreeMap<Key, Value>,
    notes: Vec<String>,
}

impl<'a> Merger<'a> {
    pub async fn open(remote: Option<&'a Remote>) -> anyhow::Result<Self> {
        let mut applied = BTreeMap::new();
        if let Some(remote) = remote {
            let mut client = crate::cli::documents::client(remote);
            for listed in remote.call(client.list_documents(ListDocumentsRequest::default())).await?.documents
            {
                let document = serde_json::from_str(&listed.json)?;
                applied.insert(key(&document), document);
            }
        }
        Ok(Self { remote, applied, printed: BTreeMap::new(), notes: Vec::new() })
    }

    pub async fn add(&mut self, cluster: &str, installation: Installation) -> anyhow::Result<()> {
        self.add_settings(cluster, &installation);
        if installation.reads_referrers {
            self.notes.push(format!("{cluster}: enable-oci11 needs no setting here; signatures and attestations are always looked for among referrers too."));
        }
        let mut names = BTreeMap::new();
        for (reference, document) in installation.referred {
            names.insert(reference, self.place(cluster, document).await?.0);
        }
        for mut policy in installation.policies {
            for (reference, value) in references::of(&mut policy) {
                references::point(value, names.get(&reference).unwrap_or(&reference.name));
            }
            let spec =
                policy.get_mut("spec").and_then(Value::as_object_mut).context("a policy has no spec")?;
            let enforces = spec.insert("mode".to_owned(), json!("warn")).is_none_or(|mode| mode != "warn");
            let own = name_of(&policy);
            let (name, is_new) = self.place(cluster, policy).await?;
            let here = [(CLUSTER_NAME_LABEL.to_owned(), cluster.to_owned())].into();
            if name != own && self.rollout_of(&own).is_none_or(|rollout| rollout.reaches(&here)) {
                self.notes.push(format!(
                    "{cluster}: the fleet's {own} applies there too, and an image must pass both."
                ));
            }
            self.bring_in(cluster, &name, is_new);
            if enforces {
                self.notes.push(format!("{cluster}: {name} enforces there now. To cut over: countersign promote {name} --clusters {CLUSTER_NAME_LABEL}={cluster}"));
            }
        }
        Ok(())
    }

    /// The documents, and what to tell the user.
    pub fn finish(self) -> (Vec<Value>, Vec<String>) {
        (self.printed.into_values().collect(), self.notes)
    }

    /// Settings from an earlier import are kept, since they may have been made stricter since.
    fn add_settings(&mut self, cluster: &str, installation: &Installation) {
        let Installation { namespace_selector, namespaces, no_match, .. } = installation;
        let name = format!("imported-{cluster}");
        if no_match == "deny" {
            self.notes.push(format!("{cluster}: an image that no policy covers is denied there now. To cut over, set noMatch: deny in ClusterSettings/{name}"));
        }
        let is_new = !self.applied.contains_key(&("ClusterSettings".to_owned(), name.clone()));
        if is_new && !self.applied.is_empty() {
            self.notes.push(format!("{cluster}: ClusterSettings/{name} sets the namespaces and noMatch there for the fleet's other policies too."));
        }
        let mut usual = ClusterSettings::default().namespaces;
        let is_judged = |pattern: &String| {
            let scope = countersign_workload::NamespaceScope {
                excluded: vec![pattern.clone()],
                ..Default::default()
            };
            namespaces.iter().any(|namespace| !scope.covers(namespace, None))
        };
        usual.excluded.retain(|pattern| !is_judged(pattern));
        let settings = json!({"apiVersion": "countersign.dev/v1", "kind": "ClusterSettings", "metadata": {"name": name}, "spec": {
            "clusterSelector": {"matchLabels": {CLUSTER_NAME_LABEL: cluster}}, "priority": PRIORITY,
            "namespaceSelector": namespace_selector, "excludeNamespaces": usual.excluded,
            "noMatch": if no_match == "allow" { "allow" } else { "warn" }, "workloads": "pin",
        }});
        self.printed.insert(key(&settings), self.applied.get(&key(&settings)).cloned().unwrap_or(settings));
    }

    /// Gives the document the name of one like it, or else a free one, and says whether that is new.
    async fn place(&mut self, cluster: &str, document: Value) -> anyhow::Result<(String, bool)> {
        let (kind, own) = key(&document);
        let taken = self.applied.keys().chain(self.printed.keys()).filter(|(of, _)| *of == kind);
        let taken: BTreeSet<String> = taken.map(|(_, name)| name.clone()).collect();
        let mut found = None;
        for name in taken.iter().filter(|name| {
            name.strip_prefix(&own).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        }) {
            found = self.same_as(renamed(document.clone(), name)).await?;
            if found.is_some() {
                break;
            }
        }
        let is_new = found.is_none();
        let mut choices = [own.clone(), format!("{own}-{cluster}")]
            .into_iter()
            .chain((2..).map(|number| format!("{own}-{cluster}-{number}")));
        let placed = found.unwrap_or_else(|| {
            renamed(document, &choices.find(|name| !taken.contains(name)).unwrap_or_default())
        });
        let name = name_of(&placed);
        if name != own {
            self.notes.push(format!(
                "{cluster}: {kind}/{own} differs from another of that name, and is {name} in the fleet."
            ));
        }
        self.printed.insert(key(&placed), placed);
        Ok((name, is_new))
    }

    /// What to print for the document of that name, if it says the same.
    async fn same_as(&self, document: Value) -> anyhow::Result<Option<Value>> {
        let key = key(&document);
        if let Some(remote) = self.remote.filter(|_| key.0 == "Secret" && !self.printed.contains_key(&key)) {
            // The service shows no Secret's values, but says whether applying one would change it.
            let files = vec![File { name: key.1, content: document.to_string().into_bytes() }];
            let mut client = crate::cli::documents::client(remote);
            let mut request =
                tonic::Request::new(ApplyRequest { files, dry_run: true, ..ApplyRequest::default() });
            request.set_timeout(COMPARE_TIME);
            let changes = remote.call(client.apply(request)).await?.changes;
            return Ok(changes
                .first()
                .is_some_and(|change| change.action() == Action::Unchanged)
                .then_some(document));
        }
        Ok(self.known(&key).filter(|known| substance(known) == substance(&document)).cloned())
    }

    /// Makes the policy exist in the cluster, in warn. Where it exists already, its mode there is left alone.
    fn bring_in(&mut self, cluster: &str, policy: &str, is_new: bool) {
        let rollout = match self.rollout_of(policy) {
            _ if is_new => Rollout::only_in(CLUSTER_NAME_LABEL, cluster),
            Some(rollout) => rollout.also_in(CLUSTER_NAME_LABEL, cluster),
            None => return,
        };
        if !rollout.reaches(&[(CLUSTER_NAME_LABEL.to_owned(), cluster.to_owned())].into()) {
            self.notes.push(format!("{cluster}: see that the clusterSelector of the fleet's Rollout/{policy} takes this cluster in."));
        }
        self.printed.insert(("Rollout".to_owned(), policy.to_owned()), rollout.to_json(policy));
    }

    fn rollout_of(&self, policy: &str) -> Option<Rollout> {
        Document::from_body(self.known(&("Rollout".to_owned(), policy.to_owned()))?).ok()?.rollout().cloned()
    }

    fn known(&self, key: &Key) -> Option<&Value> {
        self.printed.get(key).or_else(|| self.applied.get(key))
    }
}

fn key(document: &Value) -> Key {
    (document.get("kind").and_then(Value::as_str).unwrap_or_default().to_owned(), name_of(document))
}

fn renamed(mut document: Value, name: &str) -> Value {
    document.pointer_mut("/metadata/name").into_iter().for_each(|old| *old = json!(name));
    document
}

/// Without what does not bear on a verdict.
fn substance(document: &Value) -> [Option<&Value>; 5] {
    [
        "/spec",
        "/metadata/annotations/countersign.dev~1background",
        "/data",
        "/binaryData",
        "/metadata/namespace",
    ]
    .map(|part| document.pointer(part))
}
