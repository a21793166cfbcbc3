//! CUE, through the `cue` program, since there is no evaluator in Rust.
//!
//! As in cosign, the rule is unified with the input, and a conflict fails it. But unifying fills in what
//! the input lacks, so missing fields are looked for as well.

mod excerpt;
mod hidden;
mod input;
pub(crate) mod program;
mod report;
mod required;
mod rule;
mod tokens;

use countersign_policy::{Level, Ruling};

use crate::{INPUT_FIELDS, squeeze};
use input::Input;
use program::Answer;
use report::{Cause, Problem};
use rule::Rule;

/// Reports conflicts alone.
const CONFLICTS: &[&str] = &["vet", "-c=false"];
/// Also reports what is missing, or cannot be evaluated yet.
const ALL_PROBLEMS: &[&str] = &["vet", "-c", "--all-errors"];
/// Prints the value, with its hidden fields.
const VALUE: &[&str] = &["eval", "--show-hidden"];
/// Prints the value even if parts of it conflict.
const VALUE_DESPITE_CONFLICTS: &[&str] = &["eval", "--show-hidden", "--ignore"];

/// Finds the mistakes that show without an input.
pub(crate) async fn check(text: &str) -> Result<(), String> {
    let summary = |errors: &str| {
        let causes =
            errors.lines().filter(|line| !line.starts_with(' ')).map(|line| line.trim_end_matches(':'));
        squeeze(causes.take(3).collect::<Vec<_>>().join("; "))
    };
    if let Answer::Errors(errors) = program::run(&["fmt", "--files"], text, "").await? {
        return Err(summary(&errors));
    }
    if let Answer::Errors(errors) = program::run(&["eval"], text, "").await? {
        // Other errors may go away once there is an input.
        let said = summary(&errors);
        if ["reference \"", "import", "package"].iter().any(|word| said.contains(word)) {
            return Err(said);
        }
    }
    Rule::read(text).map(drop)
}

pub(crate) async fn evaluate(level: Level, text: &str, json: &str) -> Result<Ruling, String> {
    let rule = Rule::read(text)?;
    let excerpt = excerpt::of(json, text);
    let input = Input::read(excerpt.as_deref().unwrap_or(json))?;
    let problems = match level {
        Level::Policy => judge_result(&rule, &input).await?,
        Level::Attestation => judge_statement(&rule, &input).await?,
    };
    if problems.is_empty() {
        return Ok(Ruling::Pass);
    }
    Ok(Ruling::Fail(report::describe(&problems, &rule, &input)))
}

/// A policy's rule may name a field that the input lacks, like `privileged: false`, unless it has a `!`.
async fn judge_result(rule: &Rule<'_>, input: &Input<'_>) -> Result<Vec<Problem>, String> {
    let conflicts = unify(rule, input).await?;
    if !conflicts.is_empty() || !rule.has_required_field() {
        return Ok(conflicts);
    }
    let settled = rule.with_settled_comprehensions();
    let marked = input.marked();
    let mut missing = vet(ALL_PROBLEMS, rule, &settled, &marked).await?;
    missing.retain(|problem| problem.cause == Cause::Required && !is_in_helper(problem, rule));
    if !missing.is_empty() {
        return Ok(missing);
    }
    if let Answer::Output(output) = value_of(VALUE, &settled, &marked).await? {
        return missing_in(&output, rule);
    }
    // The rule as it is written has no conflict, so this one comes from the defaults. It may hide a
    // required field, so the rule is read without them as well.
    for (arguments, text) in [(VALUE_DESPITE_CONFLICTS, settled), (VALUE, rule.with_required_keys())] {
        let Answer::Output(output) = value_of(arguments, &text, &marked).await? else {
            return Err(cannot_check());
        };
        let missing = missing_in(&output, rule)?;
        if !missing.is_empty() {
            return Ok(missing);
        }
    }
    Ok(Vec::new())
}

fn missing_in(output: &str, rule: &Rule<'_>) -> Result<Vec<Problem>, String> {
    let path = required::find_missing(&tokens::read(output)?, rule);
    Ok(path.into_iter().map(|path| Problem { path, cause: Cause::Required, line: None }).collect())
}

/// Judges the regular fields of an attestation's rule, and then what its hidden fields read.
async fn judge_statement(rule: &Rule<'_>, input: &Input<'_>) -> Result<Vec<Problem>, String> {
    let problems = judge_regular_fields(rule, input).await?;
    if !problems.is_empty() || !rule.has_hidden_field() {
        return Ok(problems);
    }
    let closed = input.closed();
    let exposures = match value_of(VALUE, rule.text, &closed).await? {
        Answer::Errors(errors) => return Ok(report::read(&errors, rule)),
        Answer::Output(output) => hidden::exposures(&tokens::read(&output)?, rule),
    };
    if exposures.is_empty() {
        return Ok(Vec::new());
    }
    let exposed = format!("{}\n{exposures}", rule.text);
    let mut problems = vet(ALL_PROBLEMS, rule, &exposed, &closed).await?;
    if problems.iter().any(|problem| problem.path.is_empty() && problem.cause == Cause::Other) {
        return Err(cannot_check());
    }
    problems.retain(|problem| matches!(problem.cause, Cause::Undefined(_) | Cause::NotAllowed));
    Ok(problems)
}

/// An attestation's rule is unified with a closed statement, to which it can add nothing.
async fn judge_regular_fields(rule: &Rule<'_>, input: &Input<'_>) -> Result<Vec<Problem>, String> {
    if rule.has_embedding() {
        let conflicts = unify(rule, input).await?;
        if !conflicts.is_empty() {
            return Ok(conflicts);
        }
    }
    let closed = input.closed();
    let strict = rule.with_strict_validators();
    let mut problems = vet(ALL_PROBLEMS, rule, &strict, &closed).await?;
    // Most statements that pass are settled by that one run, which matters for a large SBOM.
    if problems.is_empty() && strict == rule.text {
        return Ok(problems);
    }
    let conflicts = vet(CONFLICTS, rule, rule.text, &closed).await?;
    if !conflicts.is_empty() {
        return Ok(conflicts);
    }
    if problems.iter().any(|problem| problem.path.is_empty())
        && let Answer::Errors(_) = program::run(&["fmt", "--files"], &strict, "").await?
    {
        return Err(cannot_check());
    }
    problems.retain(|problem| match problem.cause {
        Cause::Required => !is_in_helper(problem, rule),
        Cause::Undefined(_) | Cause::NotAllowed => true,
        // The statement has only concrete values, so this is a helper, or two branches that both hold.
        Cause::Incomplete => false,
        Cause::Heading | Cause::Other => {
            problem.path.first().is_none_or(|name| INPUT_FIELDS.contains(&name.as_str()))
        }
    });
    Ok(problems)
}

/// What is said when CUE refuses a version of the rule that we wrote.
fn cannot_check() -> String {
    "its required fields cannot be checked; write its comprehensions and validators more simply".to_owned()
}

/// For some errors `cue eval` succeeds, and prints bottom with the error as a comment.
async fn value_of(arguments: &[&str], text: &str, input: &str) -> Result<Answer, String> {
    let answer = program::run(arguments, text, input).await?;
    if let Answer::Output(output) = &answer
        && let Some(error) = output.strip_prefix("_|_ // ")
    {
        return Ok(Answer::Errors(error.lines().next().unwrap_or("_|_").to_owned()));
    }
    Ok(answer)
}

fn is_in_helper(problem: &Problem, rule: &Rule<'_>) -> bool {
    matches!(problem.path.as_slice(), [name, _, ..] if rule.is_helper(name))
}

async fn unify(rule: &Rule<'_>, input: &Input<'_>) -> Result<Vec<Problem>, String> {
    let answer = program::unify(rule.text, &input.json()).await?;
    Ok(problems_in(answer, rule))
}

async fn vet(arguments: &[&str], rule: &Rule<'_>, text: &str, input: &str) -> Result<Vec<Problem>, String> {
    let answer = program::run(arguments, text, input).await?;
    Ok(problems_in(answer, rule))
}

fn problems_in(answer: Answer, rule: &Rule<'_>) -> Vec<Problem> {
    match answer {
        Answer::Output(_) => Vec::new(),
        Answer::Errors(errors) => report::read(&errors, rule),
    }
}
