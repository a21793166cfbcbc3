//! The answer as the manual gives it, worked out from the generated fleet with none of the product's code.

use countersign_decision::Outcome;

use crate::fleet::{Ask, Authority, Fleet, INDEX, Images, MEMBER, Policy, is_signed};

pub fn outcome(fleet: &Fleet, ask: &Ask) -> Outcome {
    let is_new = ask.was_checked.is_none();
    if ask.repository.is_none() {
        let enforces = |policy: &Policy| concerns(policy, ask) && mode(policy, ask) == "enforce";
        return match is_new {
            false => Outcome::Allow,
            true if fleet.no_match == "deny" || fleet.policies.iter().any(enforces) => Outcome::Deny,
            true => Outcome::Warn,
        };
    }
    let number = ask.number.unwrap_or(fleet.tagged);
    let covering: Vec<_> = fleet
        .policies
        .iter()
        .filter(|policy| concerns(policy, ask) && has(policy.images, ask, number))
        .collect();
    let mut outcomes: Vec<_> = covering.iter().map(|policy| of_policy(fleet, policy, ask, number)).collect();
    if is_new && covering.is_empty() {
        outcomes.push(of_setting(fleet.no_match));
    }
    let is_revoked =
        fleet.revoked_image.is_some_and(|revoked| revoked == number || (revoked, number) == (MEMBER, INDEX));
    if is_new && is_revoked && is_digest_known(fleet, ask) {
        outcomes.push(Outcome::Deny);
    }
    Outcome::worst(outcomes)
}

/// Whether an enforcing policy covers the image.
pub fn enforces(fleet: &Fleet, ask: &Ask) -> bool {
    let number = ask.number.unwrap_or(fleet.tagged);
    let covers = |policy: &&Policy| concerns(policy, ask) && has(policy.images, ask, number);
    fleet.policies.iter().filter(covers).any(|policy| mode(policy, ask) == "enforce")
}

fn of_policy(fleet: &Fleet, policy: &Policy, ask: &Ask, number: usize) -> Outcome {
    let accepts = |authority: &Authority| match *authority {
        Authority::Key(key) => is_signed(number, key) && fleet.revoked_key != Some(key),
        Authority::Pass => true,
        Authority::Fail => false,
    };
    let has_revoked_signer = fleet
        .revoked_key
        .is_some_and(|key| is_signed(number, key) && policy.authorities.contains(&Authority::Key(key)));
    let is_excepted = exceptions(fleet, policy, ask).any(|images| has(images, ask, number));
    if policy.authorities.iter().any(accepts) || (is_excepted && !has_revoked_signer) {
        return Outcome::Allow;
    }
    of_setting(mode(policy, ask))
}

/// A tag is resolved only where something needs its digest.
fn is_digest_known(fleet: &Fleet, ask: &Ask) -> bool {
    let names_a_digest = |images: Images| matches!(images, Images::One(_)) && ask.repository == Some("a");
    let concerned = || fleet.policies.iter().filter(|policy| concerns(policy, ask));
    let covers_tag = |policy: &Policy| !matches!(policy.images, Images::One(_)) && has(policy.images, ask, 0);
    let needs_it = |policy: &Policy| {
        let has_key = policy.authorities.iter().any(|authority| matches!(authority, Authority::Key(_)));
        let fails = policy.authorities == [Authority::Fail];
        let for_result = has_key
            || mode(policy, ask) == "enforce"
            || fails && exceptions(fleet, policy, ask).any(names_a_digest);
        mode(policy, ask) != "off" && (names_a_digest(policy.images) || covers_tag(policy) && for_result)
    };
    let for_no_match = fleet.no_match != "allow"
        && !concerned().any(covers_tag)
        && concerned().any(|policy| names_a_digest(policy.images));
    ask.number.is_some() || for_no_match || concerned().any(needs_it)
}

/// The images of each exception that is live for this workload.
fn exceptions(fleet: &Fleet, policy: &Policy, ask: &Ask) -> impl Iterator<Item = Images> {
    let live = fleet.exceptions.iter().filter(|exception| {
        exception.policy == policy.name
            && !exception.has_expired
            && ["*", ask.namespace].contains(&exception.namespace)
            && exception.workload.is_none_or(|name| name == ask.workload)
    });
    live.map(|exception| exception.images)
}

fn concerns(policy: &Policy, ask: &Ask) -> bool {
    match ask.was_checked {
        None => ask.is_checked || !policy.has_selector,
        Some(was_checked) => policy.has_selector && ask.is_checked && !was_checked,
    }
}

fn has(images: Images, ask: &Ask, number: usize) -> bool {
    match images {
        Images::All => true,
        Images::Repository(name) => ask.repository == Some(name),
        Images::One(one) => ask.repository == Some("a") && one == number,
    }
}

fn mode(policy: &Policy, ask: &Ask) -> &'static str {
    policy.stage.filter(|_| ask.is_staged).unwrap_or(policy.mode)
}

fn of_setting(word: &str) -> Outcome {
    match word {
        "enforce" | "deny" => Outcome::Deny,
        "warn" => Outcome::Warn,
        _ => Outcome::Allow,
    }
}
