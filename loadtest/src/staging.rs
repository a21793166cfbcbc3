//! `fleet`: simulated shims against an operator's own service, for sizing it.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use countersign_client::{Access, ClientCertificate, describe};
use countersign_proto::v1::cluster_service_client::ClusterServiceClient;
use countersign_proto::v1::{ListClustersRequest, RemoveClusterRequest};
use countersign_support::process::{parse_time, shutdown_token};
use countersign_workload::ImageRef;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::load::{self, Latencies, block_on};
use crate::report::{self, Figure, progress};
use crate::simulated::made_up::{self, Image, Inventory};
use crate::simulated::{Admin, Fleet};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "It adds clusters named loadtest-ID-NUMBER, and removes them at the end or on Ctrl-C.
Exit codes: 0 every admission was answered, 1 some were not, 2 could not do the job.")]
pub struct Args {
    /// An admin's config for the service
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// An image that the service can reach; may be repeated
    #[arg(long, required = true, value_delimiter = ',', value_name = "IMAGE")]
    image: Vec<ImageRef>,
    /// Simulated shims
    #[arg(long, default_value = "100", value_name = "N")]
    clusters: NonZeroUsize,
    /// Workloads that each reports
    #[arg(long, default_value_t = 100, value_name = "N")]
    workloads: usize,
    /// Admissions a second, from all together
    #[arg(long, default_value = "100", value_name = "N")]
    rate: NonZeroU32,
    /// How long to send admissions
    #[arg(long = "for", default_value = "1m", value_name = "TIME", value_parser = parse_time)]
    time: Duration,
    /// Also write the result as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    certificate: ClientCertificate,
}

/// Whether every admission was answered.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    report::check_writable(args.json.as_deref())?;
    let admin = Admin::new(Access::read(&args.config)?, args.certificate.clone())?;
    let (prefix, interrupted) =
        (format!("loadtest-{:06x}", rand::random::<u32>() >> 8), block_on(async { Ok(shutdown_token()?) })?);
    clusters(&admin, &prefix)
        .with_context(|| format!("cannot use the service at {}", admin.access.address))?;
    let result = measure(args, &admin, &prefix, &interrupted);
    progress("Removing the clusters");
    remove(&admin, &prefix)
        .with_context(|| format!("remove the clusters {prefix}-* with `countersign cluster remove`"))?;
    result
}

fn measure(
    args: &Args,
    admin: &Admin,
    prefix: &str,
    interrupted: &CancellationToken,
) -> anyhow::Result<bool> {
    let image =
        |image: &ImageRef| Image { written: image.to_string(), running: image.to_string(), is_signed: true };
    let images: Vec<_> = args.image.iter().map(image).collect();
    progress(format!("Adding {} clusters of {} workloads", args.clusters, args.workloads));
    let fleet = Fleet::join(admin, prefix, args.clusters.get(), |_| None)?;
    let started = Instant::now();
    fleet.report_workloads(Inventory { workloads: args.workloads, images: &images })?;
    admin.await_scan(interrupted)?;
    let scan_time = started.elapsed();

    let (with_findings, mut turn) = (Arc::new(AtomicU64::new(0)), 0);
    let first_finding = Arc::new(OnceLock::new());
    let mut admit = |_| {
        turn += 1;
        let request = made_up::admission(made_up::pick(&images, turn).map(|image| image.written.clone()));
        let (shim, with_findings) = (fleet.shim(turn), Arc::clone(&with_findings));
        let first_finding = Arc::clone(&first_finding);
        async move {
            let verdicts = shim?.decide(&request).await?.verdicts;
            if let Some(finding) = verdicts.into_iter().flat_map(|verdict| verdict.findings).next() {
                with_findings.fetch_add(1, Ordering::Relaxed);
                first_finding.set(finding.message).ok();
            }
            Ok(())
        }
    };
    let (mut left, mut all) = (args.time, Latencies::default());
    while !left.is_zero() && !interrupted.is_cancelled() {
        let time = left.min(PROGRESS_INTERVAL);
        left -= time;
        let window = load::open_loop(
            args.rate.get(),
            |elapsed| elapsed < time && !interrupted.is_cancelled(),
            &mut admit,
        )?;
        progress(format!(
            "p50 / p99 {}, {} of {} failed",
            Figure::from(&window),
            window.failed,
            window.count()
        ));
        all.add(window);
    }
    let (workloads, with_findings) =
        (args.clusters.get() * args.workloads, with_findings.load(Ordering::Relaxed));
    report::print(format!("{workloads} workloads stored and scanned in {}", Figure::from(scan_time)));
    report::print(format!(
        "{} admissions: p50 / p99 {}; {with_findings} with findings, {} failed",
        all.count(),
        Figure::from(&all),
        all.failed
    ));
    first_finding.get().iter().for_each(|why| report::print(format!("The first finding: {why}")));
    all.first_failure.iter().for_each(|why| report::print(format!("The first failure: {why}")));
    let result = json!({
        "clusters": args.clusters, "workloads": workloads, "scan": Figure::from(scan_time),
        "admissions": Figure::from(&all), "withFindings": with_findings, "failed": all.failed,
    });
    report::write(args.json.as_deref(), result).map(|()| all.failed == 0)
}

fn clusters(admin: &Admin, prefix: &str) -> anyhow::Result<Vec<String>> {
    let mut client = ClusterServiceClient::new(admin.connection.clone());
    let listed = block_on(async {
        client.list_clusters(ListClustersRequest {}).await.map_err(|status| anyhow!(describe(&status)))
    })?;
    Ok(listed
        .into_inner()
        .clusters
        .into_iter()
        .map(|cluster| cluster.name)
        .filter(|name| name.starts_with(prefix))
        .collect())
}

fn remove(admin: &Admin, prefix: &str) -> anyhow::Result<()> {
    let mut client = ClusterServiceClient::new(admin.connection.clone());
    clusters(admin, prefix)?.into_iter().try_for_each(|name| {
        block_on(async {
            client
                .remove_cluster(RemoveClusterRequest { name })
                .await
                .map(drop)
                .map_err(|status| anyhow!(describe(&status)))
        })
    })
}
