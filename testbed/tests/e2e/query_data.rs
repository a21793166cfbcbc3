//! The data in `.sqlx/`, which the compiler checks the store's queries against, fits the migrations.

use std::collections::BTreeMap;
use std::fs;

use crate::support::*;

const FIX: &str = "run `cargo xtask sql`";

/// What sqlx stored of each query.
fn stored_queries() -> Vec<Value> {
    let files = tools::repository_root().join(".sqlx").read_dir().unwrap();
    let queries: Vec<Value> =
        files.map(|file| parse(&fs::read_to_string(file.unwrap().path()).unwrap())).collect();
    assert!(!queries.is_empty(), ".sqlx is empty; {FIX}");
    queries
}

/// The rows of a query with two columns.
fn pairs(database: &str, sql: &str) -> BTreeMap<String, String> {
    let rows = POSTGRES.query(database, sql).unwrap();
    let pairs = rows.lines().map(|row| row.split_once('|').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// A type's name in `pg_type`: sqlx's `Int8` is `int8`, and its `TextArray` is `_text`.
fn catalog_name(stored: &Value) -> String {
    let name = stored.as_str().or(stored["Custom"]["name"].as_str()).unwrap().to_lowercase();
    match name.strip_suffix("array") {
        Some(element) => format!("_{element}"),
        None => name,
    }
}

/// The type of each parameter, and then `NAME|TYPE` for each column, as Postgres describes them now.
fn describe(database: &str, sql: &str) -> Vec<String> {
    let script = format!(
        "\\set QUIET on
         PREPARE described AS {sql};
         SELECT unnest(parameter_types) FROM pg_prepared_statements;
         {sql} \\gdesc"
    );
    let output = POSTGRES.query(database, &script).unwrap_or_else(|error| panic!("{error} in:\n{sql}"));
    output.lines().filter(|line| !line.starts_with("The command has no result")).map(str::to_owned).collect()
}

#[test]
fn each_query_has_the_parameters_and_columns_that_are_stored() {
    let database = POSTGRES.new_migrated_database().unwrap();
    let type_names = pairs(&database, "SELECT typname, format_type(oid, NULL) FROM pg_type");
    for query in stored_queries() {
        let mut stored = Vec::new();
        for parameter in query["describe"]["parameters"]["Left"].as_array().unwrap() {
            stored.push(type_names[&catalog_name(parameter)].clone());
        }
        for column in query["describe"]["columns"].as_array().unwrap() {
            let type_name = &type_names[&catalog_name(&column["type_info"])];
            stored.push(format!("{}|{type_name}", column["name"].as_str().unwrap()));
        }
        let sql = query["query"].as_str().unwrap();
        assert_eq!(describe(&database, sql), stored, "{FIX}, for:\n{sql}");
    }
}

#[test]
fn a_column_that_is_stored_as_never_null_still_is() {
    let database = POSTGRES.new_migrated_database().unwrap();
    let not_null =
        pairs(&database, "SELECT attrelid::regclass || '.' || attname, attnotnull FROM pg_attribute");
    for query in stored_queries() {
        let columns = query["describe"]["columns"].as_array().unwrap();
        let nullable = query["describe"]["nullable"].as_array().unwrap();
        for (column, _) in columns.iter().zip(nullable).filter(|(_, nullable)| **nullable == false) {
            let origin = &column["origin"]["Table"];
            let name = format!("{}.{}", origin["table"].as_str().unwrap(), origin["name"].as_str().unwrap());
            assert_eq!(not_null[&name], "t", "{name} may now be null; {FIX}");
        }
    }
}
