//! Which policies read a workload's `spec` or `metadata`. Those parts go only where such a policy covers it.

use serde::Deserialize as _;
use serde_json::Value;

use crate::staging::Staging;
use countersign_workload::{
    ImageGlobs, Labels, NamespaceScope, Reads, ResourceMatch, WorkloadKind, blank_env_values,
};

/// The field of an excerpt that lists what was taken out, so that no rule takes it for absent.
const WITHHELD: &str = "withheld";

/// The policies of one cluster whose rules read the object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readers {
    namespaces: NamespaceScope,
    readers: Vec<Reader>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reader {
    pub globs: ImageGlobs,
    pub resources: Vec<ResourceMatch>,
    pub staging: Staging,
    pub reads: Reads,
    /// Whether its rule can reach a literal `env` value.
    pub reads_env: bool,
}

/// What decides whether a policy covers an object.
pub struct Covered<'a> {
    pub namespace: &'a str,
    /// None where they could not be read.
    pub namespace_labels: Option<&'a Labels>,
    /// The kinds that the object stands for.
    pub kinds: &'a [WorkloadKind],
    pub labels: &'a Labels,
    pub images: &'a [&'a str],
}

/// What the policies that cover an object may see of it, beside its labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sight {
    pub metadata: bool,
    pub spec: bool,
    pub env: bool,
}

impl Readers {
    pub fn new(namespaces: NamespaceScope, policies: impl IntoIterator<Item = Reader>) -> Self {
        let readers: Vec<_> =
            policies.into_iter().filter(|policy| policy.reads.spec || policy.reads.metadata).collect();
        if readers.is_empty() { Self::default() } else { Self { namespaces, readers } }
    }

    pub fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    pub fn sight_of(&self, object: &Covered<'_>) -> Sight {
        let mut sight = Sight::default();
        if !self.namespaces.covers(object.namespace, object.namespace_labels) {
            return sight;
        }
        for reader in self.readers.iter().filter(|reader| reader.covers(object)) {
            sight.metadata |= reader.reads.metadata;
            sight.spec |= reader.reads.spec;
            sight.env |= reader.reads.spec && reader.reads_env;
        }
        sight
    }

    /// Narrows an excerpt in JSON. `object` need not have the labels, which the excerpt holds.
    pub fn narrow_json(&self, json: &mut Vec<u8>, object: Covered<'_>) {
        let Ok(mut excerpt) = serde_json::from_slice::<Value>(json) else { return };
        let labels = excerpt.pointer("/metadata/labels").and_then(|labels| Labels::deserialize(labels).ok());
        self.sight_of(&Covered { labels: &labels.unwrap_or_default(), ..object }).narrow(&mut excerpt);
        *json = excerpt.to_string().into_bytes();
    }
}

impl Reader {
    fn covers(&self, object: &Covered<'_>) -> bool {
        let selects = |kind: &WorkloadKind| ResourceMatch::any_selects(&self.resources, *kind, object.labels);
        let mut images = object.images.iter().filter_map(|image| image.parse().ok());
        self.staging.mode(object.namespace_labels).is_some()
            && object.kinds.iter().any(selects)
            && images.any(|image| self.globs.may_cover(&image))
    }
}

impl Sight {
    /// Takes all else out of an [excerpt](Reads::excerpt).
    pub fn narrow(self, excerpt: &mut Value) {
        let mut withheld = Self::withheld_from(excerpt);
        if let Some(fields) = excerpt.as_object_mut().filter(|_| !self.spec) {
            fields.remove("spec");
        }
        if let Some(metadata) =
            excerpt.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !self.metadata)
        {
            withheld.metadata |= metadata.keys().any(|field| field != "labels");
            metadata.retain(|field, _| field == "labels");
        }
        if !self.env {
            withheld.env |= blank_env_values(excerpt);
        }
        let parts = [("metadata", withheld.metadata), ("env", withheld.env)];
        let parts: Vec<&str> =
            parts.into_iter().filter(|(_, is_withheld)| *is_withheld).map(|(part, _)| part).collect();
        if let Some(fields) = excerpt.as_object_mut().filter(|_| !parts.is_empty()) {
            fields.insert(WITHHELD.to_owned(), parts.into());
        }
    }

    /// What [`Self::narrow`] took out. A missing `spec` shows by itself.
    pub fn withheld_from(excerpt: &Value) -> Self {
        let parts = excerpt.get(WITHHELD).and_then(Value::as_array);
        let has = |part: &str| parts.into_iter().flatten().any(|listed| listed == part);
        Self { metadata: has("metadata"), spec: excerpt.get("spec").is_none(), env: has("env") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::staging::Mode;

    fn narrowed(reads_env: bool, namespace: &str, image: &str) -> Value {
        let reader = Reader {
            globs: ImageGlobs { included: vec!["ghcr.io/acme/**".parse().unwrap()], excluded: Vec::new() },
            resources: Vec::new(),
            staging: Staging::new([], Mode::Warn),
            reads: Reads { spec: true, ..Reads::default() },
            reads_env,
        };
        let namespaces = NamespaceScope { excluded: vec!["kube-*".to_owned()], ..NamespaceScope::default() };
        let object = Covered {
            namespace,
            namespace_labels: None,
            kinds: &[WorkloadKind::POD],
            labels: &Labels::new(),
            images: &[image],
        };
        let mut excerpt =
            json!({"metadata": {"labels": {}}, "spec": {"containers": [{"env": [{"value": "x"}]}]}});
        Readers::new(namespaces, [reader]).sight_of(&object).narrow(&mut excerpt);
        excerpt
    }

    #[test]
    fn a_spec_is_kept_only_where_a_policy_that_reads_it_covers_the_object() {
        let value = |excerpt: &Value| excerpt.pointer("/spec/containers/0/env/0/value").cloned();
        assert_eq!(value(&narrowed(true, "shop", "ghcr.io/acme/web")), Some("x".into()));
        assert_eq!(narrowed(true, "kube-system", "ghcr.io/acme/web"), json!({"metadata": {"labels": {}}}));
        assert_eq!(narrowed(true, "shop", "nginx"), json!({"metadata": {"labels": {}}}));

        let blanked = narrowed(false, "shop", "ghcr.io/acme/web");
        assert_eq!(value(&blanked), Some("".into()));
        assert_eq!(Sight::withheld_from(&blanked), Sight { env: true, ..Sight::default() });
    }
}
