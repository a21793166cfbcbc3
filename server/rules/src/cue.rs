//! CUE, through the `cue` program, since there is no evaluator in Rust.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use countersign_policy::Ruling;

use crate::{finish, squeeze, too_much, worker};

/// Makes the folder a module's root, so that nothing outside it can be imported or embedded.
const MODULE: &str = "module: \"rule.invalid\"\nlanguage: version: \"v0.12.0\"\n";

pub(crate) fn program() -> Result<PathBuf, String> {
    which::which("cue").map_err(|_| {
        "the `cue` program is missing; install CUE 0.15 (cuelang.org) on the PATH of countersign".to_owned()
    })
}

/// As in cosign, the rule is unified with the input, and values need not be concrete.
pub(crate) async fn run(text: &str, input: Option<&str>) -> Result<Ruling, String> {
    let unwritable = |error: std::io::Error| format!("a temporary folder cannot be written: {error}");
    let folder = tempfile::tempdir().map_err(unwritable)?;
    tokio::fs::create_dir(folder.path().join("cue.mod")).await.map_err(unwritable)?;
    for (name, content) in
        [("cue.mod/module.cue", MODULE), ("rule.cue", text), ("input.json", input.unwrap_or("{}"))]
    {
        tokio::fs::write(folder.path().join(name), content).await.map_err(unwritable)?;
    }
    if input.is_some() {
        return evaluate(folder.path(), &["eval", "rule.cue", "input.json"]).await;
    }
    // Other errors may go away once there is an input.
    let is_for_good =
        |said: &str| ["reference \"", "import", "package"].iter().any(|word| said.contains(word));
    match (
        evaluate(folder.path(), &["fmt", "--files", "rule.cue"]).await?,
        evaluate(folder.path(), &["eval", "rule.cue"]).await?,
    ) {
        (Ruling::Fail(said), _) => Err(squeeze(said)),
        (_, Ruling::Fail(said)) if is_for_good(&said) => Err(squeeze(said)),
        _ => Ok(Ruling::Pass),
    }
}

async fn evaluate(folder: &Path, arguments: &[&str]) -> Result<Ruling, String> {
    let mut command = worker();
    command.arg(program()?).args(arguments).current_dir(folder).stdout(Stdio::null());
    let output = finish(command.env("CUE_REGISTRY", "none").env("HOME", folder), &[]).await?;
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(Ruling::Pass),
        // Indented lines are positions.
        Some(1) => {
            let causes =
                said.lines().filter(|line| !line.starts_with(' ')).map(|line| line.trim_end_matches(':'));
            Ok(Ruling::Fail(causes.take(3).collect::<Vec<_>>().join("; ")))
        }

        _ => Err(too_much()),
    }
}
