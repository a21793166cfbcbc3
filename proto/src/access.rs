//! `admin.yaml` and join files: an address, the CA to trust there, and a token.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Pings keep load balancers from dropping an idle `Watch`, and find a dead peer.
const PING_INTERVAL: Duration = Duration::from_secs(15);

/// What the generated clients are built on.
pub type Connection = InterceptedService<Channel, BearerToken>;

/// Has no `Debug`, so that the token cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Absent in `admin.yaml`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub address: String,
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
        let shown = || path.display().to_string();
        let text = std::fs::read_to_string(path)
            .map_err(|cause| AccessError::Unreadable { path: shown(), cause })?;
        // The parser's own message would quote the line, which may hold the token.
        let access: Self = serde_saphyr::from_str(&text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let what = format!("line {line}: expected YAML with the fields address, token and ca");
            AccessError::Malformed { path: shown(), what }
        })?;
        access.parts().map_err(|error| AccessError::Malformed { path: shown(), what: error.to_string() })?;
        Ok(access)
    }

    #[expect(clippy::expect_used, reason = "a struct of strings always serialises")]
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("strings serialise")
    }

    /// Connects on first use, and again after a failure.
    pub fn connect(&self) -> Result<Connection, AccessError> {
        let (endpoint, token) = self.parts()?;
        Ok(InterceptedService::new(endpoint.connect_lazy(), token))
    }

    fn parts(&self) -> Result<(Endpoint, BearerToken), AccessError> {
        let endpoint = Endpoint::from_shared(self.address.clone()).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().scheme_str() == Some("https"));
        let endpoint = endpoint.ok_or(AccessError::Field("address is not an https:// URL"))?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = ClientTlsConfig::new().domain_name(host).ca_certificate(Certificate::from_pem(&self.ca));
        let endpoint =
            endpoint.tls_config(tls).ok().filter(|_| self.ca.contains("-----BEGIN CERTIFICATE-----"));
        let endpoint = endpoint
            .ok_or(AccessError::Field("ca is not a PEM certificate"))?
            .connect_timeout(CONNECT_TIME)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CONNECT_TIME)
            .keep_alive_while_idle(true);
        let header = format!("Bearer {}", self.token.trim()).parse::<AsciiMetadataValue>();
        let mut header = header.map_err(|_| AccessError::Field("token has characters that no token has"))?;
        header.set_sensitive(true);
        Ok((endpoint, BearerToken(header)))
    }
}

#[derive(Clone)]
pub struct BearerToken(AsciiMetadataValue);

impl Interceptor for BearerToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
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
