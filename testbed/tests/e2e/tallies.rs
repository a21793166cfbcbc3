//! The views that read running totals give what the first release's views gave by counting rows.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::support::*;

/// The migrations whose views count rows.
const COUNTING: usize = 8;
const WORKLOAD_VIEWS: [&str; 4] = ["adoption", "readiness", "images_to_sign", "workloads"];
const EVENT_VIEWS: [&str; 3] = ["daily_events", "policies", "exceptions"];
const START: &str = r#"
    INSERT INTO clusters (name, labels) SELECT 'c' || n, '{}' FROM generate_series(1, 5) n;
    INSERT INTO inventories (cluster_id, epoch, sequence, whole_at) SELECT id, '', 0, now() FROM clusters WHERE id < 5;
    INSERT INTO revisions (number, author) VALUES (1, ''); UPDATE fleet SET revision = 1, stale_after = '1 day';
    INSERT INTO documents (kind, namespace, name, since, body) VALUES ('ClusterImagePolicy', '', 'p', 1, '{}'),
        ('Exception', '', 'x', 1, '{"spec": {"expires": "2001-01-01T00:00:00Z"}}');"#;

/// One statement, which may touch several rows.
fn change(random: &mut StdRng) -> String {
    let (cluster, number) = (random.random_range(1..=4), random.random_range(0..4));
    let (kind, some) =
        (random.random_range(0..12), format!("cluster_id = {cluster} AND ascii(name) % 4 <> {number}"));
    let mut pick = |among: &[&'static str]| *among.choose(random).unwrap();
    let (team, policy, mode) = (pick(&["a", "b"]), pick(&["p", "q", ""]), pick(&["warn", "enforce"]));
    let (state, reason) = (
        pick(&["passing", "failing", "failing", "excepted", "unknown"]),
        pick(&["no-signature", "no-signature", "static-fail"]),
    );
    let of_result = if policy.is_empty() { ":no_policy".to_owned() } else { format!("'{policy}'") };
    let findings = json!([{"image": pick(&["r.io/a:1", "r.io/b@sha256:0", "r.io:5/c", ""]), "reason": reason, "state": state}]);
    match kind {
        0 | 1 => format!(
            "INSERT INTO workloads (cluster_id, namespace, kind, name, api_version, uid, team, body, epoch, due)
             SELECT {cluster}, 'ns{number}', 'Job', n, '', '', '{team}', 'body', '', 'infinity' FROM generate_series(1, 3) n
             ON CONFLICT (cluster_id, namespace, kind, name) DO UPDATE SET team = '{team}'"
        ),
        2..=4 => format!(
            "WITH judged AS (UPDATE workloads SET revision = {number} WHERE {some} AND namespace <> 'ns{number}' RETURNING id)
             INSERT INTO results (workload_id, policy, mode, state, findings) SELECT id, {of_result}, '{mode}', '{state}', '{findings}' FROM judged
             ON CONFLICT (workload_id, policy) DO UPDATE SET mode = '{mode}', state = '{state}', findings = '{findings}'"
        ),
        5 => format!("DELETE FROM results WHERE policy IS NOT DISTINCT FROM {of_result} AND workload_id IN (SELECT id FROM workloads WHERE {some})"),
        6 => format!("DELETE FROM workloads WHERE {some} AND namespace = 'ns{number}'"),
        7 => format!("UPDATE workloads SET revision = -1 WHERE {some} AND team = '{team}'"),
        8 => format!("UPDATE inventories SET whole_at = now() - interval '{} days' WHERE cluster_id = {cluster}", number / 2 * 2),
        _ => format!(
            "INSERT INTO event_days AS d SELECT date '2020-01-01' + {number} % 2, {cluster}, '{policy}', '{}', exception, 'ns/Job/' || n, n,
                 timestamptz '2020-01-01Z' + interval '{number} hours' FROM generate_series({number}, 3) n, unnest('{{{}}}'::text[]) exception
             ON CONFLICT (day, cluster_id, policy, result, exception, workload) DO UPDATE
             SET events = d.events + excluded.events, last_time = greatest(d.last_time, excluded.last_time)",
            pick(&["warn", "warn", "deny", "allow"]),
            pick(&[r#""""#, r#""""#, "x", r#""",x"#]),
        ),
    }
}

/// Leaves out what says how far the scan is, which goes by more than the first release knew.
fn select(views: &[&str]) -> String {
    let select = |view: &&str| {
        let columns = match *view {
            "readiness" => "policy, cluster, mode, total, passing, failing, excepted, unknown, stale",
            "workloads" => "cluster, namespace, kind, name, team, stale, state",
            _ => "*",
        };
        format!("SELECT '{view}', v FROM (SELECT {columns} FROM reporting.{view}) v ORDER BY v::text;")
    };
    views.iter().map(select).collect()
}

#[test]
fn they_agree_after_an_upgrade_with_data_in_place_and_after_every_later_change() {
    let mut files: Vec<_> = tools::repository_root()
        .join("migrations")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let migrations: Vec<_> = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let (released, later) = (migrations[..COUNTING].concat(), migrations[COUNTING..].concat());
    let views = [WORKLOAD_VIEWS.as_slice(), &EVENT_VIEWS].concat();
    let read = select(&views);

    let mut random = StdRng::seed_from_u64(7);
    let before: String = (0..120).map(|_| change(&mut random) + ";\n").collect();
    let changes: String = (0..150).map(|_| format!("{};\n{read}\n", change(&mut random))).collect();
    // The first release erased a removed cluster's events, so the views of those no longer agree.
    let read_workloads = select(&WORKLOAD_VIEWS);
    let after = format!(
        "{changes} DELETE FROM clusters WHERE id < 3; {read_workloads} DELETE FROM clusters; {read_workloads}"
    );
    // The first release stored the result of no policy under an empty name.
    let as_released = "SELECT quote_literal('') AS no_policy \\gset\n";
    let as_now = "\\set no_policy NULL\n";
    let [counted, tallied] = [("", as_released), (&later, as_now)].map(|(upgrade, spelling)| {
        let database = POSTGRES.new_database().unwrap();
        let setup = format!("{as_released}{released}{START}{before} BEGIN; {upgrade} COMMIT;");
        POSTGRES.query(&database, &setup).unwrap();
        POSTGRES.query(&database, &format!("{spelling}SET jit = off; {read}{after}")).unwrap()
    });
    views.iter().for_each(|view| assert_contains(&counted, &format!("\n{view}|")));
    assert_eq!(counted.lines().zip(tallied.lines()).find(|(counted, tallied)| counted != tallied), None);
    assert_eq!(counted.len(), tallied.len());
}
