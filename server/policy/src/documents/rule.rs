//! The `policy` field of a policy or an attestation: a rule in Rego, CUE or CEL.

use std::fmt;
use std::sync::Arc;

use countersign_workload::Reads;

use super::Kind;
use super::env_reach::can_read_env;
use super::library::{Library, Wanted};
use crate::read::{Cursor, Fields};
use crate::trust::{Source, Supply};

const INCLUDES: [&str; 4] = ["fetchConfigFile", "includeSpec", "includeObjectMeta", "includeTypeMeta"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Rego,
    Cue,
    Cel,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub language: Language,
    pub level: Level,
    pub text: Supply,
    pub includes: Includes,
    /// Whether it can read a literal `env` value of the spec that it is given.
    pub reads_env: bool,
}

/// What a policy's rule is given beside `authorityMatches`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Includes {
    pub config: bool,
    pub type_meta: bool,
    pub object: Reads,
}

/// Where a rule stands in its policy, which says what its input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The rule reads the policy's result, and perhaps the object.
    Policy,
    /// The rule reads an in-toto statement.
    Attestation,
}

impl Language {
    pub const NAMES: [(&'static str, Self); 3] =
        [("rego", Self::Rego), ("cue", Self::Cue), ("cel", Self::Cel)];

    pub fn as_str(self) -> &'static str {
        Self::NAMES.iter().find(|(_, language)| *language == self).map_or("", |(name, _)| name)
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Rego {
            "Rego"
        } else if *self == Self::Cue {
            "CUE"
        } else {
            "CEL"
        })
    }
}

impl Rule {
    pub(super) fn read(at: &Cursor<'_>, level: Level, library: &Library<'_>) -> Option<Self> {
        let fields = at.fields(&[&["type", "data", "configMapRef", "remote"], &INCLUDES[..]].concat())?;
        let [config, spec, metadata, type_meta] = INCLUDES.map(|name| match fields.get(name) {
            Some(at) if level == Level::Attestation => {
                at.refuse("only spec.policy takes this field; remove it").unwrap_or(false)
            }
            at => at.and_then(|at| at.boolean()).unwrap_or(false),
        });
        let language = fields.require("type").and_then(|at| at.choice(&Language::NAMES));
        let (form, at) = fields.exactly_one(&["data", "configMapRef", "remote"])?;
        let text = match form {
            "data" => Supply::given(at.text()?.to_owned()),
            "configMapRef" => read_config_map(&at.fields(&["name", "namespace", "key"])?, library)?,
            _ => read_remote(&at.fields(&["url", "sha256sum"])?)?,
        };
        match &text {
            Supply::Given(_) if form == "configMapRef" && !library.is_linked() => {}
            Supply::Given(text) => library.prerequisite(&at, Wanted::Rule(language?, Arc::clone(text))),
            Supply::Fetched(source, _) => {
                library.prerequisite(&at, Wanted::RemoteRule(language?, Arc::clone(source)))
            }
        }
        let object = Reads { labels: false, metadata, spec };
        let reads_env = match &text {
            Supply::Given(text) => spec && can_read_env(language?, text.text()),
            Supply::Fetched(..) => spec,
        };
        Some(Self {
            language: language?,
            level,
            reads_env,
            text,
            includes: Includes { config, type_meta, object },
        })
    }
}

fn read_config_map(reference: &Fields<'_>, library: &Library<'_>) -> Option<Supply> {
    let key = reference.require("key").and_then(|at| at.text());
    let text = library.data(Kind::ConfigMap, reference, |data| {
        key.map(|key| data.text(key).map(str::to_owned)).transpose()
    })?;
    key.map(|_| Supply::given(text.unwrap_or_default()))
}

fn read_remote(fields: &Fields<'_>) -> Option<Supply> {
    let url = fields.require("url").and_then(|at| at.url());
    let at = fields.require("sha256sum")?;
    let checksum = format!("sha256:{}", at.text()?.to_lowercase()).parse();
    let checksum = at.accept(checksum.map_err(|_| "write the 64 hex digits that `sha256sum` prints"))?;
    Some(Supply::fetched(Source::Rule { url: url?, checksum }))
}
