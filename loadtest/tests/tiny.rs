//! The benchmarks at a tiny size. Only counts are asserted, since times depend on the machine.

#![cfg(test)]

use std::process::Command;

use countersign_testbed::{Postgres, Service, run, scratch_dir};
use serde_json::{Value, json};

/// Gives the exit code, standard output and the JSON.
fn loadtest(arguments: &[&str]) -> (Option<i32>, String, Value) {
    let folder = scratch_dir("loadtest").unwrap();
    let file = folder.path().join("result.json");
    let output = run(
        Command::new(env!("CARGO_BIN_EXE_countersign-loadtest")).args(arguments).arg("--json").arg(&file),
        "",
    )
    .unwrap();
    assert_ne!(output.code, Some(2), "{}", output.stderr);
    (output.code, output.stdout, serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap())
}

fn row<'a>(result: &'a Value, id: &str) -> &'a Value {
    result["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["id"] == id)
        .unwrap_or_else(|| panic!("no row is {id}"))
}

#[test]
fn every_benchmark_runs_and_its_counts_are_right() {
    let (_, table, result) = loadtest(&["bench", "--size=tiny"]);
    let (counts, value) =
        (|id| &row(&result, id)["counts"], |id| row(&result, id)["value"].as_f64().unwrap());
    assert!(table.contains("| Event ingest"), "{table}");

    // The `.sig` tag, the referrers API and its fallback tag, and no payload. A bundle adds its manifest and its blob.
    assert_eq!(*counts("first-sig"), json!({"images": 8, "registryRequests": 8 * 3}));
    assert_eq!(*counts("first-pod"), json!({"images": 8, "registryRequests": 8 * 3}));
    assert_eq!(*counts("first-bundle"), json!({"images": 8, "registryRequests": 8 * 5}));
    assert_eq!([&counts("repeat")["admissions"], &counts("pod-far")["pods"]], [20, 8]);
    assert!(counts("repeat")["decisions"].as_u64().unwrap() < 10 && (1.0..10.0).contains(&value("burst")));
    assert_eq!(*counts("pod-far-new"), json!({"pods": 8, "decisions": 8}));
    assert_eq!(counts("apply")["exceptions"], 106);
    assert_eq!(counts("idle-statements")["freshClusters"], 10);
    assert_eq!(counts("scale-revision")["workloadsScanned"], 0);
    assert_eq!(["repeat-requests", "repeat-sql", "restart-failures", "ingest-lost"].map(value), [0.0; 4]);
    assert_eq!((value("herd"), &counts("herd")["decisions"]), (1.0, &json!(60)));
    assert_eq!(counts("throughput")["verifications"], 100);
    assert!(counts("during-scan")["workloadsScanned"].as_u64().unwrap() >= 20);
    assert!(counts("registry-hangs")["hangingRequests"].as_u64().unwrap() > 0);
    assert_eq!([&counts("ingest-lost")["events"], &counts("ingest")["baselineRows"]], [1000, 1000]);
    assert_eq!(counts("shim-watching")["workloads"], 2);
    assert_eq!(["sboms", "sboms-stored"].map(|id| &counts(id)["verifications"]), [2, 0]);
    assert_eq!(*counts("scale-scan"), json!({"workloads": 200, "failing": 10, "passesVerified": 190}));
    assert_eq!(counts("scale-ingest")["events"], 5000);
    assert_eq!(
        ["images", "workloads", "runs"].map(|count| &counts("images-slowest")[count]),
        [200, 200, 200]
    );
    assert_eq!(row(&result, "scale-pages")["parts"].as_array().unwrap().len(), 18);
}

#[test]
fn a_soak_samples_both_programs() {
    let (_, _, result) = loadtest(&["soak", "--for=2s", "--clusters=3", "--rate=50"]);
    assert_eq!(row(&result, "failures")["value"], 0.0);
    let samples = result["samples"].as_array().unwrap();
    assert_eq!(samples.len(), 120);
    assert!(samples.iter().all(|sample| sample["service"]["sockets"].as_u64().unwrap() > 3
        && sample["shim"]["memory"].as_f64().unwrap() > 1.0));
}

#[test]
fn a_simulated_fleet_loads_a_given_service_and_leaves_only_what_was_there() {
    let postgres = Postgres::start().unwrap();
    let service =
        Service::start(&[&format!("--database-url={}", postgres.new_database().unwrap())], None).unwrap();
    service.cli(&["cluster", "add", "loadtest-mine", "--out=-"], "").unwrap().ok().unwrap();
    let config = format!("--config={}", service.admin_file().display());
    let (code, _, result) = loadtest(&[
        "fleet",
        &config,
        "--image=registry.invalid/web:v1",
        "--clusters=3",
        "--workloads=5",
        "--rate=20",
        "--for=500ms",
    ]);
    assert_eq!((code, &result["workloads"], &result["failed"]), (Some(0), &json!(15), &json!(0)));
    assert_eq!(result["admissions"]["latency"]["samples"], 10);
    assert_eq!(service.metric("countersign_decisions_total", &[]).unwrap(), 10);
    assert_eq!(service.metric("countersign_scans_total", &[]).unwrap(), 15);
    let left: Value =
        serde_json::from_str(&service.cli(&["cluster", "list", "-o=json"], "").unwrap().stdout).unwrap();
    assert_eq!(left.as_array().unwrap().len(), 1);
}

#[test]
fn waves_take_a_small_fleet_to_enforcing_and_deny_no_restart() {
    let (code, table, result) = loadtest(&["waves", "--clusters=20", "--for=12s"]);
    assert_eq!(code, Some(0), "{table}");
    let count = |id, name| row(&result, id)["counts"][name].as_u64().unwrap();
    assert!(
        (45..=75).contains(&count("broken", "unsignedAtFirst")) && count("broken", "restarts") > 200,
        "{result}"
    );
    assert!(count("not-enforcing", "exceptions") > 0 && count("halts", "tagMoves") > 0, "{result}");
    assert_eq!([count("halts", "silences"), count("halts", "kills")], [2, 6]);
}

#[test]
fn the_waves_checker_fails_when_readiness_is_ignored() {
    let (code, table, result) = loadtest(&["waves", "--clusters=20", "--for=2s", "--ignore-readiness"]);
    assert!(code == Some(1) && row(&result, "broken")["value"].as_f64().unwrap() > 0.0, "{table}");
}
