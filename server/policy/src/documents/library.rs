//! What a document can refer to, and what it turns out to need from outside.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use countersign_workload::Logins;

use super::data::Data;
use super::rule::Language;
use super::{Content, Document, Kind, check_name};
use crate::fingerprint::Fingerprint;
use crate::read::{Cursor, Fields, Problem, Severity};
use crate::trust::{Material, Source, Supply};

/// Where policy-controller keeps what its policies refer to.
const USUAL_NAMESPACE: &str = "cosign-system";

/// A document with references is read twice: alone, when they lead nowhere, and then with the whole fleet's.
#[derive(Default)]
pub(crate) struct Library<'a> {
    documents: Option<&'a [&'a Document]>,
    prerequisites: RefCell<Vec<Prerequisite>>,
    was_consulted: Cell<bool>,
    /// Where this is set, a Secret with registry logins may be missing, and is noted here.
    missing_logins: Option<&'a RefCell<Vec<Problem>>>,
}

/// Something that only I/O can check, with the place that asks for it.
#[derive(Clone, Debug)]
pub struct Prerequisite {
    pub wanted: Wanted,
    place: Problem,
}

#[derive(Clone, Debug)]
pub enum Wanted {
    Source(Arc<Source>),
    Rule(Language, Arc<Material>),
    RemoteRule(Language, Arc<Source>),
    /// A trusted root that must be usable.
    Root(Arc<Material>),
}

impl Prerequisite {
    pub fn problem(&self, message: String) -> Problem {
        Problem { message, ..self.place.clone() }
    }

    /// The same for prerequisites that the same check would meet.
    pub fn key(&self) -> Fingerprint {
        match &self.wanted {
            Wanted::Source(source) => source.fingerprint(),
            Wanted::Root(root) => root.fingerprint(),
            Wanted::Rule(language, text) => Fingerprint::of(&(language.as_str(), text.fingerprint())),
            Wanted::RemoteRule(language, source) => {
                Fingerprint::of(&(language.as_str(), source.fingerprint()))
            }
        }
    }

    pub fn source(&self) -> Option<&Arc<Source>> {
        match &self.wanted {
            Wanted::Source(source) | Wanted::RemoteRule(_, source) => Some(source),
            Wanted::Rule(..) | Wanted::Root(_) => None,
        }
    }
}

impl<'a> Library<'a> {
    pub fn of(documents: &'a [&'a Document], missing_logins: Option<&'a RefCell<Vec<Problem>>>) -> Self {
        Self { documents: Some(documents), missing_logins, ..Self::default() }
    }

    pub fn is_linked(&self) -> bool {
        self.was_consulted.set(true);
        self.documents.is_some()
    }

    /// Whether what was read might be otherwise beside other documents.
    pub fn was_consulted(&self) -> bool {
        self.was_consulted.get()
    }

    pub fn into_prerequisites(self) -> Vec<Prerequisite> {
        self.prerequisites.into_inner()
    }

    pub fn prerequisite(&self, at: &Cursor<'_>, wanted: Wanted) {
        self.prerequisites.borrow_mut().push(Prerequisite { wanted, place: at.place() });
    }

    pub fn fetched(&self, at: &Cursor<'_>, source: Source) -> Supply {
        let supply = Supply::fetched(source);
        if let Supply::Fetched(source, _) = &supply {
            self.prerequisite(at, Wanted::Source(Arc::clone(source)));
        }
        supply
    }

    /// Follows `name` and `namespace` to a Secret or ConfigMap, and reads it. Before linking, gives
    /// `T::default()`.
    pub fn data<T: Default>(
        &self,
        kind: Kind,
        reference: &Fields<'_>,
        read: impl FnOnce(&Data) -> Result<T, String>,
    ) -> Option<T> {
        let namespace = reference.get("namespace").and_then(|at| at.checked(check_name));
        let at = reference.require("name")?;
        match self.find(kind, &at, namespace)? {
            Some(Document { content: Content::Data(data), id, .. }) => {
                read(data).map_err(|cause| at.error(format!("{id} cannot be used here: {cause}"))).ok()
            }
            _ => Some(T::default()),
        }
    }

    /// Follows a reference to a Secret with registry logins.
    pub fn logins(&self, reference: &Fields<'_>) -> Option<Logins> {
        let at = reference.require("name")?;
        let name = at.text()?;
        let is_given = |found: &&Document| found.id.kind == Kind::Secret && found.id.name == name;
        if let Some(missing) = self.missing_logins
            && !self.documents.unwrap_or_default().iter().any(is_given)
        {
            let message = format!("Secret/{name} is not given, so your own Docker config is used");
            missing.borrow_mut().push(Problem { severity: Severity::Warning, message, ..at.place() });
            return Some(Logins::default());
        }
        self.data(Kind::Secret, reference, Data::logins)
    }

    /// Follows a `trustRootRef`.
    pub fn trust_root(&self, at: &Cursor<'_>) -> Option<Supply> {
        Some(match self.find(Kind::TrustRoot, at, None)?.map(|document| &document.content) {
            Some(Content::TrustRoot(supply)) => supply.clone(),
            _ => Supply::given(String::new()),
        })
    }

    /// The inner None means that there is nothing to look in yet.
    fn find(&self, kind: Kind, at: &Cursor<'_>, namespace: Option<&str>) -> Option<Option<&'a Document>> {
        let name = at.text()?;
        self.was_consulted.set(true);
        let Some(documents) = self.documents else { return Some(None) };
        let named: Vec<&Document> = documents
            .iter()
            .copied()
            .filter(|found| found.id.kind == kind && found.id.name == name)
            .collect();
        let within = |namespace: &str| named.iter().copied().find(|found| found.id.namespace == namespace);
        match (
            within(namespace.unwrap_or(USUAL_NAMESPACE)).or_else(|| within("")),
            named.as_slice(),
            namespace,
        ) {
            (Some(found), ..) | (None, &[found], None) => Some(Some(found)),
            (None, [_, _, ..], None) => {
                at.refuse(format!("several namespaces have a {kind} named {name:?}; keep one, or put the right one in {USUAL_NAMESPACE}"))
            }
            (None, _, Some(namespace)) => {
                at.refuse(format!("{kind}/{namespace}/{name} is missing; apply it too"))
            }
            (None, ..) => at.refuse(format!("{kind}/{name} is missing; apply it too")),
        }
    }
}
