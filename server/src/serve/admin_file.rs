//! `admin.yaml`, which the command line reads to reach the service.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use countersign_proto::Access;
use countersign_store::{Role, Store, Token};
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

/// Uses `first_token` where one is given. Else keeps the file's token if this database knows it, and makes a new one if not.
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
    let token = match (first_token, known) {
        (Some(first), _) => {
            store.add_first_admin(token::hash(&first)).await?;
            fleet.catch_up().await;
            if fleet.now().token(token::hash(&first)).is_none() {
                tracing::warn!("the token of --admin-token-file is not in force, since the fleet has other admin tokens; {NAME} will not work");
            }
            first
        }
        (None, Some(access)) => access.token.clone(),
        (None, None) => {
            // It may be the only copy of another fleet's token.
            if path.exists() {
                let kept = data_dir.join(format!("{NAME}.{}", jiff::Timestamp::now().as_second()));
                std::fs::rename(&path, &kept)?;
                tracing::warn!(
                    "this database does not know the token in {NAME}; it is kept as {}",
                    kept.display()
                );
            }
            let token = token::generate();
            store
                .add_token(
                    &Token {
                        hash: token::hash(&token),
                        name: "admin".to_owned(),
                        role: Role::Admin,
                        expires: None,
                    },
                    None,
                )
                .await?;
            fleet.catch_up().await;
            token
        }
    };
    let access = Access { cluster: None, address: address.to_owned(), token, ca: ca.to_owned() };
    if existing.as_ref() != Some(&access) {
        write_private(&path, access.to_yaml().as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
