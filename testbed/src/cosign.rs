//! Signs with the real cosign, offline.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Image, Output, run, scratch_dir, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A `.sig` or `.att` tag.
    Legacy,
    Bundle,
}

/// A key pair.
pub struct Signer {
    pub public_key: String,
    folder: TempDir,
}

impl Format {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Bundle];
}

impl Signer {
    pub fn new() -> anyhow::Result<Self> {
        let mut signer = Self { public_key: String::new(), folder: scratch_dir("cosign")? };
        signer.cosign(&["generate-key-pair"], "")?.ok()?;
        signer.public_key = std::fs::read_to_string(signer.folder.path().join("cosign.pub"))?;
        Ok(signer)
    }

    pub fn sign(&self, image: &Image, format: Format) -> anyhow::Result<()> {
        self.attach(&["sign"], image, format, "")
    }

    pub fn attest(
        &self,
        image: &Image,
        format: Format,
        predicate_type: &str,
        predicate: &Value,
    ) -> anyhow::Result<()> {
        self.attach(
            &["attest", "--type", predicate_type, "--predicate", "-"],
            image,
            format,
            &predicate.to_string(),
        )
    }

    fn attach(&self, action: &[&str], image: &Image, format: Format, input: &str) -> anyhow::Result<()> {
        let format = format!("--new-bundle-format={}", format == Format::Bundle);
        let target = format!("{}/{}@{}", image.origin, image.repository, image.digest);
        let offline = [
            "--yes",
            "--key=cosign.key",
            "--tlog-upload=false",
            "--use-signing-config=false",
            &format,
            &target,
        ];
        self.cosign(&[action, &offline].concat(), input)?.ok().map(drop)
    }

    /// Runs with no credentials or caches of the user's.
    fn cosign(&self, arguments: &[&str], input: &str) -> anyhow::Result<Output> {
        let mut command = Command::new(tools::find("cosign")?);
        command.env_clear().env("HOME", self.folder.path()).env("COSIGN_PASSWORD", "");
        run(command.args(arguments).current_dir(self.folder.path()), input)
    }
}
