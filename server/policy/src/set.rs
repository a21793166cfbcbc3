//! All the documents of one revision, with their references followed and ready for deciding.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use countersign_decision::{Mode, NoMatch, Reader, Readers, Revoked, Staging};
use countersign_workload::{GlobIndex, LabelSelector, Labels, Reads, Registry, Spellings};
use serde_json::Value;

use crate::access::Access;
use crate::documents::{
    Channel, ClusterSettings, Content, Demotion, Document, DocumentId, IdentityProvider, ImagePolicy,
    Library, Prerequisite, Registries, Revocation, Rollout,
};
use crate::evidence::Signature;
use crate::exceptions::Exceptions;
use crate::fingerprint::Fingerprint;
use crate::read::Problem;
use crate::vap::{Binding, Bound};

#[derive(Debug, Default)]
pub struct PolicySet {
    /// In order of name, which makes findings and annotations repeatable.
    policies: Vec<Arc<ImagePolicy>>,
    /// The places in `policies`.
    by_glob: GlobIndex,
    tells_kinds_apart: bool,
    /// In order of precedence.
    pub(crate) settings: Vec<Arc<ClusterSettings>>,
    default_settings: ClusterSettings,
    registries: Arc<Registries>,
    access: Access,
    cel_policies: Vec<Bound>,
    params: Vec<Value>,
    revocations: Vec<Arc<Revocation>>,
    /// By the name of the policy, with their progress and the Demotions worked in.
    pub(crate) rollouts: HashMap<String, Rollout>,
    pub(crate) exceptions: Exceptions,
    pub(crate) cluster_selectors: OnceLock<Vec<LabelSelector>>,
    prerequisites: Vec<(DocumentId, Prerequisite)>,
    identity_providers: Vec<Arc<IdentityProvider>>,
    channels: Vec<Arc<Channel>>,
}

impl PolicySet {
    /// Fails if a document refers to one that is missing or unfit.
    pub fn new<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Result<Self, Vec<Problem>> {
        Self::link(documents, None)
    }

    /// This is for files that are kept apart from their registry Secrets. Returns a warning for each that is missing.
    pub fn with_any_logins<'a>(
        documents: impl IntoIterator<Item = &'a Document>,
    ) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let missing_logins = RefCell::default();
        let set = Self::link(documents, Some(&missing_logins))?;
        Ok((set, missing_logins.into_inner()))
    }

    fn link<'a>(
        documents: impl IntoIterator<Item = &'a Document>,
        missing_logins: Option<&RefCell<Vec<Problem>>>,
    ) -> Result<Self, Vec<Problem>> {
        let (mut set, mut registries, mut problems) = (Self::default(), Registries::new(), Vec::new());
        let mut all = Vec::new();
        let mut exceptions = Vec::new();
        for document in documents {
            match &document.content {
                Content::Exception(exception) => exceptions.push(Arc::clone(exception)),
                _ => all.push(document),
            }
        }
        set.exceptions = Exceptions::new(exceptions);
        let mut bindings: Vec<Arc<Binding>> = Vec::new();
        let mut demotions: Vec<Demotion> = Vec::new();
        let mut progresses = Vec::new();
        for document in &all {
            let linked = document.link(Library::of(&all, missing_logins));
            let Ok(linked) = linked.map_err(|errors| problems.extend(errors)) else { continue };
            set.prerequisites.extend(
                linked.prerequisites().iter().map(|prerequisite| (linked.id().clone(), prerequisite.clone())),
            );
            match linked.content.clone() {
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
                Content::Progress(progress) => progresses.push((&document.id().name, progress)),
                Content::Demotion(demotion) => demotions.push(demotion),
                Content::CelPolicy(policy) => set.cel_policies.push(Bound {
                    policy,
                    bindings: Vec::new(),
                    is_native: false,
                    has_stand_in: false,
                    terms: Fingerprint::NONE,
                }),
                Content::Revocation(revocation) => set.revocations.push(revocation),
                Content::Binding(binding) => bindings.push(binding),
                Content::IdentityProvider(provider) => set.identity_providers.push(provider),
                Content::Channel(channel) => set.channels.push(channel),
                Content::Exception(_) | Content::TrustRoot(_) | Content::Data(_) | Content::Param => {}
            }
        }
        for (policy, progress) in progresses {
            if let Some(rollout) = set.rollouts.get_mut(policy) {
                *rollout = std::mem::take(rollout).with_progress(progress);
            }
        }
        // In one order, so that the same documents always give the same stages.
        demotions.sort_by_cached_key(|demotion| demotion.to_json().to_string());
        for Demotion { policy, region, .. } in demotions {
            let rollout = set.rollouts.entry(policy).or_default();
            *rollout = rollout.with_mode(&region, Mode::Warn);
        }
        for bound in &mut set.cel_policies {
            bound.bindings =
                bindings.iter().filter(|binding| binding.policy == bound.policy.name).cloned().collect();
            bound.bindings.sort_by(|a, b| a.name.cmp(&b.name));
            bound.is_native = set.rollouts.get(&bound.policy.name).is_some_and(|rollout| rollout.is_native);
        }
        set.cel_policies.sort_by(|a, b| a.policy.name.cmp(&b.policy.name));
        let kinds: HashSet<&str> = set
            .cel_policies
            .iter()
            .filter_map(|bound| Some(bound.policy.param_kind.as_ref()?.1.as_str()))
            .collect();
        set.params = all
            .iter()
            .filter(|document| kinds.contains(document.id().kind_name()))
            .map(|document| document.body().clone())
            .collect();
        for bound in &mut set.cel_policies {
            bound.has_stand_in = bound.is_native && bound.suits_the_service(&set.params);
            bound.terms = bound.terms_with(&set.params);
        }
        problems.extend(all.iter().filter_map(|document| set.clash(document)));
        set.policies.sort_by(|a, b| a.name.cmp(&b.name));
        for (number, policy) in set.policies.iter().enumerate() {
            policy.globs.included.iter().for_each(|glob| set.by_glob.insert(glob, number));
            set.tells_kinds_apart |= !policy.resources.is_empty() || policy.rule.is_some();
        }
        set.settings.sort_by_cached_key(|settings| {
            (Reverse(settings.priority), Reverse(settings.cluster_selector.0.len()), settings.name.clone())
        });
        set.registries = Arc::new(registries);
        set.access = Access::of(&all);
        if problems.is_empty() { Ok(set) } else { Err(problems) }
    }

    pub fn policies(&self) -> impl Iterator<Item = &ImagePolicy> {
        self.policies.iter().map(Arc::as_ref)
    }

    /// In order of name, and at least those with a glob that matches the image or awaits its digest.
    pub(crate) fn policies_for(&self, image: &Spellings) -> impl Iterator<Item = &ImagePolicy> + use<'_> {
        self.by_glob
            .candidates(image)
            .into_iter()
            .filter_map(|number| self.policies.get(number))
            .map(Arc::as_ref)
    }

    /// The settings of a cluster: highest priority, then the longer selector, then the first name.
    pub fn settings(&self, cluster: &Labels) -> &ClusterSettings {
        let mut candidates = self.settings.iter().map(Arc::as_ref);
        candidates
            .find(|settings| settings.cluster_selector.matches(cluster))
            .unwrap_or(&self.default_settings)
    }

    pub fn policy(&self, name: &str) -> Option<&ImagePolicy> {
        let place = self.policies.binary_search_by(|policy| policy.name.as_str().cmp(name)).ok()?;
        self.policies.get(place).map(Arc::as_ref)
    }

    pub fn cel_policy(&self, name: &str) -> Option<&Bound> {
        self.cel_policies().find(|bound| bound.policy.name == name)
    }

    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    /// Stands for all logins and mirrors.
    pub fn access_terms(&self) -> Fingerprint {
        self.access.all
    }

    /// Stands for how the service reaches a registry.
    pub fn registry_terms(&self, registry: &Registry) -> Fingerprint {
        self.access.registries.get(registry).copied().unwrap_or_default()
    }

    /// One with no stages, where the policy has none.
    pub fn rollout(&self, policy: &str) -> &Rollout {
        static NONE: Rollout = Rollout::NONE;
        self.rollouts.get(policy).unwrap_or(&NONE)
    }

    pub fn staging(&self, policy: &ImagePolicy, cluster: &Labels) -> Staging {
        self.rollout(&policy.name).staging(policy.mode, cluster)
    }

    /// None if no policy has this name.
    pub fn is_scanned(&self, policy: &str) -> Option<bool> {
        let cel = || self.cel_policies().find(|bound| bound.policy.name == policy).map(Bound::is_scanned);
        self.policies().find(|known| known.name == policy).map(|policy| policy.background).or_else(cel)
    }

    pub(crate) fn has_revoked_signers(&self) -> bool {
        self.revocations().any(|revocation| matches!(revocation.revoked, Revoked::Signer(_)))
    }

    pub fn is_revoked(&self, signature: &Signature) -> bool {
        self.revocations().any(|revocation| revocation.covers(signature))
    }

    pub fn has_revoked_digests(&self) -> bool {
        self.revocations().any(|revocation| matches!(revocation.revoked, Revoked::Digest(_)))
    }

    /// Whether an image may be denied in some cluster.
    pub fn can_deny(&self) -> bool {
        self.policies().any(|policy| policy.mode == Mode::Enforce)
            || self.has_revoked_digests()
            || self.rollouts.values().any(Rollout::enforces_somewhere)
            || self.settings.iter().any(|settings| settings.no_match == NoMatch::Deny)
    }

    /// Whether a workload can get another verdict than its Pods.
    pub fn tell_kinds_apart(&self) -> bool {
        self.tells_kinds_apart
    }

    /// In order of name.
    pub fn cel_policies(&self) -> impl Iterator<Item = &Bound> {
        self.cel_policies.iter()
    }

    /// The documents of the kinds that policies take as params.
    pub(crate) fn params(&self) -> &[Value] {
        &self.params
    }

    pub fn revocations(&self) -> impl Iterator<Item = &Revocation> {
        self.revocations.iter().map(Arc::as_ref)
    }

    pub fn identity_providers(&self) -> &[Arc<IdentityProvider>] {
        &self.identity_providers
    }

    pub fn channels(&self) -> &[Arc<Channel>] {
        &self.channels
    }

    pub fn registries(&self) -> &Arc<Registries> {
        &self.registries
    }

    /// What the documents need from outside, each with the document that needs it.
    pub fn prerequisites(&self) -> &[(DocumentId, Prerequisite)] {
        &self.prerequisites
    }

    /// The policies that read the objects in a cluster's inventory.
    pub fn inventory_readers(&self, cluster: &Labels) -> Readers {
        let reader = |policy: &ImagePolicy| {
            let rule = policy.rule.as_ref().filter(|_| policy.background)?;
            Some(Reader {
                globs: policy.globs.clone(),
                resources: policy.resources.clone(),
                staging: self.staging(policy, cluster),
                reads: policy.reads(),
                reads_env: rule.reads_env,
            })
        };
        Readers::new(self.settings(cluster).namespaces.clone(), self.policies().filter_map(reader))
    }

    /// What any policy reads of an object.
    pub fn reads(&self) -> Reads {
        self.policies().map(ImagePolicy::reads).fold(Reads::default(), Reads::union)
    }
}
