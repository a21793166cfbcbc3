//! Registry credentials, as Docker config files and Kubernetes pull secrets hold them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use crate::image::{Registry, Repository};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Credential {
    Password { user: String, password: String },
    RefreshToken(String),
}

/// The content of a Docker config file.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Logins {
    auths: BTreeMap<String, Login>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

impl Logins {
    /// Gives only the position of an error, since serde's message may quote a password.
    pub fn parse(content: &[u8]) -> Result<Self, String> {
        let logins: Self = parse_json(content)?;
        match logins.auths.iter().find(|(_, login)| !login.auth.is_empty() && login.credential().is_none()) {
            Some((host, _)) => Err(format!("auths.{host}.auth is not USER:PASSWORD in base64")),
            None => Ok(logins),
        }
    }

    /// Reads a pull secret, given a way to look up its data by key.
    pub fn from_secret<'a>(entry: impl Fn(&str) -> Option<&'a [u8]>) -> Result<Self, String> {
        match (entry(".dockerconfigjson"), entry(".dockercfg")) {
            (Some(content), _) => Self::parse(content),
            (None, Some(content)) => Ok(Self { auths: parse_json(content)?, ..Self::default() }),
            (None, None) => Err("it has no .dockerconfigjson".to_owned()),
        }
    }

    pub fn credential(&self, repository: &Repository) -> Option<Credential> {
        best_entry(&self.auths, repository)?.credential()
    }

    /// The helper that `credHelpers` names for this repository.
    pub fn helper(&self, repository: &Repository) -> Option<&str> {
        best_entry(&self.cred_helpers, repository).map(String::as_str)
    }

    /// The helper in `credsStore`. Some answer for any host, so ask it only where [`Logins::names`] holds.
    pub fn store(&self) -> Option<&str> {
        self.creds_store.as_deref().filter(|name| !name.is_empty())
    }

    /// Whether `auths` has an entry for this repository. `docker login` leaves an empty one beside `credsStore`.
    pub fn names(&self, repository: &Repository) -> bool {
        best_entry(&self.auths, repository).is_some()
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

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential(hidden)")
    }
}

impl fmt::Debug for Logins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.auths.keys()).finish()
    }
}

fn parse_json<T: serde::de::DeserializeOwned>(content: &[u8]) -> Result<T, String> {
    serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content))
        .map_err(|error| format!("unexpected content at line {}, column {}", error.line(), error.column()))
}

/// The entry for this registry whose path, if it has one, is the longest that fits.
fn best_entry<'a, T>(entries: &'a BTreeMap<String, T>, repository: &Repository) -> Option<&'a T> {
    let fit = |key: &str| {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
        let (host, path) = key.split_once('/').unwrap_or((key, ""));
        let path = if matches!(path, "v1" | "v2") { "" } else { path };
        let inside = path.is_empty() || format!("{}/", repository.path()).starts_with(&format!("{path}/"));
        let is_exact = host.parse::<Registry>().is_ok_and(|registry| registry == *repository.registry());
        let is_under =
            host.strip_prefix("*.").is_some_and(|domain| is_subdomain(repository.registry(), domain));
        (inside && (is_exact || is_under)).then_some((is_exact, path.len()))
    };
    let fits = entries.iter().filter_map(|(key, entry)| Some((fit(key)?, entry)));
    fits.max_by_key(|(closeness, _)| *closeness).map(|(_, entry)| entry)
}

/// As for the kubelet, `*.` stands for exactly one label. Addresses that end alike have no owner in common.
fn is_subdomain(registry: &Registry, domain: &str) -> bool {
    let host = registry.as_str();
    let is_address = host.split(':').next().is_some_and(|name| name.parse::<Ipv4Addr>().is_ok());
    !is_address && host.split_once('.').is_some_and(|(_, parent)| parent == domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_goes_to_its_own_registry_and_path_only() {
        let keys = ["ghcr.io", "ghcr.io/acme", "https://index.docker.io/v1/", "*.azurecr.io", "*.0.0.1"];
        let entries = BTreeMap::from(keys.map(|key| (key.to_owned(), key)));
        for (repository, expected) in [
            ("ghcr.io/acme/app", Some("ghcr.io/acme")),
            ("ghcr.io/acme-evil/app", Some("ghcr.io")),
            ("nginx", Some("https://index.docker.io/v1/")),
            ("acme.azurecr.io/app", Some("*.azurecr.io")),
            ("acme.azurecr.io.evil.test/app", None),
            ("evil.acme.azurecr.io/app", None),
            ("acme.azurecr.io:5000/app", None),
            ("11.0.0.1/app", None),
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
            let error = Logins::parse(content.as_bytes()).unwrap_err();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
