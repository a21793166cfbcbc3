//! The command line's connection to the service.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use countersign_client::{Access, ClientCertificate, Connection};
use countersign_proto::v1::CheckFilterRequest;
use countersign_proto::v1::report_service_client::ReportServiceClient;
use tonic::{Code, Response, Status};

use super::Refusal;
use super::credentials::{self, Credential};
use crate::serve::{ADMIN_FILE, default_data_dir};

/// A little over the longest that the service works on a call.
const CALL_TIME: Duration = Duration::from_secs(65);

pub(super) struct Remote {
    pub config: PathBuf,
    pub access: Access,
    /// This says where the token is from, for errors.
    source: String,
    connection: Connection,
}

impl Remote {
    /// The one that is given, or else the default data folder's.
    pub fn config_file(given: Option<&Path>) -> anyhow::Result<PathBuf> {
        if let Some(given) = given {
            return Ok(given.to_owned());
        }
        let config = default_data_dir()?.join(ADMIN_FILE);
        ensure!(
            config.exists(),
            "{} does not exist; run `countersign serve`, or give --config",
            config.display()
        );
        Ok(config)
    }

    /// Connects with the token that [`credentials::find`] finds.
    pub async fn open(config: Option<&Path>, certificate: &ClientCertificate) -> anyhow::Result<Self> {
        let remote = Self::open_as_written(config, certificate).await?;
        match credentials::find(&remote).await? {
            None => Ok(remote),
            Some(Credential { token, source }) => {
                Self { source, ..remote }.with_token(token, certificate).await
            }
        }
    }

    /// Connects with the config's own token, if it has one.
    pub async fn open_as_written(
        config: Option<&Path>,
        certificate: &ClientCertificate,
    ) -> anyhow::Result<Self> {
        let config = Self::config_file(config)?;
        let access = Access::read_config(&config)?;
        let connection = access.connect_with(certificate)?;
        Ok(Self { source: config.display().to_string(), config, connection, access }.settle().await)
    }

    pub async fn with_token(self, token: String, certificate: &ClientCertificate) -> anyhow::Result<Self> {
        let access = Access { token, ..self.access };
        let connection = access.connect_with(certificate).with_context(|| self.source.clone())?;
        Ok(Self { access, connection, ..self }.settle().await)
    }

    /// Moves on to a replica that answers, since a command is tried only once.
    async fn settle(self) -> Self {
        for _ in 1..self.connection.replica_count() {
            let mut health = tonic_health::pb::health_client::HealthClient::new(self.connection());
            if health.check(tonic_health::pb::HealthCheckRequest::default()).await.is_ok() {
                break;
            }
        }
        self
    }

    pub fn connection(&self) -> Connection {
        self.connection.clone()
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        match tokio::time::timeout(CALL_TIME, call).await {
            Ok(result) => result.map(Response::into_inner).map_err(|status| self.explain(&status)),
            Err(_) => bail!("the service at {} did not answer", self.access.address),
        }
    }

    /// A service of version 0.1 would pass over a flag that it does not know, and change more than was asked.
    pub async fn require_support_for(&self, flag: &str) -> anyhow::Result<()> {
        let mut client = ReportServiceClient::new(self.connection());
        let is_supported = async {
            match client.check_filter(CheckFilterRequest::default()).await {
                Err(status) if status.code() == Code::Unimplemented => Ok(Response::new(false)),
                answer => answer.map(|_| Response::new(true)),
            }
        };
        ensure!(
            self.call(is_supported).await?,
            "the service at {} does not know {flag} here; upgrade it",
            self.access.address
        );
        Ok(())
    }

    /// Every item of a stream.
    pub async fn collect<T>(
        &self,
        call: impl Future<Output = Result<Response<tonic::Streaming<T>>, Status>>,
    ) -> anyhow::Result<Vec<T>> {
        futures::TryStreamExt::try_collect(self.call(call).await?)
            .await
            .map_err(|status| self.explain(&status))
    }

    pub fn explain(&self, status: &Status) -> anyhow::Error {
        let (message, config) = (countersign_client::describe(status), self.config.display());
        // Only a status that was made on this side has a source.
        if status.source().is_some() {
            return anyhow!("cannot reach the service at {} (from {config}): {message}", self.access.address);
        }
        match status.code() {
            Code::InvalidArgument | Code::NotFound | Code::AlreadyExists | Code::FailedPrecondition => {
                Refusal(message).into()
            }
            Code::Unauthenticated | Code::PermissionDenied => anyhow!("{}: {message}", self.source),
            _ => anyhow!("{message}"),
        }
    }
}
