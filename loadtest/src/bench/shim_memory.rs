//! The real shim's resident memory.

use anyhow::Context as _;
use countersign_testbed::wait_for;
use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::Size;
use crate::lab::Lab;
use crate::lab::site::Site;
use crate::lab::usage::Usage;
use crate::load::block_on;
use crate::report::{Figure, Row, Target, progress};
use crate::simulated::made_up::pick;

const REPLICAS: usize = 10;
const NAMESPACES: usize = 20;
const PARALLEL_DEPLOYMENTS: usize = 8;

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let central = lab.central("enforce")?;
    let mut site = Site::start(&central)?;
    let usage = |site: &Site| Usage::of(site.shim.process()?);
    let await_report = |workloads: usize| {
        let reported = "SELECT count(*) FROM inventories WHERE whole_epoch = epoch";
        wait_for("the shim's inventory", || {
            (central.count(reported).ok()? == 1
                && central.count("SELECT count(*) FROM workloads").ok()? == workloads as u64)
                .then_some(())
        })?;
        central.await_scan()?;
        std::thread::sleep(size.settle_time);
        anyhow::Ok(())
    };
    await_report(0)?;
    let idle = usage(&site)?.memory;

    let deployments = size.watched_pods / REPLICAS;
    progress(format!("  creating {} Pods", size.watched_pods));
    let (namespaces, images) = (
        Vec::from_iter((0..NAMESPACES).map(|number| format!("team-{number}"))),
        lab.catalog.signed(deployments),
    );
    namespaces.iter().take(deployments).try_for_each(|namespace| site.cluster.allow_pods_in(namespace))?;
    let deploy = async |number| {
        let (namespace, image) =
            pick(&namespaces, number).zip(pick(&images, number)).context("there is no image")?;
        let template = site.deploy(namespace, &format!("service-{number}"), &image.written).await?;
        stream::iter(0..REPLICAS).then(|_| site.create_pod(&template)).try_collect::<()>().await
    };
    block_on(
        stream::iter(0..deployments).map(deploy).buffer_unordered(PARALLEL_DEPLOYMENTS).try_collect::<()>(),
    )?;
    await_report(deployments)?;
    let admitting = usage(&site)?.peak_memory;
    // A new shim lists them all at once.
    site.shim.stop(nix::sys::signal::Signal::SIGTERM)?;
    central.execute("DELETE FROM inventories")?;
    site.shim.resume()?;
    await_report(deployments)?;
    let peak = Figure::Mebibytes(admitting.max(usage(&site)?.peak_memory));
    Ok(vec![
        Row::new("shim-idle", "Shim memory, idle", Figure::Mebibytes(idle), Target::AtMost(20.0)),
        Row::new(
            "shim-watching",
            format!("Shim memory at its peak, {} Pods", size.watched_pods),
            peak,
            Target::AtMost(64.0),
        )
        .count(
            "workloads",
            central.count("SELECT count(*) FROM reporting.workloads WHERE state = 'passing'")?,
        ),
    ])
}
