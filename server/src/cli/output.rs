//! Prints results as a table, CSV, JSON or YAML. Results go to standard output and the rest to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write as _};

use comfy_table::{Table, presets};
use countersign_workload::text::one_line;
use jiff::Timestamp;
use serde::Serialize;

use crate::spreadsheet::csv;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
    Yaml,
    Csv,
}

#[derive(clap::Args)]
pub(super) struct OutputArgs {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value = "table", value_name = "FORMAT")]
    pub format: Format,
}

/// An item of a list that can be shown in a table.
pub(super) trait Tabular: Serialize {
    const HEADER: &[&str];
    /// Said instead of an empty table.
    const NONE: &str;

    const CSV_HEADER: &[&str] = Self::HEADER;

    fn rows(&self) -> Vec<Vec<String>>;

    /// The rows of a CSV file, which has room for more.
    fn records(&self) -> Vec<Vec<String>> {
        self.rows()
    }
}

impl OutputArgs {
    pub fn list<T: Tabular>(&self, items: &[T]) -> anyhow::Result<()> {
        match self.format {
            Format::Table if items.is_empty() => {
                note(T::NONE);
                Ok(())
            }
            Format::Table => print(table(T::HEADER, items.iter().flat_map(T::rows))),
            Format::Csv => {
                print(csv(T::CSV_HEADER, items.iter().flat_map(T::records))?.trim_end_matches('\n'))
            }
            Format::Json | Format::Yaml => self.data(&items),
        }
    }

    /// Prints YAML, or JSON if that was asked for.
    pub fn data(&self, value: &impl Serialize) -> anyhow::Result<()> {
        match self.format {
            Format::Json => print(serde_json::to_string_pretty(value)?),
            Format::Csv => anyhow::bail!("this result is not a list; use -o json or -o yaml"),
            Format::Yaml | Format::Table => print(serde_saphyr::to_string(value)?.trim_end_matches('\n')),
        }
    }
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell = |text: &String| if text.is_empty() { "-".to_owned() } else { one_line(text) };
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.iter().map(cell).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A reader that has gone, as `head` does, is no error.
pub(super) fn print(line: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn note(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

pub(super) fn time(time: Option<Timestamp>) -> String {
    time.map(|time| format!("{time:.0}")).unwrap_or_default()
}

pub(super) fn stamp(given: Option<countersign_proto::ProtoTime>) -> String {
    time(given.and_then(countersign_proto::from_timestamp))
}
