//! The Grafana dashboards: their schema, their queries, and the role that they read as.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

const DASHBOARDS: [&str; 3] = ["adoption.json", "containers.json", "health.json"];

/// A gauge with no series until a policy uses trust material that is fetched.
const ABSENT_UNTIL_USED: &str = "countersign_trust_stale";

/// The rows of a panel's first query, with every variable set to All. NULL is an empty string.
pub fn sql_panel(database: &str, dashboard: &str, title: &str) -> Vec<Vec<String>> {
    let dashboard = load(dashboard);
    let panel = panels(&dashboard).into_iter().find(|panel| panel["title"] == title);
    let sql = &panel.unwrap_or_else(|| panic!("no panel is titled {title:?}"))["targets"][0]["rawSql"];
    rows(&reader_of(database), &expand(sql.as_str().unwrap(), &dashboard, None))
}

/// The fleet needs a failing workload, a warning, an exception and a day of history.
pub fn assert_every_panel_answers(fleet: &Fleet) {
    let folder = scratch_dir("prometheus").unwrap();
    let prometheus = Prometheus::scraping(fleet.service.http_address, folder.path());
    let reader = reader_of(&fleet.database);
    for name in DASHBOARDS {
        let dashboard = load(name);
        let assert_sql_answers = |what: &Value, sql: &Value| {
            let sql = sql.as_str().unwrap();
            assert!(!rows(&reader, &expand(sql, &dashboard, None)).is_empty(), "{name}: {what} has no rows");
            rows(&reader, &expand(sql, &dashboard, Some("'o''brien','shop'")));
        };
        for variable in list(&dashboard["templating"]["list"]) {
            assert_sql_answers(&variable["name"], &variable["query"]);
        }
        for panel in panels(&dashboard) {
            for target in list(&panel["targets"]) {
                match target["expr"].as_str() {
                    Some(query) => prometheus.assert_answers(query),
                    None => assert_sql_answers(&panel["title"], &target["rawSql"]),
                }
            }
        }
    }
}

#[test]
fn the_dashboards_fit_grafanas_schema() {
    let files = fs::read_dir(deployed("dashboards")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> = files.collect();
    assert_eq!(files.len(), DASHBOARDS.len(), "a dashboard is missing from DASHBOARDS");
    check_schema(&files).ok().unwrap();
}

#[test]
fn the_schema_check_finds_misspelt_fields_and_wrong_values() {
    let folder = scratch_dir("dashboard").unwrap();
    for (dashboard, right, wrong, said) in [
        ("adoption.json", "graphTooltip", "graphToolTip", "unknown field 'graphToolTip'"),
        ("adoption.json", "colorMode", "colourMode", "unknown field 'colourMode'"),
        ("adoption.json", "rawSql", "rawSQL", "unknown field 'rawSQL'"),
        ("adoption.json", "custom.cellOptions", "custom.cell", "unknown field 'custom.cell'"),
        ("adoption.json", "color-text", "colour-text", "'colour-text' is not one of"),
        ("containers.json", "includeAll", "includesAll", "unknown field 'includesAll'"),
        ("containers.json", "bars", "columns", "'columns' is not one of"),
        ("health.json", "legendFormat", "legendformat", "unknown field 'legendformat'"),
        ("health.json", "reqps", "rps2", "'rps2' is not one of"),
        ("health.json", "timeseries", "timeserie", "unknown panel type 'timeserie'"),
    ] {
        let file = folder.path().join(dashboard);
        let spoilt = load(dashboard).to_string().replacen(&format!("{right:?}"), &format!("{wrong:?}"), 1);
        fs::write(&file, spoilt).unwrap();
        assert_exit(&check_schema(&[file]), 1, said);
    }
}

#[test]
fn the_reader_reads_present_and_future_views_and_nothing_else() {
    let fleet = Fleet::start(&[signed("warn")]);
    reader_of(&fleet.database);
    let reader = reader_of(&fleet.database);
    POSTGRES.query(&fleet.database, "CREATE VIEW reporting.later AS SELECT 1 AS one").unwrap();
    assert_eq!(
        rows(&reader, "SELECT policy, one FROM reporting.policies, reporting.later"),
        [["signed", "1"]]
    );

    for sql in [
        "SELECT * FROM documents",
        "SELECT * FROM tokens",
        "SELECT ca_key FROM fleet",
        "DELETE FROM events",
        "DELETE FROM reporting.history",
        "CREATE TABLE reporting.mine ()",
        "CREATE TABLE public.mine ()",
    ] {
        let outcome = POSTGRES.query(&reader, &format!("SET default_transaction_read_only = off;\n{sql}"));
        assert_contains(&outcome.expect_err(sql).to_string(), "permission denied");
    }
}

struct Prometheus {
    _server: Process,
    address: SocketAddr,
}

impl Prometheus {
    /// Returns once there are two scrapes, which a rate needs.
    fn scraping(target: SocketAddr, folder: &Path) -> Self {
        let job = json!({"job_name": "countersign", "static_configs": [{"targets": [target.to_string()]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let address = free_address().unwrap();
        let mut command = Command::new(tools::find("prometheus").unwrap());
        command.current_dir(folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        let mut server = Process::start(&mut command, &folder.join("log")).unwrap();
        server.wait_until(|| http::page(&format!("http://{address}/-/ready")).is_some()).unwrap();
        let prometheus = Self { _server: server, address };
        eventually("two scrapes", || !prometheus.series("sum_over_time(up[1m]) >= 2").is_empty());
        prometheus
    }

    fn series(&self, query: &str) -> Vec<Value> {
        let request = http::client(None).unwrap().get(format!("http://{}/api/v1/query", self.address));
        let reply = parse(&http::send(request.query(&[("query", query)])).unwrap().text());
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        list(&reply["data"]["result"]).to_vec()
    }

    /// A misspelt metric or label is no error to Prometheus, so this looks for those too.
    fn assert_answers(&self, query: &str) {
        let answer = self.series(&query.replace("$__rate_interval", "1m"));
        let manual = fs::read_to_string(tools::repository_root().join("docs/operations.md")).unwrap();
        let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        for metric in words.filter(|word| word.starts_with("countersign_")) {
            if self.series(metric).is_empty() {
                let may_be_absent = metric.starts_with("countersign_shim_")
                    || metric.ends_with("_total")
                    || metric == ABSENT_UNTIL_USED;
                assert!(may_be_absent, "the service does not serve {metric}");
                assert!(manual.contains(&format!("`{metric}`")), "docs/operations.md lacks {metric}");
            } else if !metric.ends_with("_total") {
                assert!(!answer.is_empty(), "{query} has no series");
            }
        }
    }
}

fn deployed(path: &str) -> PathBuf {
    tools::repository_root().join("deploy/grafana").join(path)
}

/// `name` may leave out `.json`.
fn load(name: &str) -> Value {
    parse(&fs::read_to_string(deployed("dashboards").join(name).with_extension("json")).unwrap())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Those inside collapsed rows too.
fn panels(parent: &Value) -> Vec<&Value> {
    list(&parent["panels"]).iter().flat_map(|panel| std::iter::once(panel).chain(panels(panel))).collect()
}

fn check_schema(files: &[PathBuf]) -> Output {
    let script = tools::repository_root().join("testbed/grafana_schema.py");
    run(Command::new("python3").arg(script).args(files), "").unwrap()
}

/// Does what Grafana does to a query, over the dashboard's own time range. `chosen` is a quoted list for
/// every variable, or else they are All. A variable without `:sqlstring` is refused.
fn expand(sql: &str, dashboard: &Value, chosen: Option<&str>) -> String {
    let range = dashboard["time"]["from"].as_str().unwrap();
    let days: i64 = range.trim_start_matches("now-").trim_end_matches('d').parse().unwrap();
    let now = Timestamp::now();
    let (from, to) = (format!("'{}'", now - SignedDuration::from_hours(24 * days)), format!("'{now}'"));
    let mut sql = sql.replace("$__timeFrom()", &from).replace("$__timeTo()", &to);
    for column in ["day", "time"] {
        sql = sql.replace(&format!("$__timeFilter({column})"), &format!("{column} BETWEEN {from} AND {to}"));
    }
    for variable in list(&dashboard["templating"]["list"]) {
        let (name, all) = (variable["name"].as_str().unwrap(), variable["allValue"].as_str().unwrap());
        sql = sql.replace(&format!("${{{name}:sqlstring}}"), chosen.unwrap_or(all));
    }
    assert!(!sql.contains('$'), "an unknown macro or an unquoted variable is in:\n{sql}");
    sql
}

/// Runs reader-role.sql, and returns the URL with which that role logs in.
fn reader_of(database: &str) -> String {
    static PASSWORD: LazyLock<String> = LazyLock::new(|| format!("{:032x}", rand::random::<u128>()));
    // The databases share the role, and Postgres refuses two changes to it at once.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    POSTGRES.query(database, &fs::read_to_string(deployed("reader-role.sql")).unwrap()).unwrap();
    POSTGRES.query(database, &format!("ALTER ROLE countersign_reader PASSWORD '{}'", *PASSWORD)).unwrap();
    format!("postgres://countersign_reader:{}@{}", *PASSWORD, database.rsplit_once('@').unwrap().1)
}

/// Split at ASCII's unit and record separators, since a cell may hold `|` or a new line.
#[track_caller]
fn rows(database: &str, sql: &str) -> Vec<Vec<String>> {
    let script = format!("\\set QUIET on\n\\pset fieldsep '\\037'\n\\pset recordsep '\\036'\n{sql}");
    let text = POSTGRES.query(database, &script).unwrap_or_else(|error| panic!("{error} in:\n{sql}"));
    text.split_terminator('\x1e').map(|row| row.split('\x1f').map(str::to_owned).collect()).collect()
}
