//! `ClusterImagePolicy`, in policy-controller's schema.

use super::authority::Signed;
use countersign_decision::SigningTool;
use std::collections::BTreeSet;
use std::sync::Arc;

use countersign_decision::Mode;
use countersign_workload::{Glob, ImageGlobs, Reads, Registry, ResourceMatch, WorkloadKind};

use super::authority::{Authority, Trust};
use super::library::Library;
use super::rule::{Level, Rule};
use super::selector;
use crate::check::Signer;
use crate::fingerprint::Fingerprint;
use crate::read::{Cursor, Fields};
use crate::trust::{Source, Supply};

#[derive(Debug)]
pub struct ImagePolicy {
    pub name: String,
    pub help: Option<String>,
    pub globs: ImageGlobs,
    pub mode: Mode,
    pub background: bool,
    pub resources: Vec<ResourceMatch>,
    pub(crate) authorities: Vec<Authority>,
    pub(crate) rule: Option<Rule>,
    /// Of its authorities and rule, with the material that the documents give.
    basis: Fingerprint,
    /// The material that is fetched.
    pub sources: Vec<(Arc<Source>, Fingerprint)>,
}

impl ImagePolicy {
    /// What it reads of the object, beside its images.
    pub fn reads(&self) -> Reads {
        let labels = self.resources.iter().any(|entry| !entry.selector.0.is_empty());
        Reads { labels, ..self.rule.as_ref().map(|rule| rule.includes.object).unwrap_or_default() }
    }

    /// Stands for all that a digest's pass rests on, and not for the policy's name or mode. None where
    /// a pass also rests on the object. `fetched` gives what a source holds now.
    pub fn fingerprint(&self, fetched: impl Fn(Fingerprint) -> Option<Fingerprint>) -> Option<Fingerprint> {
        let reads_object =
            self.rule.as_ref().is_some_and(|rule| rule.includes.object.any() || rule.includes.type_meta);
        let materials = self.sources.iter().map(|(_, source)| fetched(*source).unwrap_or_default());
        (!reads_object).then(|| {
            if self.sources.is_empty() {
                self.basis
            } else {
                Fingerprint::join(materials.chain([self.basis]))
            }
        })
    }

    /// Stands for what the documents say that a covered image must meet.
    pub(crate) fn terms(&self) -> Fingerprint {
        Fingerprint::join(self.sources.iter().map(|(_, source)| *source).chain([self.basis]))
    }

    /// Whether it is sure to cover every image of every object that `other` does.
    pub(crate) fn covers_all_of(&self, other: &Self) -> bool {
        self.globs.includes(&other.globs) && ResourceMatch::all_include(&self.resources, &other.resources)
    }

    /// Whether it is sure to pass every image that `other` does. A rule may make anything of one more authority.
    pub(crate) fn passes_all_of(&self, other: &Self) -> bool {
        let is_kept =
            |theirs: &Authority| self.authorities.iter().any(|ours| ours.trust.includes(&theirs.trust));
        self.terms() == other.terms() || (self.rule.is_none() && other.authorities.iter().all(is_kept))
    }

    /// Whether an image passes or fails whatever object names it.
    pub fn judges_images_alone(&self) -> bool {
        self.resources.is_empty() && self.fingerprint(|_| None).is_some()
    }

    /// The names of the static authorities by which every image passes.
    pub fn static_passes(&self) -> impl Iterator<Item = &str> {
        let passing = self
            .authorities
            .iter()
            .filter(|authority| self.rule.is_none() && matches!(authority.trust, Trust::Pass));
        passing.map(|authority| authority.name.as_str())
    }

    /// Whether an authority of its looks in a registry.
    pub fn needs_signatures(&self) -> bool {
        self.authorities.iter().any(|authority| matches!(authority.trust, Trust::Signed(_)))
    }

    /// A static pass settles the matter before the registry is asked.
    pub(crate) fn always_resolves_tags(&self) -> bool {
        self.needs_signatures() && self.static_passes().next().is_none()
    }

    /// Lists the registries other than an image's own in which it looks for signatures.
    pub(crate) fn signature_registries(&self) -> impl Iterator<Item = &Registry> {
        let locations = self.signed().flat_map(|signed| &signed.criteria.locations);
        locations.filter_map(|location| Some(location.repository.as_ref()?.registry()))
    }

    pub(crate) fn signing_tool(&self) -> SigningTool {
        let is_notation = |signed: &Signed| matches!(signed.criteria.signer, Signer::Notation(_));
        match (self.signed().any(is_notation), self.signed().all(is_notation)) {
            (false, _) => SigningTool::Cosign,
            (true, true) => SigningTool::Notation,
            (true, false) => SigningTool::Either,
        }
    }

    /// Stands for each authority whose signers say where to ask whether they are revoked.
    pub(crate) fn revocation_terms(&self) -> impl Iterator<Item = Fingerprint> {
        let asks = |signed: &&Signed| matches!(&signed.criteria.signer, Signer::Notation(terms) if terms.checks_revocation);
        let stores =
            self.signed().filter(asks).filter_map(|signed| signed.anchors.certificate_authorities.as_ref());
        stores.map(Supply::fingerprint)
    }

    fn signed(&self) -> impl Iterator<Item = &Signed> {
        self.authorities.iter().filter_map(|authority| match &authority.trust {
            Trust::Signed(signed) => Some(&**signed),
            Trust::Pass | Trust::Fail { .. } => None,
        })
    }

    /// Whether it has a keyless authority with no identities.
    pub(crate) fn trusts_anyone(&self) -> bool {
        let is_open =
            |signer: &Signer| matches!(signer, Signer::Keyless { identities } if identities.is_empty());
        self.signed().any(|signed| is_open(&signed.criteria.signer))
    }

    pub(super) fn read(name: &str, top: &Fields<'_>, library: &Library<'_>) -> Option<Self> {
        let spec = top.require("spec")?.fields(&[
            "images",
            "excludeImages",
            "authorities",
            "mode",
            "match",
            "policy",
            "background",
        ])?;
        let background = super::metadata::read_background(top, &spec);
        let globs = spec.require("images").and_then(|at| at.non_empty_list(read_glob));
        let excluded = spec.get("excludeImages").and_then(|at| at.list(read_exclusion)).unwrap_or_default();
        // A mode that is misspelt is one mistake, not also an enforcing policy's.
        let modes = [("enforce", Mode::Enforce), ("warn", Mode::Warn)];
        let mode = spec.get("mode").map_or(Mode::Enforce, |at| at.choice(&modes).unwrap_or(Mode::Warn));
        let resources = spec.get("match").and_then(|at| at.list(read_match)).unwrap_or_default();
        let rule = spec.get("policy").and_then(|at| Rule::read(&at, Level::Policy, library));
        let authorities = spec.require("authorities").and_then(|at| read_authorities(&at, mode, library));
        let authorities = authorities?;
        let (mut parts, mut sources) = (
            vec![Fingerprint::of(
                &["authorities", "policy"].map(|field| spec.get(field).map(|at| at.to_json())),
            )],
            Vec::new(),
        );
        for supply in supplies(&authorities, rule.as_ref()) {
            match supply {
                Supply::Given(material) => parts.push(material.fingerprint()),
                Supply::Fetched(source, fingerprint) => sources.push((Arc::clone(source), *fingerprint)),
            }
        }
        Some(Self {
            basis: Fingerprint::join(parts),
            sources,
            name: name.to_owned(),
            help: super::read_help(top),
            globs: ImageGlobs { included: globs?, excluded },
            mode,
            background,
            resources,
            authorities,
            rule,
        })
    }
}

fn supplies<'a>(authorities: &'a [Authority], rule: Option<&'a Rule>) -> impl Iterator<Item = &'a Supply> {
    let signed = authorities.iter().filter_map(|authority| {
        if let Trust::Signed(signed) = &authority.trust { Some(signed) } else { None }
    });
    let rules = signed
        .clone()
        .flat_map(|signed| &signed.attestations)
        .filter_map(|attestation| attestation.rule.as_ref());
    signed.flat_map(|signed| signed.anchors.each()).flatten().chain(rules.chain(rule).map(|rule| &rule.text))
}

fn read_glob(at: Cursor<'_>) -> Option<Glob> {
    let at = at.fields(&["glob"])?.require("glob")?;
    let glob: Glob = at.parse()?;
    if let Some(pitfall) = glob.pitfall() {
        at.warn(pitfall);
    }
    Some(glob)
}

fn read_exclusion(at: Cursor<'_>) -> Option<Glob> {
    let glob: Glob = at.parse()?;
    if glob.names_tag() {
        return at
            .refuse("anyone who can push can give any image this tag; remove the tag, or name a digest");
    }
    if let Some(pitfall) = glob.pitfall() {
        at.warn(pitfall);
    }
    Some(glob)
}

fn read_match(at: Cursor<'_>) -> Option<ResourceMatch> {
    let fields = at.fields(&["group", "version", "resource", "selector"])?;
    let text = |field| fields.get(field).and_then(|at| at.text()).unwrap_or_default().to_owned();
    let selector = fields.get("selector").and_then(|at| selector::read(&at)).unwrap_or_default();
    let kinds: Vec<_> = WorkloadKind::all().map(|kind| (kind.resource, kind)).collect();
    let kind = fields.require("resource")?.choice(&kinds)?;
    let entry = ResourceMatch {
        group: text("group"),
        version: text("version"),
        resource: kind.resource.to_owned(),
        selector,
    };
    if !entry.is_for(kind) {
        at.warn(format!(
            "this matches nothing; {} have group: {:?} and version: v1",
            kind.resource, kind.group
        ));
    }
    Some(entry)
}

fn read_authorities(at: &Cursor<'_>, mode: Mode, library: &Library<'_>) -> Option<Vec<Authority>> {
    let mut names = BTreeSet::new();
    let mut position = 0..;
    at.non_empty_list(|at| {
        let authority = Authority::read(&at, position.next()?, mode, library)?;
        if !names.insert(authority.name.clone()) {
            return at.refuse(format!("another authority is also named {:?}; rename one", authority.name));
        }
        Some(authority)
    })
}
