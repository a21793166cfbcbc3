//! The verdict on an image while the service is away, from the globs and modes that the shim knows.

use countersign_proto::v1::{Finding, ImageVerdict, Outcome};
use countersign_workload::text::headline;
use countersign_workload::{ImageRef, Mode, ResourceMatch, Spellings};

use super::Call;
use crate::cluster_state::PolicyScope;

/// An image that `is_unchanged` concerns only the policies that read what did change.
pub(super) fn verdict(call: &Call<'_>, image: &str, is_unchanged: bool) -> ImageVerdict {
    let state = call.state;
    let lenient = state.settings.on_outage() == Outcome::Warn && !call.is_hurried;
    let finding = |policy: Option<&str>, enforced: bool| Finding {
        policy: policy.unwrap_or_default().to_owned(),
        image: image.to_owned(),
        reason: "service-unreachable".to_owned(),
        message: format!(
            "{} The image could not be checked. Try again, and tell your platform team if it goes on.",
            headline("Countersign unreachable", image, policy)
        ),
        outcome: if enforced && !lenient { Outcome::Deny } else { Outcome::Warn }.into(),
        ..Finding::default()
    };
    let findings = match image.parse::<ImageRef>() {
        Err(_) if is_unchanged => Vec::new(),
        Err(_) => vec![finding(None, state.can_deny())],
        Ok(image) => {
            let spellings = Spellings::from(&image);
            let matches = |policy: &&PolicyScope| {
                policy.globs.iter().any(|glob| {
                    glob.as_ref().is_none_or(|glob| {
                        glob.matches(&spellings)
                            || (image.digest().is_none() && glob.awaits_digest(&spellings))
                    })
                })
            };
            let (new, old) = (&call.subject.new, call.subject.old.as_ref().filter(|_| is_unchanged));
            let concerns = |policy: &&PolicyScope| {
                ResourceMatch::any_selects(&policy.resources, new.kind(), &new.labels())
                    && old.is_none_or(|old| policy.reads.changed(old.object(), new.object()))
            };
            let matching: Vec<_> = state.policies.iter().filter(matches).filter(concerns).collect();
            let mode = |policy: &PolicyScope| policy.staging.mode(call.namespace_labels.as_ref());
            let findings: Vec<_> = matching
                .iter()
                .filter_map(|policy| Some(finding(Some(&policy.name), mode(policy)? == Mode::Enforce)))
                .collect();
            match state.settings.no_match() {
                no_match if matching.is_empty() && !is_unchanged && no_match != Outcome::Allow => {
                    // No service is needed to know this, so `onOutage` does not soften it.
                    vec![Finding {
                        reason: "no-matching-policy".to_owned(),
                        message: format!(
                            "{} Use an image that a policy covers.",
                            headline("no policy covers this image", &image.to_string(), None)
                        ),
                        outcome: no_match.into(),
                        ..finding(None, true)
                    }]
                }
                _ => findings,
            }
        }
    };
    let outcome = findings.iter().map(Finding::outcome).max().unwrap_or(Outcome::Allow);
    ImageVerdict { outcome: outcome.into(), findings, ..ImageVerdict::default() }
}
