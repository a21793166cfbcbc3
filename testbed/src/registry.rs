//! The reference registry, and tiny images to put in it.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context as _, ensure};
use countersign_workload::Digest;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{self, Reply};
use crate::{Process, free_address, scratch_dir, tools};

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// Two blocks of zeros are an empty tar archive.
const EMPTY_LAYER: &[u8] = &[0; 1024];

/// Speaks plain HTTP and has no referrers API. A [`Proxy`](crate::Proxy) can add one.
pub struct Registry {
    _server: Process,
    pub address: SocketAddr,
    client: Client,
    _folder: TempDir,
}

#[derive(Clone, Debug)]
pub struct Image {
    /// Where the image is said to be, which may be a proxy.
    pub host: SocketAddr,
    /// The registry itself, where cosign writes.
    pub origin: SocketAddr,
    pub repository: String,
    pub tag: String,
    pub digest: Digest,
}

impl Image {
    pub fn tagged(&self) -> String {
        format!("{}/{}:{}", self.host, self.repository, self.tag)
    }

    pub fn pinned(&self) -> String {
        format!("{}@{}", self.tagged(), self.digest)
    }

    /// The tag of what cosign attaches: `.sig`, `.att`, or nothing for the list of bundles.
    pub fn attachment_tag(&self, suffix: &str) -> String {
        format!("sha256-{}{suffix}", self.digest.hex())
    }
}

impl Registry {
    pub fn start() -> anyhow::Result<Self> {
        let (folder, address) = (scratch_dir("registry")?, free_address()?);
        let config = json!({
            "version": "0.1", "log": {"level": "error", "accesslog": {"disabled": true}}, "http": {"addr": address},
            "storage": {"filesystem": {"rootdirectory": folder.path()}, "delete": {"enabled": true}},
        });
        std::fs::write(folder.path().join("config.yml"), config.to_string())?;
        let mut command = Command::new(tools::find("docker-registry")?);
        command.args(["serve", "config.yml"]).env_clear().current_dir(folder.path());
        let mut server = Process::start(&mut command, &folder.path().join("registry.log"))?;
        server.wait_until(|| http::page(&format!("http://{address}/v2/")).is_some())?;
        Ok(Self { _server: server, address, client: http::client(None)?, _folder: folder })
    }

    /// Pushes an image unlike any other. Pushing to a tag again moves it.
    pub fn push(&self, repository: &str, tag: &str) -> anyhow::Result<Image> {
        self.push_as(repository, tag, &self.platform_manifest(repository, "amd64", EMPTY_LAYER)?)
    }

    pub fn push_multi_arch(&self, repository: &str, tag: &str) -> anyhow::Result<Image> {
        self.push_platforms(repository, tag, EMPTY_LAYER)
    }

    /// Pushes an image that a node can run. It only sleeps.
    pub fn push_sleeper(&self, repository: &str, tag: &str) -> anyhow::Result<Image> {
        self.push_as(
            repository,
            tag,
            &self.platform_manifest(repository, own_architecture(), &sleeper_layer()?)?,
        )
    }

    pub fn push_multi_arch_sleeper(&self, repository: &str, tag: &str) -> anyhow::Result<Image> {
        self.push_platforms(repository, tag, &sleeper_layer()?)
    }

    fn push_platforms(&self, repository: &str, tag: &str, layer: &[u8]) -> anyhow::Result<Image> {
        let platform = |architecture: &str| {
            let mut descriptor = self.put_manifest(
                repository,
                None,
                &self.platform_manifest(repository, architecture, layer)?,
            )?;
            descriptor
                .as_object_mut()
                .context("no descriptor")?
                .insert("platform".into(), json!({"os": "linux", "architecture": architecture}));
            anyhow::Ok(descriptor)
        };
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [platform("amd64")?, platform("arm64")?]});
        self.push_as(repository, tag, &index)
    }

    /// Pushes an index that lists these images or indexes of the same repository.
    pub fn push_index(&self, repository: &str, tag: &str, members: &[&Image]) -> anyhow::Result<Image> {
        let mut manifests = Vec::new();
        for member in members {
            let content = self.get(repository, &format!("manifests/{}", member.digest))?;
            let manifest: Value = serde_json::from_slice(&content)?;
            let media_type = manifest.get("mediaType").and_then(Value::as_str).unwrap_or(MANIFEST);
            manifests.push(descriptor(media_type, &content));
        }
        self.push_as(
            repository,
            tag,
            &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}),
        )
    }

    /// Returns the manifest's descriptor.
    pub fn put_manifest(
        &self,
        repository: &str,
        tag: Option<&str>,
        manifest: &Value,
    ) -> anyhow::Result<Value> {
        let media_type = manifest.get("mediaType").and_then(Value::as_str).unwrap_or(MANIFEST);
        let content = manifest.to_string();
        let name = tag.map_or_else(|| Digest::sha256(content.as_bytes()).to_string(), str::to_owned);
        let request = self.client.put(self.url(repository, &format!("manifests/{name}")));
        succeed(request.header(CONTENT_TYPE, media_type).body(content.clone()))?;
        Ok(descriptor(media_type, content.as_bytes()))
    }

    /// Returns the blob's descriptor.
    pub fn put_blob(&self, repository: &str, media_type: &str, content: &[u8]) -> anyhow::Result<Value> {
        let started = succeed(self.client.post(self.url(repository, "blobs/uploads/")))?;
        let upload = started.headers.get(LOCATION).context("the registry gave no upload URL")?.to_str()?;
        succeed(
            self.client.put(format!("{upload}&digest={}", Digest::sha256(content))).body(content.to_vec()),
        )?;
        Ok(descriptor(media_type, content))
    }

    /// Reads a path such as `manifests/TAG` or `blobs/DIGEST`.
    pub fn get(&self, repository: &str, path: &str) -> anyhow::Result<Vec<u8>> {
        let request =
            self.client.get(self.url(repository, path)).header(ACCEPT, format!("{MANIFEST}, {INDEX}"));
        Ok(succeed(request)?.body.into())
    }

    pub fn manifest(&self, repository: &str, name: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.get(repository, &format!("manifests/{name}"))?)?)
    }

    pub fn delete_tag(&self, repository: &str, tag: &str) -> anyhow::Result<()> {
        let digest = Digest::sha256(&self.get(repository, &format!("manifests/{tag}"))?);
        succeed(self.client.delete(self.url(repository, &format!("manifests/{digest}")))).map(drop)
    }

    fn push_as(&self, repository: &str, tag: &str, manifest: &Value) -> anyhow::Result<Image> {
        self.put_manifest(repository, Some(tag), manifest)?;
        let digest = Digest::sha256(manifest.to_string().as_bytes());
        Ok(Image {
            host: self.address,
            origin: self.address,
            repository: repository.into(),
            tag: tag.into(),
            digest,
        })
    }

    fn platform_manifest(&self, repository: &str, architecture: &str, layer: &[u8]) -> anyhow::Result<Value> {
        let labels = json!({"build": format!("{:032x}", rand::random::<u128>())});
        let config = json!({
            "os": "linux", "architecture": architecture,
            "config": {"Labels": labels, "Entrypoint": ["/busybox", "sleep", "86400"]},
            "rootfs": {"type": "layers", "diff_ids": [Digest::sha256(layer).to_string()]},
        });
        Ok(json!({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": self.put_blob(repository, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?,
            "layers": [self.put_blob(repository, "application/vnd.oci.image.layer.v1.tar", layer)?],
        }))
    }

    fn url(&self, repository: &str, path: &str) -> String {
        format!("http://{}/v2/{repository}/{path}", self.address)
    }
}

fn sleeper_layer() -> anyhow::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_path_with_name(tools::find("busybox")?, "busybox")?;
    Ok(archive.into_inner()?)
}

fn own_architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

fn descriptor(media_type: &str, content: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": Digest::sha256(content).to_string(), "size": content.len()})
}

fn succeed(request: RequestBuilder) -> anyhow::Result<Reply> {
    let reply = http::send(request)?;
    ensure!(reply.status.is_success(), "the registry answered {}: {}", reply.status, reply.text());
    Ok(reply)
}
