//! Finds the token that a command sends.

mod github;
mod saved_login;

use anyhow::bail;
use countersign_client::Connection;
use countersign_proto::v1::identity_service_client::IdentityServiceClient;

pub(super) use saved_login::{LoginFile, SavedLogin};

use super::Remote;

pub(super) const TOKEN_VARIABLE: &str = "COUNTERSIGN_TOKEN";

pub(super) struct Credential {
    pub token: String,
    /// This says where it is from, for errors.
    pub source: String,
}

/// Takes the first of: the variable, a login made with this config, the config's token, and a GitHub
/// Actions job's own. None stands for the config's.
pub(super) async fn find(remote: &Remote) -> anyhow::Result<Option<Credential>> {
    let from = |source: &str, token| Ok(Some(Credential { token, source: source.to_owned() }));
    if let Some(token) = variable(TOKEN_VARIABLE) {
        return from(TOKEN_VARIABLE, token);
    }
    // With no home folder, there can be no login.
    if let Ok(file) = LoginFile::of(remote)
        && let Some(token) = file.current_token(remote).await.map_err(|error| with_way_back(error, remote))?
    {
        return from("your login", token);
    }
    if !remote.access.token.is_empty() {
        return Ok(None);
    }
    if let Some(token) = github::id_token(remote).await? {
        return from("this job's ID token", token);
    }
    bail!(
        "{} has no token; run `countersign login`, set {TOKEN_VARIABLE}, or give the GitHub Actions job `id-token: write`",
        remote.config.display()
    )
}

/// The config's token is not taken by itself, since it may have other rights and is another name in `audit`.
fn with_way_back(error: anyhow::Error, remote: &Remote) -> anyhow::Error {
    if remote.access.token.is_empty() {
        return error;
    }
    anyhow::anyhow!("{error:#}; or run `countersign logout` to use the token in {}", remote.config.display())
}

pub(super) fn client(remote: &Remote) -> IdentityServiceClient<Connection> {
    IdentityServiceClient::new(remote.connection())
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
