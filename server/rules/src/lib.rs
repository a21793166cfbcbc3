//! Evaluates Rego, CUE and CEL rules. Each runs in a child process with limits on time and memory,
//! because none of the three evaluators can be stopped from inside.

mod cel;
mod cue;
mod rego;
mod worker;

use std::process::{Output, Stdio};
use std::time::Duration;

use countersign_decision::Reason;
use countersign_policy::{Fault, Language, Level, Ruling};
use tokio::io::AsyncWriteExt as _;
use tokio::process::Command;
use tokio::sync::Semaphore;

use worker::Task;
pub use worker::work;

/// The subcommand with which the running program must call [`work`].
pub const WORKER_COMMAND: &str = "rule-worker";
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// Only reading a large SBOM takes `cue` a third of this.
const TIME_PER_MEBIBYTE: Duration = Duration::from_secs(1);
const LONGEST_TIME: Duration = Duration::from_secs(45);
const MEMORY_LIMIT: u64 = 1 << 30;
/// The fields of a statement, and then those of a policy's result.
const INPUT_FIELDS: [&str; 8] =
    ["subject", "predicateType", "predicate", "authorityMatches", "config", "typemeta", "metadata", "spec"];

pub struct Evaluator {
    turns: Semaphore,
}

impl Default for Evaluator {
    fn default() -> Self {
        Self {
            turns: Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8)),
        }
    }
}

impl Evaluator {
    /// `input` is JSON.
    pub async fn evaluate(
        &self,
        language: Language,
        level: Level,
        text: &str,
        input: &str,
    ) -> Result<Ruling, Fault> {
        let result = self.run(language, text, Some((level, input))).await;
        result.map_err(|cause| {
            Fault::new(Reason::RuleError, format!("The {language} rule gave no answer: {cause}"))
        })
    }

    /// Finds the mistakes that show without an input.
    pub async fn check(&self, language: Language, text: &str) -> Result<(), String> {
        self.run(language, text, None)
            .await
            .map(drop)
            .map_err(|cause| format!("the {language} rule cannot be used: {cause}"))
    }

    async fn run(
        &self,
        language: Language,
        text: &str,
        given: Option<(Level, &str)>,
    ) -> Result<Ruling, String> {
        let _turn = self.turns.acquire().await;
        let input = || given.map(|(_, input)| input.to_owned());
        let task = match (language, given) {
            (Language::Cue, None) => return cue::check(text).await.map(|()| Ruling::Pass),
            (Language::Cue, Some((level, input))) => {
                // The limit holds for all the runs of `cue` together.
                let ruling =
                    tokio::time::timeout(time_limit(input.len()), cue::evaluate(level, text, input)).await;
                return ruling.map_err(|_| too_much(input.len()))?;
            }
            (Language::Rego, _) => Task::Rego { text: text.to_owned(), input: input() },
            (Language::Cel, _) => Task::Cel { text: text.to_owned(), input: input() },
        };
        let input_bytes = given.map_or(0, |(_, input)| input.len());
        let task = serde_json::to_vec(&task).map_err(|error| error.to_string())?;
        let output = finish(worker().stdout(Stdio::piped()), &task, input_bytes).await?;
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| Err(too_much(input_bytes)))
    }
}

/// Whether the same input always gives the same ruling. It errs towards no.
pub fn is_repeatable(language: Language, text: &str) -> bool {
    let unsteady: &[&str] = match language {
        Language::Rego => &["now_ns", "rand", "uuid"],
        Language::Cel => &["now"],
        Language::Cue => &[],
    };
    !text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| unsteady.contains(&word))
}

/// Whether rules in this language can be evaluated on this machine.
pub fn is_installed(language: Language) -> bool {
    language != Language::Cue || cue::program::path().is_ok()
}

fn worker() -> Command {
    // Unlike its path, this still leads to the running program after an upgrade has replaced the file.
    let program = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe().unwrap_or_default()
    };
    let mut command = Command::new(program);
    command.arg(WORKER_COMMAND).env_clear().stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // Or a stack and an arena for each of the machine's cores would count against the memory limit.
    command.env("TOKIO_WORKER_THREADS", "1");
    command
}

/// `input_bytes` is the size of the rule's input, on which its time limit depends.
async fn finish(command: &mut Command, standard_input: &[u8], input_bytes: usize) -> Result<Output, String> {
    let run = async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        // A child that stops reading has failed, and its exit says so.
        let feed = async move { stdin?.write_all(standard_input).await.ok() };
        tokio::join!(feed, child.wait_with_output()).1
    };
    let output =
        tokio::time::timeout(time_limit(input_bytes), run).await.map_err(|_| too_much(input_bytes))?;
    output.map_err(|error| format!("its evaluator cannot be started: {error}"))
}

fn time_limit(input_bytes: usize) -> Duration {
    let mebibytes = u32::try_from(input_bytes >> 20).unwrap_or(u32::MAX);
    LONGEST_TIME.min(TIME_LIMIT + TIME_PER_MEBIBYTE * mebibytes)
}

fn too_much(input_bytes: usize) -> String {
    format!("it needs more than {} seconds or {} MiB", time_limit(input_bytes).as_secs(), MEMORY_LIMIT >> 20)
}

/// An evaluator's message on one line.
fn squeeze(message: impl std::fmt::Display) -> String {
    message
        .to_string()
        .split_whitespace()
        .filter(|word| !word.chars().all(|c| "|^.".contains(c)))
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_word_makes_a_rule_unrepeatable() {
        assert!(is_repeatable(Language::Cel, "severity != 'unknown'"));
        assert!(is_repeatable(Language::Rego, "input.brand == 1"));
        assert!(!is_repeatable(Language::Cel, "built>now-duration('1h')"));
        assert!(!is_repeatable(Language::Rego, "input.built < time.now_ns()"));
        assert!(!is_repeatable(Language::Rego, "rand.intn(\"a\", 2) == 0"));
    }
}
