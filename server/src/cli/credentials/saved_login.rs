//! What `login` keeps. It is in the data folder, since a config with no token may be shared or in Git.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use countersign_policy::Fingerprint;
use countersign_proto::from_timestamp;
use countersign_proto::v1::get_id_token_request::Grant;
use countersign_proto::v1::{GetIdTokenRequest, GetIdTokenResponse};
use countersign_support::files::write_private;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::client;
use crate::cli::Remote;
use crate::serve::default_data_dir;

/// A token with less time left might not outlast the command.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(90);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct SavedLogin {
    pub provider: String,
    pub id_token: String,
    /// This is empty where the provider gave none.
    pub refresh_token: String,
    expires: Timestamp,
}

pub(in crate::cli) struct LoginFile(PathBuf);

impl SavedLogin {
    pub fn new(
        provider: String,
        GetIdTokenResponse { id_token, refresh_token, expires, .. }: GetIdTokenResponse,
    ) -> Self {
        Self {
            provider,
            id_token,
            refresh_token,
            expires: expires.and_then(from_timestamp).unwrap_or_default(),
        }
    }

    fn wants_renewal(&self) -> bool {
        !self.refresh_token.is_empty() && Timestamp::now().duration_until(self.expires) < RENEWAL_MARGIN
    }
}

impl LoginFile {
    /// A config that comes to name another service has no login, so the token is not sent there.
    pub fn of(remote: &Remote) -> anyhow::Result<Self> {
        let config = std::path::absolute(&remote.config)?;
        let name = Fingerprint::of(&(config.to_string_lossy(), &remote.access.address, &remote.access.ca));
        Ok(Self(default_data_dir()?.join("logins").join(format!("{:.20}.json", name.to_string()))))
    }

    pub fn read(&self) -> anyhow::Result<Option<SavedLogin>> {
        let content = match std::fs::read(&self.0) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                return Ok(None);
            }
            content => content.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let login = serde_json::from_slice(&content).ok();
        login
            .map(Some)
            .with_context(|| format!("{} is damaged; run `countersign login` or `logout`", self.0.display()))
    }

    pub fn write(&self, login: &SavedLogin) -> anyhow::Result<()> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.0.with_file_name(""))?;
            write_private(&self.0, &serde_json::to_vec(login)?)
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Returns whether there was one.
    pub fn remove(&self) -> anyhow::Result<bool> {
        match std::fs::remove_file(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).with_context(|| format!("cannot remove {}", self.0.display())),
        }
    }

    /// Renews the token if it is near its end. None if there is no login.
    pub async fn current_token(&self, remote: &Remote) -> anyhow::Result<Option<String>> {
        let Some(mut login) = self.read()? else { return Ok(None) };
        if login.wants_renewal() {
            match self.renew(remote).await {
                Ok(renewed) => login = renewed,
                Err(error) if login.expires <= Timestamp::now() => {
                    anyhow::bail!("your login has ended; run `countersign login`: {error:#}")
                }
                // The token still works for a moment, even with its provider down.
                Err(_) => {}
            }
        }
        ensure!(Timestamp::now() < login.expires, "your login has ended; run `countersign login`");
        Ok(Some(login.id_token))
    }

    /// A provider may take a refresh token's second use for a theft, so commands take turns.
    async fn renew(&self, remote: &Remote) -> anyhow::Result<SavedLogin> {
        let lock = File::create(self.0.with_extension("lock"))?;
        lock.lock()?;
        let login = self.read()?.context("it was removed meanwhile")?;
        if !login.wants_renewal() {
            return Ok(login);
        }
        let grant = Some(Grant::RefreshToken(login.refresh_token.clone()));
        let request = GetIdTokenRequest { provider: login.provider.clone(), grant };
        let mut renewed =
            SavedLogin::new(login.provider, remote.call(client(remote).get_id_token(request)).await?);
        if renewed.refresh_token.is_empty() {
            renewed.refresh_token = login.refresh_token;
        }
        self.write(&renewed)?;
        Ok(renewed)
    }
}
