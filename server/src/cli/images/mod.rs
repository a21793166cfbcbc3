//! `countersign images`.

mod day;
pub(super) mod discover;
pub(super) mod suggest;

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;
use countersign_client::Connection;
use countersign_proto::v1::image_service_client::ImageServiceClient;
use countersign_proto::v1::{GroupImagesRequest, Image, ImageFilter, ImageGroup, ListImagesRequest, Signer};
use countersign_workload::text::brief;
use jiff::civil::Date;

use super::listing::ListArgs;
use super::output::{self, Tabular};
use super::{Answer, Remote, reports, times};
use crate::app::images::{GROUPINGS, IMAGE_STATES};

const NO_IMAGES: &str = "No images.";
const NOT_LOOKED_UP: &str = "(not looked up)";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Count images and workloads by this
    #[arg(long, value_parser = GROUPINGS)]
    by: Option<String>,
    /// Only images with this text in a signer's name, issuer or key id
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    signer: Option<String>,
    /// Only images in this state
    #[arg(long, value_parser = IMAGE_STATES)]
    state: Option<String>,
    /// List what ran on this day in UTC instead, such as 2027-03-01 or today
    #[arg(long, value_name = "DATE", value_parser = times::parse_day)]
    on: Option<Date>,
    #[command(flatten)]
    list: ListArgs,
}

pub(super) async fn run(
    remote: &Remote,
    Args { by, signer, state, on, list }: Args,
) -> anyhow::Result<Answer> {
    let [cluster, namespace, team, policy] = list.filter();
    let (state, signer) = (state.unwrap_or_default(), signer.unwrap_or_default());
    let filter = ImageFilter { cluster, namespace, team, policy, state, signer };
    if let Some(day) = on {
        return day::run(remote, day, filter, by.as_deref(), &list.page).await;
    }
    let (filter, limit) = (Some(filter), list.page.limit_to_ask());
    let lacks_lookups = match by {
        Some(by) => {
            let groups = remote
                .call(client(remote).group_images(GroupImagesRequest { filter, by, limit }))
                .await?
                .groups;
            let lacks_lookups = groups.iter().any(|group| group.name == NOT_LOOKED_UP);
            list.show(remote, groups, "first").await?;
            lacks_lookups
        }
        None => {
            let images =
                remote.collect(client(remote).list_images(ListImagesRequest { filter, limit })).await?;
            let lacks_lookups = images.iter().any(|image| image.looked_up.is_none());
            list.show(remote, images, "first").await?;
            lacks_lookups
        }
    };
    if lacks_lookups {
        output::note("Some images' signers have not been looked up; see `countersign discover`.");
    }
    reports::point_out_scan(remote).await?;
    Ok(Answer::Yes)
}

fn client(remote: &Remote) -> ImageServiceClient<Connection> {
    ImageServiceClient::new(remote.connection()).max_decoding_message_size(usize::MAX)
}

/// Names each signer once. A file has room for a certificate's issuer too.
fn describe(signers: &[Signer], with_issuers: bool) -> String {
    let name = |Signer { kind, name, issuer, .. }: &Signer| match (name.as_str(), kind.as_str()) {
        ("unknown", "key") => "unknown key".to_owned(),
        ("unknown", _) => "unknown certificate".to_owned(),
        _ if with_issuers && !issuer.is_empty() => format!("{name} ({issuer})"),
        _ => name.clone(),
    };
    Vec::from_iter(BTreeSet::from_iter(signers.iter().map(name))).join(", ")
}

impl Tabular for Image {
    const HEADER: &[&str] =
        &["IMAGE", "TAGS", "SIGNERS", "ATTESTATIONS", "STATE", "WORKLOADS", "FIRST SEEN", "LAST SEEN"];
    const NONE: &str = NO_IMAGES;
    const CSV_HEADER: &[&str] =
        &["image", "tags", "signers", "attestations", "state", "workloads", "first_seen", "last_seen"];

    fn rows(&self) -> Vec<Vec<String>> {
        vec![cells(self, brief(&self.image), false)]
    }

    fn records(&self) -> Vec<Vec<String>> {
        vec![cells(self, self.image.clone(), true)]
    }
}

fn cells(image: &Image, name: String, with_issuers: bool) -> Vec<String> {
    let signers = match (image.signers.as_slice(), image.looked_up) {
        ([], Some(_)) => "(unsigned)".to_owned(),
        ([], None) => NOT_LOOKED_UP.to_owned(),
        (signers, _) => describe(signers, with_issuers),
    };
    vec![
        name,
        image.tags.join(","),
        signers,
        image.attestations.join(","),
        image.state.clone(),
        image.workloads.to_string(),
        output::stamp(image.first_seen),
        output::stamp(image.last_seen),
    ]
}

impl Tabular for ImageGroup {
    const HEADER: &[&str] =
        &["NAME", "IMAGES", "WORKLOADS", "PASSING", "FAILING", "EXCEPTED", "UNCOVERED", "UNKNOWN"];
    const NONE: &str = NO_IMAGES;

    fn rows(&self) -> Vec<Vec<String>> {
        let Self { name, kind, issuer, .. } = self.clone();
        let name = if kind.is_empty() {
            name
        } else {
            describe(&[Signer { kind, name, issuer, ..Signer::default() }], true)
        };
        let counts = [
            self.images,
            self.workloads,
            self.passing,
            self.failing,
            self.excepted,
            self.uncovered,
            self.unknown,
        ];
        vec![std::iter::once(name).chain(counts.map(|count| count.to_string())).collect()]
    }
}
