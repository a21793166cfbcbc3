//! A removed cluster keeps its record.

use super::*;

/// The rows of `prod` in each view of the record.
const RECORD: &str = "SELECT (SELECT count(*) FROM reporting.events WHERE cluster = 'prod'),
    (SELECT sum(denials) FROM reporting.daily_events WHERE cluster = 'prod' AND policy = 'banned'),
    (SELECT sum(events) FROM reporting.daily_workloads WHERE cluster = 'prod' AND policy = 'banned'),
    (SELECT count(*) > 0 FROM reporting.history WHERE dimension = 'cluster' AND name = 'prod')";

#[test]
fn its_events_counts_and_history_stay_and_go_on_when_its_name_is_added_again() {
    let banned = policy("banned", "enforce", "**", always("fail"));
    let fleet = Fleet::start_with(&["--refresh-figures-after=100ms"], &[banned]);
    let mut member = join_with_tenant(&fleet, "prod");
    deny_pods(&member, 3);
    eventually("the record", || fleet.sql(RECORD) == "3|3|3|t");

    fleet.sql("UPDATE clusters SET events_dropped = 2");
    fleet.cli("cluster remove prod");
    fleet.cli("cluster add other --out other.yaml");
    eventually("today's history to be written again", || {
        fleet.sql("SELECT count(*) > 0 FROM reporting.history WHERE name = 'other'") == "t"
    });
    assert_eq!(fleet.sql(RECORD), "3|3|3|t");
    assert_eq!(fleet.json("events --cluster prod").as_array().unwrap().len(), 3);
    assert_exit(&fleet.try_cli("events --cluster never"), 1, "no cluster is named");
    for command in ["cluster list", "adoption", "doctor"] {
        assert!(!fleet.try_cli(command).stdout.contains("prod"), "{command}");
    }
    assert_eq!(fleet.sql("SELECT cluster FROM reporting.clusters"), "other");

    // The shim's token has ended, so this event waits until it has a new one.
    deny_pods(&member, 1);
    member.shim.stop(SIGKILL).unwrap();
    assert_eq!(fleet.events().len(), 3);
    fleet.cli(&format!("cluster add prod --out {}", member.shim.join_file().display()));
    member.shim.resume().unwrap();
    eventually("the record to go on", || fleet.sql(RECORD) == "4|4|4|t");
    assert_eq!(fleet.sql("SELECT events_dropped FROM clusters WHERE name = 'prod'"), "2");

    // This is how a replica of the first release removes a cluster.
    fleet.sql("DELETE FROM clusters WHERE name = 'prod'");
    assert_eq!(fleet.sql(RECORD), "4|4|4|t");
}
