//! One answer: the service, the shim without it and a plain model agree on generated fleets, and a
//! fault never admits more.
#![cfg(test)]

mod fleet;
mod model;

use countersign_client::{
    from_remembered, from_verdict, put_cluster_policies, take_cluster_policies, to_remembered, to_verdict,
};
use countersign_decision::{Cause, ClusterPolicies, OnOutage, Outcome, Reason, Remembered, Verdict};
use countersign_policy::{Question, Selection};
use countersign_proto::v1;
use countersign_workload::{Digest, ImageRef};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};

use fleet::{Ask, Fleet};

const FLEETS: u64 = 400;
const REQUESTS: usize = 12;

fn for_each_request(mut check: impl FnMut(&Fleet, &Ask, &mut StdRng) -> Result<(), String>) {
    for seed in 0..FLEETS {
        let mut random = StdRng::seed_from_u64(seed);
        let fleet = Fleet::generate(&mut random);
        for _ in 0..REQUESTS {
            let ask = Ask::generate(&mut random);
            if let Err(difference) = check(&fleet, &ask, &mut random) {
                panic!("seed {seed}: {difference}\n{ask:#?}\n{}", fleet.describe());
            }
        }
    }
}

fn same(what: &str, got: Outcome, expected: Outcome) -> Result<(), String> {
    if got == expected { Ok(()) } else { Err(format!("{what} gives {got:?}, not {expected:?}")) }
}

/// What the service says when every fact arrives.
fn service(fleet: &Fleet, ask: &Ask) -> Verdict {
    ask.with_question(fleet, |question| fleet.assess(question, |_| false).verdict())
}

/// The cluster's policies as they reach a shim.
fn shims_policies(fleet: &Fleet) -> ClusterPolicies {
    let mut state = v1::ClusterState::default();
    put_cluster_policies(&mut state, &fleet.for_cluster());
    take_cluster_policies(&mut state)
}

/// What a shim has after it has passed this verdict on, stored its memory and restarted.
fn remember(cluster: &ClusterPolicies, ask: &Ask, verdict: &Verdict) -> Option<(Digest, Remembered)> {
    let verdict = from_verdict(to_verdict(verdict));
    let written = ask.image.parse::<ImageRef>().ok()?;
    let digest = written.digest().cloned().or(verdict.digest.clone())?;
    let mut remembered = Remembered::default();
    remembered.learn(cluster, &verdict, 0);
    Some((digest, from_remembered(&to_remembered(&remembered))))
}

fn without_service(fleet: &Fleet, ask: &Ask, remembered: Option<&(Digest, Remembered)>) -> Verdict {
    let away = Cause::new(Reason::ServiceUnreachable, "It could not be checked");
    let remembered = remembered.map(|(digest, remembered)| (digest, remembered));
    ask.with_question(fleet, |question| {
        shims_policies(fleet).recall(&question.request(), remembered, &away, OnOutage::Deny)
    })
}

#[test]
fn the_service_and_its_scan_give_the_plain_models_answer() {
    let mut seen = std::collections::HashSet::new();
    for_each_request(|fleet, ask, _| {
        let verdict = service(fleet, ask);
        seen.extend(verdict.findings.iter().map(|finding| (finding.reason, finding.outcome)));
        same("the service", verdict.outcome(), model::outcome(fleet, ask))?;
        let scan = ask.with_question(fleet, |question| {
            fleet.assess(&Question { selection: Selection::Background, ..*question }, |_| false)
        });
        same("the scan", scan.outcome(), verdict.outcome())
    });
    // The fleets must reach each step of the decision.
    for reason in [
        Reason::NoSignature,
        Reason::StaticFail,
        Reason::Revoked,
        Reason::NoMatchingPolicy,
        Reason::InvalidReference,
    ] {
        assert!(
            seen.contains(&(reason, Outcome::Warn)) && seen.contains(&(reason, Outcome::Deny)),
            "{reason:?}"
        );
    }
    assert!(seen.contains(&(Reason::NoSignature, Outcome::Allow)));
}

#[test]
fn a_shim_that_has_the_same_facts_gives_the_services_answer_without_it() {
    for_each_request(|fleet, ask, _| {
        let verdict = service(fleet, ask);
        let remembered = remember(&shims_policies(fleet), ask, &verdict);
        same("the shim", without_service(fleet, ask, remembered.as_ref()).outcome(), verdict.outcome())
    });
}

#[test]
fn a_result_that_turns_unknown_admits_nothing_more() {
    for_each_request(|fleet, ask, random| {
        let known = service(fleet, ask);
        if known.outcome() != Outcome::Deny {
            return Ok(());
        }
        // Where nothing enforces, no fault denies, though the digest that it hides may be revoked.
        let only_for_its_digest = known.findings.iter().all(|finding| {
            !finding.denies() || (finding.reason == Reason::Revoked && finding.policy.is_none())
        });
        if only_for_its_digest && !model::enforces(fleet, ask) {
            return Ok(());
        }
        let cluster = shims_policies(fleet);
        let remembered = remember(&cluster, ask, &known);
        let faulty = ask
            .with_question(fleet, |question| fleet.assess(question, |_| random.random_bool(0.5)).verdict());
        same("the service with faults", faulty.outcome(), Outcome::Deny)?;
        for remembered in [None, remembered.as_ref()] {
            same("the shim", without_service(fleet, ask, remembered).outcome(), Outcome::Deny)?;
            let remembered = remembered.map(|(digest, remembered)| (digest, remembered));
            let filled = ask.with_question(fleet, |question| {
                cluster.fill_outages(&question.request(), &faulty, remembered)
            });
            same("the shim with faults", filled.as_ref().unwrap_or(&faulty).outcome(), Outcome::Deny)?;
        }
        Ok(())
    });
}

#[test]
fn what_was_admitted_is_admitted_again_while_its_registry_is_away() {
    for_each_request(|fleet, ask, _| {
        let known = service(fleet, ask);
        if known.outcome() == Outcome::Deny {
            return Ok(());
        }
        let cluster = shims_policies(fleet);
        let remembered = remember(&cluster, ask, &known);
        let remembered = remembered.as_ref().map(|(digest, remembered)| (digest, remembered));
        let faulty = ask.with_question(fleet, |question| fleet.assess(question, |_| true).verdict());
        let filled = ask
            .with_question(fleet, |question| cluster.fill_outages(&question.request(), &faulty, remembered));
        match filled.as_ref().unwrap_or(&faulty).outcome() {
            Outcome::Deny => Err(format!("the restart is denied: {faulty:#?}")),
            Outcome::Allow | Outcome::Warn => Ok(()),
        }
    });
}
