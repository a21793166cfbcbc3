//! Who is asking, and what they may do. gRPC and the web page both go by this.

mod authenticate;
mod principal;
mod sessions;
mod sign_in;

use std::sync::Arc;

use countersign_store::Author;

pub use principal::{Principal, Right};
pub use sessions::NewSession;
pub use sign_in::{CodeFlow, DeviceLogin, LoginAnswer};

use super::{Error, Result};

/// Someone who asks for a change, and what they say of it.
pub struct Caller {
    pub principal: Arc<Principal>,
    pub message: String,
}

impl Caller {
    /// A change is recorded with its author, so none can be made without passing here.
    pub(super) fn author(&self, right: Right) -> Result<Author> {
        self.principal.require(right)?;
        Ok(Author { name: self.principal.name.clone(), message: self.message.clone() })
    }

    /// This is for a change that has a dry run.
    pub(super) fn author_of_change(&self, dry_run: bool) -> Result<Author> {
        let author = self.author(Right::Plan)?;
        if dry_run || self.is_admin() { Ok(author) } else { Err(Error::OnlyDryRuns) }
    }

    pub(super) fn is_admin(&self) -> bool {
        self.principal.require(Right::Administer).is_ok()
    }
}
