//! The shim's way to a verdict: where the service gives no result, a remembered one stands in.

use countersign_workload::{Coverage, Digest, ImageRef};

use crate::applicable::{Applicable, Applies, applicable, invalid_reference};
use crate::cluster::{ClusterPolicies, OnOutage, PolicyOutline, Revoked};
use crate::conclude::{JudgedPolicy, PolicyResult, Results, RevocationCheck, conclude};
use crate::reason::{Cause, Reason};
use crate::remembered::{Memory, Remembered};
use crate::request::Request;
use crate::verdict::{Finding, Outcome, Pass, Verdict};

/// One image, of which the shim knows only what it remembers.
struct Recall<'a> {
    cluster: &'a ClusterPolicies,
    request: &'a Request<'a>,
    /// With its digest, if the tag's is remembered.
    image: ImageRef,
    remembered: Option<&'a Remembered>,
    /// Why nothing more is known.
    fault: &'a Cause,
}

impl ClusterPolicies {
    /// The verdict without the service. `remembered` is of the digest that the image names, or else that
    /// its tag last led to.
    pub fn recall(
        &self,
        request: &Request<'_>,
        remembered: Option<(&Digest, &Remembered)>,
        fault: &Cause,
        on_outage: OnOutage,
    ) -> Verdict {
        let written = match request.image.parse::<ImageRef>() {
            Ok(written) => written,
            Err(error) => {
                let scopes = self.policies.iter().map(PolicyOutline::scope);
                let finding = invalid_reference(scopes, request, self.no_match, &error);
                return Verdict { findings: Vec::from_iter(finding), ..Verdict::default() };
            }
        };
        let is_tag = written.digest().is_none();
        let may_keep_tag = applicable(self.scopes(), request, &written).may_keep_tag(self.no_match);
        let remembered = remembered.filter(|_| !is_tag || request.may_resolve_tag || may_keep_tag);
        let digest = remembered.filter(|_| is_tag).map(|(digest, _)| digest.clone());
        let image = digest.clone().map_or_else(|| written.clone(), |digest| written.pinned(digest));
        let remembered = remembered.map(|(_, remembered)| remembered);
        let recall = Recall { cluster: self, request, image, remembered, fault };
        Verdict { digest, may_keep_tag, ..recall.verdict(on_outage) }
    }

    /// Fills in, from memory, the results of the service's verdict that only say a registry is away.
    /// None if that changes nothing, or leaves a denial.
    pub fn fill_outages(
        &self,
        request: &Request<'_>,
        verdict: &Verdict,
        remembered: Option<(&Digest, &Remembered)>,
    ) -> Option<Verdict> {
        let outage = verdict.findings.iter().find(|finding| finding.is_outage())?;
        let fault = Cause::new(outage.reason, "It could not be checked");
        let recalled = self.recall(request, remembered, &fault, OnOutage::Deny);

        let mut filled = Verdict { findings: Vec::new(), ..verdict.clone() };
        for finding in &verdict.findings {
            if finding.is_outage() {
                fill(&mut filled, finding, &recalled, remembered.is_some());
            } else {
                filled.findings.push(finding.clone());
            }
        }
        filled.digest = filled.digest.or(recalled.digest);
        (filled.outcome() != Outcome::Deny && filled.findings != verdict.findings).then_some(filled)
    }
}

/// Puts into `filled` what `recalled` says in place of one finding that met an outage.
fn fill(filled: &mut Verdict, finding: &Finding, recalled: &Verdict, is_remembered: bool) {
    if let Some(pass) = recalled.passes.iter().find(|pass| Some(&pass.policy) == finding.policy.as_ref()) {
        filled.passes.push(pass.clone());
        return;
    }
    let own = recalled.findings.iter().find(|own| own.policy == finding.policy);
    if let Some(excepted) = own.filter(|own| own.outcome == Outcome::Allow && !finding.has_revoked_signer) {
        filled.findings.push(Finding {
            outcome: Outcome::Allow,
            waiver: excepted.waiver.clone(),
            deadline: excepted.deadline,
            ..finding.clone()
        });
        return;
    }
    // The finding came from not knowing the digest, and does not arise for the remembered one.
    let is_moot = is_remembered && own.is_none() && recalled.outcome() != Outcome::Deny;
    if !is_moot {
        filled.findings.push(finding.clone());
    }
}

impl Recall<'_> {
    fn verdict(&self, on_outage: OnOutage) -> Verdict {
        let mut applicable = applicable(self.cluster.scopes(), self.request, &self.image);
        let digest = self.check_digest(&applicable);
        // A revoked digest settles it, and what could not be checked would only bury that message.
        if matches!(digest, RevocationCheck::Revoked(_)) {
            applicable.policies.clear();
        }
        let is_covered = match applicable.coverage {
            Coverage::Covered => Ok(true),
            Coverage::Uncovered => Ok(false),
            Coverage::AwaitsDigest => Err(self.fault.clone()),
        };
        let policies = applicable.policies.iter().map(|applies| self.judge(applies)).collect();
        let results = Results { image: &self.image, policies, digest, is_covered };
        let conclusion = conclude(self.request, &results, self.cluster.no_match, on_outage);

        let mut passes = Vec::new();
        for (applies, (result, _)) in applicable.policies.iter().zip(&conclusion.policies) {
            if *result == PolicyResult::Passed {
                passes.extend(self.pass_of(applies));
            }
        }
        Verdict { passes, findings: conclusion.findings, ..Verdict::default() }
    }

    fn check_digest(&self, applicable: &Applicable<&PolicyOutline>) -> RevocationCheck {
        if !self.cluster.has_revoked_digests() || !applicable.must_check_digest(self.request, &self.image) {
            return RevocationCheck::Clear;
        }
        // The service lists the indexes that it has found a revoked digest in, but a denial may come first.
        let was_denied = self.remembered.is_some_and(|remembered| remembered.has_revoked_digest);
        let is_listed = self.cluster.revocations.iter().any(|revocation| {
            matches!(&revocation.revoked, Revoked::Digest(revoked) if Some(revoked) == self.image.digest())
        });
        if was_denied || is_listed {
            return RevocationCheck::Revoked(Cause::new(Reason::Revoked, "Its digest is revoked"));
        }
        match self.remembered {
            Some(_) => RevocationCheck::Clear,
            // A tag may lead to a revoked digest, and a digest may be that of an index which lists one.
            None => RevocationCheck::Unknown(self.fault.clone()),
        }
    }

    fn judge<'p>(&'p self, applies: &Applies<&'p PolicyOutline>) -> JudgedPolicy<'p> {
        let policy = applies.policy;
        let signers = self.check_signers(policy);
        let result = match &signers {
            RevocationCheck::Revoked(cause) => PolicyResult::Failed(cause.clone()),
            _ if self.pass_of(applies).is_some() && !applies.awaits_digest => PolicyResult::Passed,
            _ => PolicyResult::Unknown(self.fault.clone()),
        };
        let exceptions = self.cluster.exceptions_to(&policy.name);
        JudgedPolicy {
            policy: &policy.name,
            help: policy.help.as_deref(),
            outlook: None,
            mode: applies.mode,
            result,
            signers,
            exceptions,
        }
    }

    fn check_signers(&self, policy: &PolicyOutline) -> RevocationCheck {
        if policy.ignores_signatures {
            return RevocationCheck::Clear;
        }
        let memory = self.remembered.and_then(|remembered| remembered.of(policy));
        let is_hit_since =
            self.remembered.is_some_and(|remembered| remembered.predates_revocation(self.cluster));
        if is_hit_since || memory == Some(&Memory::Revoked) {
            return RevocationCheck::Revoked(Cause::new(Reason::Revoked, "Its signer is revoked"));
        }
        // What this policy never judged may be signed by anything that is revoked.
        if memory.is_none() && self.cluster.has_revoked_signers() {
            return RevocationCheck::Unknown(self.fault.clone());
        }
        RevocationCheck::Clear
    }

    /// None unless the policy is known to pass, and that has not ended.
    fn pass_of(&self, &Applies { policy, mode, .. }: &Applies<&PolicyOutline>) -> Option<Pass> {
        let (result_json, expires) = match &policy.static_result {
            Some(result_json) => (result_json, None),
            None => match self.remembered?.of(policy)? {
                Memory::Passed { result_json, expires } => (result_json, *expires),
                Memory::NoPass | Memory::Revoked => return None,
            },
        };
        if expires.is_some_and(|expires| expires < self.request.now) {
            return None;
        }
        Some(Pass {
            policy: policy.name.clone(),
            mode,
            result_json: result_json.clone(),
            fingerprint: None,
            expires,
        })
    }
}
