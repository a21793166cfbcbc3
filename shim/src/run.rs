//! Starts the parts of the shim, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::{Access, MAX_MESSAGE_BYTES};
use countersign_support::metrics::Exporter;
use countersign_support::{files, process};
use tokio::sync::watch;

use crate::admission::{self, PullSecrets, Webhooks};
use crate::args::Args;
use crate::certificate::Certificates;
use crate::cluster_state::Follower;
use crate::directory::Directory;
use crate::events::Recorder;
use crate::inventory::Inventory;
use crate::metrics::Metrics;
use crate::probes;
use crate::registration::Registrar;

/// After a signal, requests in progress have this long, and then unsent events have this long.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = process::shutdown_token()?;
    let access = Access::read(&args.join)?;
    let cluster = access.cluster.as_deref().with_context(|| {
        format!("{} names no cluster; make a join file with `countersign cluster add`", args.join.display())
    })?;
    let connection = access.connect()?;
    let service =
        AdmissionServiceClient::new(connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (kubernetes, endpoint) = (args.kubernetes().await?, args.endpoint()?);
    let listener = process::bind(args.listen, "--listen").await?;
    let http_listener = process::bind(args.http_listen, "--http-listen").await?;

    let state_dir = args.state_dir(cluster)?;
    let unusable = || format!("cannot use the state folder {} (--state-dir)", state_dir.display());
    let _claim = files::claim_folder(&state_dir).with_context(unusable)?;
    let exporter = Exporter::new()?;
    let metrics = Metrics::new(&exporter.meter());
    let certificates = Certificates::open(&state_dir, endpoint.host()).await.with_context(unusable)?;
    let recorder =
        Arc::new(Recorder::open(&state_dir, service.clone(), metrics.clone()).with_context(unusable)?);
    let follower = Follower::open(&state_dir, service.clone(), args.namespace());
    let pull_secrets = args.forward_pull_secrets.then(|| PullSecrets::new(kubernetes.clone()));
    let directory = Arc::new(Directory::new(kubernetes.clone()));
    let inventory = Inventory {
        kubernetes: kubernetes.clone(),
        service: InventoryServiceClient::new(connection),
        own_namespace: args.namespace(),
    };
    let registrar = Registrar { kubernetes, endpoint, ca: certificates.ca().to_owned() };
    let (registered, readiness) = watch::channel(None);

    tracing::info!("serving the webhooks of {cluster} at {}, for {}", listener.local_addr()?, access.address);
    let webhooks = Webhooks::new(
        service,
        pull_secrets,
        Arc::clone(&directory),
        follower.subscribe(),
        Arc::clone(&recorder),
        metrics,
    );
    let handle = axum_server::Handle::new();
    let server =
        axum_server::from_tcp_rustls(listener.into_std()?, certificates.tls())?.handle(handle.clone());
    let drain = async {
        shutdown.cancelled().await;
        handle.graceful_shutdown(Some(DRAIN_TIME));
        std::future::pending().await
    };
    tokio::select! {
            result = server.serve(admission::routes(webhooks).into_make_service()) => result?,
            result = probes::serve(http_listener, readiness, exporter, shutdown.clone()) => result?,
            () = follower.follow() => {}
    () = directory.follow() => {}
    () = inventory.run(follower.subscribe()), if !args.no_inventory => {}
            () = registrar.keep_registered(follower.subscribe(), registered) => {}
            () = certificates.rotate() => {}
            () = recorder.keep_uploading() => {}
            () = drain => {}
        }
    if !matches!(tokio::time::timeout(DRAIN_TIME, recorder.upload()).await, Ok(Ok(()))) {
        tracing::warn!("unsent events stay in {} until the next start", state_dir.display());
    }
    Ok(())
}
