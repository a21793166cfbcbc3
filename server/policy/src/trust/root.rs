//! Builds a Sigstore trusted root from certificates and keys.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use url::Url;

use super::key::{KeyType, PublicKey, pem_blocks};

/// DER certificates in the order of a chain: end entities first, and roots last.
#[derive(Debug)]
pub struct Certificates(Vec<Vec<u8>>);

#[derive(Debug, Default)]
pub struct RootParts {
    pub certificate_authorities: Vec<Certificates>,
    pub timestamp_authorities: Vec<Certificates>,
    /// Each with its base URL.
    pub certificate_logs: Vec<(String, PublicKey)>,
    pub logs: Vec<(String, PublicKey)>,
}

impl Certificates {
    pub fn from_pem(text: &str) -> Result<Self, &'static str> {
        let rank = |block: pem::Pem| {
            let der = block.into_contents();
            let (_, certificate) =
                x509_parser::parse_x509_certificate(&der).map_err(|_| "a PEM block is not a certificate")?;
            let rank = (certificate.is_ca(), certificate.subject() == certificate.issuer());
            Ok((rank, der))
        };
        let mut ranked = pem_blocks(text)?.into_iter().map(rank).collect::<Result<Vec<_>, &str>>()?;
        if ranked.is_empty() {
            return Err("no PEM certificate here; paste it with its BEGIN and END lines");
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        Ok(Self(ranked.into_iter().map(|(_, der)| der).collect()))
    }

    /// Takes one certificate in DER, or any number in PEM.
    pub fn from_file(content: &[u8]) -> Result<Self, &'static str> {
        if let Ok(([], _)) = x509_parser::parse_x509_certificate(content) {
            return Ok(Self(vec![content.to_vec()]));
        }
        Self::from_pem(&encoding_rs::UTF_8.decode(content).0)
    }

    pub fn to_pem(&self) -> String {
        let blocks = Vec::from_iter(self.0.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone())));
        pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
    }

    pub fn der(&self) -> &[Vec<u8>] {
        &self.0
    }
}

impl RootParts {
    /// The content of a `trusted_root.json` in which everything is valid at all times.
    pub fn to_json(&self) -> String {
        let authority = |Certificates(chain): &Certificates| {
            let certificates: Value =
                chain.iter().map(|der| json!({"rawBytes": BASE64_STANDARD.encode(der)})).collect();
            json!({"uri": "", "certChain": {"certificates": certificates}})
        };
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": self.certificate_authorities.iter().map(authority).collect::<Value>(),
            "timestampAuthorities": self.timestamp_authorities.iter().map(authority).collect::<Value>(),
            "ctlogs": self.certificate_logs.iter().map(log).collect::<Value>(),
            "tlogs": self.logs.iter().map(log).collect::<Value>(),
        })
        .to_string()
    }
}

fn log((url, key): &(String, PublicKey)) -> Value {
    let details = match key.key_type() {
        KeyType::P256 => "PKIX_ECDSA_P256_SHA_256",
        KeyType::P384 => "PKIX_ECDSA_P384_SHA_384",
        KeyType::P521 => "PKIX_ECDSA_P521_SHA_512",
        KeyType::Rsa => "PKIX_RSA_PKCS1V15_2048_SHA256",
        KeyType::Ed25519 => "PKIX_ED25519",
    };
    // Rekor v2 names an Ed25519 log as signed notes do: by its host and its raw key.
    let id = match (key.key_type(), Url::parse(url), key.spki().last_chunk::<32>()) {
        (KeyType::Ed25519, Ok(url), Some(raw)) => {
            Sha256::digest([url.host_str().unwrap_or_default().as_bytes(), b"\n\x01", raw].concat())
        }
        _ => Sha256::digest(key.spki()),
    };
    json!({
        "baseUrl": url, "hashAlgorithm": "SHA2_256", "logId": {"keyId": BASE64_STANDARD.encode(id)},
        "publicKey": {"rawBytes": BASE64_STANDARD.encode(key.spki()), "keyDetails": details},
    })
}
