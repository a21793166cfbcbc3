//! Previews remember the Pods and Jobs that are gone.

use super::record::admission;
use super::*;

/// Runs a Job until it has a Pod, and deletes it.
fn run_job(fleet: &Fleet, cluster: &Member, name: &str, image: &Image) {
    cluster.create(&workload("Job", name, &image.tagged())).0.ok().unwrap();
    eventually("its Pod", || !cluster.pods_of(name).is_empty());
    let remembered = format!("SELECT count(*) FROM reporting.past_jobs WHERE name = '{name}'");
    eventually("it to be remembered", || fleet.sql(&remembered) == "1");
    fleet.await_scan_of(1);
    cluster.kubectl(&format!("delete job {name}")).admitted();
    fleet.await_scan_of(0);
    eventually("its run to end", || {
        fleet.sql("SELECT count(*) FROM reporting.runs WHERE until IS NULL") == "0"
    });
}

fn let_a_day_pass(fleet: &Fleet) {
    fleet.sql("UPDATE past_jobs SET last_start = last_start - interval '1 day', earlier_start = earlier_start - interval '1 day'");
}

#[track_caller]
fn assert_ready(fleet: &Fleet, expected: bool) {
    assert_eq!(fleet.try_cli("promote signed --dry-run").code, Some((!expected).into()));
    assert_eq!(fleet.json("readiness signed")[0]["ready"], expected);
}

#[test]
fn an_unsigned_nightly_job_that_is_gone_holds_back_promote_until_it_has_run_signed() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join_scanned("prod");
    let unsigned = fleet.unsigned("nightly");
    run_job(&fleet, &cluster, "nightly-20270301", &unsigned);
    assert_ready(&fleet, true);
    assert_exit(&fleet.try_cli("promote signed --dry-run"), 0, "Job/nightly-20270301");
    assert_exit(&fleet.try_cli("readiness"), 0, "Job/nightly-20270301 ran once");

    let_a_day_pass(&fleet);
    run_job(&fleet, &cluster, "nightly-20270302", &unsigned);
    assert_ready(&fleet, false);
    assert_exit(
        &fleet.try_cli("promote signed"),
        1,
        "1 recurring Pod or Job would be denied on its next run",
    );
    assert_eq!(
        names(&fleet.json("promote signed")["wouldBeDenied"]),
        ["prod/nightly-20270302".to_owned()].into()
    );
    assert_exit(
        &fleet.try_cli("promote signed --dry-run --namespaces kubernetes.io/metadata.name=other"),
        0,
        "0 workloads",
    );

    let_a_day_pass(&fleet);
    let signed = fleet.proxy.front(fleet.registry.push("nightly", "v2").unwrap());
    RELEASE.sign(&signed, Legacy).unwrap();
    run_job(&fleet, &cluster, "nightly-20270303", &signed);
    assert_ready(&fleet, true);

    // It is judged as its tag resolves now.
    fleet.registry.push("nightly", "v2").unwrap();
    assert_ready(&fleet, false);
}

#[test]
fn a_recurring_job_is_grandfathered_by_its_namespace_and_digest() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join_scanned("prod");
    let unsigned = fleet.unsigned("nightly");
    run_job(&fleet, &cluster, "nightly-20270301", &unsigned);
    let_a_day_pass(&fleet);
    run_job(&fleet, &cluster, "nightly-20270302", &unsigned);

    // An Exception for the last name would not cover the next.
    let by_name =
        json!({"namespaces": [cluster.namespace], "workload": {"kind": "Job", "name": "nightly-20270302"}});
    fleet.apply(&[exception_to("signed", "by-name", by_name)]);
    assert_ready(&fleet, false);

    let promoted = fleet.json("promote signed --grandfather 30d");
    let spec = &promoted["documents"][1]["spec"];
    let scope = (&spec["clusters"], &spec["namespaces"], &spec["images"], &spec["workload"]);
    assert_eq!(
        scope,
        (&json!(["prod"]), &json!([cluster.namespace]), &json!([id_of(&unsigned)]), &Value::Null)
    );
    cluster.reach(promoted["revision"].as_u64().unwrap());
    assert_ready(&fleet, true);
    run_job(&fleet, &cluster, "nightly-20270303", &unsigned);
    cluster
        .create(&workload("Job", "nightly-20270304", &fleet.unsigned("nightly").tagged()))
        .denied("no signature", "signed");
}

#[test]
fn only_the_last_fourteen_days_and_no_lasting_owner_count() {
    let fleet = Fleet::start(&[signed("warn")]);
    let mut prod = Reporter::join(&fleet, "prod");
    prod.sync(Vec::new(), Vec::new());
    let ran = |kind, repository, days: [i64; 2]| {
        let image = fleet.unsigned(repository).tagged();
        prod.admit(
            days.map(|days| {
                admission(kind, &format!("{repository}-{days:05}"), &image, hours_ago(24 * days))
            })
            .into(),
        );
    };
    ran("Job", "long-ago", [16, 15]);
    ran("Job", "once-lately", [15, 3]);
    ran("Deployment", "lasting", [2, 1]);
    assert_ready(&fleet, true);
    assert_eq!(texts(&fleet.json("promote signed --dry-run")["oneOffs"], "name"), ["once-lately-00003"]);

    ran("TaskRun", "weekly", [13, 6]);
    assert_ready(&fleet, false);

    // Readiness hears by itself that an exception has ended.
    let soon = format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(8));
    fleet.apply(&[with(
        exception_to("signed", "brief", json!({"namespaces": ["shop"]})),
        "/spec/expires",
        soon.into(),
    )]);
    let is_ready = || fleet.sql("SELECT ready, failing_jobs FROM reporting.readiness");
    eventually("the exception to count", || is_ready() == "t|0");
    eventually("it to end", || is_ready() == "f|1");
}
