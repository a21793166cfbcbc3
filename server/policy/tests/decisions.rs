//! Planning and deciding, with the facts supplied by hand.
#![cfg(test)]

use std::collections::HashSet;
use std::sync::Arc;

use countersign_decision::{Cause, NoMatch, OnOutage, Outcome, Place, Reason, Remembered, Subject};
use countersign_policy::*;
use countersign_workload::Digest;
use serde_json::{Value, json};

const KEYS: [&str; 2] = [
    "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvsCogZHyvCGQHV2GUJi/64o+6MFTvRRmejr1WS/+4KDkCgJ6Q8Z9M9UuVgi88MHFy6LJOw5X+re/FXGOJzYnzg==",
    "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEDjV2XJBwcSv3FUMF1sY5uEw+XweowCmqK5ZK4SrITFmYfTckL7JuRyo4YQI58+f/KsJkV3ufqiYJCuzv9d35zw==",
];
const TAGGED: &str = "r.io/app:v1";

fn key(index: usize) -> Value {
    json!({"key": {"data": format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", KEYS[index])}})
}

fn fixed(action: &str) -> Value {
    json!({"static": {"action": action}})
}

fn policy(name: &str, mode: &str, glob: &str, authorities: &[Value]) -> Document {
    Document::from_body(&json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": name},
        "spec": {"mode": mode, "images": [{"glob": glob}], "authorities": authorities},
    }))
    .unwrap()
}

fn signed() -> Result<Arc<Evidence>, Fault> {
    Ok(Arc::new(Evidence { signatures: vec![Signature::default()], ..Evidence::default() }))
}

fn unsigned() -> Result<Arc<Evidence>, Fault> {
    Ok(Arc::default())
}

fn down() -> Result<Arc<Evidence>, Fault> {
    Err(Fault::new(Reason::RegistryUnreachable, "r.io answered 503"))
}

fn question<'a>(policies: &'a PolicySet, settings: &'a ClusterSettings, image: &'a str) -> Question<'a> {
    static BARE: std::sync::LazyLock<Subject> = std::sync::LazyLock::new(Subject::bare);
    Question { settings, ..Question::new(policies, Place::nowhere(), &BARE, image) }
}

fn plan(question: &Question<'_>, facts: &Facts) -> Vec<Need> {
    advance(question, facts).err().unwrap_or_default()
}

struct Run {
    verdict: Assessment,
    asked: Vec<Fingerprint>,
}

/// Resolves any tag to an image that is no index, and answers the needs for evidence with `answers`, in order.
fn run(documents: &[Document], image: &str, answers: &[Result<Arc<Evidence>, Fault>]) -> Run {
    let (policies, settings) = (PolicySet::new(documents).unwrap(), ClusterSettings::default());
    let question = question(&policies, &settings, image);
    let (mut facts, mut asked) = (Facts::default(), Vec::new());
    while let Some(need) = plan(&question, &facts).into_iter().next() {
        if let Need::Digest(_) = need {
            facts.learn(need.key(), Ok(Fact::Digest(Digest::sha256(b""))));
        } else if let Need::Members(..) = need {
            facts.learn(need.key(), Ok(Fact::Members(Arc::default())));
        } else {
            facts.learn(need.key(), answers[asked.len()].clone().map(Fact::Evidence));
            asked.push(need.key());
        }
    }
    Run { verdict: decide(&question, &facts), asked }
}

fn summary(verdict: &Assessment) -> (Outcome, Vec<Reason>) {
    (verdict.outcome(), verdict.findings.iter().map(|finding| finding.reason).collect())
}

#[test]
fn any_authority_will_do_and_a_fault_is_never_reported_as_unsigned() {
    let documents = [policy("p", "enforce", "r.io/**", &[key(0), key(1)])];
    for (answers, expected) in [
        ([unsigned(), signed()], (Outcome::Allow, vec![])),
        ([down(), signed()], (Outcome::Allow, vec![])),
        ([unsigned(), unsigned()], (Outcome::Deny, vec![Reason::NoSignature])),
        ([down(), unsigned()], (Outcome::Deny, vec![Reason::RegistryUnreachable])),
    ] {
        assert_eq!(summary(&run(&documents, TAGGED, &answers).verdict), expected);
    }
}

#[test]
fn every_matching_policy_must_pass() {
    let documents = [policy("a", "enforce", "r.io/**", &[key(0)]), policy("b", "warn", "**", &[key(1)])];
    assert_eq!(run(&documents, TAGGED, &[signed(), down()]).verdict.outcome(), Outcome::Warn);
    assert_eq!(run(&documents, TAGGED, &[unsigned(), signed()]).verdict.outcome(), Outcome::Deny);
}

#[test]
fn a_finding_gives_cause_image_policy_and_fix() {
    let verdict = run(&[policy("signed", "warn", "**", &[key(0)])], TAGGED, &[unsigned()]).verdict;
    let expected = format!(
        "no signature: r.io/app:v1 (policy signed). The registry has none for this digest. \
         Sign it as the policy asks: cosign sign [--key KEY] r.io/app:v1@{}",
        Digest::sha256(b"")
    );
    assert_eq!(verdict.findings[0].message, expected);
}

#[test]
fn static_authorities_and_unmatched_images_need_nothing() {
    for (document, outcome) in [
        (policy("p", "enforce", "**", &[key(0), fixed("pass")]), Outcome::Allow),
        (policy("p", "enforce", "**", &[fixed("fail")]), Outcome::Deny),
        (policy("p", "enforce", "other.io/**", &[key(0)]), Outcome::Allow),
    ] {
        let verdict = run(&[document], TAGGED, &[]).verdict;
        assert_eq!((verdict.outcome(), verdict.pinned), (outcome, None));
    }
}

#[test]
fn a_policy_on_a_digest_applies_once_the_tag_is_pinned() {
    let blocked = format!("**@{}", Digest::sha256(b""));
    let documents = [policy("b", "enforce", &blocked, &[fixed("fail")])];
    let other = [policy("b", "enforce", "**@sha256:0*", &[fixed("fail")])];
    assert_eq!(run(&other, TAGGED, &[]).verdict.outcome(), Outcome::Allow);
    assert_eq!(
        summary(&run(&documents, TAGGED, &[signed()]).verdict),
        (Outcome::Deny, vec![Reason::StaticFail])
    );
}

#[test]
fn missing_facts_are_never_a_pass() {
    let (policies, settings) =
        (PolicySet::new(&[policy("p", "enforce", "**", &[key(0)])]).unwrap(), ClusterSettings::default());
    let pinned = format!("{TAGGED}@{}", Digest::sha256(b""));
    for (image, may_resolve_tag, reason) in [
        (TAGGED, true, Reason::Timeout),
        (TAGGED, false, Reason::NotPinned),
        (&pinned, false, Reason::Timeout),
        ("r.io/App", true, Reason::InvalidReference),
    ] {
        let question = Question { may_resolve_tag, ..question(&policies, &settings, image) };
        assert_eq!(summary(&decide(&question, &Facts::default())), (Outcome::Deny, vec![reason]));
    }
}

#[test]
fn an_unreadable_reference_only_warns_where_nothing_enforces() {
    let verdict = run(&[policy("p", "warn", "**", &[fixed("pass")])], "not an image", &[]).verdict;
    assert_eq!(summary(&verdict), (Outcome::Warn, vec![Reason::InvalidReference]));
}

#[test]
fn a_warn_policy_counts_as_a_match() {
    let policies = PolicySet::new(&[policy("p", "warn", "r.io/**", &[fixed("fail")])]).unwrap();
    let settings = ClusterSettings { no_match: NoMatch::Deny, ..ClusterSettings::default() };
    let outcome = |image| summary(&decide(&question(&policies, &settings, image), &Facts::default()));
    assert_eq!(outcome(TAGGED), (Outcome::Warn, vec![Reason::StaticFail]));
    assert_eq!(outcome("nginx"), (Outcome::Deny, vec![Reason::NoMatchingPolicy]));
}

#[test]
fn a_fingerprint_follows_the_trust_material_and_nothing_else() {
    let fingerprint =
        |name, mode, authority| run(&[policy(name, mode, "**", &[authority])], TAGGED, &[signed()]).asked[0];
    let with = |field: &str, value: &str| {
        let mut authority = key(0);
        match field {
            "hashAlgorithm" => authority["key"][field] = value.into(),
            _ => authority[field] = value.into(),
        }
        authority
    };
    assert_eq!(fingerprint("a", "warn", key(0)), fingerprint("b", "enforce", with("name", "release")));

    let extended = |field: &str, value: Value| json!({"key": key(0)["key"], field: value});
    let different = [
        key(0),
        key(1),
        with("hashAlgorithm", "sha512"),
        with("signatureFormat", "legacy"),
        with("signatureFormat", "bundle"),
        extended("source", json!([{"oci": "r.io/signatures"}])),
        extended("source", json!([{"tagPrefix": "x"}])),
        extended("attestations", json!([{"name": "a", "predicateType": "vuln"}])),
        extended("attestations", json!([{"name": "a", "predicateType": "spdx"}])),
    ];
    let fingerprints: HashSet<_> =
        different.iter().map(|authority| fingerprint("a", "warn", authority.clone())).collect();
    assert_eq!(fingerprints.len(), different.len());
}

#[test]
fn policies_that_share_an_authority_ask_once() {
    let documents = [policy("a", "enforce", "**", &[key(0)]), policy("b", "warn", "**", &[key(0)])];
    let run = run(&documents, TAGGED, &[signed()]);
    assert_eq!((run.asked.len(), run.verdict.policies.len()), (1, 2));
}

#[test]
fn an_authority_with_a_pull_secret_does_not_share_the_fetch_of_one_without() {
    let from = |source: Value| json!({"key": key(0)["key"], "source": [source]});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": r#"{"auths": {"r.io": {"username": "a", "password": "b"}}}"#},
    });
    let documents = [
        policy("a", "warn", "**", &[from(json!({"oci": "r.io/signatures"}))]),
        policy(
            "b",
            "enforce",
            "**",
            &[from(json!({"oci": "r.io/signatures", "signaturePullSecrets": [{"name": "login"}]}))],
        ),
        Document::from_body(&secret).unwrap(),
    ];
    assert_eq!(run(&documents, TAGGED, &[down(), signed()]).verdict.outcome(), Outcome::Warn);
}

/// An exception to the policy `p`, and this revocation.
fn excepted_but(revoked: Value) -> [Document; 2] {
    let exception = json!({"policy": "p", "images": ["r.io/**"], "reason": "migration", "expires": "2999-01-01T00:00:00Z"});
    [("Exception", exception), ("Revocation", revoked)].map(|(kind, spec)| {
        let body = json!({"apiVersion": "countersign.dev/v1", "kind": kind, "metadata": {"name": "one"}, "spec": spec});
        Document::from_body(&body).unwrap()
    })
}

#[test]
fn an_exception_to_a_static_fail_admits_no_tag_that_could_hide_a_revoked_digest() {
    let others = excepted_but(json!({"digest": Digest::sha256(b"revoked").to_string()}));
    let documents = [&[policy("p", "enforce", "**", &[fixed("fail")])], &others[..]].concat();
    assert_eq!(run(&documents, TAGGED, &[]).verdict.outcome(), Outcome::Allow);

    let (policies, settings) = (PolicySet::new(&documents).unwrap(), ClusterSettings::default());
    let unresolved = decide(&question(&policies, &settings, TAGGED), &Facts::default());
    assert_eq!(summary(&unresolved), (Outcome::Deny, vec![Reason::Timeout]));
}

#[test]
fn a_missing_or_unjudged_attestation_hides_no_revoked_signer_from_an_exception() {
    let others = excepted_but(json!({"identity": "leaked@example.com"}));
    let attestation = Attestation {
        signature: Signature {
            signers: vec!["identity:leaked@example.com".to_owned()],
            ..Signature::default()
        },
        predicate_type: "https://example.com/b".to_owned(),
        digest: String::new(),
        statement: None,
    };
    // With no statement, its rule ends in an error.
    let unjudged = Attestation { signature: Signature::default(), ..attestation.clone() };
    let evidence = Arc::new(Evidence { attestations: vec![attestation, unjudged], ..Evidence::default() });
    for names in [["a", "b"], ["b", "a"]] {
        let required = names.map(|name| {
            json!({"name": name, "predicateType": format!("https://example.com/{name}"), "policy": {"type": "cel", "data": "true"}})
        });
        let authority = json!({"key": key(0)["key"], "attestations": required});
        let documents = [&[policy("p", "enforce", "**", &[authority])], &others[..]].concat();
        let verdict = run(&documents, TAGGED, &[Ok(Arc::clone(&evidence))]).verdict;
        assert_eq!(summary(&verdict), (Outcome::Deny, vec![Reason::Revoked]), "{names:?}");
    }
}

#[test]
fn a_rule_that_is_late_beside_a_missing_attestation_hides_no_revoked_signer() {
    let sound = Attestation {
        signature: Signature::default(),
        predicate_type: "https://example.com/b".to_owned(),
        digest: String::new(),
        statement: Some(Arc::new("{}".to_owned().into())),
    };
    let signature =
        Signature { signers: vec!["identity:leaked@example.com".to_owned()], ..Signature::default() };
    let attestations = vec![Attestation { signature, ..sound.clone() }, sound];
    let evidence = Arc::new(Evidence { attestations, ..Evidence::default() });
    let required = ["a", "b"].map(|name| {
        json!({"name": name, "predicateType": format!("https://example.com/{name}"), "policy": {"type": "cel", "data": "true"}})
    });
    let authority = json!({"key": key(0)["key"], "attestations": required});
    let others = excepted_but(json!({"identity": "leaked@example.com"}));
    let documents = [&[policy("p", "enforce", "**", &[authority])], &others[..]].concat();

    let late = Err(Fault::new(Reason::Timeout, "The rule did not answer"));
    let verdict = run(&documents, TAGGED, &[Ok(evidence), late]).verdict;
    assert_eq!(summary(&verdict), (Outcome::Deny, vec![Reason::Revoked]));
}

#[test]
fn what_an_index_lists_is_held_against_the_revoked_digests() {
    let revoked = Digest::sha256(b"revoked");
    let [exception, revocation] = excepted_but(json!({"digest": revoked.to_string()}));
    let hit = Ok(Fact::Members([Digest::sha256(b"other"), revoked].into()));
    let clear = Ok(Fact::Members([Digest::sha256(b"other")].into()));
    let away = Err(Fault::new(Reason::RegistryUnreachable, "r.io answered 503"));
    let passing = |mode| vec![policy("p", mode, "**", &[fixed("pass")])];
    let excepted = vec![policy("p", "enforce", "**", &[fixed("fail")]), exception];
    for (mut documents, members, expected) in [
        (passing("enforce"), &clear, (Outcome::Allow, vec![])),
        (passing("enforce"), &hit, (Outcome::Deny, vec![Reason::Revoked])),
        (passing("warn"), &hit, (Outcome::Deny, vec![Reason::Revoked])),
        (Vec::new(), &hit, (Outcome::Deny, vec![Reason::Revoked])),
        (excepted.clone(), &hit, (Outcome::Deny, vec![Reason::StaticFail, Reason::Revoked])),
        (excepted.clone(), &clear, (Outcome::Allow, vec![Reason::StaticFail])),
        (excepted, &away, (Outcome::Deny, vec![Reason::RegistryUnreachable])),
        (passing("enforce"), &away, (Outcome::Deny, vec![Reason::RegistryUnreachable])),
        (passing("warn"), &away, (Outcome::Warn, vec![Reason::RegistryUnreachable])),
        (Vec::new(), &away, (Outcome::Warn, vec![Reason::RegistryUnreachable])),
    ] {
        documents.push(revocation.clone());
        let policies = PolicySet::new(&documents).unwrap();
        let settings = ClusterSettings::default();
        let image = format!("{TAGGED}@{}", Digest::sha256(b"index"));
        let question = question(&policies, &settings, &image);
        let mut facts = Facts::default();
        for need in plan(&question, &Facts::default()) {
            facts.learn(need.key(), members.clone());
        }
        assert_eq!(summary(&decide(&question, &facts)), expected);
    }
}

#[test]
fn a_broken_rule_in_one_authority_hides_no_outage_in_another_from_an_exception() {
    let rule = json!({"type": "cel", "data": "true"});
    let required = json!([{"name": "a", "predicateType": "https://example.com/a", "policy": rule}]);
    let with_rule = json!({"key": key(0)["key"], "attestations": required});
    // With no statement, its rule ends in an error.
    let attestation = Attestation {
        signature: Signature::default(),
        predicate_type: "https://example.com/a".to_owned(),
        digest: String::new(),
        statement: None,
    };
    let unjudged = Ok(Arc::new(Evidence { attestations: vec![attestation], ..Evidence::default() }));
    let others = excepted_but(json!({"identity": "leaked@example.com"}));
    let documents = [&[policy("p", "enforce", "**", &[with_rule, key(1)])], &others[..]].concat();

    let away = Err(Fault::new(Reason::TrustUnavailable, "The KMS answered 503"));
    let verdict = run(&documents, TAGGED, &[unjudged.clone(), away]).verdict;
    assert_eq!(summary(&verdict), (Outcome::Deny, vec![Reason::TrustUnavailable]));
    let verdict = run(&documents, TAGGED, &[unjudged, unsigned()]).verdict;
    assert_eq!(summary(&verdict), (Outcome::Allow, vec![Reason::RuleError]));
}

#[test]
fn a_shim_remembers_a_revoked_signer_that_another_authoritys_fault_stood_beside() {
    let others = excepted_but(json!({"identity": "leaked@example.com"}));
    let documents = [&[policy("p", "enforce", "**", &[key(0), key(1)])], &others[..]].concat();
    let signature =
        Signature { signers: vec!["identity:leaked@example.com".to_owned()], ..Signature::default() };
    let revoked = Ok(Arc::new(Evidence { signatures: vec![signature], ..Evidence::default() }));
    let verdict = run(&documents, TAGGED, &[revoked, down()]).verdict.verdict();
    assert_eq!((verdict.outcome(), verdict.findings[0].reason), (Outcome::Deny, Reason::RegistryUnreachable));

    let (policies, settings) = (PolicySet::new(&documents).unwrap(), ClusterSettings::default());
    let question = question(&policies, &settings, TAGGED);
    let cluster = policies.for_cluster("", &Default::default(), |_| None, question.now);
    let mut remembered = Remembered::default();
    remembered.learn(&cluster, &verdict, 0);
    let away = Cause::new(Reason::ServiceUnreachable, "It could not be checked");
    let digest = Digest::sha256(b"");
    let alone = cluster.recall(&question.request(), Some((&digest, &remembered)), &away, OnOutage::Warn);
    assert_eq!((alone.outcome(), alone.findings[0].reason), (Outcome::Deny, Reason::Revoked));
}

#[test]
fn a_result_that_the_first_release_stored_by_name_still_counts() {
    let others = excepted_but(json!({"identity": "leaked@example.com"}));
    let documents = [&[policy("p", "enforce", "**", &[key(0)])], &others[..]].concat();
    let (policies, settings) = (PolicySet::new(&documents).unwrap(), ClusterSettings::default());
    let question = question(&policies, &settings, TAGGED);
    let cluster = policies.for_cluster("", &Default::default(), |_| None, question.now);
    let away = Cause::new(Reason::ServiceUnreachable, "It could not be checked");
    for (was_revoked, on_outage, expected) in
        [(false, OnOutage::Deny, Outcome::Allow), (true, OnOutage::Warn, Outcome::Deny)]
    {
        let stored = countersign_proto::v1::RememberedPass {
            revoked: [("p".to_owned(), was_revoked)].into(),
            ..Default::default()
        };
        let (digest, remembered) = (Digest::sha256(b""), countersign_client::from_remembered(&stored));
        let verdict = cluster.recall(&question.request(), Some((&digest, &remembered)), &away, on_outage);
        assert_eq!(verdict.outcome(), expected);
    }
}
