//! Adds, changes and lists clusters.

use std::time::Duration;

use countersign_policy::{check_label, check_name};
use countersign_store::{AuditedChange, Cluster, ClusterId, Contact, Role};
use countersign_workload::Labels;

use super::access::{Caller, Right};
use super::documents::{Edit, EditOptions, Edited, Guard, Submitted};
use super::tokens::{Access, Holder, Rotation, Validity};
use super::{App, Error, Result, View};
use crate::fleet::with_name_label;
use crate::token;

impl App {
    /// `known_token` is the one in the join file, if the caller has one. Adding again then changes nothing.
    pub async fn add_cluster(
        &self,
        caller: &Caller,
        name: String,
        labels: &Labels,
        known_token: String,
    ) -> Result<Access> {
        let author = &caller.author(Right::Enrol)?;
        check_name(&name).map_err(|rule| Error::invalid(&name, rule))?;
        check_labels(labels)?;
        let subject = &with_labels(&name, labels);
        self.store
            .add_cluster(&name, labels, AuditedChange { author, action: "cluster add", subject })
            .await?;
        let cluster = self.cluster_named(&name).await?;
        let role = Role::Cluster(cluster.id);

        let is_joined =
            self.fleet.now().token(token::hash(&known_token)).is_some_and(|known| known.role == role);
        // Without this check, an enrol token could speak for any cluster.
        let is_own = caller.is_admin() || (cluster.added_by == author.name && cluster.uid.is_none());
        if !(is_joined || is_own) {
            return Err(Error::ClusterExists(name));
        }
        if labels.iter().any(|(key, value)| cluster.labels.get(key) != Some(value)) {
            return Err(Error::ClusterHasOtherLabels(name));
        }
        if is_joined {
            return Ok(self.access(known_token));
        }
        // An enrol token must not keep a spare.
        let overlap = if caller.is_admin() { None } else { Some(Duration::ZERO) };
        self.issue(
            author,
            "token add",
            Holder::of_cluster(token_name(&name), role),
            Validity { lifetime: None, overlap },
        )
        .await
    }

    /// A cluster that was rebuilt loses its old token at once, and any Kubernetes cluster may take its place.
    pub async fn rotate_cluster(
        &self,
        caller: &Caller,
        name: &str,
        rotation: Rotation,
        is_rebuilt: bool,
    ) -> Result<Access> {
        let author = &caller.author(Right::Administer)?;
        let cluster = self.cluster_named(name).await?;
        let overlap = if is_rebuilt { Duration::ZERO } else { rotation.overlap };
        let role = Role::Cluster(cluster.id);
        let action = if is_rebuilt { "cluster rotate --rebuilt" } else { "cluster rotate" };
        let validity = Validity { lifetime: rotation.lifetime, overlap: Some(overlap) };
        let access = self.issue(author, action, Holder::of_cluster(token_name(name), role), validity).await?;
        if is_rebuilt {
            self.store.bind_cluster(cluster.id, None).await?;
            self.fleet.catch_up().await;
        }
        Ok(access)
    }

    /// Ties a cluster to the first Kubernetes cluster that connects with its join file, and refuses any other.
    pub async fn bind_cluster(&self, cluster: ClusterId, uid: Option<&str>) -> Result<()> {
        let is_unbound = self.fleet.now().clusters.get(&cluster).is_some_and(|known| known.uid.is_none());
        if is_unbound && uid.is_some() {
            self.store.bind_cluster(cluster, uid).await?;
            self.fleet.catch_up().await;
        }
        // Another cluster may have come first, since the caller's token was checked.
        if let Some(known) = self.fleet.now().clusters.get(&cluster)
            && known.uid.is_some()
            && known.uid.as_deref() != uid
        {
            return Err(Error::JoinFileInUse(known.name.clone()));
        }
        Ok(())
    }

    pub async fn label_cluster(
        &self,
        caller: &Caller,
        name: &str,
        set: &Labels,
        remove: &[String],
        options: EditOptions,
    ) -> Result<Edited> {
        let mut guard = Guard::new(self, caller, "cluster label", options)?;
        check_labels(set)?;
        for key in remove {
            check_label(key, "").map_err(|rule| Error::invalid(key, rule))?;
        }
        self.fleet.catch_up().await;
        loop {
            let mut edit = Edit::begin(self).await?;
            let cluster = edit.clusters().await?.into_iter().find(|cluster| cluster.name == name);
            let mut cluster = cluster.ok_or_else(|| Error::NoCluster(name.to_owned()))?;
            cluster.labels.retain(|key, _| !remove.contains(key));
            cluster.labels.extend(set.clone());
            edit.relabelled = Some(with_name_label(cluster));
            let policies = edit.policies_with_only(&[])?;
            let Submitted::Done(edited) = guard.submit(edit, policies, Vec::new()).await? else { continue };
            if !options.dry_run && !edited.is_refused {
                tracing::info!(author = caller.principal.name, ?set, ?remove, "labelled the cluster {name}");
            }
            return Ok(edited);
        }
    }

    pub async fn remove_cluster(&self, caller: &Caller, name: &str) -> Result<()> {
        let author = &caller.author(Right::Administer)?;
        let cluster = self.cluster_named(name).await?;
        self.store
            .remove_cluster(cluster.id, AuditedChange { author, action: "cluster remove", subject: name })
            .await?;
        tracing::info!(author = author.name, "removed the cluster {name}");
        self.fleet.catch_up().await;
        Ok(())
    }

    /// Finds the cluster as the database has it now, whichever replica last changed it.
    async fn cluster_named(&self, name: &str) -> Result<Cluster> {
        self.fleet.catch_up().await;
        self.fleet.now().cluster_named(name).cloned().ok_or_else(|| Error::NoCluster(name.to_owned()))
    }
}

impl View<'_> {
    /// Lists each cluster with its shim's last contact, if it has had one.
    pub async fn list_clusters(&self) -> Result<Vec<(Cluster, Option<Contact>)>> {
        let visible = self.clusters().await?;
        let mut clusters = self.store.contacts().await?;
        clusters.retain(|(cluster, _)| visible.has(&cluster.name));
        if self.teams().is_some() {
            // It counts every team's events.
            for contact in clusters.iter_mut().filter_map(|(_, contact)| contact.as_mut()) {
                contact.events_dropped = 0;
            }
        }
        Ok(clusters)
    }
}

/// Names a cluster in the audit trail.
pub(super) fn with_labels(name: &str, labels: &Labels) -> String {
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if labels.is_empty() { name.to_owned() } else { format!("{name} ({})", labels.join(",")) }
}

fn token_name(cluster: &str) -> String {
    format!("cluster/{cluster}")
}

fn check_labels(labels: &Labels) -> Result<()> {
    for (key, value) in labels {
        check_label(key, value).map_err(|rule| Error::invalid(&format!("{key}={value}"), rule))?;
    }
    Ok(())
}
