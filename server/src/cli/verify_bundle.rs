//! `countersign verify-bundle`: the verifying half of the sigstore-conformance client protocol.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use countersign_policy::{Anchors, Identity, Matcher, Material, Signer, Source};
use countersign_trust::{DefaultRoot, Fetcher};
use countersign_verify::{Artifact, SigstoreTrust, verify_bundle};
use countersign_workload::Digest;

use super::{Answer, Refusal, output};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The Sigstore bundle
    #[arg(long, value_name = "FILE")]
    bundle: PathBuf,
    /// The signer that its certificate must name
    #[arg(long, value_name = "ID", required_unless_present = "key", requires = "certificate_oidc_issuer")]
    certificate_identity: Option<String>,
    /// The issuer that must have vouched for the signer
    #[arg(long, value_name = "URL", requires = "certificate_identity")]
    certificate_oidc_issuer: Option<String>,
    /// The public key that it must be signed with
    #[arg(long, value_name = "PEM", conflicts_with = "certificate_identity")]
    key: Option<PathBuf>,
    /// A trusted_root.json [default: the built-in public Sigstore root]
    #[arg(long, value_name = "FILE")]
    trusted_root: Option<PathBuf>,
    /// What was signed
    #[arg(value_name = "FILE|sha256:DIGEST")]
    artifact: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<Answer> {
    let root = match &args.trusted_root {
        Some(path) => read_material(path)?,
        None => Arc::new(
            Fetcher::new(DefaultRoot::default())?
                .built_in(&Source::PublicRoot)
                .unwrap_or_default()
                .to_owned()
                .into(),
        ),
    };
    let (root, keys) = (Some(root), args.key.as_deref().map(read_material).transpose()?);
    let anchors = Anchors {
        keys,
        certificate_authorities: root.clone(),
        certificate_logs: root.clone(),
        logs: root,
        timestamp_authorities: None,
    };
    let trusted = SigstoreTrust::new(&anchors).map_err(|fault| anyhow!(fault.detail))?;
    let signer = match args.certificate_identity.zip(args.certificate_oidc_issuer) {
        Some((subject, issuer)) => Signer::Keyless {
            identities: vec![Identity { subject: Matcher::Exact(subject), issuer: Matcher::Exact(issuer) }],
        },
        None => Signer::Key { hash: None },
    };
    // The protocol lets a file win over a digest of the same name.
    let digest: Option<Digest> =
        args.artifact.to_str().and_then(|text| text.parse().ok()).filter(|_| !args.artifact.exists());
    let content = if digest.is_some() { Vec::new() } else { read(&args.artifact)? };
    let artifact = digest.as_ref().map_or(Artifact::Content(&content), Artifact::Digest);
    verify_bundle(&read(&args.bundle)?, artifact, &signer, &trusted)
        .map_err(|why| Refusal(format!("{}: {}", why.reason.code(), why.detail)))?;
    output::print("Verified.")?;
    Ok(Answer::Yes)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_material(path: &Path) -> anyhow::Result<Arc<Material>> {
    Ok(Arc::new(String::from_utf8_lossy(&read(path)?).trim_start_matches('\u{feff}').to_owned().into()))
}
