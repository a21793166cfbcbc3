//! An image's config files by platform, as a rule with `fetchConfigFile` reads them.

use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Digest, Repository};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde_json::{Map, Value};

use crate::limits;
use crate::registry::oci::{Descriptor, Manifest};
use crate::registry::{Client, Reach, ReadError, Route};

/// A JSON object with keys such as `linux/arm64/v8`.
pub async fn config_files(reach: &Reach, repository: &Repository, digest: &Digest) -> Result<String, Fault> {
    reach.first(repository, |route| async move { Ok(read(&reach.client, &route, digest).await?) }).await
}

async fn read(client: &Client, route: &Route, digest: &Digest) -> Result<String, ReadError> {
    let top = client.manifest(route, digest).await?;
    let configs: Vec<Value> = if top.manifests.is_empty() {
        vec![config_of(client, route, top, 1).await?]
    } else {
        let platforms: Vec<Descriptor> = top.manifests.into_iter().filter(Descriptor::can_run).collect();
        if platforms.len() > limits::PLATFORMS {
            return Err(ReadError::Malformed(format!("The index has over {} platforms", limits::PLATFORMS)));
        }
        let count = platforms.len();
        let one = |platform: Descriptor| async move {
            config_of(client, route, client.manifest(route, &platform.digest()?).await?, count).await
        };
        stream::iter(platforms).map(one).buffered(limits::PARALLEL_REQUESTS).try_collect().await?
    };
    let mut by_platform = Map::new();
    for config in configs {
        let parts =
            ["os", "architecture", "variant"].into_iter().filter_map(|field| config.get(field)?.as_str());
        let mut key = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        if let Some(version) =
            config.get("os.version").and_then(Value::as_str).filter(|version| !version.is_empty())
        {
            key = format!("{key}:{version}");
        }
        // None may hide another from the rule.
        if by_platform.contains_key(&key) {
            key = format!("{key}#{}", by_platform.len());
        }
        if by_platform.insert(key, config).is_some() {
            return Err(Fault::new(Reason::RegistryError, "The index lists a platform twice").into());
        }
    }
    Ok(Value::from(by_platform).to_string())
}

async fn config_of(
    client: &Client,
    route: &Route,
    manifest: Manifest,
    platforms: usize,
) -> Result<Value, ReadError> {
    let limit = limits::CONFIG_BYTES.min(limits::TOTAL_CONFIG_BYTES / platforms.max(1));
    let config = manifest.config.filter(|config| config.size <= limit);
    let config = config.ok_or_else(|| {
        ReadError::Malformed(format!("A manifest has no config file, or one over {limit} bytes"))
    })?;
    serde_json::from_slice(&client.blob(route, &config).await?)
        .map_err(|error| ReadError::Malformed(format!("A config file cannot be read: {error}")))
}
