//! Headless Chromium, with everything switched off that would reach beyond the page.

use std::process::Command;

use crate::{run, scratch_dir, tools};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --hide-scrollbars";

/// Loads a page with flags such as `--dump-dom` or `--screenshot=FILE`, and gives what Chromium printed.
pub fn browse(url: &str, flags: &[&str]) -> anyhow::Result<String> {
    let (profile, mut command) = (scratch_dir("chromium")?, Command::new(tools::find("chromium")?));
    command
        .env("HOME", profile.path())
        .args(FLAGS.split(' '))
        .arg(format!("--user-data-dir={}", profile.path().display()));
    command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2");
    // Its sandbox does not start under root.
    command.args(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"));
    command.args(flags).arg(url);
    // Chromium now and then dies of a signal as it starts, which says nothing of the page.
    for _ in 0..2 {
        let output = run(&mut command, "")?;
        if output.code.is_some() {
            return output.ok();
        }
    }
    run(&mut command, "")?.ok()
}
