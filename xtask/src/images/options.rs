//! The command line of `cargo xtask images`.

use std::io;
use std::path::{PathBuf, absolute};

use crate::VERSION;

pub const USAGE: &str = "\
Usage: cargo xtask images [OPTIONS]

Makes countersign.tar and countersign-shim.tar, which are OCI archives.

  --out DIR             Write them to DIR, not to target/images
  --push HOST[/PREFIX]  Also push both images there, with crane and your Docker logins
  --tag TAG             Give them this tag, not the version
  --insecure            Let --push use plain HTTP
  --programs DIR        Build nothing, and take countersign and countersign-shim from DIR
  --helpers DIR         Take cue and the credential helpers from DIR, which deploy/build-helpers.sh filled
  --without-helpers     Leave cue and the credential helpers out of the service's image
  --roots DIR           Only lay out each image's files in DIR, as the Containerfile does; needs root";

#[derive(Debug, Default)]
pub struct Options {
    pub out: Option<PathBuf>,
    pub push: Option<String>,
    pub tag: String,
    pub insecure: bool,
    pub programs: Option<PathBuf>,
    pub helpers: Option<PathBuf>,
    pub without_helpers: bool,
    pub roots: Option<PathBuf>,
}

impl Options {
    pub fn parse(arguments: &[&str]) -> io::Result<Self> {
        let mut options = Self { tag: VERSION.to_owned(), ..Self::default() };
        let mut words = arguments.iter().flat_map(|argument| split(argument));
        while let Some(flag) = words.next() {
            let mut value = || {
                let value = words.next().filter(|word| !word.is_empty() && !word.starts_with("--"));
                value.ok_or_else(|| io::Error::other(format!("{flag} needs a value")))
            };
            match flag {
                "--out" => options.out = Some(absolute(value()?)?),
                "--push" => options.push = Some(value()?.trim_end_matches('/').to_owned()),
                "--tag" => options.tag = value()?.to_owned(),
                "--insecure" => options.insecure = true,
                "--programs" => options.programs = Some(absolute(value()?)?),
                "--helpers" => options.helpers = Some(absolute(value()?)?),
                "--without-helpers" => options.without_helpers = true,
                "--roots" => options.roots = Some(absolute(value()?)?),
                _ => return Err(io::Error::other(format!("no such option: {flag}\n\n{USAGE}"))),
            }
        }
        match options.mistake() {
            Some(mistake) => Err(io::Error::other(mistake)),
            None => Ok(options),
        }
    }

    pub fn builds_helpers(&self) -> bool {
        self.helpers.is_none() && !self.without_helpers
    }

    fn mistake(&self) -> Option<&'static str> {
        if !is_tag(&self.tag) {
            return Some("--tag takes up to 128 letters, digits and `_.-`, and cannot begin with `.` or `-`");
        }
        if self.push.as_deref().is_some_and(|prefix| !begins_with_host(prefix)) {
            return Some("--push must begin with a host and no scheme, as in registry.example.com/team");
        }
        if self.helpers.is_some() && self.without_helpers {
            return Some("give --helpers or --without-helpers, not both");
        }
        if self.programs.is_some() && self.builds_helpers() {
            return Some(
                "--programs builds nothing, so the service's image would lack cue and the credential helpers; \
                 run `deploy/build-helpers.sh DIR` and add `--helpers DIR`, or add --without-helpers",
            );
        }
        if self.roots.is_some() && (self.out.is_some() || self.push.is_some()) {
            return Some("--roots makes no archive, so leave out --out and --push");
        }
        None
    }
}

/// A flag and its value may be one argument, with `=` between them.
fn split(argument: &str) -> Vec<&str> {
    match argument.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => vec![flag, value],
        _ => vec![argument],
    }
}

fn is_tag(tag: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
    tag.len() <= 128 && tag.chars().all(is_allowed) && !tag.starts_with(['.', '-'])
}

/// crane would take a first part with no dot or port for an account on Docker Hub.
fn begins_with_host(prefix: &str) -> bool {
    let host = prefix.split('/').next().unwrap_or_default();
    host.contains(['.', ':']) && !prefix.contains("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> io::Result<Options> {
        Options::parse(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_value_follows_a_space_or_an_equals_sign() {
        let options = parse("--push localhost:5000/team/ --out=/a=b").unwrap();
        assert_eq!(options.push.unwrap(), "localhost:5000/team");
        assert_eq!(options.out.unwrap(), PathBuf::from("/a=b"));
        assert_eq!(options.tag, VERSION);
    }

    #[test]
    fn each_mistake_is_named() {
        for (line, said) in [
            ("--fast", "no such option: --fast"),
            ("--out --insecure", "--out needs a value"),
            ("--tag 1.0+build", "--tag takes"),
            ("--push team", "--push must begin with a host"),
            ("--push http://localhost:5000", "--push must begin with a host"),
            ("--helpers a --without-helpers", "not both"),
            ("--programs a", "or add --without-helpers"),
            ("--roots a --out b", "--roots makes no archive"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(said), "{line}: {error}");
        }
    }
}
