//! A cluster that is only its inventory.

use countersign_client::{Access, Connection};
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::v1::{
    Admission, Container, Event, InventoryItem, Namespace, ReportRequest, SyncRequest, WorkloadId,
};

use super::*;

/// A shim that reports what it is told to.
pub struct Reporter {
    pub connection: Connection,
    sequence: i64,
}

impl Reporter {
    pub fn join(fleet: &Fleet, name: &str) -> Self {
        fleet.cli(&format!("cluster add {name} --out {name}.yaml"));
        let access = Access::read(&fleet.service.home().join(format!("{name}.yaml"))).unwrap();
        Self {
            connection: http::runtime().unwrap().block_on(async { access.connect().unwrap() }),
            sequence: 0,
        }
    }

    pub fn sync(&mut self, changed: Vec<InventoryItem>, removed: Vec<WorkloadId>) {
        self.send_inventory(SyncRequest { changed, removed, ..SyncRequest::default() });
    }

    /// Reports a namespace whose label names its team.
    pub fn add_namespace(&mut self, name: &str, team: &str) {
        let labels = [("kubernetes.io/metadata.name", name), ("team", team)]
            .map(|(key, value)| (key.into(), value.into()));
        let namespaces = vec![Namespace { name: name.into(), labels: labels.into(), exempt: false }];
        self.send_inventory(SyncRequest { namespaces, ..SyncRequest::default() });
    }

    fn send_inventory(&mut self, request: SyncRequest) {
        let request = SyncRequest { epoch: "1".into(), sequence: self.sequence, whole: true, ..request };
        let reply = http::runtime()
            .unwrap()
            .block_on(InventoryServiceClient::new(self.connection.clone()).sync(request));
        assert!(!reply.unwrap().into_inner().start_over);
        self.sequence += 1;
    }

    pub fn report(&self, events: Vec<Event>) {
        self.send(ReportRequest { events, ..ReportRequest::default() });
    }

    pub fn admit(&self, admissions: Vec<Admission>) {
        self.send(ReportRequest { admissions, ..ReportRequest::default() });
    }

    fn send(&self, report: ReportRequest) {
        http::runtime()
            .unwrap()
            .block_on(AdmissionServiceClient::new(self.connection.clone()).report(report))
            .unwrap();
    }
}

/// A Deployment with no Pods.
pub fn item(namespace: &str, name: &str, team: &str, images: &[&str]) -> InventoryItem {
    InventoryItem {
        id: Some(WorkloadId { namespace: namespace.into(), kind: "Deployment".into(), name: name.into() }),
        team: team.into(),
        on_restart: images
            .iter()
            .zip(["app", "proxy"])
            .map(|(image, name)| Container {
                name: name.into(),
                image: (*image).into(),
                ..Container::default()
            })
            .collect(),
        ..InventoryItem::default()
    }
}
