//! The documents that can be applied, and what they have in common.

mod authority;
mod channel;
mod data;
mod demotion;
mod env_reach;
mod exception;
mod identity_provider;
mod image_policy;
mod kind;
mod library;
mod metadata;
mod notation;
mod progress;
mod registry;
mod revocation;
mod rollout;
mod rule;
pub(crate) mod selector;
mod settings;
mod signer;
mod trust_root;
mod wave;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use countersign_decision::Exception;
use countersign_workload::Registry;
use serde_json::{Map, Value, json};

pub(crate) use authority::{Authority, RequiredAttestation, Signed, Trust};
pub use channel::{Channel, ChannelFormat, Receiver, Topic};
use data::Data;
pub use data::Hidden;
pub use demotion::Demotion;
pub(crate) use env_reach::expression_can_read_env;
pub use identity_provider::{Claims, Grant, GrantedRole, IdentityProvider, has_audience};
pub use image_policy::ImagePolicy;
pub use kind::Kind;
pub(crate) use library::Library;
pub use library::{Prerequisite, Wanted};
pub use metadata::{check_label, check_name, check_team};
pub(crate) use metadata::{read_background, read_help};
pub use progress::{Progress, Step, WaveProgress};
pub use registry::{Mirror, Registries, RegistrySettings};
pub use revocation::Revocation;
pub use rollout::{Region, Rollout};
pub(crate) use rule::Rule;
pub use rule::{Language, Level};
pub use selector::parse as parse_selector;
pub use settings::{ClusterSettings, Workloads};
pub use wave::Wave;

use crate::read::{Cursor, Node, Problem, Report};
use crate::trust::Supply;
use crate::vap::{Binding, CelPolicy};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentId {
    pub kind: Kind,
    /// Where `kind` is [`Kind::Param`], its name.
    pub param_kind: String,
    /// Empty where there is none.
    pub namespace: String,
    pub name: String,
}

/// A document that is valid by itself. It has no `Debug`, since it may be a Secret.
#[derive(Clone)]
pub struct Document {
    id: DocumentId,
    body: Value,
    pub(crate) content: Content,
    prerequisites: Vec<Prerequisite>,
    has_references: bool,
    /// For reading it again once the documents that it refers to are known.
    file: String,
    node: Arc<Node>,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    ImagePolicy(Arc<ImagePolicy>),
    Settings(Arc<ClusterSettings>),
    TrustRoot(Supply),
    Registry(Registry, Arc<RegistrySettings>),
    Data(Data),
    CelPolicy(Arc<CelPolicy>),
    Binding(Arc<Binding>),
    Param,
    Rollout(Rollout),
    Progress(Arc<Progress>),
    Demotion(Demotion),
    Revocation(Arc<Revocation>),
    Exception(Arc<Exception>),
    IdentityProvider(Arc<IdentityProvider>),
    Channel(Arc<Channel>),
}

impl Document {
    pub fn id(&self) -> &DocumentId {
        &self.id
    }

    /// The document without what an API server adds, so that equal content compares equal.
    pub fn body(&self) -> &Value {
        &self.body
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        if let Content::Rollout(rollout) = &self.content { Some(rollout) } else { None }
    }

    pub fn progress(&self) -> Option<&Progress> {
        if let Content::Progress(progress) = &self.content { Some(progress) } else { None }
    }

    pub fn demotion(&self) -> Option<&Demotion> {
        if let Content::Demotion(demotion) = &self.content { Some(demotion) } else { None }
    }

    pub fn exception(&self) -> Option<&Exception> {
        if let Content::Exception(exception) = &self.content { Some(exception) } else { None }
    }

    /// The body with a Secret's values hidden.
    pub fn shown(&self) -> Value {
        let mut body = self.body.clone();
        let values =
            body.get_mut("data").and_then(Value::as_object_mut).filter(|_| self.id.kind == Kind::Secret);
        values.into_iter().flatten().for_each(|(_, value)| *value = data::HIDDEN.into());
        body
    }

    /// What it needs from outside, as far as that shows without the documents that it refers to.
    pub fn prerequisites(&self) -> &[Prerequisite] {
        &self.prerequisites
    }

    /// Reads what [`Document::body`] returned.
    pub fn from_body(body: &Value) -> Result<Self, Vec<Problem>> {
        let name = |pointer| body.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let report = Report::new(&format!("{}/{}", name("/kind"), name("/metadata/name")));
        Self::read(Arc::new(Node::from_json(body)), &report, Library::default())
            .ok_or_else(|| report.into_problems())
    }

    /// Reads it again with its references followed. Gives only errors: warnings were given before.
    pub(crate) fn link(&self, library: Library<'_>) -> Result<Cow<'_, Self>, Vec<Problem>> {
        if !self.has_references {
            return Ok(Cow::Borrowed(self));
        }
        let report = Report::new(&self.file);
        let linked = Self::read(Arc::clone(&self.node), &report, library);
        linked
            .map(Cow::Owned)
            .ok_or_else(|| report.into_problems().into_iter().filter(Problem::is_error).collect())
    }

    pub fn problem(&self, field: &str, message: String) -> Problem {
        Problem {
            field: field.to_owned(),
            message,
            ..Cursor::root(&self.node, &Report::new(&self.file)).place()
        }
    }

    pub(crate) fn read(node: Arc<Node>, report: &Report, library: Library<'_>) -> Option<Self> {
        let errors_before = report.error_count();
        let root = Cursor::root(&node, report);
        let (kind, api_version) = Kind::read(&root.mapping()?)?;
        let top = if kind == Kind::Param {
            root.mapping()
        } else {
            root.fields(&[&["apiVersion", "kind", "metadata"], kind.fields()].concat())
        }?;
        let kind_name = top.get("kind")?.text()?;
        let metadata = top.require("metadata").and_then(|at| metadata::read(&at, kind));
        let name = metadata.as_ref().map(|metadata| metadata.name.clone()).unwrap_or_default();
        let spec = top.get("spec").map_or_else(|| json!({}), |spec| spec.to_json());
        let mut body = Map::from_iter([("spec".to_owned(), spec)]);
        let content = match kind {
            Kind::ClusterImagePolicy => {
                Content::ImagePolicy(Arc::new(ImagePolicy::read(&name, &top, &library)?))
            }
            Kind::ClusterSettings => Content::Settings(Arc::new(ClusterSettings::read(&name, &top)?)),
            Kind::TrustRoot => Content::TrustRoot(trust_root::read(&name, &top, &library)?),
            Kind::Registry => {
                let (host, settings) = RegistrySettings::read(&top, &library)?;
                Content::Registry(host, Arc::new(settings))
            }
            Kind::ValidatingAdmissionPolicy => Content::CelPolicy(Arc::new(CelPolicy::read(&name, &top)?)),
            Kind::ValidatingAdmissionPolicyBinding => Content::Binding(Arc::new(Binding::read(&name, &top)?)),
            Kind::Param => {
                body = top.iter().map(|(field, at)| (field.to_owned(), at.to_json())).collect();
                Content::Param
            }
            Kind::Revocation => Content::Revocation(Arc::new(Revocation::read(&name, &top)?)),
            Kind::IdentityProvider => {
                Content::IdentityProvider(Arc::new(IdentityProvider::read(&name, &top, &library)?))
            }
            Kind::Channel => Content::Channel(Arc::new(Channel::read(&name, &top, &library)?)),
            Kind::Rollout => Content::Rollout(Rollout::read(&top)?),
            Kind::RolloutProgress => Content::Progress(Arc::new(Progress::read(&top)?)),
            Kind::Demotion => Content::Demotion(Demotion::read(&top)?),
            Kind::Exception => {
                let exception = exception::read(&name, &top)?;
                // In one form, since the SQL views read it too.
                *body.get_mut("spec")?.get_mut("expires")? = json!(exception.expires);
                Content::Exception(Arc::new(exception))
            }
            Kind::Secret | Kind::ConfigMap => {
                let data;
                (data, body) = Data::read(kind, &top);
                Content::Data(data)
            }
        };
        let metadata = metadata?;
        let header =
            [("apiVersion", json!(api_version)), ("kind", json!(kind_name)), ("metadata", json!(metadata))];
        body.extend(header.map(|(field, value)| (field.to_owned(), value)));
        let id = DocumentId {
            kind,
            param_kind: if kind == Kind::Param { kind_name } else { "" }.to_owned(),
            namespace: metadata.namespace,
            name,
        };
        let has_references = kind.has_references() && library.was_consulted();
        let file = report.file().to_owned();
        let prerequisites = library.into_prerequisites();
        (report.error_count() == errors_before).then(|| Self {
            id,
            body: body.into(),
            content,
            prerequisites,
            has_references,
            file,
            node,
        })
    }
}

impl DocumentId {
    pub fn kind_name(&self) -> &str {
        if self.kind == Kind::Param { &self.param_kind } else { self.kind.as_str() }
    }

    /// Whether it is of the kind that someone typed.
    pub fn is_of(&self, typed: &str) -> bool {
        self.param_kind.eq_ignore_ascii_case(typed) || typed.parse() == Ok(self.kind)
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind_name(), self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind_name(), self.name),
        }
    }
}
