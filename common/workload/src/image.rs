//! Image references, read as container runtimes read them and normalised so that every spelling
//! of one image compares equal.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::digest::{Digest, DigestError, is_lower_hex};

pub(crate) const DOCKER_HUB: &str = "index.docker.io";
const DOCKER_HUB_ALIASES: [&str; 3] = ["docker.io", "registry-1.docker.io", "registry.hub.docker.com"];
const DEFAULT_TAG: &str = "latest";
const HTTPS_PORT: u16 = 443;
const MAX_NAME_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageRefError {
    #[error("the registry must be a host name or address with an optional port")]
    Registry,
    #[error("a repository is lower-case letters and digits, joined by '/', '.', '_' or '-'")]
    Repository,
    #[error("a tag is up to {MAX_TAG_LENGTH} letters, digits, '_', '.' or '-', not starting with '.' or '-'")]
    Tag,
    #[error(transparent)]
    Digest(#[from] DigestError),
    #[error("the name is longer than {MAX_NAME_LENGTH} characters")]
    TooLong,
    #[error("it is an image ID, which names no repository")]
    ImageId,
}

/// A registry's host and port: lower case, without `:443`, and one name for Docker Hub.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Registry(String);

impl Registry {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_docker_hub(&self) -> bool {
        self.0 == DOCKER_HUB
    }
}

impl FromStr for Registry {
    type Err = ImageRefError;

    fn from_str(text: &str) -> Result<Self, ImageRefError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, parse_port(port)?),
            _ => (text, HTTPS_PORT),
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => {
                format!("[{}]", address.parse::<Ipv6Addr>().map_err(|_| ImageRefError::Registry)?)
            }
            None if host.split('.').all(is_host_label) => host.to_ascii_lowercase(),
            None => return Err(ImageRefError::Registry),
        };
        Ok(Self(match port {
            HTTPS_PORT if DOCKER_HUB_ALIASES.contains(&host.as_str()) => DOCKER_HUB.to_owned(),
            // Without its port, a one-word host would read as a Docker Hub user.
            HTTPS_PORT if names_registry(&host) => host,
            port => format!("{host}:{port}"),
        }))
    }
}

/// A registry and a path in it, such as `index.docker.io/library/nginx`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Repository {
    registry: Registry,
    path: String,
}

impl Repository {
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// This repository's path on another registry, after that registry's own `prefix` if it has one.
    pub fn moved_to(&self, registry: &Registry, prefix: Option<&str>) -> Self {
        let path = prefix.map_or_else(|| self.path.clone(), |prefix| format!("{prefix}/{}", self.path));
        Self { registry: registry.clone(), path }
    }
}

impl FromStr for Repository {
    type Err = ImageRefError;

    fn from_str(name: &str) -> Result<Self, ImageRefError> {
        if name.len() > MAX_NAME_LENGTH {
            return Err(ImageRefError::TooLong);
        }
        let (registry, path) = match name.split_once('/') {
            Some((first, rest)) if names_registry(first) => (first.parse()?, rest),
            _ => (Registry(DOCKER_HUB.to_owned()), name),
        };
        if !path.split('/').all(is_path_component) {
            return Err(ImageRefError::Repository);
        }
        let official = registry.is_docker_hub() && !path.contains('/');
        let path = if official { format!("library/{path}") } else { path.to_owned() };
        Ok(Self { registry, path })
    }
}

/// An image reference. It has a tag, a digest or both; with both, runtimes pull the digest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef {
    written_name: String,
    repository: Repository,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl ImageRef {
    pub fn repository(&self) -> &Repository {
        &self.repository
    }

    /// The tag, which is `latest` where neither tag nor digest was written.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// This reference as `name:tag@digest`.
    pub fn pinned(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }

    /// Whether this is the bare tag `other` with a digest added.
    pub fn is_pin_of(&self, other: &Self) -> bool {
        self.digest.is_some()
            && other.digest.is_none()
            && (&self.written_name, &self.tag) == (&other.written_name, &other.tag)
    }
}

impl FromStr for ImageRef {
    type Err = ImageRefError;

    fn from_str(text: &str) -> Result<Self, ImageRefError> {
        // Runtimes look these up among the images already on the node.
        if text.strip_prefix("sha256:").map_or(text.len() == 64 && is_lower_hex(text), is_lower_hex) {
            return Err(ImageRefError::ImageId);
        }
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (text, None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some(DEFAULT_TAG)),
        };
        let repository = name.parse()?;
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err(ImageRefError::Tag);
        }
        Ok(Self { written_name: name.to_owned(), repository, tag: tag.map(str::to_owned), digest })
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.path)
    }
}

/// Keeps the name as it was written, because a node's mirror rules go by that spelling.
impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written_name)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

/// Whether runtimes take the first component of a name for a registry.
pub(crate) fn names_registry(first: &str) -> bool {
    first == "localhost" || first.bytes().any(|byte| matches!(byte, b'.' | b':' | b'A'..=b'Z'))
}

fn parse_port(text: &str) -> Result<u16, ImageRefError> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| digits_only).ok_or(ImageRefError::Registry)
}

fn is_host_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_path_component(component: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    component.starts_with(is_word)
        && component.ends_with(is_word)
        && component.split(is_word).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    (1..=MAX_TAG_LENGTH).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ImageRef {
        text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn spellings_normalise() {
        for (written, repository) in [
            ("nginx", "index.docker.io/library/nginx"),
            ("library/nginx:1", "index.docker.io/library/nginx"),
            ("docker.io/nginx", "index.docker.io/library/nginx"),
            ("Docker.IO:443/nginx", "index.docker.io/library/nginx"),
            ("registry-1.docker.io/library/nginx", "index.docker.io/library/nginx"),
            ("team/app", "index.docker.io/team/app"),
            ("GHCR.io:0443/team/app", "ghcr.io/team/app"),
            ("localhost/app", "localhost/app"),
            ("localhost:5000", "index.docker.io/library/localhost"),
            ("host:05000/a__b/c---d.e:v1", "host:5000/a__b/c---d.e"),
            ("Host/app", "host:443/app"),
            ("[0:0::1]:5000/app", "[::1]:5000/app"),
            ("[::1]/app", "[::1]/app"),
        ] {
            assert_eq!(parse(written).repository().to_string(), repository, "{written}");
        }
    }

    #[test]
    fn pinning_keeps_the_name_and_the_tag() {
        let digest = Digest::sha256(b"");
        for (written, kept) in [("nginx", "nginx:latest"), ("GHCR.io/a/b:v1", "GHCR.io/a/b:v1")] {
            let pinned = parse(written).pinned(digest.clone());
            assert_eq!(pinned.to_string(), format!("{kept}@{digest}"));
            assert!(pinned.is_pin_of(&parse(written)));
            assert!(!pinned.is_pin_of(&parse("nginx:other")));
            assert!(!pinned.is_pin_of(&pinned));
        }
        assert_eq!(parse(&format!("nginx@{digest}")).tag(), None);
    }

    #[test]
    fn malformed_references_say_which_part_is_wrong() {
        for (written, error) in [
            ("", ImageRefError::Repository),
            (" nginx", ImageRefError::Repository),
            ("ghcr.io/Team/app", ImageRefError::Repository),
            ("ghcr.io/a/../b", ImageRefError::Repository),
            ("ghcr.io//b", ImageRefError::Repository),
            ("a___b", ImageRefError::Repository),
            ("ghcr.io./a", ImageRefError::Registry),
            ("https://ghcr.io/a", ImageRefError::Registry),
            ("ghcr.io:+443/a", ImageRefError::Registry),
            ("ghcr.io:70000/a", ImageRefError::Registry),
            ("nginx:", ImageRefError::Tag),
            ("nginx:-1", ImageRefError::Tag),
            ("nginx@sha256:abc", ImageRefError::Digest(DigestError)),
            (&"a".repeat(64), ImageRefError::ImageId),
            (&format!("sha256:{}", "a".repeat(64)), ImageRefError::ImageId),
            ("sha256:abc123", ImageRefError::ImageId),
            (&"z".repeat(256), ImageRefError::TooLong),
        ] {
            assert_eq!(written.parse::<ImageRef>(), Err(error), "{written}");
        }
    }
}
