//! Every warning and denial is counted exactly once.

use crate::support::*;

#[test]
fn n_warnings_and_m_denials_are_n_plus_m_events_and_dry_runs_are_none() {
    let fleet = Fleet::start(&[
        policy("watched", "warn", "**/watched*", key(&RELEASE)),
        policy("locked", "enforce", "**/locked", key(&RELEASE)),
    ]);
    let cluster = fleet.join("prod");
    let (warned, denied, good) =
        (fleet.unsigned("watched"), fleet.unsigned("locked"), fleet.signed("watched-good"));
    for (image, times, status) in [(&warned, 7, 201), (&denied, 5, 403), (&good, 3, 201)] {
        drop(cluster.dry_run(&pod(&image.tagged())));
        (0..times).for_each(|_| assert_eq!(cluster.post(&pod(&image.tagged())), status));
    }
    let mut generated = pod(&warned.tagged());
    generated["metadata"] = json!({"generateName": "last-"});
    let last = cluster.create(&generated).warned("no signature", "watched");

    let events = fleet.events_up_to(&last["metadata"]["name"]);
    let count = |result: &str| events.iter().filter(|event| event["result"] == result).count();
    assert_eq!((count("warn"), count("deny"), events.len()), (8, 5, 13));
    let (event, finding) = (&events[0], &events[0]["findings"][0]);
    assert_eq!(
        json!([
            event["cluster"],
            event["namespace"],
            event["kind"],
            event["user"],
            finding["policy"],
            finding["image"],
            finding["reason"]
        ]),
        json!(["prod", cluster.namespace, "Pod", "admin", "watched", warned.pinned(), "no-signature"])
    );
    let counted = |policy, result| {
        fleet.metric("admissions_total", &[("cluster", "prod"), ("policy", policy), ("result", result)])
    };
    eventually("the counts", || {
        [counted("watched", "warn"), counted("locked", "deny"), counted("watched", "allow")] == [8, 5, 3]
    });
    assert_eq!(fleet.metric("admissions_total", &[]), 16);

    let listed =
        |options: &str| parse(&fleet.cli(&format!("events -o json {options}"))).as_array().unwrap().len();
    assert_eq!(
        ["--policy locked", "--limit 2", "--cluster prod", "--namespace other"].map(listed),
        [5, 2, 13, 0]
    );

    let audited = |key: &str| {
        let log = cluster.cluster().audit_log().unwrap();
        let ours = log.iter().filter(|entry| entry["objectRef"]["namespace"] == cluster.namespace);
        ours.filter_map(|entry| {
            entry["annotations"][format!("images.countersign.dev/{key}")].as_str().map(parse)
        })
        .next_back()
    };
    assert_eq!(
        audited("warnings").unwrap(),
        json!([{"policy": "watched", "image": warned.pinned(), "reason": "no-signature"}])
    );
    assert_eq!(audited("denials").unwrap()[0]["policy"], "locked");
}

#[test]
fn events_outlive_a_killed_shim_and_a_second_upload_counts_nothing() {
    let mut fleet = Fleet::start(&[policy("banned", "warn", "**", always("fail"))]);
    let mut cluster = fleet.join("prod");
    fleet.service.stop(SIGKILL).unwrap();
    (0..3).for_each(|_| assert_eq!(cluster.post(&pod("app")), 201));
    cluster.shim.stop(SIGKILL).unwrap();
    // As if the shim had died between uploading each segment and deleting it.
    let spool = cluster.shim.state_dir().join("spool");
    for (number, segment) in
        spool.read_dir().unwrap().map(Result::unwrap).collect::<Vec<_>>().iter().enumerate()
    {
        std::fs::copy(segment.path(), spool.join(format!("{:012}.events", 100 + number))).unwrap();
    }
    cluster.shim.resume().unwrap();
    fleet.service.resume().unwrap();
    eventually("an empty spool", || spool.read_dir().unwrap().next().is_none());
    assert_eq!((fleet.events().len(), fleet.metric("admissions_total", &[])), (3, 3));
}
