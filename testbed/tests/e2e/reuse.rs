//! A shim reuses a decision for a few seconds, and no longer than the service would stand by it.

use std::time::Duration;

use countersign_proto::v1::DecideRequest;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

/// It is the longest that a shim takes, so that no test passes only because the time ran out.
const LONG_REUSE: &str = "--reuse-decision-for=10s";

/// Such Pods have one owner, so they are one question.
fn replica(image: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    with(pod(image), "/metadata/ownerReferences", json!([owner]))
}

fn reused(cluster: &Member) -> u64 {
    cluster.shim.metric("countersign_shim_reused_decisions_total", &[]).unwrap()
}

/// Makes Pods until one needs no call to the service.
fn await_reuse(cluster: &Member, image: &str) {
    let before = reused(cluster);
    eventually("a decision to be reused", || {
        cluster.post(&replica(image));
        reused(cluster) > before
    });
}

#[test]
fn like_pods_share_a_call_and_each_has_its_own_event() {
    let fleet = Fleet::start_with(&[LONG_REUSE, "--keep-failure-for=1h"], &[signed("warn")]);
    let cluster = fleet.join("prod");
    let image = fleet.unsigned("app").pinned();
    let before = fleet.metric("decisions_total", &[]);
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| assert_eq!(cluster.post(&replica(&image)), 201));
        }
    });
    let calls = fleet.metric("decisions_total", &[]) - before;
    assert!(calls < 5, "{calls}");

    let other = with(replica(&image), "/metadata/labels", json!({"app": "other"}));
    let last = cluster.create(&other).warned("no signature", "signed");
    assert_eq!(fleet.metric("decisions_total", &[]) - before, calls + 1);
    assert_eq!(names(&json!(fleet.events_up_to(&last["metadata"]["name"]))).len(), 21);
}

#[test]
fn a_revocation_ends_the_reuse() {
    let fleet = Fleet::start_with(&[LONG_REUSE], &[signed("enforce")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app").pinned();
    await_reuse(&cluster, &image);
    assert_eq!(fleet.json(&format!("revoke --digest {image}"))["unheard"], json!([]));
    assert_contains(cluster.create(&replica(&image)).denial().unwrap(), "revoked: ");
}

#[test]
fn promote_ends_the_reuse() {
    let fleet = Fleet::start_with(&[LONG_REUSE, "--keep-failure-for=1h"], &[signed("warn")]);
    let cluster = fleet.join("prod");
    let image = fleet.unsigned("app").pinned();
    await_reuse(&cluster, &image);
    fleet.cli("promote signed --force");
    cluster.reach(fleet.metric("revision", &[]));
    cluster.create(&replica(&image)).denied("no signature", "signed");
}

#[test]
fn a_lost_stream_ends_the_reuse_and_a_new_one_allows_it_again() {
    let mut fleet = Fleet::start_with(&[LONG_REUSE, "--keep-failure-for=1h"], &[signed("warn")]);
    let cluster = fleet.join("prod");
    let image = fleet.unsigned("app").pinned();
    await_reuse(&cluster, &image);
    fleet.service.stop(SIGKILL).unwrap();
    cluster.create(&replica(&image)).warned("Countersign unreachable", "signed");
    fleet.service.resume().unwrap();
    await_reuse(&cluster, &image);
}

#[test]
fn a_moved_tag_is_seen_when_the_service_forgets_the_old_digest() {
    let fleet = Fleet::start_with(&[LONG_REUSE, "--keep-tag-for=2s"], &[signed("enforce")]);
    let cluster = fleet.join("prod");
    let tag = fleet.signed("app").tagged();
    await_reuse(&cluster, &tag);
    fleet.unsigned("app");
    // The time itself is under test: waiting for the denial would pass once the reuse ran out.
    std::thread::sleep(Duration::from_secs(2));
    cluster.create(&replica(&tag)).denied("no signature", "signed");
}

#[test]
fn the_service_grants_no_more_time_than_its_verdict_has_left() {
    let options = [
        "--reuse-decision-for=1h",
        "--keep-failure-for=10m",
        "--keep-tag-for=5m",
        "--refresh-pass-after=30m",
    ];
    let fleet = Fleet::start_with(&options, &[signed("enforce")]);
    let expires = Timestamp::now() + SignedDuration::from_mins(3);
    let exception =
        json!({"policy": "signed", "images": ["**/excepted"], "reason": "test", "expires": expires});
    fleet.apply(&[ours("Exception", "brief", exception)]);
    let reporter = Reporter::join(&fleet, "prod");
    let minutes_granted = |images: &[&str]| {
        let images = images.iter().map(ToString::to_string).collect();
        let request = DecideRequest { images, resolve_tags: true, ..DecideRequest::default() };
        let mut client = AdmissionServiceClient::new(reporter.connection.clone());
        let response = http::runtime().unwrap().block_on(client.decide(request)).unwrap().into_inner();
        response.reusable_for.map(|time| time.seconds / 60 + 1)
    };

    let good = fleet.signed("good");
    let bad = fleet.unsigned("bad");
    assert_eq!(minutes_granted(&[&good.pinned()]), Some(30));
    assert_eq!(minutes_granted(&[&good.tagged()]), Some(5));
    assert_eq!(minutes_granted(&[&good.pinned(), &bad.pinned()]), Some(10));
    assert!(matches!(minutes_granted(&[&fleet.unsigned("excepted").pinned()]), Some(1..=3)));
    let unreachable = fleet.unsigned("unreachable");
    fleet.fail_with(503);
    assert_eq!(minutes_granted(&[&good.pinned(), &unreachable.pinned()]), None);
}
