//! What a decision needs from outside, and what came back.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_workload::{Digest, ImageRef, Repository};
use serde::{Deserialize, Serialize};

use crate::check::Check;
use crate::documents::{Language, Level};
use crate::evidence::{Evidence, Fault};
use crate::fingerprint::Fingerprint;
use crate::trust::{Material, Source};

#[derive(Clone, Debug)]
pub enum Need {
    /// What a tag points to. Met by [`Fact::Digest`].
    Digest(ImageRef),
    /// Met by [`Fact::Material`].
    Material(Arc<Source>, Fingerprint),
    /// Met by [`Fact::Evidence`].
    Evidence(Repository, Digest, Arc<Check>),
    /// The image's config files by platform. Met by [`Fact::Material`] that holds a JSON object.
    Config(Repository, Digest),
    /// The digests that the image lists, if it is an index. Met by [`Fact::Members`].
    Members(Repository, Digest),
    /// Met by [`Fact::Ruling`].
    Rule { language: Language, level: Level, text: Arc<Material>, input: Arc<Material> },
}

#[derive(Clone, Debug)]
pub enum Fact {
    Digest(Digest),
    Material(Arc<Material>),
    Evidence(Arc<Evidence>),
    Members(Arc<[Digest]>),
    Ruling(Ruling),
}

/// What a rule said of its input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ruling {
    Pass,
    /// With the rule's or the evaluator's own words, which may be none.
    Fail(String),
}

/// What has been found out about one image.
#[derive(Clone, Debug, Default)]
pub struct Facts(HashMap<Fingerprint, Result<Fact, Fault>>);

impl Need {
    pub(super) const DIGEST_KEY: Fingerprint = Fingerprint::NONE;

    /// Tells this need from the others of the same image.
    pub fn key(&self) -> Fingerprint {
        match self {
            Self::Digest(_) => Self::DIGEST_KEY,
            Self::Material(_, fingerprint) => *fingerprint,
            Self::Evidence(.., check) => check.fingerprint(),
            Self::Config(..) => Fingerprint::of_bytes(b"config"),
            Self::Members(..) => Fingerprint::of_bytes(b"members"),
            Self::Rule { language, level, text, input } => Fingerprint::join([
                Fingerprint::of_bytes(&[*level as u8]),
                Fingerprint::of_bytes(language.as_str().as_bytes()),
                text.fingerprint(),
                input.fingerprint(),
            ]),
        }
    }
}

impl Facts {
    pub fn learn(&mut self, key: Fingerprint, answer: Result<Fact, Fault>) {
        self.0.insert(key, answer);
    }

    pub(super) fn get(&self, need: &Need) -> Option<&Result<Fact, Fault>> {
        self.by_key(need.key())
    }

    pub(super) fn by_key(&self, key: Fingerprint) -> Option<&Result<Fact, Fault>> {
        self.0.get(&key)
    }
}
