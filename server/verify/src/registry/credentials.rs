//! Registry credentials from a Docker config file and the helpers that it names.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{Fault, Reason};
use countersign_workload::{Registry, Repository};
use serde::Deserialize;
use tokio::io::AsyncWriteExt as _;

use super::ClientError;
use crate::limits;

/// Has no `Debug`, so that it cannot reach a log.
pub(super) enum Credential {
    Password { user: String, password: String },
    RefreshToken(String),
}

/// A Docker `config.json`. It is read at each login, so a rotated file needs no restart.
#[derive(Clone, Debug, Default)]
pub struct DockerConfig {
    path: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    auths: BTreeMap<String, Login>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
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
        ConfigFile::parse(&std::fs::read(path).map_err(|error| refuse(error.to_string()))?)
            .map_err(refuse)?;
        Ok(Self { path: Some(path.to_owned()) })
    }

    pub(super) async fn find(&self, repository: &Repository) -> Result<Option<Credential>, Fault> {
        let Some(path) = &self.path else { return Ok(None) };
        let refuse = |cause| {
            Fault::new(Reason::RegistryDenied, format!("Countersign's Docker config is unusable: {cause}"))
        };
        let config = match tokio::fs::read(path).await {
            Ok(content) => ConfigFile::parse(&content).map_err(refuse)?,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(refuse(error.to_string())),
        };
        if let Some(helper) = best_entry(&config.cred_helpers, repository) {
            return ask_helper(helper, repository.registry()).await;
        }
        match (best_entry(&config.auths, repository).and_then(Login::credential), &config.creds_store) {
            (None, Some(helper)) => ask_helper(helper, repository.registry()).await,
            (credential, _) => Ok(credential),
        }
    }
}

impl ConfigFile {
    /// Gives only the position of an error, since serde's message may quote a password.
    fn parse(content: &[u8]) -> Result<Self, String> {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let config: Self = serde_json::from_slice(content).map_err(|error| {
            format!("unexpected content at line {}, column {}", error.line(), error.column())
        })?;
        match config.auths.iter().find(|(_, login)| !login.auth.is_empty() && login.credential().is_none()) {
            Some((host, _)) => Err(format!("auths.{host}.auth is not USER:PASSWORD in base64")),
            None => Ok(config),
        }
    }
}

impl Login {
    fn credential(&self) -> Option<Credential> {
        if !self.identitytoken.is_empty() {
            return Some(Credential::RefreshToken(self.identitytoken.clone()));
        }
        if self.auth.is_empty() {
            let login =
                || Credential::Password { user: self.username.clone(), password: self.password.clone() };
            return (!self.password.is_empty()).then(login);
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(self.auth.trim()).ok()?).ok()?;
        let (user, password) = pair.trim_end_matches(['\r', '\n']).split_once(':')?;
        Some(Credential::Password { user: user.to_owned(), password: password.to_owned() })
    }
}

/// The entry for exactly this registry whose path, if it has one, is the longest that fits.
fn best_entry<'a, T>(entries: &'a BTreeMap<String, T>, repository: &Repository) -> Option<&'a T> {
    let fit = |key: &str| {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
        let (host, path) = key.split_once('/').unwrap_or((key, ""));
        let path = if matches!(path, "v1" | "v2") { "" } else { path };
        let inside = path.is_empty() || format!("{}/", repository.path()).starts_with(&format!("{path}/"));
        (inside && host.parse::<Registry>().ok()? == *repository.registry()).then_some(path.len())
    };
    let fits = entries.iter().filter_map(|(key, entry)| Some((fit(key)?, entry)));
    fits.max_by_key(|(length, _)| *length).map(|(_, entry)| entry)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_goes_to_its_own_registry_and_path_only() {
        let entries = BTreeMap::from(
            ["ghcr.io", "ghcr.io/acme", "https://index.docker.io/v1/"].map(|key| (key.to_owned(), key)),
        );
        for (repository, expected) in [
            ("ghcr.io/acme/app", Some("ghcr.io/acme")),
            ("ghcr.io/acme-evil/app", Some("ghcr.io")),
            ("nginx", Some("https://index.docker.io/v1/")),
            ("ghcr.io.evil.test/acme/app", None),
            ("evil-ghcr.io/acme/app", None),
            ("ghcr.io:5000/acme/app", None),
            ("evil.test/ghcr.io/app", None),
        ] {
            assert_eq!(best_entry(&entries, &repository.parse().unwrap()).copied(), expected, "{repository}");
        }
    }

    #[test]
    fn an_error_quotes_no_secret() {
        for content in [r#"{"auths": "hunter2"}"#, r#"{"auths": {"r.io": {"auth": "hunter2"}}}"#] {
            let error = ConfigFile::parse(content.as_bytes()).err().unwrap();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
