//! The verdict on an image without the service: from the policies' scopes, remembered passes and exceptions.

use countersign_client::NoAnswer;
use countersign_decision::Mode;
use countersign_proto::v1::{Finding, ImageVerdict, Outcome, PolicyPass, RememberedPass};
use countersign_workload::text::headline;
use countersign_workload::{ImageRef, ResourceMatch, Spellings};

use super::Call;
use crate::replica::passes::{self, Passes};
use crate::service::state::PolicyScope;

/// One request's images, without the service.
pub(super) struct Offline<'a> {
    pub call: &'a Call<'a>,
    pub passes: &'a Passes,
    pub why: &'a NoAnswer,
    /// False where it is too late to pin a tag.
    pub may_pin: bool,
    /// Images that an update leaves as they were concern only the policies that read what did change.
    pub is_unchanged: bool,
}

impl Offline<'_> {
    pub fn verdict(&self, written: &str) -> ImageVerdict {
        let mut verdict = match written.parse::<ImageRef>() {
            Ok(image) => self.judge(&image),
            Err(_) => ImageVerdict {
                findings: Vec::from_iter(
                    (!self.is_unchanged).then(|| self.unchecked(written, "", self.call.state.can_deny())),
                ),
                ..Default::default()
            },
        };
        verdict.outcome =
            verdict.findings.iter().map(Finding::outcome).max().unwrap_or(Outcome::Allow).into();
        verdict
    }

    /// Puts what is remembered in place of the service's findings that only say a registry is away,
    /// if that leaves no denial.
    pub fn mend(&self, written: &str, verdict: &ImageVerdict) -> Option<ImageVerdict> {
        let is_outage =
            |finding: &Finding| passes::is_outage(&finding.reason) && finding.outcome() != Outcome::Allow;
        let image: ImageRef = verdict.findings.iter().any(is_outage).then(|| written.parse().ok())??;
        let remembered =
            self.judge(&verdict.digest.parse().map_or_else(|_| image.clone(), |digest| image.pinned(digest)));
        let mut mended = ImageVerdict { findings: Vec::new(), ..verdict.clone() };
        for finding in &verdict.findings {
            let pass = remembered.passes.iter().find(|pass| pass.policy == finding.policy);
            let excepted = remembered
                .findings
                .iter()
                .find(|known| known.policy == finding.policy && !known.exception.is_empty());
            match (pass, excepted) {
                (Some(pass), _) if is_outage(finding) => mended.passes.push(pass.clone()),
                (_, Some(excepted)) if is_outage(finding) => mended.findings.push(excepted.clone()),
                _ => mended.findings.push(finding.clone()),
            }
        }
        if mended.digest.is_empty() {
            mended.digest = remembered.digest;
        }
        mended.set_outcome(mended.findings.iter().map(Finding::outcome).max().unwrap_or(Outcome::Allow));
        (mended.outcome() != Outcome::Deny && mended.findings != verdict.findings).then_some(mended)
    }

    fn judge(&self, written: &ImageRef) -> ImageVerdict {
        let (call, state) = (self.call, self.call.state);
        let remembered = self
            .passes
            .recall(&call.request.namespace, written)
            .filter(|_| self.may_pin || written.digest().is_some());
        let digest = remembered
            .as_ref()
            .and_then(|pass| pass.image.split_once('@')?.1.parse().ok())
            .filter(|_| written.digest().is_none());
        let image = digest.clone().map_or_else(|| written.clone(), |digest| written.pinned(digest));
        let (spellings, shown) = (Spellings::from(&image), image.to_string());
        let mut verdict = ImageVerdict {
            digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        if !self.is_unchanged && self.has_revoked_digest(&image, remembered.as_ref()) {
            verdict.findings.push(revoked(&shown, "", Mode::Enforce));
            return verdict;
        }
        let is_unheard = remembered
            .as_ref()
            .is_some_and(|pass| state.revocations_of(pass).iter().any(|id| !pass.revocations.contains(id)));
        let has_revoked = |digests: bool| {
            state.revocations.iter().any(|revocation| revocation.digest.is_empty() != digests)
        };
        // A tag may lead to a revoked digest, and a digest may be that of an index which lists one.
        let may_hide_digest = remembered.is_none() && has_revoked(true) && !self.is_unchanged;

        let matching: Vec<_> =
            state.policies.iter().filter(|policy| self.concerns(policy, &image, &spellings)).collect();
        for (policy, mode) in matching
            .iter()
            .filter_map(|policy| Some((policy, policy.staging.mode(call.namespace_labels.as_ref())?)))
        {
            let unchecked = || self.unchecked(&shown, &policy.name, mode == Mode::Enforce);
            let was_revoked = remembered.as_ref().and_then(|pass| pass.revoked.get(&policy.name).copied());
            let is_revoked = was_revoked.map_or(is_unheard, |was| was || is_unheard);
            // What this policy never judged may be signed by anything that is revoked.
            let may_be_revoked = was_revoked.is_none() && has_revoked(false);
            match (passed(policy, remembered.as_ref()), call.exception(&policy.name, Some(&spellings))) {
                _ if is_revoked && policy.static_result.is_empty() => {
                    verdict.findings.push(revoked(&shown, &policy.name, mode))
                }
                _ if may_hide_digest && mode == Mode::Enforce => verdict.findings.push(unchecked()),
                (Some(result_json), _) => verdict.passes.push(PolicyPass {
                    policy: policy.name.clone(),
                    enforced: mode == Mode::Enforce,
                    result_json,
                    fingerprint: String::new(),
                }),
                (None, Some(exception)) if !may_be_revoked => verdict.findings.push(Finding {
                    outcome: Outcome::Allow.into(),
                    exception,
                    ..unchecked()
                }),
                (None, _) => verdict.findings.push(unchecked()),
            }
        }
        // No service is needed to know this, so `onOutage` does not soften it.
        if matching.is_empty() && !self.is_unchanged && state.settings.no_match() != Outcome::Allow {
            let message = format!(
                "{} Use an image that a policy covers.",
                headline("no policy covers this image", &shown, None)
            );
            verdict.findings.push(Finding {
                image: shown,
                reason: "no-matching-policy".to_owned(),
                message,
                outcome: state.settings.no_match,
                ..Default::default()
            });
        }
        verdict
    }

    /// The service lists the indexes that it has found a revoked digest in, but a denial may come before that list.
    fn has_revoked_digest(&self, image: &ImageRef, remembered: Option<&RememberedPass>) -> bool {
        let Some(digest) = image.digest().map(ToString::to_string) else { return false };
        let was_denied = remembered.is_some_and(|pass| pass.revoked.get(passes::NO_POLICY) == Some(&true));
        let mut revoked =
            self.call.state.revocations.iter().filter(|revocation| !revocation.digest.is_empty());
        revoked.any(|revocation| was_denied || revocation.digest == digest)
    }

    fn concerns(&self, policy: &PolicyScope, image: &ImageRef, spellings: &Spellings) -> bool {
        let (new, old) =
            (&self.call.subject.new, self.call.subject.old.as_ref().filter(|_| self.is_unchanged));
        policy.globs.iter().any(|glob| {
            glob.as_ref().is_none_or(|glob| {
                glob.matches(spellings) || (image.digest().is_none() && glob.awaits_digest(spellings))
            })
        }) && ResourceMatch::any_selects(&policy.resources, new.kind(), &new.labels())
            && old.is_none_or(|old| policy.reads.changed(old.object(), new.object()))
    }

    fn unchecked(&self, image: &str, policy: &str, is_enforced: bool) -> Finding {
        let is_lenient = self.call.state.settings.on_outage() == Outcome::Warn
            && self.why.is_outage
            && !self.call.is_hurried;
        Finding { image: image.to_owned(), ..unanswered(self.why, image, policy, is_enforced && !is_lenient) }
    }
}

/// For `what`, which could not be checked.
pub(super) fn unanswered(why: &NoAnswer, what: &str, policy: &str, denies: bool) -> Finding {
    let (cause, reason, detail) = match why.is_outage {
        true => ("Countersign unreachable", "service-unreachable", "It could not be checked"),
        false => ("over a limit", "over-limit", why.cause.as_str()),
    };
    let opening = headline(cause, what, Some(policy).filter(|policy| !policy.is_empty()));
    Finding {
        policy: policy.to_owned(),
        reason: reason.to_owned(),
        message: format!("{opening} {detail}. Try again, and tell your platform team if it goes on."),
        outcome: if denies { Outcome::Deny } else { Outcome::Warn }.into(),
        ..Default::default()
    }
}

/// The policy's entry for the results annotation, if it is known to pass.
fn passed(policy: &PolicyScope, remembered: Option<&RememberedPass>) -> Option<String> {
    let earlier = || {
        remembered?
            .passes
            .iter()
            .find(|pass| pass.fingerprint == policy.fingerprint)
            .map(|pass| pass.result_json.clone())
    };
    Some(policy.static_result.clone()).filter(|result| !result.is_empty()).or_else(earlier)
}

fn revoked(image: &str, policy: &str, mode: Mode) -> Finding {
    Finding {
        policy: policy.to_owned(),
        image: image.to_owned(),
        reason: "revoked".to_owned(),
        message: format!(
            "{} Build and sign it again.",
            headline("revoked", image, Some(policy).filter(|policy| !policy.is_empty()))
        ),
        outcome: if mode == Mode::Enforce { Outcome::Deny } else { Outcome::Warn }.into(),
        ..Default::default()
    }
}
