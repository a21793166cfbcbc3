//! A scan's work grows with the distinct images, and a change's with what it touches.

use super::*;

const WORKLOADS: usize = 5000;
const IMAGES: usize = 100;

#[test]
fn an_image_is_verified_once_and_a_change_judges_only_what_it_touches() {
    // Admission forgets a failure at once here, so it cannot be that cache which saves the work.
    let fleet = Fleet::start_with(&["--scan-rate=1000", "--keep-failure-for=0s"], &[signed("warn")]);
    let images: Vec<Image> = (0..IMAGES).map(|number| fleet.unsigned(&format!("app-{number}"))).collect();
    let workload = |number: usize| {
        let mut item = running(&format!("web-{number}"), &images[number % IMAGES]);
        item.running.clear();
        item.id.as_mut().unwrap().namespace = format!("team-{}", number / 250);
        item
    };
    let mut reporter = Reporter::join(&fleet, "prod");
    eventually("the plan", || fleet.sql("SELECT count(*) FROM unplanned_clusters") == "0");
    reporter.sync((0..WORKLOADS).map(workload).collect(), Vec::new());
    fleet.await_scan_of(WORKLOADS);
    let scans = || fleet.metric("scans_total", &[]);
    assert_eq!(fleet.metric("verifications_total", &[]), IMAGES as u64);
    assert_eq!(fleet.sql("SELECT count(*), count(DISTINCT digest) FROM image_results"), "100|100");
    assert_eq!(fleet.json("adoption --by fleet")[0]["failing"], WORKLOADS);
    eventually("the count of scans", || scans() == WORKLOADS as u64);

    let one = json!({"namespaces": ["team-0"], "workload": {"kind": "Deployment", "name": "web-7"}});
    let other = policy("other", "warn", &format!("{}/app-3", images[3].host), always("pass"));
    for (change, touched) in [
        (exception_to("signed", "one", one), 1),
        (exception_to("signed", "team", json!({"namespaces": ["team-1"]})), 250),
        (exception_to("signed", "vendor", json!({"images": ["**/app-9"]})), 50),
        (other, 50),
        (policy("elsewhere", "enforce", "ghcr.io/acme/**", always("fail")), 0),
        // The images that a policy stops covering are touched too.
        (policy("other", "warn", "**/app-4", always("pass")), 100),
        (settings(json!({"excludeNamespaces": ["team-2"]})), 250),
    ] {
        let before = scans();
        fleet.try_apply(std::slice::from_ref(&change)).ok().unwrap();
        fleet.await_scan_of(WORKLOADS);
        eventually("the count of scans", || scans() >= before + touched);
        assert_eq!(scans() - before, touched, "{change}");
    }
}
