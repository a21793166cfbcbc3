//! `countersign discover`.

use countersign_proto::v1::{DiscoverRequest, DiscoveryProgress, GetDiscoveryProgressRequest};
use countersign_workload::text::count;

use super::client;
use crate::cli::{Answer, Remote, output, progress};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only images that match one of these [default: all but those that have passed a policy by a signature]
    #[arg(value_name = "GLOB")]
    globs: Vec<String>,
    /// Show progress until all are looked up
    #[arg(long)]
    wait: bool,
}

pub(in crate::cli) async fn run(remote: &Remote, Args { globs, wait }: Args) -> anyhow::Result<Answer> {
    let has_globs = !globs.is_empty();
    let asked = remote.call(client(remote).discover(DiscoverRequest { globs })).await?;
    output::print(format!("Looking up who signed {}.", count(asked.images.try_into()?, "image")))?;
    if asked.awaiting_scan > 0 {
        let workloads = count(asked.awaiting_scan.try_into()?, "workload");
        output::note(format!(
            "warning: the scan has not reached {workloads} yet; run this again when it has"
        ));
    }
    if asked.images == 0 && has_globs {
        output::note("warning: no image of the inventory matches; see `countersign images --by repository`");
    }
    if !wait || asked.images == 0 {
        return Ok(Answer::Yes);
    }

    // Another command's images may wait too.
    let done = async || anyhow::Ok(((asked.images - ask(remote).await?.waiting).max(0), asked.images));
    progress::follow(done).await?;
    let faults = ask(remote).await?.faults;
    if faults > 0 {
        let images = count(faults.try_into()?, "image");
        output::note(format!(
            "warning: {images} could not be looked up; `countersign images -o json` has each one's fault"
        ));
    }
    Ok(Answer::Yes)
}

pub(super) async fn ask(remote: &Remote) -> anyhow::Result<DiscoveryProgress> {
    remote.call(client(remote).get_discovery_progress(GetDiscoveryProgressRequest {})).await
}
