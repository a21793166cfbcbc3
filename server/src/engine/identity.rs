//! Finds the digest under which the bytes that a node runs were published, and so may have been signed.
//!
//! A node's `imageID` is any name that it has for those bytes. That may be one platform's digest inside
//! an index, a digest in another repository, or only the id of a config file.

use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{Fault, Fingerprint, PolicySet};
use countersign_verify::Reach;
use countersign_workload::{Digest, ImageRef, Repository};

use super::Engine;
use super::lease::attempt;

/// What is known of the image of one running container.
pub struct RunningImage {
    /// The image as its Pod names it, without a digest.
    pub tag: ImageRef,
    pub node_name: NodeName,
    /// The digest that admission is said to have judged. It counts only if the registry bears it out.
    pub admitted: Option<Digest>,
}

/// A container's `imageID`.
pub enum NodeName {
    Manifest(Repository, Digest),
    Config(Digest),
    Unreadable,
}

impl NodeName {
    /// Some runtimes put a scheme before it, as in `docker-pullable://`.
    pub fn parse(image_id: &str) -> Self {
        let name = image_id.split_once("://").map_or(image_id, |(_, name)| name);
        if let Ok(config) = name.parse().or_else(|_| format!("sha256:{name}").parse()) {
            return Self::Config(config);
        }
        let Ok(image) = name.parse::<ImageRef>() else { return Self::Unreadable };
        image
            .digest()
            .map_or(Self::Unreadable, |digest| Self::Manifest(image.repository().clone(), digest.clone()))
    }

    pub fn digest(&self) -> Option<&Digest> {
        if let Self::Manifest(_, digest) = self { Some(digest) } else { None }
    }
}

impl Engine {
    pub(super) async fn find_identity(
        &self,
        policies: &PolicySet,
        reach: &Reach,
        running: &RunningImage,
    ) -> Result<Digest, Fault> {
        let repository = running.tag.repository();
        // A digest that has since been deleted says nothing, and the tag may still do.
        if let Some(admitted) = &running.admitted
            && self.holds(reach, repository, admitted, &running.node_name).await.unwrap_or(false)
        {
            return Ok(admitted.clone());
        }
        let tagged = match self.digest_of(policies, reach.clone(), running.tag.clone()).await {
            Err(fault) if fault.reason == Reason::ImageNotFound => None,
            resolved => Some(resolved.map(|(digest, _)| digest)?),
        };
        if let Some(tagged) = &tagged
            && self.holds(reach, repository, tagged, &running.node_name).await?
        {
            return Ok(tagged.clone());
        }

        // The tag has moved or gone since the image was pulled.
        let NodeName::Manifest(pulled_from, digest) = &running.node_name else {
            return Err(unknown("The node names no digest for it, and its tag does not lead to what runs"));
        };
        if let Some(store) = &self.store
            && let Some(Some(index)) = attempt(store.verified_index_listing(repository, digest)).await
        {
            return Ok(index);
        }
        if pulled_from != repository {
            return Err(unknown(
                "The node knows it from another repository, and its tag does not lead to it",
            ));
        }
        let is_index = self.is_index(reach, repository, digest).await?;
        let is_built_for_one_platform = match &tagged {
            Some(tagged) => !self.is_index(reach, repository, tagged).await?,
            None => false,
        };
        if is_index || is_built_for_one_platform {
            return Ok(digest.clone());
        }
        Err(unknown("It may be one platform of an index that its tag no longer leads to"))
    }

    /// Whether the node's bytes are those of `published`, or of one of its platforms.
    async fn holds(
        &self,
        reach: &Reach,
        repository: &Repository,
        published: &Digest,
        node_name: &NodeName,
    ) -> Result<bool, Fault> {
        let running_configs = match node_name {
            NodeName::Manifest(_, digest) if digest == published => return Ok(true),
            NodeName::Manifest(pulled_from, digest) => {
                let members =
                    self.indexes.members(reach.clone(), repository.clone(), published.clone()).await?;
                if members.contains(digest) {
                    return Ok(true);
                }
                // A Pod's login is for its own repository, and any neighbour on the node can choose this one.
                let mut reach = reach.clone();
                if pulled_from != repository {
                    reach.forwarded = Arc::default();
                }
                // We may have no way to that repository, which only leaves this question open.
                self.config_digests(&reach, pulled_from, digest).await.unwrap_or_default()
            }
            NodeName::Config(config) => Arc::from([config.clone()]),
            NodeName::Unreadable => Arc::default(),
        };
        if running_configs.is_empty() {
            return Ok(false);
        }
        // A config file names the layers' content, so equal configs are equal bytes.
        let published_configs = self.config_digests(reach, repository, published).await?;
        Ok(running_configs.iter().all(|config| published_configs.contains(config)))
    }

    async fn is_index(&self, reach: &Reach, repository: &Repository, digest: &Digest) -> Result<bool, Fault> {
        Ok(!self.indexes.members(reach.clone(), repository.clone(), digest.clone()).await?.is_empty())
    }

    async fn config_digests(
        &self,
        reach: &Reach,
        repository: &Repository,
        digest: &Digest,
    ) -> Result<Arc<[Digest]>, Fault> {
        let key = reach.private_to_login(Fingerprint::of_bytes(format!("{repository}@{digest}").as_bytes()));
        let reach = reach.clone();
        let repository = repository.clone();
        let digest = digest.clone();
        let read =
            async move { Ok(countersign_verify::config_digests(&reach, &repository, &digest).await?.into()) };
        self.config_digests.get(key, read).await
    }
}

fn unknown(detail: &str) -> Fault {
    Fault::new(Reason::DigestUnknown, detail)
}
