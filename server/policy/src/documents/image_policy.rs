//! `ClusterImagePolicy`, in policy-controller's schema.

use std::collections::BTreeSet;

use countersign_workload::{Glob, Spellings};

use super::authority::Authority;
use crate::read::{Cursor, Fields};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Warn,
    Enforce,
}

#[derive(Debug)]
pub struct ImagePolicy {
    pub name: String,
    pub globs: Vec<Glob>,
    pub mode: Mode,
    pub(crate) authorities: Vec<Authority>,
}

impl ImagePolicy {
    /// A glob that names digests covers a tag until the tag is resolved.
    pub(crate) fn matches(&self, image: &Spellings, is_pinned: bool) -> bool {
        self.globs.iter().any(|glob| glob.matches(image) || (!is_pinned && glob.awaits_digest(image)))
    }

    pub(super) fn read(name: &str, top: &Fields<'_>) -> Option<Self> {
        let spec = top.require("spec")?.fields(&[
            "images",
            "authorities",
            "mode",
            "match",
            "policy",
            "background",
        ])?;
        spec.refuse_unsupported(&["match", "policy", "background"]);
        let globs = spec.require("images").and_then(|at| at.non_empty_list(read_glob));
        let mode =
            spec.get("mode").and_then(|at| at.choice(&[("enforce", Mode::Enforce), ("warn", Mode::Warn)]));
        let authorities = spec.require("authorities").and_then(|at| read_authorities(&at));
        Some(Self {
            name: name.to_owned(),
            globs: globs?,
            mode: mode.unwrap_or(Mode::Enforce),
            authorities: authorities?,
        })
    }
}

fn read_glob(at: Cursor<'_>) -> Option<Glob> {
    let at = at.fields(&["glob"])?.require("glob")?;
    let glob: Glob = at.parse()?;
    if let Some(pitfall) = glob.pitfall() {
        at.warn(pitfall);
    }
    Some(glob)
}

fn read_authorities(at: &Cursor<'_>) -> Option<Vec<Authority>> {
    let mut names = BTreeSet::new();
    let mut position = 0..;
    at.non_empty_list(|at| {
        let authority = Authority::read(&at, position.next()?)?;
        if !names.insert(authority.name.clone()) {
            return at.refuse(format!("another authority is also named {:?}; rename one", authority.name));
        }
        Some(authority)
    })
}
