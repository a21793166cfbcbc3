//! A wrong clock neither prunes events nor freezes the cache.

use countersign_proto::to_timestamp;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::v1::{
    Container, Event, InventoryItem, Outcome, ReportRequest, SyncRequest, WorkloadId,
};

use super::*;

const FORTY_DAYS: i64 = 40 * 24;

/// Reports one denial, with its time and the report's as so many hours ago.
fn report(shim: &Connection, name: &str, happened: i64, sent: Option<i64>) {
    let event = Event {
        id: name.into(),
        name: name.into(),
        time: Some(to_timestamp(hours_ago(happened))),
        outcome: Outcome::Deny.into(),
        ..Event::default()
    };
    let sent_at = sent.map(|hours| to_timestamp(hours_ago(hours)));
    let report = ReportRequest { events: vec![event], sent_at, ..ReportRequest::default() };
    block_on(AdmissionServiceClient::new(shim.clone()).report(report)).unwrap();
}

#[test]
fn a_shims_wrong_clock_prunes_no_event() {
    let mut fleet = Fleet::start(&[]);
    let shim = connect_as_shim(&fleet, "prod");
    report(&shim, "behind", FORTY_DAYS + 2, Some(FORTY_DAYS));
    report(&shim, "ahead", 3 - FORTY_DAYS, Some(-FORTY_DAYS));
    report(&shim, "waited", 5, Some(0));
    // A shim of the first release does not say when it sends.
    report(&shim, "released-behind", FORTY_DAYS, None);
    report(&shim, "released-ahead", -FORTY_DAYS, None);
    // This one was also stored long ago, and shows when pruning has run.
    report(&shim, "old", FORTY_DAYS, None);
    fleet.sql(&shift_times("events", "-40 days", "name = 'old'"));

    fleet.service.restart_with(&[], &[]).unwrap();
    eventually("the old event to go", || fleet.sql("SELECT count(*) FROM events WHERE name = 'old'") == "0");
    assert_eq!(
        fleet.sql(
            "SELECT name, round(extract(epoch FROM now() - time) / 3600) FROM reporting.events ORDER BY 2"
        ),
        "released-ahead|0\nbehind|2\nahead|3\nwaited|5\nreleased-behind|960"
    );
}

/// SQL that moves every time in some rows of a table. Moving them ahead is as if the clock stepped back.
fn shift_times(table: &str, by: &str, rows: &str) -> String {
    format!(
        "SELECT format('UPDATE {table} SET %s WHERE %s', string_agg(format('%1$I = %1$I + interval %2$L', column_name, '{by}'), ', '), $${rows}$$)
         FROM information_schema.columns
         WHERE table_schema = 'public' AND table_name = '{table}' AND data_type = 'timestamp with time zone' \\gexec\n"
    )
}

#[test]
fn a_new_signature_is_found_after_postgres_steps_back() {
    let fleet = Fleet::start_with(&["--keep-failure-for=1s"], &[signed("enforce")]);
    let member = join_with_tenant(&fleet, "prod");
    let image = fleet.unsigned("app");
    run_as_tenant(&member, &image.pinned()).denied("no signature", "signed");
    // A replica that died has also left its lease.
    fleet.sql("UPDATE evidence SET leased_until = now() + interval '4 seconds'");
    fleet.sql(&shift_times("evidence", "1 hour", "true"));

    RELEASE.sign(&image, Legacy).unwrap();
    eventually("the signature to be found", || run_as_tenant(&member, &image.pinned()).0.is_ok());
    assert_eq!(fleet.sql("SELECT passes, leased_until IS NULL FROM evidence"), "t|t");
}

#[test]
fn scans_go_on_and_silence_shows_after_postgres_steps_back() {
    let options = ["--keep-failure-for=1s", "--scan-every=1s", "--stale-after=2s"];
    let mut fleet = Fleet::start_with(&options, &[signed("warn")]);
    let image = fleet.unsigned("app");
    let web = InventoryItem {
        id: Some(WorkloadId { namespace: "shop".into(), kind: "Deployment".into(), name: "web".into() }),
        on_restart: vec![Container { name: "app".into(), image: image.pinned(), ..Container::default() }],
        ..InventoryItem::default()
    };
    let inventory =
        SyncRequest { epoch: "1".into(), changed: vec![web], whole: true, ..SyncRequest::default() };
    block_on(InventoryServiceClient::new(connect_as_shim(&fleet, "prod")).sync(inventory)).unwrap();
    fleet.await_failing(&["prod/web"]);

    fleet.service.stop(SIGKILL).unwrap();
    fleet.sql("UPDATE workloads SET leased_until = now() + interval '15 seconds'");
    for table in ["workloads", "inventories", "evidence"] {
        fleet.sql(&shift_times(table, "1 hour", "true"));
    }
    RELEASE.sign(&image, Legacy).unwrap();
    fleet.service.resume().unwrap();
    eventually("the finding to close", || fleet.sql("SELECT count(*) FROM reporting.findings") == "0");
    eventually("the cluster to be stale", || fleet.sql("SELECT stale FROM reporting.clusters") == "t");
}

#[test]
fn postgres_far_ahead_prunes_no_event_and_doctor_says_so() {
    let mut fleet = Fleet::start(&[]);
    let shim = connect_as_shim(&fleet, "prod");
    report(&shim, "new", 0, None);
    report(&shim, "old", FORTY_DAYS, None);
    fleet.sql(&shift_times("events", "-40 days", "name = 'old'"));
    // New sessions find this function before Postgres's own.
    fleet.sql(
        "CREATE FUNCTION public.now() RETURNS timestamptz STABLE RETURN pg_catalog.now() + interval '40 days';
         SELECT format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()) \\gexec",
    );

    fleet.service.restart_with(&[], &[]).unwrap();
    eventually("the old event to go", || fleet.sql("SELECT count(*) FROM events WHERE name = 'old'") == "0");
    assert_eq!(fleet.sql("SELECT name FROM reporting.events"), "new");
    assert_eq!(diagnosis(&fleet, "clock")["status"], "warn");
}
