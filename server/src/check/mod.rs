//! Judges manifests, or images by themselves, as admission would. `check` does so with policy files, and the
//! service with a cluster's policies.

mod objects;
mod submission;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::{Place, WorkloadName};
use countersign_policy::{PolicySet, Request, Selection, Workloads};
use countersign_proto::v1::{Checked, Explanation};
use countersign_store::{Cluster, WorkloadKey};
use countersign_workload::text::shorten;
use countersign_workload::{ImageRef, Labels, Workload, WorkloadKind};
use futures::{StreamExt as _, stream};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

pub use objects::ObjectChecker;
pub use submission::{Submission, namespace_object};

use crate::engine::{Engine, Given, Purpose};
use crate::wire::explanation;
use crate::workload::{Judge, Parts};

const TIME_PER_IMAGE: Duration = Duration::from_secs(120);
const PARALLEL_IMAGES: usize = 8;
/// A name is repeated in the answer for each image.
const LONGEST_NAME: usize = 1000;
const NO_LENDER: &str = "a registry wants a login, and a workload that does not run yet has no pull secrets to lend; \
    admission will have them, or an admin can give the service a Registry";

/// What is checked, and where it would go.
pub struct Case {
    /// None for images by themselves.
    pub submission: Option<Submission>,
    pub images: Vec<String>,
    pub destination: Destination,
    /// Once the images are checked, this has what admission would write for each tag that it pins.
    pins: HashMap<String, String>,
}

pub struct Destination {
    /// Exceptions are matched against these two.
    pub namespace: String,
    pub workload: WorkloadName,
    /// None where the namespace is not known, and so is taken to be as strict as any.
    pub namespace_object: Option<Arc<Value>>,
    /// Set where the workload's shim would lend its logins.
    pub lender: Option<(Cluster, WorkloadKey)>,
}

/// The cluster that cases are judged in.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub policies: &'a PolicySet,
    pub cluster: &'a str,
    pub cluster_labels: &'a Labels,
}

pub struct ImageChecker<'a> {
    pub engine: &'a Engine,
    pub site: Site<'a>,
    /// All answers are due by then. With none, each image has a time of its own.
    pub due: Option<Instant>,
}

struct CheckedImage {
    checked: Checked,
    pin: Option<String>,
    lacks_login: bool,
}

impl Case {
    pub fn of_manifest(submission: Submission, namespace_object: Option<Arc<Value>>) -> Self {
        let images = submission.workload().iter().flat_map(Workload::images).map(|slot| slot.image).collect();
        let destination = Destination {
            namespace: submission.namespace.clone(),
            workload: submission.name.clone(),
            namespace_object,
            lender: None,
        };
        Self { submission: Some(submission), images, destination, pins: HashMap::new() }
    }

    pub fn of_images(images: Vec<String>, namespace: &str, namespace_object: Option<Arc<Value>>) -> Self {
        let workload = WorkloadName { kind: WorkloadKind::POD.kind.to_owned(), name: String::new() };
        let destination =
            Destination { namespace: namespace.to_owned(), workload, namespace_object, lender: None };
        Self { submission: None, images, destination, pins: HashMap::new() }
    }

    /// `image` is empty for what is said of the object.
    pub fn answer(&self, image: &str, explanation: Explanation) -> Checked {
        let checked =
            Checked { image: image.to_owned(), explanation: Some(explanation), ..Checked::default() };
        let Some(submission) = &self.submission else { return checked };
        Checked {
            resource: shorten(&submission.title, LONGEST_NAME),
            namespace: submission.namespace.clone(),
            file: shorten(&submission.file, LONGEST_NAME),
            line: submission.line,
            ..checked
        }
    }
}

impl Destination {
    fn namespace_labels(&self) -> Option<Labels> {
        self.namespace_object.as_deref().map(Request::labels_of)
    }
}

impl<'a> Site<'a> {
    /// Otherwise only Pods are pinned, and only where a policy enforces.
    fn pins_all(self) -> bool {
        self.policies.settings(self.cluster_labels).workloads == Workloads::Pin
    }

    fn place(self, destination: &'a Destination, namespace_labels: Option<&'a Labels>) -> Place<'a> {
        Place {
            cluster: self.cluster,
            cluster_labels: self.cluster_labels,
            namespace: &destination.namespace,
            namespace_labels,
            workload: &destination.workload,
        }
    }
}

impl ImageChecker<'_> {
    pub async fn check(&self, cases: &mut [Case], notes: &mut BTreeSet<String>) -> Vec<Checked> {
        let mut work = Vec::new();
        for case in cases.iter() {
            work.extend(case.images.iter().map(|image| self.check_image(case, image)));
        }
        let results: Vec<CheckedImage> = stream::iter(work).buffered(PARALLEL_IMAGES).collect().await;

        let mut results = results.into_iter();
        let mut answers = Vec::new();
        for case in cases {
            for (image, result) in case.images.iter().zip(&mut results) {
                case.pins.extend(result.pin.map(|pin| (image.clone(), pin)));
                if result.lacks_login && case.destination.lender.is_none() {
                    notes.insert(NO_LENDER.to_owned());
                }
                answers.push(result.checked);
            }
        }
        answers
    }

    async fn check_image(&self, case: &Case, image: &str) -> CheckedImage {
        let judge = Judge {
            engine: self.engine,
            policies: self.site.policies,
            selection: Selection::All,
            purpose: Purpose::Request,
            deadline: self.due.unwrap_or_else(|| Instant::now() + TIME_PER_IMAGE),
        };
        let labels = case.destination.namespace_labels();
        let place = self.site.place(&case.destination, labels.as_ref());
        let workload = case.submission.as_ref().and_then(Submission::workload);
        let parts = || workload.as_ref().map_or_else(Parts::bare_pod, Parts::of_manifest);

        let mut judged = judge.image(place, parts(), image).await;
        if judged.iter().any(|judged| judged.verdict.wants_login())
            && let Some(given) = self.borrow_logins(&case.destination, image, judge.deadline).await
        {
            judged = judge.image_given(place, parts(), image, &given).await;
        }
        let verdicts = || judged.iter().map(|judged| &judged.verdict);
        let mut pinning = verdicts().filter(|verdict| !verdict.may_keep_tag || self.site.pins_all());
        CheckedImage {
            checked: case.answer(image, explanation(verdicts())),
            pin: pinning.find_map(|verdict| verdict.pinned.as_ref()).map(ToString::to_string),
            lacks_login: verdicts().any(|verdict| verdict.wants_login()),
        }
    }

    async fn borrow_logins(
        &self,
        destination: &Destination,
        image: &str,
        deadline: Instant,
    ) -> Option<Given> {
        let (cluster, workload) = destination.lender.as_ref()?;
        let image = image.parse::<ImageRef>().ok()?;
        let borrowing = self.engine.loans.borrow(cluster.id, workload.clone(), &image);
        let logins: Arc<[_]> = timeout_at(deadline, borrowing).await.ok()?;
        (!logins.is_empty()).then(|| Given { logins, ..Given::default() })
    }
}
