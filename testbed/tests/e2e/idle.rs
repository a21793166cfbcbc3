//! Idle clusters share their statements, and hear of new passes without asking.

use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::v1::pass_service_client::PassServiceClient;
use countersign_proto::v1::{GetPassesRequest, SyncRequest, WatchPassesRequest};
use futures::future::join_all;

use crate::support::*;

#[test]
fn heartbeats_share_a_statement_and_each_gets_its_own_answer() {
    let fleet = Fleet::start(&[]);
    let mut reporters: Vec<_> =
        (0..12).map(|number| Reporter::join(&fleet, &format!("c{number:02}"))).collect();
    for reporter in &mut reporters {
        reporter.sync(Vec::new(), Vec::new());
    }
    let beats = reporters.iter().enumerate().map(|(number, reporter)| async move {
        // The first has skipped a report.
        let sequence = if number == 0 { 5 } else { 1 };
        let request = SyncRequest { epoch: "1".into(), sequence, whole: true, ..SyncRequest::default() };
        InventoryServiceClient::new(reporter.connection.clone()).sync(request).await.unwrap().into_inner()
    });
    let replies = http::runtime().unwrap().block_on(join_all(beats));

    assert!(replies[0].start_over);
    let versions = Vec::from_iter(replies[1..].iter().map(|reply| reply.findings_version.as_str()));
    let stored = fleet.sql("SELECT findings_version FROM inventories WHERE sequence = 1 ORDER BY cluster_id");
    assert_eq!(versions.join("\n"), stored);
    let statements = fleet.sql("SELECT count(DISTINCT whole_at) FROM inventories WHERE sequence = 1");
    assert!(statements.parse::<usize>().unwrap() < 8, "{statements}");
}

#[test]
fn a_new_version_of_the_passes_is_announced() {
    let fleet = Fleet::start(&[signed("warn")]);
    let mut reporter = Reporter::join(&fleet, "prod");
    let runtime = http::runtime().unwrap();
    let mut client = PassServiceClient::new(reporter.connection.clone());
    let mut versions = runtime.block_on(client.watch_passes(WatchPassesRequest {})).unwrap().into_inner();
    let mut next = || runtime.block_on(versions.message()).unwrap().unwrap().version;
    assert_eq!(next(), "");

    reporter.sync(vec![item("shop", "web", "shop", &[&fleet.signed("app").pinned()])], Vec::new());
    fleet.await_scan_of(1);
    loop {
        let announced = next();
        let passes = runtime.block_on(client.get_passes(GetPassesRequest::default())).unwrap().into_inner();
        if passes.version == announced {
            assert_eq!(passes.running.len(), 1);
            break;
        }
    }
}
