//! A real OpenID provider: the certified library oidc-provider, as `provider.mjs` sets it up.

use std::process::Command;

use tempfile::TempDir;

use crate::{Process, free_address, http, scratch_dir, tools};

const LIBRARY_VERSION: &str = "9.16.1";

pub struct Provider {
    pub issuer: String,
    server: Process,
    _folder: TempDir,
}

impl Provider {
    pub const CLIENT: &str = "countersign";
    pub const CLIENT_SECRET: &str = "a secret: with + and %";

    /// It is on another host than the service, so that a browser treats it as another site.
    pub fn start(callback: &str) -> anyhow::Result<Self> {
        let library = tools::npm_package("oidc-provider", LIBRARY_VERSION)?.join("lib/index.js");
        let issuer = format!("http://127.0.0.2:{}", free_address()?.port());
        let folder = scratch_dir("provider")?;
        let mut command = Command::new(tools::find("node")?);
        command.arg(tools::repository_root().join("testbed/src/provider.mjs")).arg(library);
        command.args([&issuer, callback, Self::CLIENT, Self::CLIENT_SECRET]);
        let mut server = Process::start(&mut command, &folder.path().join("provider.log"))?;
        server.wait_until(|| http::page(&format!("{issuer}/.well-known/openid-configuration")).is_some())?;
        Ok(Self { issuer, server, _folder: folder })
    }

    /// It has a line for each grant and each withdrawal.
    pub fn log(&self) -> String {
        self.server.log()
    }
}
