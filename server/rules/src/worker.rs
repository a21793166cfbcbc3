//! The child process: limits itself, then evaluates one rule or becomes the `cue` program.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt as _;

use nix::sys::resource::{Resource, setrlimit};
use serde::{Deserialize, Serialize};

use crate::{LONGEST_TIME, MEMORY_LIMIT, cel, rego};

/// With no input, the rule is only checked.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Rego { text: String, input: Option<String> },
    Cel { text: String, input: Option<String> },
}

/// Runs `command` if there is one, and else the task on standard input.
pub fn work(command: &[OsString]) -> io::Result<()> {
    // The CPU limit ends a runaway whose parent was killed before it could.
    for (resource, limit) in [
        (Resource::RLIMIT_DATA, MEMORY_LIMIT),
        (Resource::RLIMIT_CPU, 2 * LONGEST_TIME.as_secs()),
        (Resource::RLIMIT_CORE, 0),
    ] {
        // This fails only where the limit is lower already.
        setrlimit(resource, limit, limit).ok();
    }
    if let [program, arguments @ ..] = command {
        return Err(std::process::Command::new(program).args(arguments).exec());
    }
    let answer = match serde_json::from_str(&io::read_to_string(io::stdin())?)? {
        Task::Rego { text, input } => rego::run(&text, input.as_deref()),
        Task::Cel { text, input } => cel::run(&text, input.as_deref()),
    };
    Ok(serde_json::to_writer(io::stdout(), &answer)?)
}
