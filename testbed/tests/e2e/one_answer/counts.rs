//! Tallies and lost events are counted once, even when the reply to their upload is lost.

use countersign_client::Access;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::{CountsId, ReportRequest, Tally};

use crate::support::*;

/// Two replicas, and the join file of a cluster whose shims the test plays.
struct Replicas {
    fleet: Fleet,
    other: Service,
    access: Access,
}

impl Replicas {
    fn start() -> Self {
        let fleet = Fleet::start(&[]);
        fleet.cli("cluster add prod --out prod.yaml");
        let access = Access::read(&fleet.service.home().join("prod.yaml")).unwrap();
        Self { other: fleet.another_replica(), fleet, access }
    }

    fn each(&self) -> [&Service; 2] {
        [&self.fleet.service, &self.other]
    }

    fn send(&self, replica: &Service, report: &ReportRequest) {
        let access = Access { address: format!("https://{}", replica.address), ..self.access.clone() };
        let call =
            async { AdmissionServiceClient::new(access.connect().unwrap()).report(report.clone()).await };
        http::runtime().unwrap().block_on(call).unwrap();
    }

    fn admitted(&self) -> u64 {
        self.each().into_iter().map(admitted_at).sum()
    }
}

fn admitted_at(replica: &Service) -> u64 {
    replica.metric("countersign_admissions_total", &[]).unwrap()
}

fn lost(fleet: &Fleet) -> Value {
    parse(&fleet.sql("SELECT events_dropped FROM clusters"))
}

fn counts(sender: i64, number: u32, admitted: u64) -> ReportRequest {
    ReportRequest {
        tallies: vec![Tally { policy: String::new(), admitted }],
        counts_id: Some(CountsId { sender, number }),
        ..ReportRequest::default()
    }
}

#[test]
fn tallies_that_are_sent_again_count_once_on_any_replica() {
    const MARK: u64 = 1000;
    let replicas = Replicas::start();
    for (sender, replica) in (10..).zip(replicas.each()) {
        // The second comes twice and before the first, and another shim uses the same number.
        for report in [counts(1, 1, 1), counts(1, 1, 1), counts(1, 0, 10), counts(2, 0, 100)] {
            replicas.send(replica, &report);
        }
        // A replica takes reports in order, so the others are settled once this one shows.
        replicas.send(replica, &counts(sender, 0, MARK));
        eventually("the last tally", || admitted_at(replica) >= MARK);
    }
    eventually("each tally to count once", || replicas.admitted() == 2 * MARK + 111);
}

#[test]
fn lost_events_that_are_sent_again_count_once_on_any_replica() {
    let replicas = Replicas::start();
    let report = ReportRequest { dropped: 3, ..counts(1, 0, 5) };
    for replica in replicas.each() {
        replicas.send(replica, &report);
        replicas.send(replica, &report);
    }
    assert_eq!((replicas.admitted(), lost(&replicas.fleet)), (5, json!(3)));
}

#[test]
fn counts_from_a_shim_that_gives_them_no_id_all_count() {
    let replicas = Replicas::start();
    let report = ReportRequest { dropped: 3, counts_id: None, ..counts(1, 0, 5) };
    for replica in replicas.each() {
        replicas.send(replica, &report);
    }
    assert_eq!((replicas.admitted(), lost(&replicas.fleet)), (10, json!(6)));
}

#[test]
fn a_shim_that_hears_no_reply_has_its_losses_counted_once() {
    let fleet = Fleet::start(&[policy("banned", "warn", "**", always("fail"))]);
    let mut cluster = fleet.join("prod");
    cluster.shim.stop(SIGTERM).unwrap();
    let state = cluster.shim.state_dir();
    std::fs::rename(state.join("lost-events.0"), state.join("lost-events.3")).unwrap();

    // The lock keeps the upload inside the service, beside the timer that writes the same table.
    let lock = POSTGRES.hold(&fleet.database, "LOCK TABLE receipts").unwrap();
    cluster.shim.resume().unwrap();
    let waiting = "SELECT count(*) >= 2 FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'WITH given%'";
    eventually("the upload to arrive", || fleet.sql(waiting) == "t");
    let service = fleet.service.process().unwrap();
    service.signal(SIGSTOP).unwrap();
    drop(lock);
    eventually("the shim to give up", || {
        cluster.shim.process().unwrap().log().contains("cannot upload events")
    });
    service.signal(SIGCONT).unwrap();

    // The spool is uploaded after the counts, so an event shows that they have been sent again.
    let later = pod("app");
    assert_eq!(cluster.post(&later), 201);
    fleet.events_up_to(&later["metadata"]["name"]);
    assert_eq!(lost(&fleet), 3);
}
