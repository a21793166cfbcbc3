//! An Exception lets some workloads fail one policy, for a time.

use std::sync::Arc;

use countersign_workload::{Glob, LabelSelector, Labels, Spellings, wildcard_match};
use jiff::{SignedDuration, Timestamp};

use crate::request::Place;

/// The names of the Exceptions that `promote --grandfather` makes begin with this.
pub const GRANDFATHERED: &str = "grandfathered-";
/// The team that relies on any other exception is told of its end from this long before.
const NOTICE_TIME: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    pub name: String,
    pub policy: String,
    pub expires: Timestamp,
    /// With none, every cluster that the selector matches.
    pub clusters: Vec<String>,
    pub cluster_selector: LabelSelector,
    pub scope: ExceptionScope,
}

/// What an exception covers in a cluster. A part that is empty covers everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExceptionScope {
    /// Names, in which `*` stands for anything.
    pub namespaces: Vec<String>,
    pub workload: Option<WorkloadName>,
    pub images: Vec<Glob>,
}

/// A top owner, within its namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadName {
    pub kind: String,
    pub name: String,
}

impl Place<'_> {
    /// Those of `all` that are live and cover this workload, for some image.
    pub fn exceptions(self, all: &[Arc<Exception>], now: Timestamp) -> impl Iterator<Item = &Arc<Exception>> {
        all.iter().filter(move |exception| {
            now < exception.expires
                && exception.scope.covers_workload(self.namespace, self.workload)
                && exception.is_for_cluster(self.cluster, self.cluster_labels)
        })
    }

    /// The one that covers this workload's image, or with no image the object. Of several, it is the one
    /// that lasts longest.
    pub fn exception<'e>(
        self,
        all: &'e [Arc<Exception>],
        image: Option<&Spellings>,
        now: Timestamp,
    ) -> Option<&'e Arc<Exception>> {
        let covers = |exception: &&Arc<Exception>| match image {
            Some(image) => exception.scope.covers_image(image),
            None => exception.scope.images.is_empty(),
        };
        self.exceptions(all, now).filter(covers).max_by_key(|exception| (exception.expires, &exception.name))
    }
}

/// Whether a team is told that this exception ends. It did not ask to be grandfathered, so it hears of that at once.
pub fn is_end_told(exception: &str, expires: Timestamp, now: Timestamp) -> bool {
    exception.starts_with(GRANDFATHERED) || now.duration_until(expires) <= NOTICE_TIME
}

impl Exception {
    /// The field that keeps it to some clusters, if one does.
    pub fn cluster_field(&self) -> Option<&'static str> {
        if !self.clusters.is_empty() {
            return Some("spec.clusters");
        }
        (!self.cluster_selector.0.is_empty()).then_some("spec.clusterSelector")
    }

    pub fn is_for_cluster(&self, name: &str, labels: &Labels) -> bool {
        let is_named = self.clusters.is_empty() || self.clusters.iter().any(|listed| listed == name);
        is_named && self.cluster_selector.matches(labels)
    }
}

impl ExceptionScope {
    pub fn covers_workload(&self, namespace: &str, workload: &WorkloadName) -> bool {
        self.workload.as_ref().is_none_or(|named| named == workload)
            && (self.namespaces.is_empty()
                || self.namespaces.iter().any(|pattern| wildcard_match(pattern, namespace)))
    }

    /// Whether it is sure to cover all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_namespace = |name: &String| self.namespaces.contains(name);
        let has_image = |glob: &Glob| self.images.iter().any(|own| own.includes(glob));
        let has_namespaces = !other.namespaces.is_empty() && other.namespaces.iter().all(has_namespace);
        let has_images = !other.images.is_empty() && other.images.iter().all(has_image);
        (self.workload.is_none() || self.workload == other.workload)
            && (self.is_in_any_namespace() || has_namespaces)
            && (self.images.is_empty() || has_images)
    }

    pub fn is_in_any_namespace(&self) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|pattern| pattern.chars().all(|c| c == '*'))
    }

    pub fn covers_image(&self, image: &Spellings) -> bool {
        self.images.is_empty() || self.images.iter().any(|glob| glob.matches(image))
    }
}
