//! Runs the `cue` program in a folder of its own.

use std::path::PathBuf;
use std::process::Stdio;

use crate::{finish, too_much, worker};

/// Makes the folder a module's root, so that nothing outside it can be imported or embedded.
const MODULE: &str = "module: \"rule.invalid\"\nlanguage: version: \"v0.12.0\"\n";

pub(super) enum Answer {
    Output(String),
    Errors(String),
}

pub(crate) fn path() -> Result<PathBuf, String> {
    which::which("cue").map_err(|_| {
        "the `cue` program is missing; install CUE 0.15 (cuelang.org) on the PATH of countersign".to_owned()
    })
}

/// Runs a command on the rule and the input as one file. The rule comes first, so its lines keep their numbers.
pub(super) async fn run(arguments: &[&str], rule: &str, input: &str) -> Result<Answer, String> {
    run_on_files(arguments, &[("rule.cue", &format!("{rule}\n{input}"))]).await
}

/// Unifies the rule with the input as cosign does. Only then does a closed schema that the rule embeds
/// refuse the input's other fields.
pub(super) async fn unify(rule: &str, json: &str) -> Result<Answer, String> {
    run_on_files(&["eval"], &[("rule.cue", rule), ("input.json", json)]).await
}

async fn run_on_files(arguments: &[&str], files: &[(&str, &str)]) -> Result<Answer, String> {
    let unwritable = |error: std::io::Error| format!("a temporary folder cannot be written: {error}");
    let temporary = tempfile::tempdir().map_err(unwritable)?;
    let folder = temporary.path();
    tokio::fs::create_dir(folder.join("cue.mod")).await.map_err(unwritable)?;
    tokio::fs::write(folder.join("cue.mod/module.cue"), MODULE).await.map_err(unwritable)?;

    let mut command = worker();
    command.arg(path()?).args(arguments);
    for (name, content) in files {
        tokio::fs::write(folder.join(name), content).await.map_err(unwritable)?;
        command.arg(name);
    }
    command.current_dir(folder).env("CUE_REGISTRY", "none").env("HOME", folder).stdout(Stdio::piped());
    let input_bytes = files.iter().map(|(_, content)| content.len()).sum();
    let output = finish(&mut command, &[], input_bytes).await?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(Answer::Output(String::from_utf8_lossy(&output.stdout).into_owned())),
        // The first line then names a problem, so a failure is never read as a list of none.
        Some(1) if !errors.trim().is_empty() => Ok(Answer::Errors(errors.trim().to_owned())),
        _ => Err(too_much(input_bytes)),
    }
}
