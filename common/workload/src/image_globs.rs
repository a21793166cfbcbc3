//! The images that a policy covers: those that it lists, but for those that it excludes.

use crate::glob::{Glob, Spellings};
use crate::image::ImageRef;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageGlobs {
    pub included: Vec<Glob>,
    pub excluded: Vec<Glob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Covered,
    Uncovered,
    /// Only the digest that the tag leads to can tell.
    AwaitsDigest,
}

impl ImageGlobs {
    /// `spellings` are the image's. The caller makes them once for all policies.
    pub fn coverage(&self, image: &ImageRef, spellings: &Spellings) -> Coverage {
        let is_tag = image.digest().is_none();
        let awaits_digest = |globs: &[Glob]| is_tag && globs.iter().any(|glob| glob.awaits_digest(spellings));
        let is_included = self.included.iter().any(|glob| glob.matches(spellings));
        if !(is_included || awaits_digest(&self.included)) || self.excludes(image) {
            return Coverage::Uncovered;
        }
        if is_included && !awaits_digest(&self.excluded) { Coverage::Covered } else { Coverage::AwaitsDigest }
    }

    /// Whether the image is covered, or may turn out to be once its tag is resolved.
    pub fn may_cover(&self, image: &ImageRef) -> bool {
        self.coverage(image, &Spellings::from(image)) != Coverage::Uncovered
    }

    /// Whether they are sure to cover all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let is_among = |glob: &Glob, all: &[Glob]| all.iter().any(|wider| wider.includes(glob));
        other.included.iter().all(|glob| is_among(glob, &self.included))
            && self.excluded.iter().all(|glob| is_among(glob, &other.excluded))
    }

    /// Whoever deploys chooses the tag, and can grind a digest's last characters. So a wildcard gets to
    /// see no tag, and a digest only in a glob that names one.
    fn excludes(&self, image: &ImageRef) -> bool {
        self.excluded.iter().any(|glob| {
            let digest = image.digest().filter(|_| glob.names_digest());
            glob.matches(&Spellings::of_parts(image.repository(), None, digest))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_goes_by_the_repository_or_a_named_digest() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let other = format!("sha256:{}", "b".repeat(64));
        let excluded = ["auto", "ghcr.io/acme/*-debug", "ghcr.io/acme/*bb", &format!("ghcr.io/old@{digest}")];
        let globs = ImageGlobs {
            included: vec!["**".parse().unwrap()],
            excluded: excluded.iter().map(|glob| glob.parse().unwrap()).collect(),
        };
        for (image, expected) in [
            ("auto", Coverage::Uncovered),
            ("ghcr.io/auto", Coverage::Covered),
            ("ghcr.io/acme/web-debug:v1", Coverage::Uncovered),
            ("ghcr.io/acme/web:v1-debug", Coverage::Covered),
            (&format!("ghcr.io/acme/web@{other}"), Coverage::Covered),
            ("ghcr.io/old:v1", Coverage::AwaitsDigest),
            (&format!("ghcr.io/old:v1@{digest}"), Coverage::Uncovered),
            (&format!("ghcr.io/old:v1@{other}"), Coverage::Covered),
        ] {
            let parsed: ImageRef = image.parse().unwrap();
            assert_eq!(globs.coverage(&parsed, &Spellings::from(&parsed)), expected, "{image}");
        }
    }
}
