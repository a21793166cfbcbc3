//! Image globs. `*` stops at `/` and `**` does not.

use std::fmt;
use std::str::FromStr;

use crate::digest::Digest;
use crate::image::{DOCKER_HUB, ImageRef, Registry, Repository, names_registry};

const MAX_LENGTH: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GlobError {
    #[error("a glob has 1 to {MAX_LENGTH} characters")]
    Length,
    #[error("{0:?} is not allowed in a glob; use letters, digits, '-_:/.@' and the wildcards * and **")]
    Character(char),
    #[error("three or more '*' in a row mean nothing; use * within a path segment or ** across segments")]
    Stars,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    written: String,
    /// The normalised pattern before its first wildcard, which rules out most images at once.
    prefix: String,
    rest: String,
}

/// Every way to write one image, with and without its tag and digest. A glob that matches one of
/// them matches the image, so the way a manifest spells it makes no difference.
#[derive(Debug)]
pub struct Spellings(Vec<String>);

impl Glob {
    pub fn matches(&self, image: &Spellings) -> bool {
        let mut rests = image.0.iter().filter_map(|spelling| spelling.strip_prefix(&self.prefix));
        rests.any(|rest| self.rest == "**" || wildcard_match(&self.rest, rest))
    }

    /// What an image's spelling begins with, if the glob matches it or awaits its digest.
    pub(crate) fn stem(&self) -> &str {
        self.prefix.split('@').next().unwrap_or_default()
    }

    /// Whether the glob names digests of this image, so that a tag must be resolved to tell.
    pub fn awaits_digest(&self, image: &Spellings) -> bool {
        self.names_digest() && {
            let pattern = format!("{}{}", self.prefix, self.rest);
            let name = pattern.split('@').next().unwrap_or_default();
            image.0.iter().any(|spelling| wildcard_match(name, spelling))
        }
    }

    pub(crate) fn names_digest(&self) -> bool {
        self.written.contains('@')
    }

    /// Whether it matches every image that `other` does, once the image is pinned.
    pub fn includes(&self, other: &Self) -> bool {
        // No glob has this character, so only a wildcard matches it.
        let sample = format!("{}{}", other.prefix, other.rest).replace("**", "?/?").replace('*', "?");
        let spellings = ["", ":?", "@sha256:?", ":?@sha256:?"].map(|ending| format!("{sample}{ending}"));
        self.matches(&Spellings(spellings.into()))
    }

    /// The one registry that its images are on, if it spells one out.
    pub fn registry(&self) -> Option<Registry> {
        self.prefix.split_once('/').filter(|(host, _)| names_registry(host))?.0.parse().ok()
    }

    /// Why the glob matches no image, or not the ones that it seems to.
    pub fn pitfall(&self) -> Option<&'static str> {
        let path =
            self.written.split_once('/').map(|(_, path)| path.split([':', '@']).next().unwrap_or_default());
        if self.written.contains("//") || self.written.ends_with('/') {
            Some("this glob matches no image; write it as registry/path/**")
        } else if path.is_some_and(|path| path.contains(|c: char| c.is_ascii_uppercase())) {
            Some("a repository is in lower case, so this glob matches none; write it in lower case")
        } else if path.is_none()
            && self.rest.is_empty()
            && self.written.contains('.')
            && !self.written.contains(':')
        {
            Some("this glob names a registry and none of its images; add /**")
        } else {
            self.names_tag()
                .then_some("this glob names a tag, so the same image by digest escapes it; remove the tag")
        }
    }

    /// Whether the glob asks for particular tags, which a reference by digest escapes.
    pub fn names_tag(&self) -> bool {
        let last = self.written.rsplit('/').next().unwrap_or_default();
        let name = last.split('@').next().unwrap_or_default();
        let is_host_and_port = last.len() == self.written.len() && name.ends_with("**");
        name.contains(':') && !is_host_and_port
    }
}

impl FromStr for Glob {
    type Err = GlobError;

    fn from_str(written: &str) -> Result<Self, GlobError> {
        if !(1..=MAX_LENGTH).contains(&written.len()) {
            return Err(GlobError::Length);
        }
        if let Some(c) = written.chars().find(|&c| !c.is_ascii_alphanumeric() && !"-_:/.@*".contains(c)) {
            return Err(GlobError::Character(c));
        }
        if written.contains("***") {
            return Err(GlobError::Stars);
        }
        let mut prefix = normalise(written);
        let rest = prefix.split_off(prefix.find('*').unwrap_or(prefix.len()));
        Ok(Self { written: written.to_owned(), prefix, rest })
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

fn normalise(glob: &str) -> String {
    match glob.split_once('/') {
        None if glob == "*" => format!("{DOCKER_HUB}/library/*"),
        Some(("*", "*")) => format!("{DOCKER_HUB}/*/*"),
        Some((host, path)) if names_registry(host) => match host.parse::<Registry>() {
            Ok(registry) => format!("{registry}/{path}"),
            // A host with a wildcard in it.
            Err(_) => format!("{}/{path}", host.strip_suffix(":443").unwrap_or(host).to_ascii_lowercase()),
        },
        _ => glob.to_owned(),
    }
}

impl Spellings {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub(crate) fn of_parts(repository: &Repository, tag: Option<&str>, digest: Option<&Digest>) -> Self {
        let mut names = vec![repository.to_string()];
        if repository.registry().is_docker_hub() {
            let path = repository.path();
            names.push(format!("docker.io/{path}"));
            // `docker.io/ghcr.io/x` must not pass for `ghcr.io/x`.
            if !path.split('/').next().is_some_and(names_registry) {
                names.push(path.to_owned());
            }
            if let Some(name) = path.strip_prefix("library/").filter(|name| !name.contains('/')) {
                names.push(format!("{DOCKER_HUB}/{name}"));
                if !names_registry(name) {
                    names.push(name.to_owned());
                }
            }
        }
        let tag = tag.map(|tag| format!(":{tag}"));
        let digest = digest.map(|digest| format!("@{digest}"));
        for suffix in [tag, digest].into_iter().flatten() {
            let suffixed: Vec<String> = names.iter().map(|name| format!("{name}{suffix}")).collect();
            names.extend(suffixed);
        }
        Self(names)
    }
}

impl From<&ImageRef> for Spellings {
    fn from(image: &ImageRef) -> Self {
        Self::of_parts(image.repository(), image.tag(), image.digest())
    }
}

/// Matches in time proportional to pattern × text, whatever the pattern.
pub fn wildcard_match(pattern: &str, text: &str) -> bool {
    // reached[i]: the pattern read so far can consume exactly the first i bytes.
    let mut reached = vec![false; text.len() + 1];
    if let Some(start) = reached.first_mut() {
        *start = true;
    }
    let mut symbols = pattern.bytes().peekable();
    while let Some(symbol) = symbols.next() {
        let crosses_slash = symbol == b'*' && symbols.next_if_eq(&b'*').is_some();
        let mut carry = false;
        let bytes_before = std::iter::once(None).chain(text.bytes().map(Some));
        for (cell, before) in reached.iter_mut().zip(bytes_before) {
            if symbol == b'*' {
                *cell |= carry && (crosses_slash || before != Some(b'/'));
                carry = *cell;
            } else {
                carry = std::mem::replace(cell, carry && before == Some(symbol));
            }
        }
    }
    reached.last() == Some(&true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(glob: &str, image: &str) -> bool {
        let image = image.replace("DIGEST", &format!("sha256:{}", "a".repeat(64)));
        glob.parse::<Glob>().unwrap().matches(&Spellings::from(&image.parse::<ImageRef>().unwrap()))
    }

    #[test]
    fn wildcards() {
        for (glob, image, expected) in [
            ("ghcr.io/a/*", "ghcr.io/a/b:v1", true),
            ("ghcr.io/a/*", "ghcr.io/a/b/c", false),
            ("ghcr.io/a/**", "ghcr.io/a/b/c@DIGEST", true),
            ("ghcr.io/a/**", "ghcr.io/ab/c", false),
            ("ghcr.io/a/b", "ghcr.io/a/b:v1@DIGEST", true),
            ("ghcr.io/a/b", "ghcr.io/a/bc", false),
            ("ghcr.io/a/b:v1", "ghcr.io/a/b:v1@DIGEST", true),
            ("ghcr.io/a/b:v1", "ghcr.io/a/b@DIGEST", false),
            ("ghcr.io/a/b@sha256:a*", "ghcr.io/a/b:v1@DIGEST", true),
            ("ghcr.io/**", "ghcrxio/a", false),
            ("ghcr.io/**", "ghcr.io:5000/a", false),
            ("*.Example.com:443/**", "EU.example.com/a", true),
            ("*", "nginx", true),
            ("*", "team/app", false),
            ("*/*", "team/app", true),
            ("*/*", "ghcr.io/app", false),
            ("**", "ghcr.io/a/b", true),
        ] {
            assert_eq!(matches(glob, image), expected, "{glob} against {image}");
        }
    }

    #[test]
    fn no_spelling_escapes() {
        let globs =
            ["nginx", "nginx*", "library/*", "docker.io/nginx", "docker.io**", "index.docker.io/library/*"];
        let images =
            ["nginx", "library/nginx:1", "docker.io/nginx@DIGEST", "INDEX.docker.io:443/library/nginx"];
        for glob in globs {
            for image in images {
                assert!(matches(glob, image), "{glob} against {image}");
            }
        }
    }

    #[test]
    fn a_docker_hub_path_cannot_pose_as_another_registry() {
        assert!(!matches("ghcr.io/**", "docker.io/ghcr.io/app"));
        assert!(!matches("ghcr.io**", "ghcr.io-app"));
    }

    #[test]
    fn tags_are_noticed() {
        for (glob, expected) in [
            ("a.io/b:v*", true),
            ("nginx:1", true),
            ("a.io:5000/b", false),
            ("a.io:5000**", false),
            ("a.io/b@sha256:*", false),
        ] {
            assert_eq!(glob.parse::<Glob>().unwrap().names_tag(), expected, "{glob}");
        }
    }

    #[test]
    fn globs_that_match_nothing_are_noticed() {
        let pitfall = |glob: &str| glob.parse::<Glob>().unwrap().pitfall();
        for glob in ["ghcr.io/Acme/**", "https://ghcr.io/acme/**", "ghcr.io/acme/", "ghcr.io"] {
            assert!(pitfall(glob).is_some(), "{glob}");
        }
        for glob in ["GHCR.io/acme/**", "ghcr.io**", "nginx", "**"] {
            assert_eq!(pitfall(glob), None, "{glob}");
        }
    }

    #[test]
    fn malformed_globs_are_refused() {
        assert_eq!("".parse::<Glob>(), Err(GlobError::Length));
        assert_eq!("a[".parse::<Glob>(), Err(GlobError::Character('[')));
        assert_eq!("a/***".parse::<Glob>(), Err(GlobError::Stars));
    }
}
