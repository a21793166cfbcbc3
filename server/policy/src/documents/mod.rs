//! The documents that can be applied, and what they have in common.

mod authority;
mod image_policy;
mod kind;
mod metadata;
mod selector;
mod settings;

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

pub(crate) use authority::{Authority, Trust};
pub use image_policy::{ImagePolicy, Mode};
pub use kind::Kind;
pub use metadata::{check_label, check_name};
pub use settings::{ClusterSettings, NoMatch, OnOutage, Workloads};

use crate::read::{Cursor, Node, Problem, Report};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DocumentId {
    pub kind: Kind,
    /// Empty for kinds that have no namespace.
    pub namespace: String,
    pub name: String,
}

/// A document that has passed validation.
#[derive(Clone, Debug)]
pub struct Document {
    id: DocumentId,
    body: Value,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    ImagePolicy(Arc<ImagePolicy>),
    Settings(Arc<ClusterSettings>),
}

impl Document {
    pub fn id(&self) -> &DocumentId {
        &self.id
    }

    /// The document without what an API server adds, so that equal content compares equal.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// Reads what [`Document::body`] returned.
    pub fn from_body(body: &Value) -> Result<Self, Vec<Problem>> {
        let name = |pointer| body.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let report = Report::new(&format!("{}/{}", name("/kind"), name("/metadata/name")));
        Self::read(&Node::from_json(body), &report).ok_or_else(|| report.into_problems())
    }

    pub(crate) fn read(node: &Node, report: &Report) -> Option<Self> {
        let errors_before = report.error_count();
        let root = Cursor::root(node, report);
        let (kind, api_version) = Kind::read(&root.mapping()?)?;
        let top = root.fields(&["apiVersion", "kind", "metadata", "spec", "status"])?;
        let metadata = top.require("metadata").and_then(|at| metadata::read(&at));
        let name = metadata.as_ref().map(|metadata| metadata.name.clone()).unwrap_or_default();
        let content = match kind {
            Kind::ClusterImagePolicy => Content::ImagePolicy(Arc::new(ImagePolicy::read(&name, &top)?)),
            Kind::ClusterSettings => Content::Settings(Arc::new(ClusterSettings::read(&name, &top)?)),
        };
        let body = json!({
            "apiVersion": api_version,
            "kind": kind.as_str(),
            "metadata": metadata?,
            "spec": top.get("spec").map_or_else(|| json!({}), |spec| spec.to_json()),
        });
        let id = DocumentId { kind, namespace: String::new(), name };
        (report.error_count() == errors_before).then_some(Self { id, body, content })
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}
