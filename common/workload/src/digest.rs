//! Content digests, as OCI registries write them.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256, Sha384, Sha512};

/// A digest such as `sha256:` and 64 lower-case hex digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest {
    algorithm: Algorithm,
    hex: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Algorithm {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a digest is sha256: and 64 lower-case hex digits (or sha384: and 96, sha512: and 128)")]
pub struct DigestError;

impl Digest {
    pub fn sha256(content: &[u8]) -> Self {
        Self { algorithm: Algorithm::Sha256, hex: hex::encode(Sha256::digest(content)) }
    }

    /// Whether `content` hashes to this digest.
    pub fn covers(&self, content: &[u8]) -> bool {
        self.hex
            == match self.algorithm {
                Algorithm::Sha256 => hex::encode(Sha256::digest(content)),
                Algorithm::Sha384 => hex::encode(Sha384::digest(content)),
                Algorithm::Sha512 => hex::encode(Sha512::digest(content)),
            }
    }

    pub fn algorithm(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Sha256 => "sha256",
            Algorithm::Sha384 => "sha384",
            Algorithm::Sha512 => "sha512",
        }
    }

    pub fn hex(&self) -> &str {
        &self.hex
    }
}

impl FromStr for Digest {
    type Err = DigestError;

    fn from_str(text: &str) -> Result<Self, DigestError> {
        let (name, hex) = text.split_once(':').ok_or(DigestError)?;
        let algorithm = match (name, hex.len()) {
            ("sha256", 64) => Algorithm::Sha256,
            ("sha384", 96) => Algorithm::Sha384,
            ("sha512", 128) => Algorithm::Sha512,
            _ => return Err(DigestError),
        };
        if !is_lower_hex(hex) {
            return Err(DigestError);
        }
        Ok(Self { algorithm, hex: hex.to_owned() })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm(), self.hex)
    }
}

pub(crate) fn is_lower_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covers_only_its_own_content() {
        let digest: Digest =
            "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad".parse().unwrap();
        assert_eq!(digest, Digest::sha256(b"abc"));
        assert!(digest.covers(b"abc"));
        assert!(!digest.covers(b"abd"));
    }

    #[test]
    fn refuses_other_shapes() {
        let hex = "a".repeat(64);
        let upper = format!("sha256:{}", hex.to_uppercase());
        for text in [&hex, &format!("md5:{hex}"), &format!("sha512:{hex}"), &upper, "sha256:abc"] {
            assert_eq!(text.parse::<Digest>(), Err(DigestError), "{text}");
        }
    }
}
