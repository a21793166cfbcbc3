//! `countersign serve`: starts the parts of the service and stops them in order.

mod admin_file;
mod args;
mod http;
mod page;
mod private_postgres;
mod tls;
mod upkeep;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_store::{CaFiles, PgConnectOptions, Store};
use countersign_support::metrics::Exporter;
use countersign_support::pki::{CA_LIFETIME, Identity};
use countersign_support::{files, process};
use futures::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use admin_file::NAME as ADMIN_FILE;
pub use args::{ServeArgs, default_data_dir};
use private_postgres::PrivatePostgres;

use crate::app::{App, Evaluators, Load};
use crate::engine::Engine;
use crate::fleet::Fleet;
use crate::grpc;
use crate::issuers::Issuers;
use crate::metrics::{Metrics, SERIES_LIMITS};
use crate::scan::Scanner;
use crate::signers::Signers;

/// Once the last connection has been sent away, calls in progress have this long.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// Between two tries at a migration, the queries that waited behind it have this long.
const MIGRATION_PAUSE: Duration = Duration::from_secs(2);

pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    let _telemetry = args.telemetry.start("countersign")?;
    let shutdown = process::shutdown_token()?;
    raise_descriptor_limit();
    let first_token = args.admin_token_file.as_deref().map(admin_file::read_token).transpose()?;
    let data_dir = args.data_dir.clone().map_or_else(default_data_dir, Ok)?;
    let _claim = files::claim_folder(&data_dir)
        .with_context(|| format!("cannot use the data folder {} (--data-dir)", data_dir.display()))?;
    if let Some(options) = args.database()? {
        return serve(&args, &data_dir, first_token, options, shutdown).await;
    }
    let mut postgres = PrivatePostgres::start(&data_dir).await?;
    let result = tokio::select! {
        result = serve(&args, &data_dir, first_token, postgres.options(), shutdown.clone()) => result,
        error = postgres.failure(&shutdown) => Err(error),
    };
    postgres.stop().await;
    result
}

async fn serve(
    args: &ServeArgs,
    data_dir: &Path,
    first_token: Option<String>,
    database: PgConnectOptions,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (client, fetcher) = (args.sources.client(Some(&args.only_registry))?, args.sources.fetcher()?);
    let (listener, http_listener) = (
        process::bind(args.listen, "--listen").await?,
        process::bind(args.http_listen, "--http-listen").await?,
    );
    let page_listener = OptionFuture::from(args.page.web_listen.map(|at| process::bind(at, "--web-listen")));
    let page_listener = page_listener.await.transpose()?;
    let urls = args.advertised(listener.local_addr()?)?;
    let address = urls.iter().map(|url| url.as_str().trim_end_matches('/')).collect::<Vec<_>>().join(",");

    let Some(store) = shutdown.run_until_cancelled(open_store(database)).await else { return Ok(()) };
    let store = store.context("cannot open the database")?;
    store.set_stale_after(args.scans.stale_after).await?;
    let ca = fleet_ca(&store).await?;
    let hosts = urls
        .iter()
        .chain(&args.page.web_url)
        .filter_map(url::Url::host_str)
        .chain(["localhost", "127.0.0.1", "::1"])
        .map(str::to_owned);
    // Its key is only ever in memory, and each start makes a new one.
    let tls = tls::Tls::open(args.tls.clone(), ca.issue(hosts.collect(), CA_LIFETIME)?, ca.certificate)?;
    let trusted = tls.ca.borrow().clone();
    let page_port = page_listener.map(|listener| args.page.port(listener, &tls)).transpose()?;
    let host = urls.first().and_then(url::Url::host_str).unwrap_or("localhost");
    let page_url = args.page.url(page_port.as_ref(), host, http_listener.local_addr()?)?;

    let exporter = Exporter::new(SERIES_LIMITS)?;
    let metrics = Metrics::new(&exporter.meter());
    crate::metrics::observe_expiries(&exporter.meter(), tls.expiries.subscribe());
    let fleet = Arc::new(Fleet::load(store.clone(), metrics.clone()).await?);
    let admin_file = admin_file::ensure(data_dir, first_token, &store, &fleet, &address, &trusted).await?;
    tracing::info!("serving gRPC at {address} and the web page at {page_url}");
    tracing::info!("the admin's config is {}", admin_file.display());

    let engine = Arc::new(Engine::new(client, fetcher, Some(store.clone()), args.lifetimes, metrics.clone()));
    let signers = Arc::new(Signers::new(store.clone(), Arc::clone(&fleet), engine.materials.clone()));
    let scanner = Scanner {
        store: store.clone(),
        fleet: Arc::clone(&fleet),
        engine: Arc::clone(&engine),
        metrics: metrics.clone(),
        signers: Arc::clone(&signers),
        interval: args.scans.scan_every,
        rate: args.scans.scan_rate,
    };
    let app = Arc::new(App {
        evaluators: Evaluators::default(),
        store: store.clone(),
        fleet: Arc::clone(&fleet),
        engine: Arc::clone(&engine),
        metrics: metrics.clone(),
        signers: Arc::clone(&signers),
        issuers: Issuers::default(),
        rechecks: crate::app::Rechecks::default(),
        pass_versions: crate::app::PassVersions::default(),
        session_lifetime: args.page.keep_session_for,
        address,
        pod: args.pod.clone(),
        ca: tls.ca.subscribe(),
        expiries: tls.expiries.subscribe(),
        load: Load::new(args.max_requests, args.cluster_rate),
    });
    let pages = crate::web::routes(Arc::clone(&app), args.page.entrance());
    let retention = upkeep::Retention {
        evidence: args.lifetimes.pass.max(args.lifetimes.failure),
        events: args.scans.keep_events_for,
        runs: args.scans.keep_record_for,
    };
    // An edit blocks its task while it reads the documents, and so does folding, so each gets a task of its own.
    let ending_demotions = AbortOnDropHandle::new(tokio::spawn(upkeep::end_demotions(Arc::clone(&app))));
    let advancing = crate::app::rollouts::waves::keep_advancing(Arc::clone(&app));
    let advancing = AbortOnDropHandle::new(tokio::spawn(advancing));
    let folding = AbortOnDropHandle::new(tokio::spawn(crate::record::keep_folding(store.clone())));
    let notifying = crate::notify::run(Arc::clone(&app), page_url, args.scans.stale_after);
    let notifying = AbortOnDropHandle::new(tokio::spawn(notifying));
    // The scan shares this task, and must not keep a revision waiting.
    let followed = Arc::clone(&fleet);
    let following = AbortOnDropHandle::new(tokio::spawn(async move { followed.follow().await }));
    let drained = async {
        shutdown.cancelled().await;
        tokio::time::sleep(grpc::LONGEST_FAREWELL + DRAIN_TIME).await;
    };
    tokio::select! {
        result = grpc::serve(Arc::clone(&app), tls.accept(listener), shutdown.clone()) => result,
        result = http::serve(http_listener, pages, http::Scrapes::new(exporter, metrics.clone()), shutdown.clone()) => result,
        result = page::serve(page_port, Arc::clone(&app)) => result,
        () = tls.keep_current() => Ok(()),
        () = app.issuers.keep_current(&fleet) => Ok(()),
        () = upkeep::end_withdrawn_sessions(&app) => Ok(()),
        result = notifying => Ok(result?),
        result = following => Ok(result?),
        () = scanner.run() => Ok(()),
        () = app.pass_versions.keep_current(&store) => Ok(()),
        () = signers.keep_naming() => Ok(()),
        result = folding => Ok(result?),
        () = engine.follow_revocations(&store, &fleet, args.scans.scan_rate) => Ok(()),
        () = upkeep::refresh_figures(&store, &metrics, args.scans.refresh_figures_after) => Ok(()),
        result = advancing => Ok(result?),
        result = ending_demotions => Ok(result?),
        () = upkeep::fold_tallies(&store) => Ok(()),
        () = upkeep::write_receipts(&store) => Ok(()),
        () = upkeep::end_silent_sessions(&store) => Ok(()),
        () = upkeep::follow_clock(&store, args.scans.scan_every) => Ok(()),
        () = upkeep::refresh_trust(&engine.materials, &fleet) => Ok(()),
        () = upkeep::prune(&store, retention) => Ok(()),
        () = drained => Ok(()),
    }
}

/// Each shim takes a descriptor, and many systems allow only 1,024 until a program asks for more.
fn raise_descriptor_limit() {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    if let Err(error) = limits.and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most)) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// Waits for as long as another session is in the way, such as a replica that migrates, or a backup.
async fn open_store(database: PgConnectOptions) -> countersign_store::Result<Store> {
    loop {
        match Store::open(database.clone()).await {
            Err(error) if error.is_contention() => {
                tracing::warn!(
                    "waiting to migrate the database, since another session holds a lock: {error}"
                );
                tokio::time::sleep(MIGRATION_PAUSE).await;
            }
            settled => return settled,
        }
    }
}

/// The first replica to start makes the CA; the others find it in the database.
async fn fleet_ca(store: &Store) -> anyhow::Result<Identity> {
    let Identity { certificate, key } = Identity::new_ca("Countersign fleet CA")?;
    let CaFiles { certificate, key } = store.adopt_ca(&CaFiles { certificate, key }).await?;
    Ok(Identity { certificate, key })
}
