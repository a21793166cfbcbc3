//! Holds an image against one policy: its authorities, and then its rule.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_decision::Sight;
use serde_json::{Map, Value, json};

use super::assessment::{AuthorityReport, PolicyMatches, last_end};
use super::authority;
use super::walk::Walk;
use crate::documents::{ImagePolicy, Rule, Trust};
use crate::evidence::{Details, Rejection};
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
    let authority_matches: BTreeMap<_, _> = matches.collect();
    let ends = authority_matches.values().map(|matched| matched.expires);
    // Any authority will do, unless a rule may need each.
    let expires = if policy.rule.is_some() { ends.flatten().min() } else { last_end(ends) };
    let result = PolicyMatches { authority_matches, expires };
    let worst = authorities.iter().filter_map(|report| report.result.as_ref().err()).max();
    match (&policy.rule, worst) {
        (_, Some(why)) if result.authority_matches.is_empty() => Err(why.clone()),
        // The rule would be told that this authority did not match, which nobody knows.
        (Some(_), Some(why)) if why.reason.is_fault() => Err(why.clone()),
        (Some(rule), _) => {
            let input = Arc::new(rule_input(walk, rule, authorities)?.to_string().into());
            walk.apply(rule, input, "It").map(|()| result)
        }
        (None, _) => Ok(result),
    }
}

fn rule_input(walk: &mut Walk<'_>, rule: &Rule, authorities: &[AuthorityReport]) -> Result<Value, Rejection> {
    let (includes, workload) = (rule.includes, &walk.question.subject.object);
    let matches: Value =
        authorities.iter().filter_map(|report| Some((&report.name, with_details(report)?))).collect();
    let mut input = Map::from_iter([("authorityMatches".to_owned(), matches)]);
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

/// An authority's match as policy-controller states it, with each signature's further claims and its annotations.
fn with_details(report: &AuthorityReport) -> Option<Value> {
    let mut matched = json!(report.result.as_ref().ok()?);
    let Some(evidence) = &report.evidence else { return Some(matched) };
    let mut lists = Vec::new();
    for (field, value) in matched.as_object_mut()? {
        match (field.as_str(), value) {
            ("attestations", Value::Object(by_name)) => lists.extend(by_name.values_mut()),
            (_, signatures) => lists.push(signatures),
        }
    }
    let signatures = lists.into_iter().filter_map(Value::as_array_mut).flatten();
    for signature in signatures.filter_map(Value::as_object_mut) {
        let id = signature.get("id").and_then(Value::as_str).unwrap_or_default();
        let Details { claims, annotations } = evidence.details.get(id).cloned().unwrap_or_default();
        signature.extend(claims.into_iter().map(|(name, value)| (name, value.into())));
        signature.insert("annotations".to_owned(), json!(annotations));
    }
    Some(matched)
}
