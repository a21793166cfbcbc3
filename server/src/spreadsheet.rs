//! Writes CSV, for the commands and the web page alike.

use countersign_workload::text::one_line;

/// A spreadsheet would run a cell that begins like a formula, so such a cell gets a `'` first.
pub fn csv(header: &[&str], records: impl Iterator<Item = Vec<String>>) -> anyhow::Result<String> {
    let cell = |text: &String| {
        let text = one_line(text);
        if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
            format!("'{text}")
        } else {
            text
        }
    };
    // Every text is quoted, for spreadsheets that would also split at semicolons.
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(header.iter().map(|name| name.to_lowercase()))?;
    for record in records {
        writer.write_record(record.iter().map(cell))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
