//! Registry credentials from a Docker config file and the helpers that it names.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use countersign_decision::Reason;
use countersign_policy::Fault;
use countersign_workload::{Credential, Logins, Registry, Repository};
use serde::Deserialize;
use tokio::io::AsyncWriteExt as _;

use super::ClientError;
use crate::limits;

/// A Docker `config.json`. It is read at each login, so a rotated file needs no restart.
#[derive(Clone, Debug, Default)]
pub struct DockerConfig {
    path: Option<PathBuf>,
}

/// How a registry's challenge is answered.
pub(super) enum Login {
    With(Credential),
    Anonymous,
    /// Anonymous, though the operator may expect otherwise. The text says why, for a denial.
    Withheld(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperReply {
    username: String,
    secret: String,
}

impl DockerConfig {
    /// The file that Docker would use. It need not exist.
    pub fn from_environment() -> Self {
        let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        Self { path: folder.map(|folder| folder.join("config.json")) }
    }

    pub fn open(path: &Path) -> Result<Self, ClientError> {
        let refuse = |cause| ClientError::DockerConfig { path: path.display().to_string(), cause };
        Logins::parse(&std::fs::read(path).map_err(|error| refuse(error.to_string()))?).map_err(refuse)?;
        Ok(Self { path: Some(path.to_owned()) })
    }

    /// Whoever creates a Pod chooses the host, so only one that the file names gets a credential.
    pub(super) async fn find(&self, repository: &Repository) -> Result<Login, Fault> {
        let config = self.read().await?;
        let registry = repository.registry();
        match config.helper(repository) {
            // An empty name keeps `credsStore` from this host.
            Some("") => return Ok(config.credential(repository).into()),
            Some(helper) => return Ok(ask_helper(helper, registry).await?.into()),
            None => {}
        }
        if let Some(credential) = config.credential(repository) {
            return Ok(Login::With(credential));
        }
        let Some(store) = config.store() else { return Ok(Login::Anonymous) };
        if !config.names(repository) {
            return Ok(Login::Withheld(format!(
                "credsStore serves only hosts that Countersign's Docker config names; \
                 if this one should have that login, add \"{registry}\": \"{store}\" to credHelpers there"
            )));
        }
        // A store may fail for a host that is not its own, where images may well be public.
        Ok(ask_helper(store, registry).await.map_or_else(|fault| Login::Withheld(fault.detail), Login::from))
    }

    pub(super) async fn read(&self) -> Result<Logins, Fault> {
        let Some(path) = &self.path else { return Ok(Logins::default()) };
        let refuse = |cause| {
            Fault::new(Reason::RegistryDenied, format!("Countersign's Docker config is unusable: {cause}"))
        };
        match tokio::fs::read(path).await {
            Ok(content) => Logins::parse(&content).map_err(refuse),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Logins::default()),
            Err(error) => Err(refuse(error.to_string())),
        }
    }
}

impl Login {
    pub fn credential(&self) -> Option<&Credential> {
        if let Self::With(credential) = self { Some(credential) } else { None }
    }

    pub fn withheld(&self) -> Option<String> {
        if let Self::Withheld(why) = self { Some(why.clone()) } else { None }
    }
}

impl From<Option<Credential>> for Login {
    fn from(credential: Option<Credential>) -> Self {
        credential.map_or(Self::Anonymous, Self::With)
    }
}

async fn ask_helper(helper: &str, registry: &Registry) -> Result<Option<Credential>, Fault> {
    let program = format!("docker-credential-{helper}");
    let failed =
        |cause: &str| Fault::new(Reason::RegistryDenied, format!("{program} gave no credential: {cause}"));
    let server = if registry.is_docker_hub() { "https://index.docker.io/v1/" } else { registry.as_str() };
    let run = async {
        let mut command = tokio::process::Command::new(&program);
        command
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let mut child = command.spawn()?;
        if let Some(mut input) = child.stdin.take() {
            // A helper that has its answer ready may not read this.
            input.write_all(server.as_bytes()).await.ok();
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(limits::CREDENTIAL_HELPER_TIME, run).await;
    let output =
        output.map_err(|_| failed("it took too long"))?.map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        let has_none = String::from_utf8_lossy(&output.stdout).contains("credentials not found");
        return if has_none { Ok(None) } else { Err(failed(&output.status.to_string())) };
    }
    let reply: HelperReply =
        serde_json::from_slice(&output.stdout).map_err(|_| failed("its reply is not JSON"))?;
    Ok(Some(match reply.username.as_str() {
        "<token>" => Credential::RefreshToken(reply.secret),
        _ => Credential::Password { user: reply.username, password: reply.secret },
    }))
}
