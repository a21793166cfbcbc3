//! `admin.yaml`, which the command line reads to reach the service.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use countersign_client::Access;
use countersign_store::{AuditedChange, Author, Role, Store, Token};
use countersign_support::files::write_private;

use crate::fleet::Fleet;
use crate::token;

pub const NAME: &str = "admin.yaml";

const SHORTEST_TOKEN: usize = 32;

pub(super) fn read_token(path: &Path) -> anyhow::Result<String> {
    let shown = || format!("{} (--admin-token-file)", path.display());
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", shown()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    anyhow::ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{}: a token is {SHORTEST_TOKEN} or more ASCII characters with no spaces; make one with `openssl rand -hex 32`",
        shown()
    );
    Ok(token.to_owned())
}

/// Keeps the file's token if this database knows it. If not, takes `first_token`, or else makes one.
pub(super) async fn ensure(
    data_dir: &Path,
    first_token: Option<String>,
    store: &Store,
    fleet: &Fleet,
    address: &str,
    ca: &str,
) -> anyhow::Result<PathBuf> {
    let path = data_dir.join(NAME);
    let existing = Access::read(&path).ok();
    let known = existing.as_ref().filter(|access| fleet.now().token(token::hash(&access.token)).is_some());
    if let Some(first) = &first_token {
        store.add_first_admin(token::hash(first)).await?;
        fleet.catch_up().await;
    }
    let token = match known {
        Some(access) => access.token.clone(),
        None => {
            // It may be the only copy of another fleet's token.
            if path.exists()
                && (first_token.is_none()
                    || existing.as_ref().map(|access| &access.token) != first_token.as_ref())
            {
                let kept = data_dir.join(format!("{NAME}.{}", jiff::Timestamp::now().as_second()));
                std::fs::rename(&path, &kept)?;
                tracing::warn!(
                    "this database does not know the token in {NAME}; it is kept as {}",
                    kept.display()
                );
            }
            match first_token {
                Some(first) => first,
                None => add_admin(store, fleet).await?,
            }
        }
    };
    if fleet.now().token(token::hash(&token)).is_none() {
        tracing::warn!(
            "{NAME} will not work: the fleet has had other admin tokens than that of --admin-token-file; if they are lost, run `countersign token reset` here"
        );
    }
    let access = Access { cluster: None, address: address.to_owned(), token, ca: ca.to_owned() };
    if existing.as_ref() != Some(&access) {
        write_private(&path, access.to_yaml().as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

async fn add_admin(store: &Store, fleet: &Fleet) -> anyhow::Result<String> {
    let secret = token::generate();
    let token = Token {
        hash: token::hash(&secret),
        name: "admin".to_owned(),
        role: Role::Admin,
        teams: BTreeSet::new(),
        expires: None,
    };
    store
        .add_token(
            &token,
            None,
            AuditedChange { author: &Author::service(), action: "token add", subject: "admin" },
        )
        .await?;
    fleet.catch_up().await;
    Ok(secret)
}
