//! A database that the first release wrote opens whole. Every later migration must keep this true.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::*;

const RELEASED_MIGRATIONS: usize = 10;
const ROWS: &str = include_str!("first_release.sql");
const ADMIN_TOKEN: &str = "the-admin-token-of-the-stored-fleet";
const EXCEPTIONS_NOW_REFUSED: [&str; 4] = ["any-cluster", "any-image", "any-namespace", "only-workload"];

/// Moves every time so that the rows are two days old, whenever the test runs.
const AGE_THE_ROWS: &str = r"
    SET session_replication_role = replica;
    SELECT format('UPDATE %I SET %2$I = %2$I + interval ''%s days''', table_name, column_name,
                  current_date - 2 - (SELECT max(made_at)::date FROM revisions))
    FROM information_schema.columns
    WHERE table_schema = 'public' AND data_type IN ('date', 'timestamp with time zone') \gexec";
/// Lets no scan take a workload, since the tests are of what the migrations leave.
const HOLD_SCANS: &str = "
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER held BEFORE UPDATE OF leased_until ON workloads FOR EACH ROW EXECUTE FUNCTION refuse()";

/// Columns that say what is to be done next, that are derived from others, or that hold what a migration may have to scrub.
const MAY_CHANGE: [&str; 10] = [
    "public.fleet.stamp",
    "public.fleet.rescan",
    "public.inventories.findings_version",
    "public.workloads.body",
    "public.workloads.due",
    "public.workloads.version",
    "public.workloads.attempts",
    "public.workloads.tallied",
    "reporting.workloads.awaits_scan",
    "reporting.readiness.scanning",
];
/// A Secret's annotations may be scrubbed too.
const DOCUMENT_BODY: &str =
    "CASE kind WHEN 'Secret' THEN (body::jsonb #- '{metadata,annotations}')::text ELSE body::text END";

fn released_database() -> String {
    let folder = tools::repository_root().join("migrations");
    let files: BTreeSet<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let schema: String =
        files.iter().take(RELEASED_MIGRATIONS).map(|file| fs::read_to_string(file).unwrap()).collect();
    let database = POSTGRES.new_database().unwrap();
    for sql in [&format!("BEGIN; {schema} COMMIT;"), ROWS, AGE_THE_ROWS, HOLD_SCANS] {
        POSTGRES.query(&database, sql).unwrap();
    }
    database
}

/// A query for each table and view, of the columns that it has now.
fn queries(database: &str) -> BTreeMap<String, String> {
    let list = "SELECT table_schema || '.' || table_name, column_name
        FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
        WHERE table_schema = 'reporting' OR (table_schema = 'public' AND table_type = 'BASE TABLE')
        ORDER BY ordinal_position";
    let mut columns = BTreeMap::<String, Vec<String>>::new();
    for line in POSTGRES.query(database, list).unwrap().lines() {
        let (table, column) = line.split_once('|').unwrap();
        let selected = match format!("{table}.{column}").as_str() {
            name if MAY_CHANGE.contains(&name) => continue,
            "public.documents.body" => DOCUMENT_BODY.to_owned(),
            _ => format!("\"{column}\""),
        };
        columns.entry(table.to_owned()).or_default().push(selected);
    }
    let query = |(table, columns): (String, Vec<String>)| {
        let sql = format!("SELECT to_json(ROW({})) FROM {table}", columns.join(", "));
        (table, sql)
    };
    columns.into_iter().map(query).collect()
}

fn rows(database: &str, query: &str) -> BTreeSet<String> {
    POSTGRES.query(database, query).unwrap().lines().map(str::to_owned).collect()
}

/// Starts today's service. It has the stored evidence to go by, and may ask no registry.
fn open(database: &str) -> Fleet {
    let folder = scratch_dir("token").unwrap();
    let token_file = folder.path().join("token");
    fs::write(&token_file, ADMIN_TOKEN).unwrap();
    let options = [
        &format!("--admin-token-file={}", token_file.display()),
        "--only-registry=registry.invalid",
        "--keep-pass-for=30d",
        "--refresh-pass-after=30d",
        "--keep-failure-for=30d",
    ];
    Fleet::start_on(database.to_owned(), &options, &[])
}

/// One field of each item that a command lists, sorted.
fn listed(fleet: &Fleet, command: &str, field: &str) -> Vec<String> {
    let items = fleet.json(command);
    let mut values: Vec<String> =
        items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect();
    values.sort();
    values
}

#[test]
fn every_row_is_still_there_in_the_tables_the_views_and_the_commands() {
    let database = released_database();
    let queries = queries(&database);
    let before: Vec<_> = queries.values().map(|query| rows(&database, query)).collect();

    let fleet = open(&database);
    for ((table, query), before) in queries.iter().zip(before) {
        assert!(!before.is_empty(), "{table} has no rows");
        let after = rows(&database, query);
        let missing: Vec<_> = before.difference(&after).collect();
        assert!(missing.is_empty(), "{table} has lost {missing:#?} and has {after:#?}");
    }

    assert_eq!(listed(&fleet, "cluster list", "name"), ["idle", "prod"]);
    assert_eq!(listed(&fleet, "events --cluster prod", "result"), ["allow", "deny", "warn"]);
    assert_eq!(listed(&fleet, "history", "action"), ["apply", "apply", "apply", "revoke"]);
    assert_eq!(listed(&fleet, "findings", "name"), ["unsigned"]);
    assert_eq!(listed(&fleet, "findings --state excepted", "exception"), ["only-workload"]);
    assert_eq!(listed(&fleet, "exceptions", "name"), EXCEPTIONS_NOW_REFUSED);
    assert_eq!(fleet.json("adoption --by fleet")[0]["total"], 3);
    assert_contains(&fleet.cli("token list"), "dashboard");
    let documents = fleet.cli("get");
    for name in fleet.sql("SELECT name FROM documents WHERE until IS NULL").lines() {
        assert_contains(&documents, name);
    }

    // The documents can still be read, changed and brought back.
    fleet.cli("rollback 1 --force");
    assert!(listed(&fleet, "exceptions", "name").is_empty());
    fleet.cli("rollback 4 --force");
    assert_eq!(listed(&fleet, "exceptions", "name"), EXCEPTIONS_NOW_REFUSED);
    fleet.cli("cluster remove prod");
    assert_eq!(listed(&fleet, "events --cluster prod", "name"), ["late", "legacy", "unsigned"]);
}

#[test]
fn every_finding_keeps_its_since_through_the_migration_and_the_first_scan_after_it() {
    let database = released_database();
    let findings =
        "SELECT cluster, namespace, kind, name, policy, reason, state, since FROM reporting.findings
        WHERE state <> 'unknown'";
    let before = rows(&database, findings);
    assert_eq!(before.len(), 2);

    let fleet = open(&database);
    assert_eq!(rows(&database, findings), before);
    // The last release never judged a restart, so nothing is ready until that is done.
    assert_eq!(fleet.sql("SELECT bool_or(ready) FROM reporting.readiness"), "f");
    let since = "SELECT cluster, namespace, kind, name, policy, since FROM reporting.findings WHERE state <> 'unknown'";
    let before = rows(&database, since);
    fleet.sql("DROP TRIGGER held ON workloads");
    fleet.await_scan_of(3);
    assert_eq!(rows(&database, since), before);
    assert_eq!(fleet.sql("SELECT count(*) FROM reporting.findings WHERE verdict = ''"), "0");
}

#[test]
fn a_migration_waits_for_a_backup_and_holds_up_no_reader_meanwhile() {
    let database = released_database();
    let backup = POSTGRES.hold(&database, "LOCK TABLE events IN ACCESS SHARE MODE").unwrap();
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let fleet = std::thread::scope(|scope| {
        let starting = scope.spawn(|| open(&database));
        eventually("the migration to wait", || POSTGRES.query(&database, waiting).unwrap() == "1");
        let read = "SET lock_timeout = '30s'; SELECT count(*) FROM reporting.events";
        assert!(POSTGRES.query(&database, read).unwrap().ends_with('3'));
        drop(backup);
        starting.join().unwrap()
    });
    assert_eq!(fleet.events().len(), 3);
}

#[test]
fn findings_of_no_policy_and_objects_outside_the_inventory_keep_their_place_in_the_views() {
    let database = released_database();
    let as_the_first_release_wrote_them = "
        INSERT INTO workloads (id, cluster_id, namespace, kind, name, api_version, uid, team, body, epoch, revision, due)
        OVERRIDING SYSTEM VALUE
        VALUES (99, 1, 'shop', 'Service', 'web', 'v1', '', 'unowned', '', '', 9223372036854775807, 'infinity');
        INSERT INTO results (workload_id, policy, mode, state, findings, scan)
        SELECT id, name, mode, state, findings, made_by
        FROM results, (VALUES (99, 'names', 'last'), (3, '', NULL)) copies(id, name, made_by)
        WHERE state = 'failing'";
    POSTGRES.query(&database, as_the_first_release_wrote_them).unwrap();
    let views =
        "SELECT cluster, namespace, kind, name, team, policy, mode, container, image, reason, message,
            state, exception, since, api_version, uid FROM reporting.findings;
        TABLE reporting.results; TABLE reporting.adoption;
        SELECT kind, name, state, awaits_scan FROM reporting.workloads WHERE kind = 'Service'";
    let before = rows(&database, views);

    let fleet = open(&database);
    assert_eq!(rows(&database, views), before);
    assert_eq!(listed(&fleet, "findings", "policy"), ["", "names", "signed"]);
    assert_eq!(fleet.sql("SELECT count(*) FROM workloads WHERE body IS NULL"), "1");
    assert_eq!(fleet.sql("SELECT count(*) FROM results WHERE policy IS NULL"), "1");
}
