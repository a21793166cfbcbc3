//! The results as a JUnit report, with a test case for each image and each object.

use countersign_proto::v1::Outcome;
use countersign_workload::text::one_line;
use maud::{Markup, html};

use super::Item;
use crate::cli::events::Finding;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CaseResult {
    Passed,
    Failure,
    /// Only faults keep it from passing.
    Error,
    Skipped,
}

pub(super) fn report(items: &[Item], fail_on: Outcome) -> String {
    let count = |wanted| items.iter().filter(|item| result_of(item, fail_on) == wanted).count();
    let (failures, errors) = (count(CaseResult::Failure), count(CaseResult::Error));
    let suites = html! {
        testsuites tests=(items.len()) failures=(failures) errors=(errors) {
            testsuite name="countersign" tests=(items.len()) failures=(failures) errors=(errors) skipped=(count(CaseResult::Skipped)) {
                @for item in items { (test_case(item, fail_on)) }
            }
        }
    };
    // XML has no way to write these two.
    let suites = suites.into_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{suites}")
}

fn result_of(item: &Item, fail_on: Outcome) -> CaseResult {
    let mut failing = item.explained.failing(fail_on).peekable();
    match failing.peek() {
        None if item.explained.skipped.is_empty() => CaseResult::Passed,
        None => CaseResult::Skipped,
        Some(_) => {
            if failing.all(Finding::is_fault) {
                CaseResult::Error
            } else {
                CaseResult::Failure
            }
        }
    }
}

fn test_case(item: &Item, fail_on: Outcome) -> Markup {
    let explained = &item.explained;
    let line = |finding: &Finding| one_line(&format!("{}: {}", finding.result, finding.message));
    let lines = Vec::from_iter(explained.findings.iter().map(line)).join("\n");
    let first =
        explained.failing(fail_on).next().map(|finding| one_line(&finding.message)).unwrap_or_default();
    let class = if item.namespace.is_empty() { "countersign" } else { &item.namespace };
    let file = (!item.file.is_empty()).then(|| one_line(&item.file));
    html! {
        testcase classname=(one_line(class)) name=(item.title()) file=[file] {
            @match result_of(item, fail_on) {
                CaseResult::Failure => failure message=(first) { (lines) },
                CaseResult::Error => error message=(first) { (lines) },
                CaseResult::Skipped => skipped message=(one_line(&explained.skipped)) {},
                CaseResult::Passed => @if !lines.is_empty() { system-out { (lines) } },
            }
        }
    }
}
