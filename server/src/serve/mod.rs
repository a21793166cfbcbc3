//! `countersign serve`: starts the parts of the service and stops them in order.

mod admin_file;
mod args;
mod http;
mod private_postgres;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_store::{CaFiles, PgConnectOptions, Store};
use countersign_support::metrics::Exporter;
use countersign_support::pki::{CA_LIFETIME, Identity};
use countersign_support::{files, process};
use tokio_util::sync::CancellationToken;

pub use admin_file::NAME as ADMIN_FILE;
pub use args::{ServeArgs, default_data_dir};
use private_postgres::PrivatePostgres;

use crate::engine::{Engine, Materials};
use crate::fleet::Fleet;
use crate::grpc::{self, Api};
use crate::metrics::Metrics;

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// After a signal, calls in progress have this long.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    process::init_logging();
    let shutdown = process::shutdown_token()?;
    let data_dir = args.data_dir.clone().map_or_else(default_data_dir, Ok)?;
    let _claim = files::claim_folder(&data_dir)
        .with_context(|| format!("cannot use the data folder {} (--data-dir)", data_dir.display()))?;
    if let Some(options) = args.database()? {
        return serve(&args, &data_dir, options, shutdown).await;
    }
    let mut postgres = PrivatePostgres::start(&data_dir).await?;
    let result = tokio::select! {
        result = serve(&args, &data_dir, postgres.options(), shutdown.clone()) => result,
        error = postgres.failure(&shutdown) => Err(error),
    };
    postgres.stop().await;
    result
}

async fn serve(
    args: &ServeArgs,
    data_dir: &Path,
    database: PgConnectOptions,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (client, fetcher) = (args.sources.client()?, args.sources.fetcher()?);
    let (listener, http_listener) = (
        process::bind(args.listen, "--listen").await?,
        process::bind(args.http_listen, "--http-listen").await?,
    );
    let url = args.advertised(listener.local_addr()?)?;
    let address = url.as_str().trim_end_matches('/').to_owned();

    let Some(store) = shutdown.run_until_cancelled(Store::open(database)).await else { return Ok(()) };
    let store = store.context("cannot open the database")?;
    let ca = fleet_ca(&store).await?;
    let hosts = [url.host_str().unwrap_or_default(), "localhost", "127.0.0.1", "::1"].map(str::to_owned);
    // Its key is only ever in memory, and each start makes a new one.
    let identity = ca.issue(hosts.into(), CA_LIFETIME)?;

    let exporter = Exporter::new()?;
    let metrics = Metrics::new(&exporter.meter());
    let fleet = Arc::new(Fleet::load(store.clone(), metrics.clone()).await?);
    let admin_file = admin_file::ensure(data_dir, &store, &fleet, &address, &ca.certificate).await?;
    tracing::info!("serving gRPC at {address} and HTTP at http://{}", http_listener.local_addr()?);
    tracing::info!("the admin's config is {}", admin_file.display());

    let engine = Arc::new(Engine::new(client, fetcher, Some(store.clone()), args.lifetimes, metrics.clone()));
    let api = Api {
        store: store.clone(),
        fleet: Arc::clone(&fleet),
        engine: Arc::clone(&engine),
        metrics,
        address,
        ca: ca.certificate,
        shutdown: shutdown.clone(),
    };
    tokio::select! {
        result = grpc::serve(api, listener, &identity) => result,
        result = http::serve(http_listener, exporter, shutdown.clone()) => result,
        () = fleet.follow() => Ok(()),
        () = refresh_trust(&engine.materials, &fleet) => Ok(()),
        () = prune(&store, args.lifetimes.pass.max(args.lifetimes.failure)) => Ok(()),
        () = async { shutdown.cancelled().await; tokio::time::sleep(DRAIN_TIME).await } => Ok(()),
    }
}

/// The first replica to start makes the CA; the others find it in the database.
async fn fleet_ca(store: &Store) -> anyhow::Result<Identity> {
    let Identity { certificate, key } = Identity::new_ca("Countersign fleet CA")?;
    let CaFiles { certificate, key } = store.adopt_ca(&CaFiles { certificate, key }).await?;
    Ok(Identity { certificate, key })
}

async fn refresh_trust(materials: &Materials, fleet: &Fleet) {
    let (mut changes, mut logged) = (fleet.subscribe(), Vec::new());
    loop {
        let snapshot = Arc::clone(&changes.borrow_and_update());
        let faults = materials.refresh(&snapshot.policies).await;
        for fault in faults.iter().filter(|fault| !logged.contains(*fault)) {
            tracing::warn!("{}; the last good copy stays in use", fault.detail);
        }
        logged = faults;
        tokio::time::timeout(materials.check_interval(), changes.changed()).await.ok();
    }
}

async fn prune(store: &Store, older_than: Duration) {
    loop {
        tokio::time::sleep(PRUNE_INTERVAL).await;
        if let Err(error) = store.prune_evidence(older_than).await {
            tracing::warn!("cannot delete old evidence: {error}");
        }
    }
}
