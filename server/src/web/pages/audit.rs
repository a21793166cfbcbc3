//! The list of every change, the last first.

use axum::response::Response;
use countersign_store::AuditEntry;
use countersign_workload::text::shorten;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use maud::html;

use crate::app::{Error, Result};
use crate::web::layout;
use crate::web::list::{DOWNLOAD_LIMIT, List};
use crate::web::parts::{self, table, text};
use crate::web::visit::Visit;

const MOST_COUNTED: u32 = 1001;
/// One revision may name thousands of documents. The download has them all.
const SUBJECT_LENGTH: usize = 400;

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let inputs = [("q", "actor, action, subject or message"), ("since", "since, as 2027-03-01")];
    let list = List { visit: &visit, path: "audit", inputs: &inputs, choice: None };
    let since = visit
        .typed("since")
        .map(|day| day.parse::<Date>().and_then(|day| day.to_zoned_datetime(TimeZone::UTC)));
    let since = since.transpose().map_err(|_| Error::input("give a day such as 2027-03-01"))?;
    let since = since.map(|start| start.timestamp());
    let limit = if visit.wants_csv() { DOWNLOAD_LIMIT } else { MOST_COUNTED };
    let entries = visit.view()?.audit(since, visit.typed("q").as_deref(), Some(limit)).await?;
    if visit.wants_csv() {
        let record = |entry: AuditEntry| {
            [format!("{:.0}", entry.time), entry.actor, entry.action, entry.subject, entry.message]
        };
        return list
            .download(["time", "actor", "action", "subject", "message"], entries.into_iter().map(record));
    }
    let row = |entry: &AuditEntry| {
        [
            text(&entry.actor),
            html! { (entry.action) @if let Some(revision) = entry.revision { small { "revision " (revision) } } },
            html! { (shorten(&entry.subject, SUBJECT_LENGTH)) small { (entry.message) } },
            parts::time(entry.time),
        ]
    };
    let rows = html! { .wide-third { (table(["Who", "Did", "To what, and why", "When"], list.page_of(&entries).iter().map(row))) } };
    Ok(layout::page(&visit, "Audit", &list.render(entries.len(), MOST_COUNTED, &rows)))
}
