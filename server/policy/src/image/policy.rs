//! Holds an image against one policy: its authorities, and then its rule.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_decision::Sight;
use serde_json::{Map, Value, json};

use super::assessment::{AuthorityReport, PolicyMatches};
use super::authority;
use super::walk::Walk;
use crate::documents::{ImagePolicy, Rule, Trust};
use crate::evidence::Rejection;
use countersign_decision::Reason;

pub(super) fn assess(
    walk: &mut Walk<'_>,
    policy: &ImagePolicy,
) -> (Result<PolicyMatches, Rejection>, Vec<AuthorityReport>) {
    // Unless a rule reads them, the others cannot add to a static pass, so the registry is left alone.
    let is_settled = policy.rule.is_none()
        && policy.authorities.iter().any(|authority| matches!(authority.trust, Trust::Pass));
    let considered =
        policy.authorities.iter().filter(|authority| !is_settled || matches!(authority.trust, Trust::Pass));
    let authorities: Vec<AuthorityReport> =
        considered.map(|authority| authority::assess(walk, authority)).collect();
    (conclude(walk, policy, &authorities), authorities)
}

fn conclude(
    walk: &mut Walk<'_>,
    policy: &ImagePolicy,
    authorities: &[AuthorityReport],
) -> Result<PolicyMatches, Rejection> {
    let matches =
        authorities.iter().filter_map(|report| Some((report.name.clone(), report.result.clone().ok()?)));
    let result = PolicyMatches { authority_matches: matches.collect::<BTreeMap<_, _>>() };
    let worst = authorities.iter().filter_map(|report| report.result.as_ref().err()).max();
    match (&policy.rule, worst) {
        (_, Some(why)) if result.authority_matches.is_empty() => Err(why.clone()),
        // The rule would be told that this authority did not match, which nobody knows.
        (Some(_), Some(why)) if why.reason.is_fault() => Err(why.clone()),
        (Some(rule), _) => {
            let input = Arc::new(rule_input(walk, rule, &result)?.to_string().into());
            walk.apply(rule, input, "It").map(|()| result)
        }
        (None, _) => Ok(result),
    }
}

fn rule_input(walk: &mut Walk<'_>, rule: &Rule, result: &PolicyMatches) -> Result<Value, Rejection> {
    let (includes, workload) = (rule.includes, &walk.question.subject.object);
    let mut input = Map::from_iter([("authorityMatches".to_owned(), json!(result.authority_matches))]);
    if includes.config {
        let config = serde_json::from_str(walk.config()?.text());
        input.insert(
            "config".to_owned(),
            config.map_err(|error| Rejection::new(Reason::RegistryError, error))?,
        );
    }
    if includes.type_meta {
        let kind = workload.kind();
        input.insert("typemeta".to_owned(), json!({"apiVersion": kind.api_version(), "kind": kind.kind}));
    }
    let withheld = Sight::withheld_from(workload.object());
    if (rule.reads_env && withheld.env) || (includes.object.metadata && withheld.metadata) {
        return Err(Rejection::new(
            Reason::RuleError,
            "Its rule reads more of the object than the cluster has sent so far",
        ));
    }
    let mut excerpt = includes.object.excerpt(workload.object());
    for (field, is_included) in [("metadata", includes.object.metadata), ("spec", includes.object.spec)] {
        if is_included {
            // A CUE rule passes where a field is absent, so a missing object is not passed on as one.
            let absent =
                || Rejection::new(Reason::RuleError, "Its rule reads the object, and none was given");
            input.insert(
                field.to_owned(),
                workload.object().get(field).and(excerpt.get_mut(field)).ok_or_else(absent)?.take(),
            );
        }
    }
    Ok(input.into())
}
