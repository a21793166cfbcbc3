//! References to keys in a KMS, in cosign's syntax.

use std::fmt;
use std::str::FromStr;

use countersign_workload::Registry;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KmsKey {
    Aws {
        endpoint: Option<String>,
        region: String,
        arn: String,
    },
    /// `name` is `projects/…/cryptoKeys/…`. With no version, the newest enabled one is meant.
    Gcp {
        name: String,
        version: Option<String>,
    },
    Azure {
        vault: String,
        name: String,
        version: Option<String>,
    },
    Vault {
        name: String,
    },
}

impl FromStr for KmsKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match text.split_once("://") {
            Some(("awskms", rest)) => {
                aws(rest).ok_or("write awskms://[HOST:PORT]/ARN, with the ARN of a key or an alias")
            }
            Some(("gcpkms", rest)) => gcp(rest)
                .ok_or("write gcpkms://projects/P/locations/L/keyRings/R/cryptoKeys/K[/cryptoKeyVersions/V]"),
            Some(("azurekms", rest)) => {
                azure(rest).ok_or("write azurekms://VAULT.vault.azure.net/KEY[/VERSION]")
            }
            Some(("hashivault", name)) if name.split('/').all(is_word) => {
                Ok(Self::Vault { name: name.to_owned() })
            }
            _ => Err("write awskms://…, gcpkms://…, azurekms://… or hashivault://KEY"),
        }
    }
}

fn aws(rest: &str) -> Option<KmsKey> {
    let (endpoint, arn) = rest.split_once('/')?;
    let ["arn", _, "kms", region, _, resource] = *arn.splitn(6, ':').collect::<Vec<_>>() else { return None };
    let names_key = matches!(resource.split_once('/'), Some(("key" | "alias", id)) if !id.is_empty());
    let endpoint = (!endpoint.is_empty()).then(|| endpoint.to_owned());
    (names_key && endpoint.as_deref().is_none_or(is_host)).then(|| KmsKey::Aws {
        endpoint,
        region: region.to_owned(),
        arn: arn.to_owned(),
    })
}

fn gcp(rest: &str) -> Option<KmsKey> {
    let parts: Vec<&str> = rest.split('/').collect();
    let (name @ ["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _], tail) =
        parts.split_at_checked(8)?
    else {
        return None;
    };
    let version = match tail {
        [] => None,
        ["cryptoKeyVersions" | "versions", version] => Some((*version).to_owned()),
        _ => return None,
    };
    parts.iter().copied().all(is_word).then(|| KmsKey::Gcp { name: name.join("/"), version })
}

fn azure(rest: &str) -> Option<KmsKey> {
    let (vault, path) = rest.split_once('/')?;
    let (name, version) = path.split_once('/').map_or((path, None), |(name, version)| (name, Some(version)));
    (is_host(vault) && is_word(name) && version.is_none_or(is_word)).then(|| KmsKey::Azure {
        vault: vault.to_owned(),
        name: name.to_owned(),
        version: version.map(str::to_owned),
    })
}

fn is_host(text: &str) -> bool {
    text.parse::<Registry>().is_ok()
}

/// These go into URL paths.
fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

impl fmt::Display for KmsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = |prefix: &str, version: &Option<String>| {
            version.as_ref().map(|version| format!("{prefix}{version}")).unwrap_or_default()
        };
        match self {
            Self::Aws { endpoint, arn, .. } => {
                write!(f, "awskms://{}/{arn}", endpoint.as_deref().unwrap_or_default())
            }
            Self::Gcp { name, version } => {
                write!(f, "gcpkms://{name}{}", suffix("/cryptoKeyVersions/", version))
            }
            Self::Azure { vault, name, version } => {
                write!(f, "azurekms://{vault}/{name}{}", suffix("/", version))
            }
            Self::Vault { name } => write!(f, "hashivault://{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_whole_or_refused() {
        let gcp = "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k";
        let versioned = format!("{gcp}/cryptoKeyVersions/2");
        for text in [
            "awskms://host:4566/arn:aws:kms:eu-west-1:1:alias/a/b",
            gcp,
            &versioned,
            "azurekms://v.vault.azure.net/k/1",
            "hashivault://k",
        ] {
            assert_eq!(text.parse::<KmsKey>().unwrap().to_string(), text);
        }
        let trailing = format!("{gcp}/other/2");
        for text in [
            "awskms:///alias/a",
            "gcpkms://projects/p",
            &trailing,
            "azurekms://v.vault.azure.net",
            "hashivault://../sys",
            "k8s://a/b",
        ] {
            assert!(text.parse::<KmsKey>().is_err(), "{text}");
        }
    }
}
