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

/// A key pair, perhaps with a certificate.
pub struct Signer {
    pub public_key: String,
    pub certificate: Option<String>,
    folder: TempDir,
}

impl Format {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Bundle];

    pub fn flag(self) -> String {
        format!("--new-bundle-format={}", self == Self::Bundle)
    }
}

impl Signer {
    pub fn new() -> anyhow::Result<Self> {
        Self::make(&["generate-key-pair"], "")
    }

    /// From a private key in PEM.
    pub fn import(key: &str) -> anyhow::Result<Self> {
        Self::make(&["import-key-pair", "--key=given.key", "--output-key-prefix=cosign"], key)
    }

    fn make(arguments: &[&str], given: &str) -> anyhow::Result<Self> {
        let mut signer =
            Self { public_key: String::new(), certificate: None, folder: scratch_dir("cosign")? };
        signer.write("given.key", given)?;
        signer.cosign(arguments, "")?.ok()?;
        signer.public_key = std::fs::read_to_string(signer.folder.path().join("cosign.pub"))?;
        Ok(signer)
    }

    pub fn certified(self, certificate: String, chain: &str) -> anyhow::Result<Self> {
        self.write("leaf.crt", &certificate)?;
        self.write("chain.crt", chain)?;
        Ok(Self { certificate: Some(certificate), ..self })
    }

    /// cosign's own verdict. The trusted root keeps it from asking the public services.
    pub fn verify(
        &self,
        arguments: &[&str],
        image: &Image,
        format: Format,
        trusted_root: &Value,
    ) -> anyhow::Result<Output> {
        let root = tempfile::NamedTempFile::new_in(self.folder.path())?;
        std::fs::write(&root, trusted_root.to_string())?;
        let root = format!("--trusted-root={}", root.path().display());
        self.cosign(&[arguments, &["--offline", &root, &format.flag(), &target(image)]].concat(), "")
    }

    /// Into the folder in which cosign runs.
    pub fn write(&self, name: &str, content: &str) -> std::io::Result<()> {
        std::fs::write(self.folder.path().join(name), content)
    }

    pub fn sign(&self, image: &Image, format: Format) -> anyhow::Result<()> {
        self.attach(&["sign"], image, format, "")
    }

    /// Stores a signature of the older format as a referrer, and not under a tag.
    pub fn sign_as_referrer(&self, image: &Image) -> anyhow::Result<()> {
        self.attach(&["sign", "--registry-referrers-mode=oci-1-1"], image, Format::Legacy, "")
    }

    /// `annotation` is KEY=VALUE.
    pub fn sign_annotated(&self, image: &Image, format: Format, annotation: &str) -> anyhow::Result<()> {
        self.attach(&["sign", "--annotations", annotation], image, format, "")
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
        let (format, target) = (format.flag(), target(image));
        let certificate: &[&str] = if self.certificate.is_some() {
            &["--certificate=leaf.crt", "--certificate-chain=chain.crt"]
        } else {
            &[]
        };
        let offline = [
            "--yes",
            "--key=cosign.key",
            "--tlog-upload=false",
            "--use-signing-config=false",
            &format,
            &target,
        ];
        self.cosign(&[action, certificate, &offline].concat(), input)?.ok().map(drop)
    }

    fn cosign(&self, arguments: &[&str], input: &str) -> anyhow::Result<Output> {
        // Without it, cosign refuses that flag. With it, it would look for referrers in every command.
        let is_experimental =
            arguments.iter().any(|argument| argument.starts_with("--registry-referrers-mode"));
        run(
            self.command()?.envs(is_experimental.then_some(("COSIGN_EXPERIMENTAL", "1"))).args(arguments),
            input,
        )
    }

    /// cosign, in the folder with `cosign.key` and `cosign.pub`, and with no credentials or caches of the user's.
    pub fn command(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(tools::find("cosign")?);
        command.env_clear().env("HOME", self.folder.path()).env("COSIGN_PASSWORD", "");
        command.current_dir(self.folder.path());
        Ok(command)
    }
}

fn target(image: &Image) -> String {
    format!("{}/{}@{}", image.origin, image.repository, image.digest)
}
