//! Events that the spool cannot take, or cannot keep.

use std::fs;

use super::*;

/// No write to the spool works after this, as on a full disk.
fn break_spool(member: &Member) {
    let spool = member.shim.state_dir().join("spool");
    fs::remove_dir_all(&spool).ok();
    fs::write(spool, "").unwrap();
}

fn lost(fleet: &Fleet) -> Value {
    fleet.json("cluster list")[0]["eventsDropped"].take()
}

#[test]
fn with_the_service_up_a_disk_that_takes_nothing_loses_nothing() {
    let fleet = fleet_that_denies();
    let member = join_with_tenant(&fleet, "prod");
    break_spool(&member);
    deny_pods(&member, 20);
    await_events(&fleet, 20);
    assert_eq!(lost(&fleet), 0);
}

#[test]
fn with_the_service_up_a_spool_over_its_limit_loses_nothing() {
    let fleet = fleet_that_denies();
    let mut member = join_with_tenant(&fleet, "prod");
    member.shim.restart_with(&["--spool-bytes=1"]).unwrap();
    deny_pods(&member, 20);
    await_events(&fleet, 20);
    assert_eq!(lost(&fleet), 0);
}

#[test]
fn what_is_lost_in_an_outage_is_counted_once_after_a_crash() {
    let mut fleet = fleet_that_denies();
    let mut member = join_with_tenant(&fleet, "prod");
    fleet.service.stop(SIGKILL).unwrap();
    // These wait in memory, and the next ones are dropped at once.
    break_spool(&member);
    deny_pods(&member, 4);
    member.shim.stop(SIGKILL).unwrap();
    member.shim.resume().unwrap();
    member.shim.restart_with(&["--spool-bytes=1"]).unwrap();
    deny_pods(&member, 3);
    member.shim.stop(SIGKILL).unwrap();

    fleet.service.resume().unwrap();
    member.shim.resume().unwrap();
    eventually("the losses to be counted", || lost(&fleet) == 7);
    member.shim.restart_with(&[]).unwrap();
    deny_pods(&member, 1);
    await_events(&fleet, 1);
    assert_eq!(lost(&fleet), 7);
}

#[test]
fn a_shim_whose_pod_is_replaced_in_an_outage_leaves_its_events_to_the_next() {
    let mut fleet = fleet_that_denies();
    let mut member = join_with_tenant(&fleet, "prod");
    let config_maps =
        |member: &Member| member.kubectl("get configmaps --namespace countersign-system").0.stdout;
    eventually("the summary", || config_maps(&member).contains("countersign-shim"));
    fleet.service.stop(SIGKILL).unwrap();
    deny_pods(&member, 5);
    member.shim.stop(SIGTERM).unwrap();
    fs::remove_dir_all(member.shim.state_dir()).unwrap();

    fleet.service.resume().unwrap();
    member.shim.resume().unwrap();
    await_events(&fleet, 5);
    eventually("the cluster to be tidied", || !config_maps(&member).contains("countersign-events"));
}

#[test]
fn what_a_replaced_pod_cannot_leave_to_the_next_is_counted() {
    let mut fleet = fleet_that_denies();
    let mut member = join_with_tenant(&fleet, "prod");
    fleet.service.stop(SIGKILL).unwrap();
    deny_pods(&member, 2);
    member.shim.stop(SIGKILL).unwrap();
    // Of these 70 segments, the cluster takes 64.
    let spool = member.shim.state_dir().join("spool");
    let segments = Vec::from_iter(fs::read_dir(&spool).unwrap().map(|entry| entry.unwrap().path()));
    let events = String::from_iter(segments.iter().map(|path| fs::read_to_string(path).unwrap()));
    segments.iter().for_each(|path| fs::remove_file(path).unwrap());
    for number in 0..70 {
        fs::write(
            segments[0]
                .with_file_name(format!("{number:012}"))
                .with_extension(segments[0].extension().unwrap()),
            &events,
        )
        .unwrap();
    }
    member.shim.env.push(("COUNTERSIGN_STATE_ENDS_WITH_POD".into(), "true".into()));
    member.shim.resume().unwrap();
    member.shim.stop(SIGTERM).unwrap();
    fs::remove_dir_all(member.shim.state_dir()).unwrap();

    fleet.service.resume().unwrap();
    member.shim.resume().unwrap();
    eventually("the losses to be counted", || lost(&fleet) == 12);
    await_events(&fleet, 2);
}
