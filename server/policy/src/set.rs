//! All the documents of one revision, with their references followed and ready for deciding.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use countersign_workload::{Labels, Mode, Reads, Staging};
use jiff::Timestamp;

use crate::documents::{
    ClusterSettings, Content, Demand, Document, DocumentId, Exception, ImagePolicy, NoMatch, Registries,
    Rollout,
};
use crate::read::{Problem, Severity};

#[derive(Debug, Default)]
pub struct PolicySet {
    /// In order of name, which makes findings and annotations repeatable.
    policies: Vec<Arc<ImagePolicy>>,
    /// In order of precedence.
    settings: Vec<Arc<ClusterSettings>>,
    default_settings: ClusterSettings,
    registries: Arc<Registries>,
    /// These two are by the name of the policy.
    rollouts: HashMap<String, Rollout>,
    exceptions: HashMap<String, Vec<Arc<Exception>>>,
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
                Content::Rollout(rollout) => drop(set.rollouts.insert(document.id().name.clone(), rollout)),
                Content::Exception(exception) => {
                    set.exceptions.entry(exception.policy.clone()).or_default().push(exception)
                }
                Content::TrustRoot(_) | Content::Data(_) => {}
            }
        }
        for document in &all {
            let (Content::Rollout(rollout), name) = (&document.content, &document.id().name) else {
                continue;
            };
            if rollout.enforces_somewhere()
                && set.policies().any(|policy| policy.name == *name && policy.trusts_anyone())
            {
                let message = format!(
                    "the policy {name} has no identities, so anyone's signature would pass; add some before you enforce"
                );
                problems.push(document.problem("spec.stages", message));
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

    /// One with no stages, where the policy has none.
    pub fn rollout(&self, policy: &str) -> &Rollout {
        static NONE: Rollout = Rollout::NONE;
        self.rollouts.get(policy).unwrap_or(&NONE)
    }

    pub fn staging(&self, policy: &ImagePolicy, cluster: &Labels) -> Staging {
        self.rollout(&policy.name).staging(policy.mode, cluster)
    }

    /// Expired ones too.
    pub fn exceptions(&self, policy: &str) -> &[Arc<Exception>] {
        self.exceptions.get(policy).map_or(&[], Vec::as_slice)
    }

    /// None if no policy has this name.
    pub fn is_scanned(&self, policy: &str) -> Option<bool> {
        self.policies().find(|known| known.name == policy).map(|policy| policy.background)
    }

    /// Whether anything may be denied in some cluster.
    pub fn can_deny(&self) -> bool {
        self.policies().any(|policy| policy.mode == Mode::Enforce)
            || self.rollouts.values().any(Rollout::enforces_somewhere)
            || self.settings.iter().any(|settings| settings.no_match == NoMatch::Deny)
    }

    /// Whether a workload can get another verdict than its Pods.
    pub fn tell_kinds_apart(&self) -> bool {
        self.policies().any(|policy| !policy.resources.is_empty() || policy.rule.is_some())
    }

    /// A warning about a document that is valid and has no effect.
    pub fn caution(&self, document: &Document, now: Timestamp) -> Option<Problem> {
        let orphan = |field, policy: &str| {
            self.is_scanned(policy)
                .is_none()
                .then(|| (field, format!("no policy is named {policy:?}, so this has no effect yet")))
        };
        let (field, message) = match &document.content {
            Content::Rollout(_) => orphan("metadata.name", &document.id().name)?,
            Content::Exception(exception) if exception.expires <= now => {
                ("spec.expires", "this has expired; delete or extend it".to_owned())
            }
            Content::Exception(exception) => orphan("spec.policy", &exception.policy)?,
            _ => return None,
        };
        Some(Problem { severity: Severity::Warning, ..document.problem(field, message) })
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
