//! A Sigstore trusted root from a TUF repository.

mod archive;
mod mirror;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, anyhow, ensure};
use countersign_policy::{Certificates, PublicKey, RootParts, TufOrigin, TufRepository};
use jiff::Timestamp;
use sigstore_tuf::{MetadataStore, Repository, Updater};
use sigstore_verify::trust_root::{TRUSTED_ROOT_TARGET, TrustedRoot};

use crate::Fetched;
use crate::http::Http;

/// The metadata that has been seen, by file name.
#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, String>>);

pub(crate) async fn trusted_root(
    http: &Http,
    repository: &TufRepository,
    memory: &str,
) -> anyhow::Result<Fetched> {
    let files: Box<dyn Repository> = match &repository.origin {
        TufOrigin::Mirror(url) => Box::new(mirror::Mirror::new(http.clone(), url, &repository.targets)),
        TufOrigin::Archive(content) => Box::new(
            archive::open(content, &repository.targets)
                .context("mirrorFS is not a gzipped tar file of a TUF repository")?,
        ),
    };
    let memory = Arc::new(Memory(Mutex::new(serde_json::from_str(memory).unwrap_or_default())));
    let mut updater = Updater::new(files, repository.root.as_bytes())?.with_store(Arc::clone(&memory));
    let now = Timestamp::now();
    updater.refresh(now).await?;
    let name = repository.target.as_deref().unwrap_or(TRUSTED_ROOT_TARGET);
    let text = if repository.target.is_some() || updater.get_target_info(name, now).await?.is_some() {
        String::from_utf8(updater.get_target(name, now).await?)?
    } else {
        from_separate_targets(&updater).await?
    };
    sigstore_verify::Verifier::new(&TrustedRoot::from_json(&text)?)
        .context("its trusted root is unusable")?;
    let memory = serde_json::to_string(&*memory.files())?;
    Ok(Fetched { text, memory })
}

/// Older repositories have a target for each key and chain, marked with its use.
async fn from_separate_targets(updater: &Updater) -> anyhow::Result<String> {
    let mut parts = RootParts::default();
    let mut count = 0;
    for (name, target) in updater.trusted().targets_role("targets").iter().flat_map(|role| &role.targets) {
        let mark = |field: &str| target.custom.as_ref()?.get("sigstore")?.get(field)?.as_str();
        let Some(usage @ ("Fulcio" | "TSA" | "Rekor" | "CTFE")) = mark("usage") else { continue };
        let pem = String::from_utf8(updater.download_target(target, name).await?)?;
        let unusable = |cause| anyhow!("{name}: {cause}");
        let url = mark("uri").unwrap_or_default();
        let keys = || {
            anyhow::Ok(
                PublicKey::from_pem(&pem).map_err(unusable)?.into_iter().map(|key| (url.to_owned(), key)),
            )
        };
        match usage {
            "Fulcio" => parts.certificate_authorities.push(Certificates::from_pem(&pem).map_err(unusable)?),
            "TSA" => parts.timestamp_authorities.push(Certificates::from_pem(&pem).map_err(unusable)?),
            "Rekor" => parts.logs.extend(keys()?),
            _ => parts.certificate_logs.extend(keys()?),
        }
        count += 1;
    }
    ensure!(count > 0, "it has no {TRUSTED_ROOT_TARGET}; name the target in trustedRootTarget");
    Ok(parts.to_json())
}

impl Memory {
    fn files(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MetadataStore for Memory {
    fn load(&self, name: &str) -> sigstore_tuf::Result<Option<Vec<u8>>> {
        Ok(self.files().get(name).cloned().map(String::into_bytes))
    }

    /// Targets and numbered copies would pile up, and add nothing to what is remembered.
    fn store(&self, name: &str, bytes: &[u8]) -> sigstore_tuf::Result<()> {
        if !name.starts_with("targets/") && !name.starts_with(|c: char| c.is_ascii_digit()) {
            self.files().insert(name.to_owned(), String::from_utf8_lossy(bytes).into_owned());
        }
        Ok(())
    }
}
