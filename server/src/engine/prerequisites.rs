//! Checks what only I/O can tell of a document: that its rules compile and its sources can be fetched.

use countersign_policy::{Prerequisite, Problem, Severity, Wanted};
use countersign_rules::Evaluator;
use futures::future::join_all;

use super::Engine;

impl Engine {
    pub async fn unmet<'a>(&self, prerequisites: impl Iterator<Item = &'a Prerequisite>) -> Vec<Problem> {
        let check = async |prerequisite: &Prerequisite| {
            let fetched = match prerequisite.source() {
                Some(source) => Some(
                    self.materials
                        .get(source, source.fingerprint())
                        .await
                        .map_err(|fault| prerequisite.problem(fault.detail))?,
                ),
                None => None,
            };
            match (&prerequisite.wanted, fetched) {
                (Wanted::RemoteRule(language, _), Some(text)) => {
                    self.rules.check(*language, text.text()).await
                }
                (wanted, _) => check_given(&self.rules, wanted).await,
            }
            .map_err(|message| prerequisite.problem(message))
        };
        join_all(prerequisites.map(check)).await.into_iter().filter_map(Result::err).collect()
    }
}

/// As much as can be told offline. This machine need not have the programs that the service has.
pub async fn lint<'a>(prerequisites: impl Iterator<Item = &'a Prerequisite>) -> Vec<Problem> {
    let rules = &Evaluator::default();
    let check = async |prerequisite: &Prerequisite| match &prerequisite.wanted {
        Wanted::Rule(language, _) if !countersign_rules::is_installed(*language) => {
            let message = format!("the {language} rule was not checked; install the `cue` program for that");
            Some(Problem { severity: Severity::Warning, ..prerequisite.problem(message) })
        }
        wanted => check_given(rules, wanted).await.err().map(|message| prerequisite.problem(message)),
    };
    join_all(prerequisites.map(check)).await.into_iter().flatten().collect()
}

async fn check_given(rules: &Evaluator, wanted: &Wanted) -> Result<(), String> {
    match wanted {
        Wanted::Rule(language, text) => rules.check(*language, text.text()).await,
        Wanted::Root(root) => countersign_verify::check_root(root.text()),
        Wanted::Source(_) | Wanted::RemoteRule(..) => Ok(()),
    }
}
