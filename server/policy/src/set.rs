//! All the documents of one revision, with their references followed and ready for deciding.

use std::cmp::Reverse;
use std::sync::Arc;

use countersign_workload::{Labels, Reads};

use crate::documents::{ClusterSettings, Content, Demand, Document, DocumentId, ImagePolicy, Registries};
use crate::read::Problem;

#[derive(Debug, Default)]
pub struct PolicySet {
    /// In order of name, which makes findings and annotations repeatable.
    policies: Vec<Arc<ImagePolicy>>,
    /// In order of precedence.
    settings: Vec<Arc<ClusterSettings>>,
    default_settings: ClusterSettings,
    registries: Arc<Registries>,
    demands: Vec<(DocumentId, Demand)>,
}

impl PolicySet {
    /// Fails if a document refers to one that is missing or unfit.
    pub fn new<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Result<Self, Vec<Problem>> {
        let all: Vec<&Document> = documents.into_iter().collect();
        let (mut set, mut registries, mut problems) = (Self::default(), Registries::new(), Vec::new());
        for document in &all {
            let Ok(linked) = document.link(&all).map_err(|errors| problems.extend(errors)) else { continue };
            set.demands.extend(linked.demands().iter().map(|demand| (linked.id().clone(), demand.clone())));
            match linked.content {
                Content::ImagePolicy(policy) => set.policies.push(policy),
                Content::Settings(settings) => set.settings.push(settings),
                Content::Registry(host, settings) => {
                    if registries.insert(host.clone(), settings).is_some() {
                        problems.push(document.problem(
                            "spec.host",
                            format!("another Registry is also for {host}; merge them"),
                        ));
                    }
                }
                Content::TrustRoot(_) | Content::Data(_) => {}
            }
        }
        set.policies.sort_by(|a, b| a.name.cmp(&b.name));
        set.settings.sort_by_cached_key(|settings| {
            (Reverse(settings.priority), Reverse(settings.cluster_selector.0.len()), settings.name.clone())
        });
        set.registries = Arc::new(registries);
        if problems.is_empty() { Ok(set) } else { Err(problems) }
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

    pub fn registries(&self) -> &Arc<Registries> {
        &self.registries
    }

    /// What the documents need from outside, each with the document that needs it.
    pub fn demands(&self) -> &[(DocumentId, Demand)] {
        &self.demands
    }

    /// What any policy reads of an object.
    pub fn reads(&self) -> Reads {
        self.policies().map(ImagePolicy::reads).fold(Reads::default(), Reads::union)
    }
}
