//! One image: who has signed it, and where it runs and has run.

use axum::response::Response;
use countersign_store::{ImageSigner, ListedImage, PastRun, WorkloadFilter};
use countersign_workload::text::brief;
use maud::{Markup, html};

use super::workloads;
use crate::app::Result;
use crate::app::access::Right;
use crate::app::browse::ImageDetails;
use crate::web::parts::{self, figure, pill, section, table, text};
use crate::web::visit::Visit;
use crate::web::{layout, links};

const MOST_WORKLOADS: u32 = 20;

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let image = visit.field("image");
    let view = visit.view()?;
    let filter = WorkloadFilter { image: Some(image.to_owned()), ..WorkloadFilter::default() };
    let (ImageDetails { listed, past_runs }, users) =
        tokio::try_join!(view.image(image), view.workloads(&filter, MOST_WORKLOADS, 0, MOST_WORKLOADS))?;
    let content = html! {
        @if visit.query.contains_key("asked") { p.notice role="status" { "It is being checked again. Reload this page in a few seconds." } }
        p { code { (image) } }
        @if let Some(listed) = &listed {
            p {
                (pill(&listed.state, &listed.state)) " First seen " (parts::time(listed.first_seen)) "."
                @if !listed.tags.is_empty() { " Tags: " (listed.tags.join(", ")) "." }
            }
            section {
                h2 { "Signers and attestations" }
                (signatures(listed))
                @if visit.may(Right::RequestException) { (parts::button("check-again", &[("image", image)], "Check again")) }
            }
            section {
                h2 { "Where it runs" }
                p { "Workloads in all: " (figure(listed.workloads, &links::workloads(&[("image", image)]))) }
                (workloads::rows_of(&users))
            }
        } @else {
            p.notice { "No workload has it now." }
        }
        @if !past_runs.is_empty() { (section("Where it last ran", &runs(&past_runs))) }
    };
    Ok(layout::page(&visit, &brief(image), &content))
}

fn signatures(image: &ListedImage) -> Markup {
    let row = |signer: &ImageSigner| {
        let details = signer.claims.iter().chain(&signer.annotations);
        [
            text(&signer.name),
            html! { (signer.kind) small { (signer.issuer) } },
            html! { @for (name, value) in details { small { (name) ": " (value) } } },
        ]
    };
    html! {
        @if let Some(fault) = &image.fault { p.notice { (fault) } }
        @if !image.signers.is_empty() { (table(["Signer", "Kind", "Claims"], image.signers.iter().map(row))) }
        @if !image.attestations.is_empty() { p { "Attestations: " (image.attestations.join(", ")) } }
        @match image.looked_up {
            Some(time) => p.muted { @if image.signers.is_empty() { "It has no signature. " } "Looked up " (parts::time(time)) "." },
            None => p.muted { "Its signatures have not been looked up. " code { "countersign discover" } " does so." },
        }
    }
}

fn runs(runs: &[PastRun]) -> Markup {
    let row = |run: &PastRun| {
        let workload = html! { (run.kind) "/" (run.name) small { (run.cluster) " · " (run.namespace) } };
        [workload, pill(&run.state, &run.state), parts::time(run.since), parts::time(run.until)]
    };
    table(["Workload", "State", "From", "Until"], runs.iter().map(row))
}
