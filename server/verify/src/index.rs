//! What an index lists: so that a revoked image cannot hide in one, and to find the one that a node runs.

use std::collections::BTreeSet;

use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Digest, Repository};

use crate::limits;
use crate::registry::{Client, Reach, Route};

/// The digests that an index lists, also by way of other indexes. An image that is no index has none.
pub async fn index_members(
    reach: &Reach,
    repository: &Repository,
    digest: &Digest,
) -> Result<Vec<Digest>, Fault> {
    reach.first(repository, |route| async move { read(&reach.client, &route, digest).await }).await
}

/// The digest of an image's config file, or for an index those of its platforms.
pub async fn config_digests(
    reach: &Reach,
    repository: &Repository,
    digest: &Digest,
) -> Result<Vec<Digest>, Fault> {
    reach.first(repository, |route| async move { read_configs(&reach.client, &route, digest).await }).await
}

async fn read_configs(client: &Client, route: &Route, digest: &Digest) -> Result<Vec<Digest>, Fault> {
    let top = client.manifest(route, digest).await?;
    let mut configs = Vec::from_iter(top.config);
    for platform in top.manifests.iter().filter(|listed| listed.can_run()).take(limits::PLATFORMS) {
        configs.extend(client.manifest(route, &platform.digest()?).await?.config);
    }
    Ok(configs.iter().filter_map(|config| config.digest().ok()).collect())
}

async fn read(client: &Client, route: &Route, top: &Digest) -> Result<Vec<Digest>, Fault> {
    let mut members = BTreeSet::new();
    let mut nested = BTreeSet::new();
    let mut unread = vec![top.clone()];
    while let Some(digest) = unread.pop() {
        for listed in client.manifest(route, &digest).await?.manifests {
            let member = listed.digest()?;
            if listed.may_be_index() && nested.insert(member.clone()) {
                unread.push(member.clone());
            }
            members.insert(member);
        }
        if nested.len() > limits::NESTED_INDEXES {
            return Err(too_many(limits::NESTED_INDEXES, "other indexes"));
        }
        if members.len() > limits::INDEX_MEMBERS {
            return Err(too_many(limits::INDEX_MEMBERS, "manifests"));
        }
    }
    Ok(members.into_iter().collect())
}

fn too_many(limit: usize, what: &str) -> Fault {
    Fault::new(Reason::RegistryError, format!("The index lists over {limit} {what}"))
}
