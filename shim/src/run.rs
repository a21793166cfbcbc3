//! Starts the parts of the shim, and stops them in order.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum_server::accept::NoDelayAcceptor;
use countersign_client::{Access, Connection};
use countersign_proto::MAX_MESSAGE_BYTES;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_support::metrics::Exporter;
use countersign_support::{files, process};
use countersign_workload::Digest;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::cluster::call_check::CallChecker;
use crate::cluster::certificate::Certificates;
use crate::cluster::directory::Directory;
use crate::cluster::native::Installer;
use crate::cluster::native::handover::Handover;
use crate::cluster::owner::Owner;
use crate::cluster::registration::{self, Configuration, Registrar};
use crate::metrics::Metrics;
use crate::probes;
use crate::replica::passes::sync::PassSync;
use crate::replica::store::SharedStore;
use crate::reporting::events::Recorder;
use crate::reporting::inventory::Inventory;
use crate::reporting::scan::Scanner;
use crate::service::follower::Follower;
use crate::service::link;
use crate::service::state::{CurrentState, Service};
use crate::webhook::{self, BreakGlass, Decisions, ImageService, ObjectService, PullSecrets, Webhooks};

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
    is_following: watch::Receiver<bool>,
    store: SharedStore,
    pass_sync: PassSync,
    directory: Arc<Directory>,
    handover: Arc<Handover>,
    metrics: Metrics,
    shutdown: CancellationToken,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (_telemetry, shutdown) = (args.telemetry.start("countersign-shim")?, process::shutdown_token()?);
    let access = Access::read(&args.join)?;
    let cluster = access.cluster.as_deref().with_context(|| {
        format!("{} names no cluster; make a join file with `countersign cluster add`", args.join.display())
    })?;
    let (connection, kubernetes) = (access.connect_with(&args.certificate)?, args.kubernetes().await?);
    let service = Service::new(connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let http_listener = process::bind(args.http_listen, "--http-listen").await?;
    let state_dir = args.state_dir(cluster)?;
    let _claim = files::claim_folder(&state_dir)
        .with_context(|| format!("cannot use the state folder {} (--state-dir)", state_dir.display()))?;
    tracing::info!("this is the cluster {cluster} of {}", access.address);

    let exporter = Exporter::new(&[])?;
    let is_identified = link::identify(&connection, &kubernetes, &state_dir).await;
    let fleet = Digest::sha256(format!("{cluster} {}", access.ca).as_bytes()).hex().to_owned();
    let store = SharedStore {
        kubernetes: kubernetes.clone(),
        namespace: args.namespace(),
        fleet,
        shim: own_name(&state_dir),
    };
    store.make_namespace().await;
    let (follower, pass_sync) = tokio::join!(
        Follower::open(&state_dir, service.clone(), &store),
        PassSync::open(&state_dir, store.clone())
    );
    let (directory, metrics) =
        (Arc::new(Directory::new(kubernetes.clone())), Metrics::new(&exporter.meter()));
    let shim = Shim {
        handover: Arc::new(Handover::new(!args.no_webhook)),
        args,
        state_dir,
        kubernetes,
        connection,
        service,
        states: follower.subscribe(),
        is_following: follower.is_following.subscribe(),
        store,
        pass_sync,
        directory,
        metrics,
        shutdown,
    };
    let ((registered, readiness), leads) = (watch::channel(None), watch::Sender::new(false));
    let result = tokio::select! {
        result = shim.serve(&registered), if !shim.args.no_webhook => result,
        () = shim.idle(&registered), if shim.args.no_webhook => Ok(()),
        result = probes::serve(http_listener, readiness, exporter, shim.shutdown.clone()) => Ok(result?),
        () = follower.follow() => Ok(()),
        () = shim.directory.follow() => Ok(()),
        () = link::identify_later(&shim.connection, &shim.kubernetes, &shim.state_dir), if !is_identified => Ok(()),
        () = shim.connection.keep_probing() => Ok(()),
        () = link::follow_files(&shim.connection, &shim.args.join, &access, &shim.args.certificate) => Ok(()),
        () = shim.pass_sync.follow_scans(shim.connection.clone(), shim.states.clone()) => Ok(()),
        () = shim.pass_sync.keep_saved(shim.states.clone(), leads.subscribe()) => Ok(()),
        () = shim.store.keep_electing(&leads) => Ok(()),
        () = shim.lead(leads.subscribe()) => Ok(()),
    };
    tokio::join!(shim.pass_sync.save(), shim.store.resign());
    result
}

/// The same after a restart, so that a shim gets its own lease back at once. In a Pod, it has the Pod's name.
fn own_name(state_dir: &Path) -> String {
    let file = state_dir.join("name");
    std::fs::read_to_string(&file).ok().filter(|name| !name.is_empty()).unwrap_or_else(|| {
        let name = format!(
            "{}-{:04x}",
            std::env::var("HOSTNAME").as_deref().unwrap_or("shim"),
            rand::random::<u16>()
        );
        std::fs::write(file, &name).ok();
        name
    })
}

impl Shim {
    /// Answers the API server until shutdown.
    async fn serve(&self, registered: &watch::Sender<Option<i64>>) -> anyhow::Result<()> {
        let Self { args, state_dir, kubernetes, service, metrics, .. } = self;
        let (endpoint, listener) = (args.endpoint()?, process::bind(args.listen, "--listen").await?);
        let mut certificates = Certificates::open(state_dir, self.store.clone(), endpoint.host()).await?;
        let recorder =
            Arc::new(Recorder::open(state_dir, args.spool_bytes, service.clone(), metrics.clone()));
        let mutating = Arc::new(Configuration::mutating(kubernetes, args.rotate_webhook_secret_after));
        let validating = Arc::new(Configuration::validating(kubernetes, args.rotate_webhook_secret_after));
        let registrar = Registrar {
            kubernetes: kubernetes.clone(),
            mutating: Arc::clone(&mutating),
            validating: Arc::clone(&validating),
            handover: Arc::clone(&self.handover),
            endpoint,
            owner: Owner(args.owner.clone()),
            own_namespace: args.namespace(),
            ca: certificates.bundle(),
            is_following: self.is_following.clone(),
        };
        let pull_secrets = args.forward_pull_secrets.then(|| PullSecrets::new(kubernetes.clone()));
        let webhooks = Webhooks {
            state: self.states.clone(),
            decisions: Decisions::new(
                ImageService { connection: self.connection.clone(), pull_secrets },
                Arc::clone(&self.pass_sync.passes),
                BreakGlass::new(self.store.clone()),
                metrics.clone(),
            ),
            objects: self.objects(),
            connection: self.connection.clone(),
            directory: Arc::clone(&self.directory),
            handover: Arc::clone(&self.handover),
            validating: Arc::clone(&validating),
            recorder: Arc::clone(&recorder),
            metrics: metrics.clone(),
        };
        tracing::info!("serving the webhooks at {}", listener.local_addr()?);

        let handle = axum_server::Handle::new();
        let server = axum_server::from_tcp_rustls(listener.into_std()?, certificates.tls())?
            .map(|tls| tls.acceptor(NoDelayAcceptor))
            .handle(handle.clone());
        let drain = async {
            self.shutdown.cancelled().await;
            handle.graceful_shutdown(Some(DRAIN_TIME));
            std::future::pending().await
        };
        tokio::select! {
            result = server.serve(webhook::routes(webhooks, mutating, validating).into_make_service()) => result?,
            () = registrar.keep_registered(self.states.clone(), registered.clone()) => {}
            () = certificates.rotate(args.rotate_certificate_after) => {}
            () = recorder.keep_uploading() => {}
            () = recorder.keep_taking_over(&self.store) => {}
            () = drain => {}
        }
        if !matches!(tokio::time::timeout(DRAIN_TIME, recorder.upload()).await, Ok(Ok(()))) {
            recorder.hand_over(&self.store, args.state_ends_with_pod).await;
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

    async fn lead(&self, mut leads: watch::Receiver<bool>) {
        while leads.wait_for(|leads| *leads).await.is_ok() {
            tracing::info!("this shim tends the cluster");
            tokio::select! {
                () = self.tend_cluster() => {}
                _ = leads.wait_for(|leads| !*leads) => {}
            }
        }
    }

    /// The work that is not admission: the inventory, scans, native policies and the call check.
    async fn tend_cluster(&self) {
        let (kubernetes, (rescans, asked)) = (&self.kubernetes, watch::channel(String::new()));
        let service = InventoryServiceClient::new(self.connection.clone());
        let inventory = Inventory {
            kubernetes: kubernetes.clone(),
            directory: Arc::clone(&self.directory),
            service,
            own_namespace: self.args.namespace(),
            lends_logins: self.args.forward_pull_secrets,
            rescans,
        };
        let scanner = Scanner {
            kubernetes: kubernetes.clone(),
            service: self.objects(),
            directory: Arc::clone(&self.directory),
            interval: self.args.scan_objects_every,
        };
        let mut installer = Installer::new(
            kubernetes.clone(),
            self.objects(),
            Owner(self.args.owner.clone()),
            Arc::clone(&self.handover),
        );
        let checker = CallChecker {
            kubernetes: kubernetes.clone(),
            namespace: self.args.namespace(),
            service: self.service.clone(),
            has_webhooks: !self.args.no_webhook,
        };
        tokio::select! {
            () = checker.keep_checking() => {}
            () = inventory.run(self.states.clone()), if !self.args.no_inventory => {}
            () = scanner.keep_scanning(self.states.clone(), asked), if !self.args.no_inventory => {}
            () = installer.keep_installed(self.states.clone()) => {}
        }
    }

    fn objects(&self) -> ObjectService {
        ObjectService::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}
