//! The list of warnings and denials. A workload that was denied is in no inventory, so only this shows it.

use axum::response::Response;
use countersign_store::{EventFilter, ListedEvent};
use futures::TryStreamExt as _;

use crate::app::{Error, Result};
use crate::web::list::{DOWNLOAD_LIMIT, List};
use crate::web::visit::Visit;
use crate::web::{layout, parts};

const MOST_COUNTED: u32 = 1001;
const RESULTS: [&str; 4] = ["deny", "warn", "break-glass", "allow"];
const INPUTS: [(&str, &str); 6] = [
    ("q", "name"),
    ("image", "image"),
    ("cluster", "cluster"),
    ("namespace", "namespace"),
    ("team", "team"),
    ("policy", "policy"),
];

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let list = List { visit: &visit, path: "events", inputs: &INPUTS, choice: Some(("result", &RESULTS)) };
    let filter = EventFilter {
        place: visit.place_in_any_case().await?,
        result: visit.choice("result", &RESULTS),
        name: visit.typed("q"),
        image: visit.typed("image"),
        ..EventFilter::default()
    };
    let limit = if visit.wants_csv() { DOWNLOAD_LIMIT } else { MOST_COUNTED };
    let events: Vec<ListedEvent> = match visit.view()?.list_events(filter, Some(limit)).await {
        Err(Error::NoCluster(_)) => Vec::new(),
        listing => listing?.try_collect().await?,
    };
    if visit.wants_csv() {
        let header = ["time", "cluster", "namespace", "kind", "name", "team", "user", "result", "messages"];
        return list.download(header, events.into_iter().map(record));
    }
    Ok(layout::page(
        &visit,
        "Events",
        &list.render(events.len(), MOST_COUNTED, &parts::events(list.page_of(&events))),
    ))
}

fn record(ListedEvent { cluster, event, .. }: ListedEvent) -> [String; 9] {
    let messages = Vec::from_iter(event.findings.into_iter().map(|finding| finding.message)).join(" ");
    let time = format!("{:.0}", event.time);
    [
        time,
        cluster,
        event.namespace,
        event.kind,
        event.name,
        event.team,
        event.username,
        event.result,
        messages,
    ]
}
