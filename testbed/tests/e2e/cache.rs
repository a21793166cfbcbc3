//! A digest is verified once for the fleet.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_digest_is_verified_once_until_the_key_changes() {
    let mut fleet = Fleet::start(&[signed("warn")]);
    let (first, second) = (fleet.join("first"), fleet.join("second"));
    let image = fleet.signed("app");
    let decisions = fleet.metric("decisions_total", &[]);
    first.run(&image.tagged()).admitted();
    assert_eq!(fleet.metric("decisions_total", &[]), decisions + 1);
    assert_eq!(fleet.metric("verifications_total", &[]), 1);
    assert_eq!(
        fleet.proxy.take_requests().iter().filter(|request| request.path.ends_with(".sig")).count(),
        1
    );

    second.run(&image.pinned()).admitted();
    fleet.service.stop(SIGKILL).unwrap();
    fleet.service.resume().unwrap();
    first.reach(fleet.apply(&[signed("enforce")]));
    first.run(&image.pinned()).admitted();
    first.reach(fleet.apply(&[policy("renamed", "enforce", "**", key(&RELEASE))]));
    first.run(&image.pinned()).admitted();
    fleet.assert_no_requests();

    fleet.apply(&[policy("signed", "enforce", "**", key(&STRANGER))]);
    first.run(&image.pinned()).denied("wrong key", "signed");
}

#[test]
fn pods_made_at_once_through_two_replicas_share_one_verification() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let replica = fleet.another_replica();
    let clusters = [fleet.join("first"), Member::join(&replica, "second", &[], Controllers::Off)];
    let image = fleet.signed("app");
    fleet.proxy.behave(Behaviour { delay: Duration::from_millis(500), ..Behaviour::default() });
    std::thread::scope(|scope| {
        for cluster in clusters.iter().cycle().take(30) {
            scope.spawn(|| assert_eq!(cluster.post(&pod(&image.tagged())), 201));
        }
    });
    assert_eq!(
        fleet.metric("verifications_total", &[])
            + replica.metric("countersign_verifications_total", &[]).unwrap(),
        1
    );
}

#[test]
fn a_fault_is_not_remembered_and_a_missing_signature_only_briefly() {
    let fleet = Fleet::start_with(&["--keep-failure-for=3s"], &[signed("enforce")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    fleet.fail_with(503);
    cluster.run(&image.pinned()).denied("registry unreachable", "signed");
    fleet.recover();
    cluster.run(&image.pinned()).admitted();

    let late = fleet.unsigned("late");
    assert_eq!(cluster.post(&pod(&late.pinned())), 403);
    fleet.proxy.take_requests();
    assert_eq!(cluster.post(&pod(&late.pinned())), 403);
    fleet.assert_no_requests();
    RELEASE.sign(&late, Legacy).unwrap();
    eventually("the new signature to be found", || cluster.post(&pod(&late.pinned())) == 201);
}

#[test]
fn an_old_pass_is_served_while_the_registry_fails_but_not_for_ever() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let mut cluster = fleet.join("prod");
    let image = fleet.signed("app");
    cluster.run(&image.pinned()).admitted();
    fleet.fail_with(503);
    for (age, status) in [("23 hours", 201), ("25 hours", 403)] {
        POSTGRES
            .query(&fleet.database, &format!("UPDATE evidence SET verified_at = now() - interval '{age}'"))
            .unwrap();
        fleet.service.stop(SIGTERM).unwrap();
        fleet.service.resume().unwrap();
        // In a new namespace, so that the shim remembers no pass.
        cluster.namespace += "-next";
        cluster.cluster().allow_pods_in(&cluster.namespace).unwrap();
        assert_eq!(cluster.post(&pod(&image.pinned())), status, "{age}");
        eventually("a try at the registry", || {
            fleet.metric("verifications_total", &[("result", "fault")]) == 1
        });
    }
}

#[test]
fn a_refresh_notices_a_deleted_signature() {
    let fleet = Fleet::start_with(&["--refresh-pass-after=1s"], &[signed("enforce")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    cluster.run(&image.pinned()).admitted();
    fleet.registry.delete_tag("app", &image.attachment_tag(".sig")).unwrap();
    eventually("a denial", || cluster.post(&pod(&image.pinned())) == 403);
    cluster.run(&image.pinned()).denied("no signature", "signed");
}

#[test]
fn a_verification_that_runs_out_of_time_goes_on_for_the_retry() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    // Two round trips take longer than a webhook may.
    fleet.proxy.behave(Behaviour { delay: Duration::from_secs(6), ..Behaviour::default() });
    cluster.run(&image.pinned()).denied("verification timed out", "signed");
    eventually("the verification to end", || fleet.metric("verifications_total", &[]) == 1);
    fleet.proxy.take_requests();
    cluster.run(&image.pinned()).admitted();
    fleet.assert_no_requests();
}
