//! The requests, workloads and events of clusters that do not exist.

use countersign_proto::to_timestamp;
use countersign_proto::v1::{
    self, Container, DecideRequest, Event, Finding, InventoryItem, Outcome, WorkloadId,
};
use countersign_workload::Labels;
use jiff::Timestamp;

pub const POLICY: &str = "signed";
const NAMESPACES: usize = 50;
const TEAMS: usize = 25;
const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

#[derive(Clone)]
pub struct Image {
    /// As a template names it.
    pub written: String,
    /// As a Pod runs it.
    pub running: String,
    pub is_signed: bool,
}

/// What each cluster runs: Deployments of one container, which take the images in turn.
#[derive(Clone, Copy)]
pub struct Inventory<'a> {
    pub workloads: usize,
    pub images: &'a [Image],
}

pub fn pick<T>(among: &[T], turn: usize) -> Option<&T> {
    among.get(turn % among.len().max(1))
}

/// A ReplicaSet's controller creates a Pod.
pub fn admission(images: impl IntoIterator<Item = String>) -> DecideRequest {
    admission_of(0, images)
}

/// The Pod is of the workload with this number.
pub fn admission_of(number: usize, images: impl IntoIterator<Item = String>) -> DecideRequest {
    let [version, resource, kind] = ["v1", "pods", "Pod"].map(str::to_owned);
    let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"];
    DecideRequest {
        uid: uid(),
        operation: "CREATE".to_owned(),
        resource: Some(v1::Resource { version, resource, kind, ..v1::Resource::default() }),
        namespace: namespace(number),
        namespace_labels: Some(v1::Labels { values: namespace_labels(number) }),
        user: Some(v1::User {
            name: CONTROLLER.to_owned(),
            uid: uid(),
            groups: groups.map(str::to_owned).into(),
        }),
        labels: labels([("app", name(number)), ("pod-template-hash", "7c5ddbdf54".to_owned())]),
        owner: Some(v1::Owner {
            api_version: "apps/v1".to_owned(),
            kind: "Deployment".to_owned(),
            name: name(number),
        }),
        images: images.into_iter().collect(),
        resolve_tags: true,
        ..DecideRequest::default()
    }
}

impl Inventory<'_> {
    pub fn of(self, cluster: usize) -> Vec<InventoryItem> {
        self.numbered(cluster).map(|(number, image)| workload(number, image)).collect()
    }

    /// Warnings about the cluster's unsigned workloads, one for each time.
    pub fn warnings(self, cluster: usize, times: impl Iterator<Item = Timestamp>) -> Vec<Event> {
        let unsigned: Vec<_> = self.numbered(cluster).filter(|(_, image)| !image.is_signed).collect();
        times
            .zip(unsigned.iter().cycle())
            .map(|(time, (number, image))| warning(*number, image, time))
            .collect()
    }

    fn numbered(&self, cluster: usize) -> impl Iterator<Item = (usize, &Image)> {
        (0..self.workloads)
            .filter_map(move |number| Some((number, pick(self.images, cluster * self.workloads + number)?)))
    }
}

pub fn workload(number: usize, image: &Image) -> InventoryItem {
    let container = |image: &String| {
        vec![Container { name: "app".to_owned(), image: image.clone(), ..Container::default() }]
    };
    InventoryItem {
        id: Some(WorkloadId {
            namespace: namespace(number),
            kind: "Deployment".to_owned(),
            name: name(number),
        }),
        api_version: "apps/v1".to_owned(),
        uid: uid(),
        team: team(number),
        namespace_labels: namespace_labels(number),
        on_restart: container(&image.written),
        running: container(&image.running),
        ..InventoryItem::default()
    }
}

fn warning(number: usize, Image { running: image, .. }: &Image, time: Timestamp) -> Event {
    let finding = Finding {
        has_revoked_signer: false,
        ending: String::new(),
        deadline: None,
        policy: POLICY.to_owned(),
        image: image.clone(),
        reason: "no-signature".to_owned(),
        message: format!(
            "no signature: {image} (policy {POLICY}). The registry has none for this digest. Sign it with `cosign sign {image}`."
        ),
        outcome: Outcome::Warn.into(),
        container: "app".to_owned(),
        exception: String::new(),
    };
    Event {
        id: uid(),
        time: Some(to_timestamp(time)),
        namespace: namespace(number),
        kind: "Pod".to_owned(),
        name: format!("{}-7c5ddbdf54-{:05x}", name(number), rand::random::<u16>()),
        user: CONTROLLER.to_owned(),
        outcome: Outcome::Warn.into(),
        findings: vec![finding],
        revision: 1,
        workload_kind: "Deployment".to_owned(),
        workload_name: name(number),
        team: team(number),
        ..Event::default()
    }
}

/// The event of a Pod of the workload with this number, which was denied for these findings.
pub fn denial(number: usize, image: &Image, findings: Vec<Finding>) -> Event {
    Event { outcome: Outcome::Deny.into(), findings, ..warning(number, image, Timestamp::now()) }
}

fn name(workload: usize) -> String {
    format!("service-{workload}")
}

/// Neighbours share one, so that unsigned images are spread over all.
fn place(workload: usize) -> usize {
    workload / 7 % NAMESPACES
}

fn namespace(workload: usize) -> String {
    format!("namespace-{}", place(workload))
}

fn team(workload: usize) -> String {
    format!("team-{}", place(workload) % TEAMS)
}

fn namespace_labels(workload: usize) -> Labels {
    labels([("kubernetes.io/metadata.name", namespace(workload)), ("team", team(workload))])
}

fn labels(pairs: [(&str, String); 2]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// As long and as random as a UUID.
pub fn uid() -> String {
    format!("{:036x}", rand::random::<u128>())
}
