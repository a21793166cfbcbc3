//! The cluster's objects, and the workloads that they add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use countersign_proto::v1::{self, Container, InventoryItem, Owner, WorkloadId};
use countersign_workload::{ImageRef, Labels, Repository, Workload, WorkloadKind};
use futures::{StreamExt as _, stream};
use kube::ResourceExt as _;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use super::Interest;
use super::slim::Slim;
use crate::cluster::custom_owners::CustomOwners;
use crate::cluster::kubernetes::built_in;
use crate::cluster::pull_secrets::PullAccess;

const PARALLEL_LOOKUPS: usize = 8;
/// The watches and the heartbeat wait while owners are looked up.
const LOOKUP_BUDGET: Duration = Duration::from_secs(2);

/// None for Namespaces.
pub(super) type Watched = Option<WorkloadKind>;

pub(super) struct Objects {
    interest: Interest,
    namespaces: HashMap<String, Namespace>,
    /// Counts the lists of each kind. What the last list did not bring is gone.
    lists: HashMap<&'static str, u32>,
    /// Namespaces whose workloads may have changed.
    pub dirty: BTreeSet<String>,
}

#[derive(Default)]
struct Namespace {
    labels: Labels,
    /// It was last seen in this list of namespaces.
    list: u32,
    /// The team labels of custom resources that own its workloads, by kind and name.
    owner_teams: HashMap<(String, String), String>,
    /// By kind and name, each with the list that it was last seen in.
    objects: BTreeMap<(&'static str, String), (Slim, u32)>,
}

/// A top owner, and the objects under it.
#[derive(Default)]
struct Family<'a> {
    api_version: String,
    uid: &'a str,
    /// None for a custom resource, which is not watched.
    head: Option<&'a Slim>,
    templates: Vec<&'a Slim>,
    pods: Vec<&'a Slim>,
}

impl Objects {
    pub fn new(interest: Interest) -> Self {
        Self { interest, namespaces: HashMap::new(), lists: HashMap::new(), dirty: BTreeSet::new() }
    }

    pub fn apply(&mut self, watched: Watched, event: Event<DynamicObject>) {
        let Some(kind) = watched else {
            return self.apply_to_namespace(event);
        };
        let list = self.lists.entry(kind.kind).or_default();
        match event {
            Event::Init => *list += 1,
            Event::InitDone => {
                for (name, namespace) in &mut self.namespaces {
                    namespace.objects.retain(|(of, _), (_, seen)| *of != kind.kind || seen == list);
                    self.dirty.insert(name.clone());
                }
            }
            Event::Apply(object) | Event::InitApply(object) => {
                let (namespace, key) =
                    (object.namespace().unwrap_or_default(), (kind.kind, object.name_any()));
                let slim = Slim::new(
                    &Workload::new(kind, serde_json::to_value(object).unwrap_or_default()),
                    &self.interest,
                );
                let objects = &mut self.namespaces.entry(namespace.clone()).or_default().objects;
                if objects.get(&key).is_none_or(|(old, _)| *old != slim) {
                    self.dirty.insert(namespace);
                }
                objects.insert(key, (slim, *list));
            }
            Event::Delete(object) => {
                let name = object.namespace().unwrap_or_default();
                self.namespaces
                    .get_mut(&name)
                    .and_then(|namespace| namespace.objects.remove(&(kind.kind, object.name_any())));
                self.dirty.insert(name);
            }
        }
    }

    fn apply_to_namespace(&mut self, event: Event<DynamicObject>) {
        let list = self.lists.entry("Namespace").or_default();
        match event {
            Event::Init => *list += 1,
            Event::InitDone => {
                for (name, namespace) in self.namespaces.iter_mut().filter(|(_, known)| known.list != *list) {
                    namespace.labels.clear();
                    self.dirty.insert(name.clone());
                }
            }
            Event::Apply(object) | Event::InitApply(object) => {
                let namespace = self.namespaces.entry(object.name_any()).or_default();
                namespace.labels.clone_from(object.labels());
                namespace.list = *list;
                self.dirty.insert(object.name_any());
            }
            Event::Delete(object) => {
                self.namespaces.remove(&object.name_any());
                self.dirty.insert(object.name_any());
            }
        }
    }

    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.namespaces.keys().cloned());
    }

    /// Where the workload's logins are kept, if it has an image of the same repository as this one.
    pub fn pull_access(&self, workload: &WorkloadId, image: &str) -> Option<PullAccess> {
        let wanted = image.parse::<ImageRef>().ok()?;
        let namespace = self.namespaces.get(&workload.namespace)?;
        if !self.interest.lends_logins_in.as_ref()?.covers(&workload.namespace, Some(&namespace.labels)) {
            return None;
        }
        let mut families = namespace.families();
        let family = families.remove(&(workload.kind.as_str(), workload.name.as_str()))?;
        let pulls_from_there = |slim: &&Slim| {
            slim.containers
                .iter()
                .any(|container| repository(container).as_ref() == Some(wanted.repository()))
        };
        let mut members = family.head.into_iter().chain(family.pods).chain(family.templates);
        members.find(pulls_from_there)?.pull_access.as_deref().cloned()
    }

    /// None for one that is gone. Every namespace has a label with its name.
    pub fn namespace(&self, name: &str) -> Option<v1::Namespace> {
        let namespace = self.namespaces.get(name).filter(|namespace| !namespace.labels.is_empty())?;
        Some(v1::Namespace {
            name: name.to_owned(),
            labels: namespace.labels.clone(),
            exempt: self.is_exempt(name),
        })
    }

    /// Reads the team label of each custom owner in the dirty namespaces. Where that fails, or the time is
    /// up, the last one stays. The order is random, so each owner's turn comes.
    pub async fn read_owner_teams(&mut self, owners: &CustomOwners) {
        let mut wanted = HashSet::new();
        for name in &self.dirty {
            let Some(namespace) = self.namespaces.get_mut(name) else { continue };
            let current = namespace.custom_owners();
            let keys: HashSet<_> =
                current.iter().map(|owner| (owner.kind.clone(), owner.name.clone())).collect();
            namespace.owner_teams.retain(|key, _| keys.contains(key));
            wanted.extend(current.into_iter().map(|owner| (name.clone(), owner)));
        }
        let read = |(name, owner): (String, Owner)| async move {
            let labels = owners.labels(&name, &owner).await;
            (name, owner, labels)
        };
        let lookups = stream::iter(wanted).map(read).buffer_unordered(PARALLEL_LOOKUPS);
        let found: Vec<_> = lookups.take_until(tokio::time::sleep(LOOKUP_BUDGET)).collect().await;
        for (name, owner, labels) in found {
            let Some((namespace, labels)) = self.namespaces.get_mut(&name).zip(labels) else { continue };
            let key = (owner.kind, owner.name);
            match labels.get(&self.interest.team_label).filter(|team| !team.is_empty()) {
                Some(team) => namespace.owner_teams.insert(key, team.clone()),
                None => namespace.owner_teams.remove(&key),
            };
        }
    }

    /// Custom resources are not watched, so their labels may have changed.
    pub fn mark_custom_owners_dirty(&mut self) {
        let concerned = self.namespaces.iter().filter(|(_, namespace)| !namespace.custom_owners().is_empty());
        self.dirty.extend(concerned.map(|(name, _)| name.clone()));
    }

    fn is_exempt(&self, namespace: &str) -> bool {
        self.interest.exempt_namespaces.iter().any(|exempt| exempt == namespace)
    }

    pub fn workloads(&self, name: &str) -> Vec<InventoryItem> {
        let Some(namespace) = self.namespaces.get(name) else { return Vec::new() };
        let item = |((kind, workload), family): ((&str, &str), Family<'_>)| {
            let newest =
                |among: &mut dyn Iterator<Item = &&Slim>| among.map(|slim| slim.created.clone()).max();
            let live = newest(&mut family.templates.iter().filter(|slim| !slim.is_over))
                .or_else(|| newest(&mut family.templates.iter()));
            let stand_in = family.templates.iter().copied().find(|slim| Some(&slim.created) == live.as_ref());
            let template = family.head.or(stand_in).or(family.pods.first().copied())?;
            let of_namespace = namespace.labels.get(&self.interest.team_label).map(String::as_str);
            let of_owner = namespace.owner_teams.get(&(kind.to_owned(), workload.to_owned()));
            let own_team = of_owner.or(template.team.as_ref()).map(String::as_str);
            Some(InventoryItem {
                id: Some(WorkloadId {
                    namespace: name.to_owned(),
                    kind: kind.to_owned(),
                    name: workload.to_owned(),
                }),
                uid: family.uid.to_owned(),
                team: countersign_workload::team(own_team, of_namespace).to_owned(),
                namespace_labels: namespace.labels.clone(),
                exempt: self.is_exempt(name),
                has_own_controller: family.head.is_none() && family.templates.is_empty(),
                lends_logins: self.interest.lends_logins_in.is_some(),
                on_restart: distinct(template.on_restart().iter().chain(family.injected(template))),
                running: distinct(family.pods.iter().flat_map(|pod| &pod.containers)),
                object: family.head.map(|head| head.excerpt.clone()).unwrap_or_default(),
                pod: family.pods.first().unwrap_or(&template).pod_excerpt.clone(),
                break_glass: Some(template.break_glass.as_deref().unwrap_or_default().to_owned()),
                api_version: family.api_version,
            })
        };
        let mut items: Vec<InventoryItem> = namespace.families().into_iter().filter_map(item).collect();
        items
            .iter_mut()
            .for_each(|item| countersign_client::keep_only_what_is_read(item, &self.interest.readers));
        items
    }
}

impl Namespace {
    fn custom_owners(&self) -> HashSet<Owner> {
        let owners = self.objects.values().filter_map(|(slim, _)| Some(&slim.owner.as_ref()?.0));
        owners.filter(|owner| built_in(owner).is_none()).cloned().collect()
    }

    fn families(&self) -> BTreeMap<(&str, &str), Family<'_>> {
        let mut families = BTreeMap::<_, Family<'_>>::new();
        for ((kind, name), (slim, _)) in &self.objects {
            // One that has ended still shows what a custom controller would make next.
            if slim.is_over && (*kind == "Pod" || slim.owner.is_none()) {
                continue;
            }
            let (key, api_version, uid) = match self.top_of(slim) {
                Some((owner, uid)) if built_in(owner).is_some() && self.find(owner, uid).is_none() => {
                    continue;
                }
                Some((owner, uid)) => {
                    ((owner.kind.as_str(), owner.name.as_str()), owner.api_version.clone(), uid)
                }
                None => (
                    (*kind, name.as_str()),
                    WorkloadKind::all()
                        .find(|known| known.kind == *kind)
                        .map(WorkloadKind::api_version)
                        .unwrap_or_default(),
                    &slim.uid,
                ),
            };
            let family =
                families.entry(key).or_insert_with(|| Family { api_version, uid, ..Family::default() });
            family.head = family.head.or(slim.owner.is_none().then_some(slim));
            if *kind == "Pod" { &mut family.pods } else { &mut family.templates }.push(slim);
        }
        families
    }

    /// As at admission, at most two steps up. An owner that is not here is being deleted, or is not seen yet.
    fn top_of<'a>(&'a self, slim: &'a Slim) -> Option<&'a (Owner, String)> {
        let nearest @ (owner, uid) = slim.owner.as_ref()?;
        Some(self.find(owner, uid).and_then(|found| found.owner.as_ref()).unwrap_or(nearest))
    }

    fn find(&self, owner: &Owner, uid: &str) -> Option<&Slim> {
        self.objects
            .get(&(built_in(owner)?.kind, owner.name.clone()))
            .map(|(slim, _)| slim)
            .filter(|slim| slim.uid == uid)
    }
}

impl<'a> Family<'a> {
    /// The containers of its Pods that no template has, and so a webhook added or rewrote.
    fn injected(&self, template: &'a Slim) -> impl Iterator<Item = &'a Container> {
        let is_templated = move |container: &Container| {
            self.templates
                .iter()
                .chain([&template])
                .flat_map(|slim| &slim.containers)
                .any(|known| known.name == container.name && repository(known) == repository(container))
        };
        self.pods.iter().flat_map(|pod| pod.on_restart()).filter(move |container| !is_templated(container))
    }
}

fn distinct<'a>(containers: impl Iterator<Item = &'a Container>) -> Vec<Container> {
    let distinct: BTreeMap<_, _> = containers
        .map(|container| ((&container.name, &container.image, &container.image_id), container))
        .collect();
    distinct.into_values().cloned().collect()
}

fn repository(container: &Container) -> Option<Repository> {
    container.image.parse::<ImageRef>().ok().map(|image| image.repository().clone())
}
