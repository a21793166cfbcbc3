//! The parts of OCI manifests and indexes that we read.

use std::collections::BTreeMap;
use std::fmt::Display;

use countersign_workload::Digest;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::ReadError;

pub const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

/// What an index gives as `artifactType` when it copied the manifest's config type instead.
pub const PLACEHOLDER_TYPES: [&str; 2] =
    ["application/vnd.oci.empty.v1+json", "application/vnd.oci.image.config.v1+json"];

const IMAGE_MANIFEST_TYPES: [&str; 2] =
    ["application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json"];

/// An image manifest or an index.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    #[serde(rename = "artifactType")]
    pub artifact_type: Option<String>,
    pub config: Option<Descriptor>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub layers: Vec<Descriptor>,
    #[serde(deserialize_with = "or_default")]
    pub manifests: Vec<Descriptor>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    digest: String,
    pub size: usize,
    pub artifact_type: Option<String>,
    platform: Option<Platform>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
}

impl Manifest {
    pub fn parse(body: &[u8]) -> Result<Self, ReadError> {
        let unreadable =
            |why: &dyn Display| ReadError::Malformed(format!("A manifest cannot be read: {why}"));
        let manifest: Self = serde_json::from_slice(body).map_err(|error| unreadable(&error))?;
        // Every field may be left out, so a gateway's error in JSON would pass for a list of no signatures.
        let has_a_field = || {
            let fields = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(body).unwrap_or_default();
            ["schemaVersion", "layers", "manifests"].iter().any(|field| fields.contains_key(*field))
        };
        if manifest.layers.is_empty() && manifest.manifests.is_empty() && !has_a_field() {
            return Err(unreadable(&"it is some other JSON"));
        }
        Ok(manifest)
    }
}

impl Descriptor {
    /// False for the provenance that BuildKit lists in an index.
    pub fn can_run(&self) -> bool {
        self.platform.as_ref().is_none_or(|platform| platform.os != "unknown")
    }

    /// A runtime goes by the listed type, so it never opens as an index what is listed as an image.
    pub fn may_be_index(&self) -> bool {
        !IMAGE_MANIFEST_TYPES.contains(&self.media_type.as_str())
    }

    pub fn digest(&self) -> Result<Digest, ReadError> {
        self.digest
            .parse()
            .map_err(|error| ReadError::Malformed(format!("A manifest lists a bad digest: {error}")))
    }
}

/// The tag under which things are attached to a digest.
pub fn tag_for(digest: &Digest) -> String {
    format!("{}-{:.64}", digest.algorithm(), digest.hex())
}

/// Go writes an empty list or map as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
