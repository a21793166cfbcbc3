//! The record of what ran on any day.

use std::collections::BTreeMap;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Admission, AdmittedImage};
use jiff::{SignedDuration, Timestamp};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use super::*;

fn runs_on(fleet: &Fleet, flags: &str) -> Vec<Value> {
    let images = fleet.json(&format!("images --on {flags}"));
    list(&images).iter().flat_map(|image| list(&image["runs"]).to_vec()).collect()
}

fn run_of(fleet: &Fleet, name: &str, image: &Image) -> Option<Value> {
    runs_on(fleet, "today").into_iter().find(|run| run["name"] == name && run["image"] == id_of(image))
}

#[test]
fn a_deployment_and_a_brief_pod_are_recorded_and_outlive_their_cluster() {
    let both = json!([key(&RELEASE), with(key(&STRANGER), "/name", "next".into())]);
    let fleet = Fleet::start(&[with(signed("warn"), "/spec/authorities", both)]);
    let cluster = fleet.join_scanned("prod");
    let first = fleet.signed("web");
    cluster
        .create(&with(workload("Deployment", "web", &first.tagged()), "/spec/replicas", 5.into()))
        .admitted();
    eventually("the first digest to run", || {
        run_of(&fleet, "web", &first).is_some_and(|run| run["until"].is_null())
    });

    let second = fleet.signed_by(&STRANGER, Bundle, "web-next");
    cluster.kubectl_with("patch deployment web -p {\"spec\":{\"strategy\":{\"type\":\"Recreate\",\"rollingUpdate\":null}}}", &Value::Null).admitted();
    cluster.kubectl(&format!("set image deployment/web app={}", second.tagged())).admitted();
    eventually("the second to run", || {
        run_of(&fleet, "web", &second).is_some_and(|run| run["until"].is_null())
    });
    eventually("the first to end", || run_of(&fleet, "web", &first).unwrap()["until"].is_string());
    cluster.kubectl("delete deployment web").admitted();
    eventually("the second to end", || run_of(&fleet, "web", &second).unwrap()["until"].is_string());

    // These are gone before the inventory is next sent.
    let (tool, never) = (fleet.signed("tool"), fleet.signed("never"));
    let pods = format!("/api/v1/namespaces/{}/pods", cluster.namespace);
    for number in 0..20 {
        assert_eq!(
            cluster.post(&with(pod(&tool.tagged()), "/metadata/name", format!("step-{number:05}").into())),
            201
        );
        cluster.cluster().api(reqwest::Method::DELETE, &pods, None).unwrap();
    }
    let claim = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "1", "controller": true}]);
    let impostor = with(
        with(pod(&tool.tagged()), "/metadata/name", "step-99999".into()),
        "/metadata/ownerReferences",
        claim,
    );
    assert_eq!(cluster.post(&impostor), 201);
    cluster.dry_run(&pod(&never.tagged())).admitted();
    eventually("the brief Pods", || run_of(&fleet, "step-*", &tool).is_some());
    fleet.await_scan_of(0);

    fleet.cli("cluster remove prod");
    fleet.cli("delete policy signed");
    let images = fleet.json("images --on today --cluster prod");
    assert_eq!(list(&images).len(), 3, "{images:#}");
    for (image, signer) in [(&first, "key release"), (&second, "key next"), (&tool, "key release")] {
        let entry = entry_for(&images, image);
        assert_eq!(signers_of(&entry), [signer]);
        assert_eq!(
            (&entry["state"], &entry["workloads"], &entry["tags"]),
            (&json!("passing"), &json!(1), &json!(["v1"]))
        );
    }
    assert_eq!(fleet.sql("SELECT count(*), count(until) FROM reporting.runs"), "3|3");
    assert_eq!(texts(&fleet.json("images --on today --signer next"), "image"), [id_of(&second)]);
    assert_eq!(texts(&fleet.json("images --on today --by signer"), "name"), ["release", "next"]);
    assert_contains(
        &fleet.cli("images --on today -o csv"),
        &format!("\"web\",\"unowned\",\"{}\",\"v1\",\"next\"", id_of(&second)),
    );
    assert_exit(&fleet.try_cli("images --on yesterday"), 0, "the record begins at");
    assert_eq!(fleet.json("images --on yesterday"), json!([]));
    assert_exit(&fleet.try_cli(&format!("images --on {}", day(-1))), 1, "give a day up to today");
}

#[test]
fn what_let_an_image_in_is_recorded_and_what_was_denied_is_not() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_scanned("prod");
    let [legacy, urgent, denied] = ["legacy", "urgent", "denied"].map(|name| fleet.unsigned(name));
    let scope = json!({"namespaces": [cluster.namespace], "images": [legacy.pinned()]});
    cluster.reach(fleet.apply(&[exception_to("signed", "old-times", scope)]));
    cluster.create(&workload("Deployment", "legacy", &legacy.pinned())).admitted();
    cluster.run(&denied.pinned()).denied("no signature", "signed");
    cluster.create(&breaking_glass(workload("Deployment", "urgent", &urgent.pinned()))).0.ok().unwrap();
    let is_running = |name, image| run_of(&fleet, name, image).filter(|run| run["until"].is_null());

    let excepted = wait_for("the excepted run", || is_running("legacy", &legacy)).unwrap();
    assert_eq!((&excepted["state"], &excepted["exception"]), (&json!("excepted"), &json!("old-times")));
    let broken = wait_for("the run by break glass", || is_running("urgent", &urgent)).unwrap();
    assert_eq!((&broken["state"], &broken["reason"]), (&json!("failing"), &json!("no-signature")));
    assert_contains(broken["breakGlass"].as_str().unwrap(), "(incident 7)");
    assert_eq!(runs_on(&fleet, "today").len(), 2);

    // A later signature does not make it look as if it had been signed then.
    RELEASE.sign(&urgent, Legacy).unwrap();
    fleet.sql("UPDATE runs SET since = since - interval '2 seconds'");
    fleet.cli("rescan --wait");
    let runs = runs_on(&fleet, "today");
    let of_urgent =
        runs.iter().filter(|run| run["name"] == "urgent").map(|run| (run["state"].clone(), signers_of(run)));
    assert_eq!(
        Vec::from_iter(of_urgent),
        [(json!("failing"), vec![]), (json!("passing"), vec!["key release".to_owned()])]
    );

    let grants = fleet.json("exceptions --break-glass");
    assert_eq!(
        (texts(&grants, "name"), texts(&grants, "reason")),
        (vec!["urgent".into()], vec!["incident 7".into()])
    );
    assert_contains(&fleet.cli("events --result break-glass --name urgent"), "break-glass  signed");
    assert!(list(&fleet.json("events --result break-glass")).iter().all(|event| event["breakGlass"] == true));
    cluster.kubectl("annotate deployment urgent countersign.dev/break-glass-").admitted();
    eventually("the grant to end", || fleet.json("exceptions --break-glass") == json!([]));
}

#[test]
fn a_seeded_history_agrees_with_an_independent_count_for_each_day() {
    const DAYS: i64 = 30;
    let fleet = Fleet::start(&[]);
    let mut random = StdRng::seed_from_u64(16);
    let midnight: Timestamp = format!("{}T00:00:00Z", day(0)).parse().unwrap();
    let mut expected = BTreeMap::<i64, BTreeMap<String, BTreeSet<String>>>::new();
    let mut admitted = 0;
    for cluster in ["prod", "edge"] {
        let reporter = Reporter::join(&fleet, cluster);
        let mut admissions = Vec::new();
        for (number, kind) in
            ["Deployment", "CronJob", "Job", "Pod", "StatefulSet", "Job"].into_iter().enumerate()
        {
            let (mut version, often) = (0, *[0.3, 0.7, 1.0].choose(&mut random).unwrap());
            for days_ago in (1..=DAYS).rev().filter(|_| random.random_bool(often)).collect::<Vec<_>>() {
                for hour in [0, 7, 23] {
                    if random.random_bool(0.05) {
                        version = random.random_range(0..4);
                    }
                    let image = format!("registry.test/app-{}@sha256:{version:064}", number % 4);
                    let name = match kind {
                        "Job" | "Pod" => format!("app{number}-{:05}", admissions.len()),
                        _ => format!("app{number}"),
                    };
                    let time = midnight
                        + SignedDuration::from_mins(60 * (hour - 24 * days_ago) + 59 * i64::from(hour > 0));
                    admissions.push(admission(kind, &name, &image, time));
                    expected
                        .entry(days_ago)
                        .or_default()
                        .entry(image)
                        .or_default()
                        .insert(format!("{cluster}/{number}"));
                }
            }
        }
        admitted += admissions.len();
        // Some come late, as after an outage, and some twice.
        let late: Vec<Admission> = admissions.extract_if(.., |_| random.random_bool(0.1)).collect();
        for batch in admissions.chunks(50).chain([late.as_slice(), &admissions[..40]]) {
            reporter.admit(batch.to_vec());
        }
    }

    for days_ago in 0..=DAYS + 1 {
        let images = fleet.json(&format!("images --on {}", day(days_ago)));
        let counted = list(&images)
            .iter()
            .map(|image| (image["image"].as_str().unwrap().to_owned(), image["workloads"].as_u64().unwrap()));
        let of_day = expected.remove(&days_ago).unwrap_or_default();
        let of_day = of_day.into_iter().map(|(image, workloads)| (image, workloads.len() as u64));
        assert_eq!(BTreeMap::from_iter(counted), BTreeMap::from_iter(of_day), "{days_ago} days ago");
    }
    let rows: usize = fleet.sql("SELECT count(*) FROM runs").parse().unwrap();
    assert!(4 * rows < admitted, "{rows} rows for {admitted} admissions");
}

#[test]
fn a_silent_cluster_is_named_and_only_what_has_ended_is_forgotten() {
    let mut fleet = Fleet::start(&[]);
    let mut prod = Reporter::join(&fleet, "prod");
    let image = |number: u8| format!("registry.test/web@sha256:{number:064}");
    let mut running = item("shop", "web", "checkout", &[&image(1)]);
    running.running.clone_from(&running.on_restart);
    prod.sync(vec![running], Vec::new());
    prod.admit(
        [(2, 399), (3, 401)]
            .map(|(number, days)| admission("Job", "old", &image(number), hours_ago(24 * days)))
            .into(),
    );
    eventually("three runs", || fleet.sql("SELECT count(*) FROM runs") == "3");
    assert!(!fleet.try_cli("images --on today").stderr.contains("silent"));

    fleet.sql("UPDATE runs SET since = now() - interval '500 days' WHERE holders <> '{}'");
    fleet.sql("UPDATE inventories SET whole_at = now() - interval '50 hours'");
    assert_exit(&fleet.try_cli("images --on yesterday"), 0, "until now, so what ran there may differ");
    assert!(fleet.json("images")[0]["lastSeen"].as_str().unwrap() < day(1).as_str());
    prod.sync(Vec::new(), Vec::new());
    fleet.service.stop(SIGTERM).unwrap();
    fleet.service.resume().unwrap();

    let said = fleet.try_cli("images --on yesterday -o csv");
    assert_contains(&said.stderr, "the cluster prod was silent from");
    assert_eq!(
        (said.stdout.matches("\"web\"").count(), said.stdout.matches("\"silent\"").count()),
        (1, 1),
        "{}",
        said.stdout
    );
    assert!(!fleet.try_cli(&format!("images --on {}", day(5))).stderr.contains("silent"));
    let kept = format!("{}\n{}", image(1), image(2));
    eventually("the oldest to go", || fleet.sql("SELECT image FROM reporting.runs ORDER BY 1") == kept);
}

#[test]
fn a_report_with_very_many_images_holds_up_nothing() {
    let fleet = Fleet::start(&[]);
    let prod = Reporter::join(&fleet, "prod");
    let image = |number: u32| format!("registry.test/web@sha256:{number:064}");
    let one = |name, number| admission("Deployment", name, &image(number), Timestamp::now());
    let images = (0..20_000).flat_map(|number| one("huge", number).images).collect();
    prod.admit(vec![Admission { images, ..one("huge", 0) }, one("small", 0)]);
    let counted = "SELECT name, count(*) FROM runs GROUP BY 1 ORDER BY 1";
    eventually("both to be recorded", || fleet.sql(counted) == "huge|1000\nsmall|1");
}

pub(super) fn admission(kind: &str, name: &str, image: &str, time: Timestamp) -> Admission {
    let digest = image.split_once('@').map(|(_, digest)| digest.to_owned()).unwrap_or_default();
    Admission {
        time: Some(to_timestamp(time)),
        namespace: "shop".into(),
        workload_kind: kind.into(),
        workload_name: name.into(),
        images: vec![AdmittedImage { written: image.into(), digest, ..AdmittedImage::default() }],
        ..Admission::default()
    }
}
