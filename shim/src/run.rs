//! Starts the parts of the shim, and stops them in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::{Access, Connection, MAX_MESSAGE_BYTES};
use countersign_support::metrics::Exporter;
use countersign_support::{files, process};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::admission::{self, Decisions, ObjectService, PullSecrets, Webhooks};
use crate::args::Args;
use crate::certificate::Certificates;
use crate::cluster_state::{CurrentState, Follower, Service};
use crate::directory::Directory;
use crate::events::Recorder;
use crate::inventory::Inventory;
use crate::link::Link;
use crate::metrics::Metrics;
use crate::objects::native::Installer;
use crate::objects::scan::Scanner;
use crate::probes;
use crate::registration::{self, Registrar};

/// After a signal, requests in progress have this long, and then unsent events have this long.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// What the parts share.
struct Shim {
    args: Args,
    state_dir: PathBuf,
    kubernetes: kube::Client,
    connection: Connection,
    service: Service,
    states: CurrentState,
    directory: Arc<Directory>,
    metrics: Metrics,
    shutdown: CancellationToken,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = process::shutdown_token()?;
    let access = Access::read(&args.join)?;
    let cluster = access.cluster.as_deref().with_context(|| {
        format!("{} names no cluster; make a join file with `countersign cluster add`", args.join.display())
    })?;
    let (connection, kubernetes) = (access.connect()?, args.kubernetes().await?);
    let service = Service::new(connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let http_listener = process::bind(args.http_listen, "--http-listen").await?;
    let state_dir = args.state_dir(cluster)?;
    let _claim = files::claim_folder(&state_dir)
        .with_context(|| format!("cannot use the state folder {} (--state-dir)", state_dir.display()))?;
    tracing::info!("this is the cluster {cluster} of {}", access.address);

    let exporter = Exporter::new()?;
    let follower = Follower::open(&state_dir, service.clone(), args.namespace());
    let (directory, metrics) =
        (Arc::new(Directory::new(kubernetes.clone())), Metrics::new(&exporter.meter()));
    let shim = Shim {
        args,
        state_dir,
        kubernetes,
        connection,
        service,
        states: follower.subscribe(),
        directory,
        metrics,
        shutdown,
    };
    let (registered, readiness) = watch::channel(None);
    tokio::select! {
        result = shim.serve(&registered), if !shim.args.no_webhook => result,
        () = shim.idle(&registered), if shim.args.no_webhook => Ok(()),
        result = probes::serve(http_listener, readiness, exporter, shim.shutdown.clone()) => Ok(result?),
        () = follower.follow() => Ok(()),
        () = shim.directory.follow() => Ok(()),
        () = shim.tend_cluster() => Ok(()),
    }
}

impl Shim {
    /// Answers the API server until shutdown.
    async fn serve(&self, registered: &watch::Sender<Option<i64>>) -> anyhow::Result<()> {
        let Self { args, state_dir, kubernetes, service, metrics, .. } = self;
        let (endpoint, listener) = (args.endpoint()?, process::bind(args.listen, "--listen").await?);
        let unusable = || format!("cannot write to {} (--state-dir)", state_dir.display());
        let certificates = Certificates::open(state_dir, endpoint.host()).await.with_context(unusable)?;
        let recorder =
            Arc::new(Recorder::open(state_dir, service.clone(), metrics.clone()).with_context(unusable)?);
        let registrar =
            Registrar { kubernetes: kubernetes.clone(), endpoint, ca: certificates.ca().to_owned() };
        let (link, pull_secrets) =
            (Link, args.forward_pull_secrets.then(|| PullSecrets::new(kubernetes.clone())));
        let webhooks = Webhooks {
            state: self.states.clone(),
            decisions: Decisions::new(service.clone(), link.clone(), pull_secrets, metrics.clone()),
            objects: self.objects(),
            link,
            directory: Arc::clone(&self.directory),
            recorder: Arc::clone(&recorder),
            metrics: metrics.clone(),
        };
        tracing::info!("serving the webhooks at {}", listener.local_addr()?);

        let handle = axum_server::Handle::new();
        let server =
            axum_server::from_tcp_rustls(listener.into_std()?, certificates.tls())?.handle(handle.clone());
        let drain = async {
            self.shutdown.cancelled().await;
            handle.graceful_shutdown(Some(DRAIN_TIME));
            std::future::pending().await
        };
        tokio::select! {
            result = server.serve(admission::routes(webhooks).into_make_service()) => result?,
            () = registrar.keep_registered(self.states.clone(), registered.clone()) => {}
            () = certificates.rotate() => {}
            () = recorder.keep_uploading() => {}
            () = drain => {}
        }
        if !matches!(tokio::time::timeout(DRAIN_TIME, recorder.upload()).await, Ok(Ok(()))) {
            tracing::warn!("unsent events stay in {} until the next start", state_dir.display());
        }
        Ok(())
    }

    /// With no webhook, a shim is ready once it has a revision.
    async fn idle(&self, ready: &watch::Sender<Option<i64>>) {
        registration::unregister(&self.kubernetes).await;
        let mut states = self.states.clone();
        states.mark_changed();
        while let Some(Ok(())) = self.shutdown.run_until_cancelled(states.changed()).await {
            ready.send_replace(states.borrow().as_ref().map(|state| state.revision));
        }
    }

    /// The work that is not admission: the inventory, scans and native policies.
    async fn tend_cluster(&self) {
        let (kubernetes, (rescans, asked)) = (&self.kubernetes, watch::channel(String::new()));
        let service = InventoryServiceClient::new(self.connection.clone());
        let inventory = Inventory {
            kubernetes: kubernetes.clone(),
            service,
            own_namespace: self.args.namespace(),
            rescans,
        };
        let scanner = Scanner {
            kubernetes: kubernetes.clone(),
            service: self.objects(),
            directory: Arc::clone(&self.directory),
            interval: self.args.scan_objects_every,
        };
        let mut installer = Installer::new(kubernetes.clone(), self.objects());
        tokio::select! {
            () = inventory.run(self.states.clone()), if !self.args.no_inventory => {}
            () = scanner.keep_scanning(self.states.clone(), asked), if !self.args.no_inventory => {}
            () = installer.keep_installed(self.states.clone()) => {}
        }
    }

    fn objects(&self) -> ObjectService {
        ObjectService::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}
