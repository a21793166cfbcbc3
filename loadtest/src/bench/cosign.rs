//! The peer: `cosign verify`, timed for each image within one process.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use countersign_testbed::{Format, Signer, run};

const KEY_FILE: &str = "verifying.pub";
const ROOT_FILE: &str = "empty-root.json";

/// How long each image but the first took. The first has cosign's start-up, and its first connection, in it.
pub fn verify(
    signer: &Signer,
    public_key: &str,
    format: Format,
    images: &[String],
) -> anyhow::Result<Vec<Duration>> {
    // An empty trusted root keeps cosign from asking the public services.
    let root = run(signer.command()?.args(["trusted-root", "create"]), "")?.ok()?;
    signer.write(ROOT_FILE, &root).and(signer.write(KEY_FILE, public_key))?;
    let mut command = signer.command()?;
    command.args([
        "verify",
        "--offline",
        "--insecure-ignore-tlog",
        "--key",
        KEY_FILE,
        "--trusted-root",
        ROOT_FILE,
    ]);
    let mut cosign =
        command.arg(format.flag()).args(images).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (mut verified, mut last_line) = (Vec::new(), String::new());
    for line in BufReader::new(cosign.stderr.take().context("cosign has no output")?).lines() {
        last_line = line?;
        verified.extend(last_line.starts_with("Verification for ").then(Instant::now));
    }
    ensure!(
        cosign.wait()?.success() && verified.len() == images.len(),
        "cosign did not verify every image: {last_line}"
    );
    Ok(verified.iter().zip(verified.iter().skip(1)).map(|(before, after)| *after - *before).collect())
}

/// In one process too, since cosign is slow to start.
pub fn sign(signer: &Signer, format: Format, images: &[String]) -> anyhow::Result<()> {
    let mut command = signer.command()?;
    command.args(["sign", "--yes", "--key=cosign.key", "--tlog-upload=false", "--use-signing-config=false"]);
    run(command.arg(format.flag()).args(images), "")?.ok().map(drop)
}
