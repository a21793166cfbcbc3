//! What runs, who signed it, what ran on any day, and who changed what.

mod audit;
mod claims;
mod discovery;
mod listing;
mod past_jobs;
mod record;

use std::collections::BTreeSet;

use crate::support::*;

/// The entry of a list of images that is for this one.
#[track_caller]
fn entry_for(images: &Value, image: &Image) -> Value {
    let found = list(images).iter().find(|entry| entry["image"] == id_of(image));
    found.unwrap_or_else(|| panic!("{} is not in {images:#}", image.pinned())).clone()
}

/// An image as listings name it.
fn id_of(image: &Image) -> String {
    format!("{}/{}@{}", image.host, image.repository, image.digest)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn texts(items: &Value, field: &str) -> Vec<String> {
    list(items).iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

/// Each signer of an image or a run, as `KIND NAME`.
fn signers_of(entry: &Value) -> Vec<String> {
    let name =
        |signer: &Value| format!("{} {}", signer["kind"].as_str().unwrap(), signer["name"].as_str().unwrap());
    Vec::from_iter(BTreeSet::from_iter(list(&entry["signers"]).iter().map(name)))
}

/// A cluster with a Deployment for each list of images, once they are scanned.
fn report(fleet: &Fleet, cluster: &str, workloads: &[&[&Image]]) -> Reporter {
    let before: usize = fleet.sql("SELECT count(*) FROM workloads").parse().unwrap();
    let deployment = |(number, images): (usize, &&[&Image])| {
        let tags: Vec<String> = images.iter().map(|image| image.tagged()).collect();
        item("shop", &format!("app-{number}"), "checkout", &Vec::from_iter(tags.iter().map(String::as_str)))
    };
    let mut reporter = Reporter::join(fleet, cluster);
    reporter.sync(workloads.iter().enumerate().map(deployment).collect(), Vec::new());
    fleet.await_scan_of(before + workloads.len());
    reporter
}

/// Signs as one of the private Sigstore's identities.
fn signed_as(fleet: &Fleet, subject: &'static str, format: Format, repository: &str) -> Image {
    let signer = SIGSTORE.ca.issue(Leaf { subject, ..Leaf::default() });
    let image = fleet.signed_by(&signer, format, repository);
    SIGSTORE.notarise(fleet, &image, &signer, Proofs::logged());
    image
}

fn day(days_ago: i64) -> String {
    hours_ago(24 * days_ago).strftime("%F").to_string()
}
