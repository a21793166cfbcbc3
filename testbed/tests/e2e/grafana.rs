//! The Grafana dashboards: their schema, their queries, and the role that they read as.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use countersign_testbed::grafana::{self, deployed, expand, panels};

use crate::support::*;

const DASHBOARDS: [&str; 4] = ["adoption.json", "containers.json", "health.json", "images.json"];

/// A gauge with no series until a policy uses trust material that is fetched.
const ABSENT_UNTIL_USED: &str = "countersign_trust_stale";

/// The rows of a panel's first query, with every variable set to All. NULL is an empty string.
pub fn sql_panel(database: &str, dashboard: &str, title: &str) -> Vec<Vec<String>> {
    let dashboard = load(dashboard);
    let panel = panels(&dashboard).into_iter().find(|panel| panel["title"] == title);
    let sql = &panel.unwrap_or_else(|| panic!("no panel is titled {title:?}"))["targets"][0]["rawSql"];
    rows(&reader_of(database), &expand(sql.as_str().unwrap(), &dashboard, None).unwrap())
}

/// Returns what a variable offers, in order. `chosen` is a quoted list of clusters, or else they are All.
pub fn choices(database: &str, dashboard: &str, variable: &str, chosen: Option<&str>) -> Vec<String> {
    let dashboard = load(dashboard);
    let title = format!("variable {variable}");
    let (_, sql) = grafana::sql_queries(&dashboard).into_iter().find(|(name, _)| *name == title).unwrap();
    let mut choices = rows(&reader_of(database), &expand(&sql, &dashboard, chosen).unwrap()).concat();
    choices.sort();
    choices
}

/// The fleet needs a failing workload, a warning, an exception and a day of history.
pub fn assert_every_panel_answers(fleet: &Fleet) {
    let folder = scratch_dir("prometheus").unwrap();
    let prometheus = Prometheus::scraping(fleet.service.http_address, folder.path());
    let reader = reader_of(&fleet.database);
    for name in DASHBOARDS {
        let dashboard = load(name);
        for (title, sql) in grafana::sql_queries(&dashboard) {
            let answer = |chosen| rows(&reader, &expand(&sql, &dashboard, chosen).unwrap());
            assert!(!answer(None).is_empty(), "{name}: {title} has no rows");
            answer(Some("'o''brien','shop'"));
        }
        let targets = panels(&dashboard).into_iter().flat_map(|panel| list(&panel["targets"]));
        targets
            .filter_map(|target| target["expr"].as_str())
            .for_each(|query| prometheus.assert_answers(query));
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
        let manual =
            fs::read_to_string(tools::repository_root().join("docs/operations/telemetry.md")).unwrap();
        let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        for metric in words.filter(|word| word.starts_with("countersign_")) {
            if self.series(metric).is_empty() {
                let may_be_absent = metric.starts_with("countersign_shim_")
                    || metric.ends_with("_total")
                    || metric == ABSENT_UNTIL_USED;
                assert!(may_be_absent, "the service does not serve {metric}");
                assert!(
                    manual.contains(&format!("`{metric}`")),
                    "docs/operations/telemetry.md lacks {metric}"
                );
            } else if !metric.ends_with("_total") {
                assert!(!answer.is_empty(), "{query} has no series");
            }
        }
    }
}

fn load(name: &str) -> Value {
    grafana::dashboard(name).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn check_schema(files: &[PathBuf]) -> Output {
    let script = tools::repository_root().join("testbed/grafana_schema.py");
    run(Command::new("python3").arg(script).args(files), "").unwrap()
}

fn reader_of(database: &str) -> String {
    grafana::reader_of(&POSTGRES, database).unwrap()
}

/// Split at ASCII's unit and record separators, since a cell may hold `|` or a new line.
#[track_caller]
fn rows(database: &str, sql: &str) -> Vec<Vec<String>> {
    let script = format!("\\set QUIET on\n\\pset fieldsep '\\037'\n\\pset recordsep '\\036'\n{sql}");
    let text = POSTGRES.query(database, &script).unwrap_or_else(|error| panic!("{error} in:\n{sql}"));
    text.split_terminator('\x1e').map(|row| row.split('\x1f').map(str::to_owned).collect()).collect()
}
