//! All the documents of one revision, ready for deciding.

use std::cmp::Reverse;
use std::sync::Arc;

use countersign_workload::{ImageRef, Labels, Spellings};

use crate::documents::{ClusterSettings, Content, Document, ImagePolicy};

#[derive(Debug, Default)]
pub struct PolicySet {
    /// In order of name, which makes findings and annotations repeatable.
    policies: Vec<Arc<ImagePolicy>>,
    /// In order of precedence.
    settings: Vec<Arc<ClusterSettings>>,
    default_settings: ClusterSettings,
}

impl PolicySet {
    pub fn new<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Self {
        let mut set = Self::default();
        for document in documents {
            match &document.content {
                Content::ImagePolicy(policy) => set.policies.push(Arc::clone(policy)),
                Content::Settings(settings) => set.settings.push(Arc::clone(settings)),
            }
        }
        set.policies.sort_by(|a, b| a.name.cmp(&b.name));
        set.settings.sort_by_cached_key(|settings| {
            (Reverse(settings.priority), Reverse(settings.cluster_selector.0.len()), settings.name.clone())
        });
        set
    }

    pub fn policies(&self) -> impl Iterator<Item = &ImagePolicy> {
        self.policies.iter().map(Arc::as_ref)
    }

    /// The settings of a cluster: highest priority, then the longer selector, then the first name.
    pub fn settings(&self, cluster: &Labels) -> &ClusterSettings {
        let mut candidates = self.settings.iter().map(Arc::as_ref);
        candidates
            .find(|settings| settings.cluster_selector.matches(cluster))
            .unwrap_or(&self.default_settings)
    }

    pub(crate) fn matching(&self, image: &ImageRef) -> Vec<&ImagePolicy> {
        let spellings = Spellings::from(image);
        self.policies().filter(|policy| policy.matches(&spellings, image.digest().is_some())).collect()
    }
}
