//! The dashboards' SQL, as Grafana would send it.

use std::fs;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context as _, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{Postgres, tools};

pub fn deployed(path: &str) -> PathBuf {
    tools::repository_root().join("deploy/grafana").join(path)
}

/// `name` may leave out `.json`.
pub fn dashboard(name: &str) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&fs::read(deployed("dashboards").join(name).with_extension("json"))?)?)
}

/// Those inside collapsed rows too.
pub fn panels(parent: &Value) -> Vec<&Value> {
    list(parent, "/panels").flat_map(|panel| std::iter::once(panel).chain(panels(panel))).collect()
}

/// A text box is only for links.
fn query_variables(dashboard: &Value) -> impl Iterator<Item = &Value> {
    list(dashboard, "/templating/list").filter(|variable| text(variable, "/type") != Some("textbox"))
}

/// Each variable's and each panel's, with its name.
pub fn sql_queries(dashboard: &Value) -> Vec<(String, String)> {
    let variables = query_variables(dashboard).filter_map(|variable| {
        Some((format!("variable {}", text(variable, "/name")?), text(variable, "/query")?))
    });
    let targets = panels(dashboard).into_iter().flat_map(|panel| {
        list(panel, "/targets")
            .filter_map(|target| Some((text(panel, "/title")?.to_owned(), text(target, "/rawSql")?)))
    });
    variables.chain(targets).map(|(name, sql)| (name, sql.to_owned())).collect()
}

/// Does what Grafana does to a query, over the dashboard's own time range. `chosen` is a quoted list for
/// every variable, or else they are All. A variable without `:sqlstring` is refused.
pub fn expand(sql: &str, dashboard: &Value, chosen: Option<&str>) -> anyhow::Result<String> {
    let range = text(dashboard, "/time/from").context("the dashboard has no time range")?;
    let (days, now) =
        (range.trim_start_matches("now-").trim_end_matches('d').parse::<i64>()?, Timestamp::now());
    let (from, to) = (format!("'{}'", now - SignedDuration::from_hours(24 * days)), format!("'{now}'"));
    let mut sql = sql.replace("$__timeFrom()", &from).replace("$__timeTo()", &to);
    for column in ["day", "time"] {
        sql = sql.replace(&format!("$__timeFilter({column})"), &format!("{column} BETWEEN {from} AND {to}"));
    }
    for variable in query_variables(dashboard) {
        let (name, all) =
            text(variable, "/name").zip(text(variable, "/allValue")).context("a variable has no All")?;
        sql = sql.replace(&format!("${{{name}:sqlstring}}"), chosen.unwrap_or(all));
    }
    ensure!(!sql.contains('$'), "an unknown macro or an unquoted variable is in:\n{sql}");
    Ok(sql)
}

/// Runs reader-role.sql, and returns the URL with which that role logs in.
pub fn reader_of(postgres: &Postgres, database: &str) -> anyhow::Result<String> {
    static PASSWORD: LazyLock<String> = LazyLock::new(|| format!("{:032x}", rand::random::<u128>()));
    // The databases share the role, and Postgres refuses two changes to it at once.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    postgres.query(database, &fs::read_to_string(deployed("reader-role.sql"))?)?;
    postgres.query(database, &format!("ALTER ROLE countersign_reader PASSWORD '{}'", *PASSWORD))?;
    let (_, place) = database.rsplit_once('@').context("the URL has no user")?;
    Ok(format!("postgres://countersign_reader:{}@{place}", *PASSWORD))
}

fn list<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}
