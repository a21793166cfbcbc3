//! `admin.yaml` and join files: an address, the CA to trust there, and a token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::Connection;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Pings keep load balancers from dropping an idle `Watch`, and find a dead peer.
const PING_INTERVAL: Duration = Duration::from_secs(15);

/// For a service that requires one.
#[derive(Clone, Default, clap::Args)]
pub struct ClientCertificate {
    /// A client certificate, for a service with --client-ca
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_CLIENT_CERT",
        requires = "client_key",
        value_name = "FILE",
        display_order = 101
    )]
    client_cert: Option<PathBuf>,
    /// Its private key
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_CLIENT_KEY",
        requires = "client_cert",
        value_name = "FILE",
        display_order = 102
    )]
    client_key: Option<PathBuf>,
}

/// Has no `Debug`, so that the token cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Absent in `admin.yaml`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// One URL for each replica, with commas between, or one for all.
    pub address: String,
    /// Empty in a config for those who sign in.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub token: String,
    pub ca: String,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: std::io::Error },
    #[error("{path}: {what}; use the file as `countersign serve` or `countersign cluster add` wrote it")]
    Malformed { path: String, what: String },
    #[error("{0}")]
    Field(&'static str),
}

impl Access {
    pub fn read(path: &Path) -> Result<Self, AccessError> {
        let access = Self::read_config(path)?;
        if access.token.is_empty() {
            return Err(AccessError::Malformed {
                path: path.display().to_string(),
                what: "it has no token".to_owned(),
            });
        }
        Ok(access)
    }

    /// Reads a file that need have no token.
    pub fn read_config(path: &Path) -> Result<Self, AccessError> {
        let shown = || path.display().to_string();
        let text = std::fs::read_to_string(path)
            .map_err(|cause| AccessError::Unreadable { path: shown(), cause })?;
        // The parser's own message would quote the line, which may hold the token.
        let access: Self = serde_saphyr::from_str(&text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let what = format!("line {line}: expected YAML with the fields address, token and ca");
            AccessError::Malformed { path: shown(), what }
        })?;
        access
            .parts(None)
            .map_err(|error| AccessError::Malformed { path: shown(), what: error.to_string() })?;
        Ok(access)
    }

    #[expect(clippy::expect_used, reason = "a struct of strings always serialises")]
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("strings serialise")
    }

    /// Connects on first use, and again after a failure.
    pub fn connect(&self) -> Result<Connection, AccessError> {
        self.connect_with(&ClientCertificate::default())
    }

    pub fn connect_with(&self, certificate: &ClientCertificate) -> Result<Connection, AccessError> {
        let (endpoints, token) = self.parts(
            certificate.read()?.map(|[certificate, key]| Identity::from_pem(certificate, key)).as_ref(),
        )?;
        Ok(Connection::new(endpoints.iter().map(Endpoint::connect_lazy).collect(), token))
    }

    fn parts(&self, identity: Option<&Identity>) -> Result<(Vec<Endpoint>, HeaderValue), AccessError> {
        let endpoints = self
            .address
            .split(',')
            .map(|address| self.endpoint(address.trim(), identity))
            .collect::<Result<_, _>>()?;
        let header = HeaderValue::from_str(&format!("Bearer {}", self.token.trim()));
        let mut header = header.map_err(|_| AccessError::Field("token has characters that no token has"))?;
        header.set_sensitive(true);
        Ok((endpoints, header))
    }

    fn endpoint(&self, address: &str, identity: Option<&Identity>) -> Result<Endpoint, AccessError> {
        let endpoint = Endpoint::from_shared(address.to_owned())
            .ok()
            .filter(|endpoint| endpoint.uri().scheme_str() == Some("https"));
        let endpoint = endpoint.ok_or(AccessError::Field("address is not an https:// URL"))?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = ClientTlsConfig::new()
            .domain_name(host)
            .ca_certificate(Certificate::from_pem(&self.ca))
            .timeout(CONNECT_TIME);
        let endpoint =
            endpoint.tls_config(identity.cloned().into_iter().fold(tls, ClientTlsConfig::identity)).ok();
        let endpoint = endpoint.filter(|_| self.ca.contains("-----BEGIN CERTIFICATE-----"));
        let problem = if identity.is_some() {
            "--client-cert and --client-key are not a PEM certificate and its key"
        } else {
            "ca is not a PEM certificate"
        };
        let endpoint = endpoint.ok_or(AccessError::Field(problem))?.connect_timeout(CONNECT_TIME);
        Ok(endpoint
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CONNECT_TIME)
            .keep_alive_while_idle(true))
    }
}

impl ClientCertificate {
    /// The certificate and its key.
    pub fn read(&self) -> Result<Option<[Vec<u8>; 2]>, AccessError> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|cause| AccessError::Unreadable { path: path.display().to_string(), cause })
        };
        self.client_cert
            .as_ref()
            .zip(self.client_key.as_ref())
            .map(|(certificate, key)| Ok([read(certificate)?, read(key)?]))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_named_and_its_token_is_not() {
        for (content, expected) in [
            ("token: [hunter2", "expected YAML with the fields"),
            ("address: http://a\ntoken: hunter2\nca: x", "address is not an https:// URL"),
            ("address: https://a\ntoken: hunter2\nca: x", "ca is not a PEM certificate"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, content).unwrap();
            let error = Access::read(file.path()).err().unwrap().to_string();
            assert!(error.starts_with(file.path().to_str().unwrap()), "{error}");
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
