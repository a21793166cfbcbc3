//! The list of images, with those that most workloads use first.

use axum::response::Response;
use countersign_store::{ImageFilter, ListedImage};
use countersign_workload::text::brief;
use maud::html;

use crate::app::images::IMAGE_STATES;
use crate::app::{Error, Result};
use crate::web::list::{DOWNLOAD_LIMIT, List, PAGE_LENGTH};
use crate::web::parts::{self, figure, pill, table};
use crate::web::visit::Visit;
use crate::web::{layout, links};

const INPUTS: [(&str, &str); 5] = [
    ("q", "image or tag"),
    ("signer", "signer"),
    ("cluster", "cluster"),
    ("namespace", "namespace"),
    ("team", "team"),
];

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let list =
        List { visit: &visit, path: "images", inputs: &INPUTS, choice: Some(("state", &IMAGE_STATES)) };
    let filter = ImageFilter {
        place: visit.place_in_any_case().await?,
        state: visit.choice("state", &IMAGE_STATES),
        signer: visit.typed("signer"),
        text: visit.typed("q"),
        image: None,
    };
    let limit = if visit.wants_csv() { DOWNLOAD_LIMIT } else { list.offset() + PAGE_LENGTH };
    let images = match visit.view()?.images(&filter, Some(limit)).await {
        Err(Error::NoCluster(_)) => Vec::new(),
        images => images?,
    };
    if visit.wants_csv() {
        let record = |image: &ListedImage| {
            [
                image.image.clone(),
                image.tags.join(" "),
                signers_of(image),
                image.state.clone(),
                image.workloads.to_string(),
            ]
        };
        return list.download(["image", "tags", "signers", "state", "workloads"], images.iter().map(record));
    }
    let place = ["cluster", "namespace", "team", "policy"].map(|field| (field, visit.field(field)));
    let row = |image: &ListedImage| {
        [
            html! { a href=(links::image(&image.image)) { code { (brief(&image.image)) } } small { (image.tags.join(", ")) } },
            parts::text(signers_of(image)),
            pill(&image.state, &image.state),
            figure(image.workloads, &links::workloads(&[&place[..], &[("image", &image.image)]].concat())),
        ]
    };
    let rows =
        table(["Image and tags", "Signers", "State", "Workloads"], list.page_of(&images).iter().map(row));
    let matches = images.first().map_or(0, |first| first.matches as usize);
    Ok(layout::page(&visit, "Images", &list.render(matches, u32::MAX, &rows)))
}

fn signers_of(image: &ListedImage) -> String {
    let mut names = Vec::from_iter(image.signers.iter().map(|signer| signer.name.as_str()));
    names.dedup();
    match (names.is_empty(), image.looked_up) {
        (true, None) => "(not looked up)".to_owned(),
        (true, Some(_)) => "(unsigned)".to_owned(),
        (false, _) => names.join(", "),
    }
}
