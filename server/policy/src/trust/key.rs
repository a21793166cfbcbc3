//! Public keys, as policies give them.

use aws_lc_rs::encoding::AsDer as _;
use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    P256,
    P384,
    P521,
    Rsa,
    Ed25519,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum HashAlgorithm {
    Sha256,
    Sha384,
    Sha512,
}

impl HashAlgorithm {
    pub(crate) const NAMES: [(&'static str, Self); 3] =
        [("sha256", Self::Sha256), ("sha384", Self::Sha384), ("sha512", Self::Sha512)];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    key_type: KeyType,
    spki: Vec<u8>,
}

impl PublicKey {
    pub fn key_type(&self) -> KeyType {
        self.key_type
    }

    /// The key as a DER `SubjectPublicKeyInfo`.
    pub fn spki(&self) -> &[u8] {
        &self.spki
    }

    /// The SHA-256 of [`PublicKey::spki`], in hex.
    pub fn id(&self) -> String {
        countersign_workload::Digest::sha256(&self.spki).hex().to_owned()
    }

    pub fn to_pem(&self) -> String {
        pem::encode_config(
            &pem::Pem::new("PUBLIC KEY", self.spki.clone()),
            pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
        )
    }

    /// Reads one or more PEM public keys. The error never quotes the text, which may be a secret.
    pub fn from_pem(text: &str) -> Result<Vec<Self>, &'static str> {
        let blocks = pem_blocks(text)?;
        if blocks.is_empty() {
            return Err(
                "no PEM public key here; paste the content of cosign.pub, with its BEGIN and END lines",
            );
        }

        let read = |block: pem::Pem| match block.tag() {
            "PUBLIC KEY" => Self::from_spki(block.contents()),
            "RSA PUBLIC KEY" => Self::from_pkcs1(block.contents()),
            tag if tag.contains("PRIVATE") => {
                Err("this is a private key; give the public one, such as cosign.pub")
            }
            _ => Err("the PEM block is not a PUBLIC KEY; paste the content of cosign.pub"),
        };
        blocks.into_iter().map(read).collect()
    }

    /// As `openssl rsa -RSAPublicKey_out` and `ssh-keygen -e -m PEM` write a key.
    fn from_pkcs1(der: &[u8]) -> Result<Self, &'static str> {
        let spki = aws_lc_rs::rsa::PublicKey::from_der(der).ok().and_then(|key| key.as_der().ok());
        Self::from_spki(spki.ok_or("the RSA key is damaged; paste it again")?.as_ref())
    }

    pub fn from_spki(spki: &[u8]) -> Result<Self, &'static str> {
        let candidates: [(KeyType, &'static dyn VerificationAlgorithm); 5] = [
            (KeyType::P256, &signature::ECDSA_P256_SHA256_ASN1),
            (KeyType::P384, &signature::ECDSA_P384_SHA384_ASN1),
            (KeyType::P521, &signature::ECDSA_P521_SHA512_ASN1),
            (KeyType::Rsa, &signature::RSA_PKCS1_2048_8192_SHA256),
            (KeyType::Ed25519, &signature::ED25519),
        ];
        let (key_type, _) = candidates
            .into_iter()
            .find(|(_, algorithm)| ParsedPublicKey::new(*algorithm, spki).is_ok())
            .ok_or("the key is damaged, or is not ECDSA P-256, P-384 or P-521, RSA or Ed25519")?;
        Ok(Self { key_type, spki: spki.to_vec() })
    }
}

/// Reads PEM however YAML has indented or folded it.
pub(super) fn pem_blocks(text: &str) -> Result<Vec<pem::Pem>, &'static str> {
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let blocks = pem::parse_many(lines.join("\n")).map_err(|_| "the PEM text is damaged; paste it again")?;
    if blocks.len() != text.matches("-----BEGIN").count() {
        return Err("a PEM block has no END line; paste it again");
    }
    Ok(blocks)
}
