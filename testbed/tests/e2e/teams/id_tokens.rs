//! A pipeline's ID token, from a stand-in for GitHub Actions, which also signs what no real issuer would.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jsonwebtoken::{EncodingKey, Header};

use super::*;

const WHO_AM_I: &str = "--config countersign.yaml whoami";

#[test]
fn only_a_current_token_for_us_by_a_key_of_the_issuer_counts() {
    let key = token_key();
    let github = GitHub::start(key.clone());
    let grants = json!([{"claims": {"repository_id": 42}, "role": "planner"}, {"claims": {"email": "boss@acme.test"}, "role": "admin"}]);
    let fleet = Fleet::start(&[identity_provider("github", &github.server.url, grants)]);
    fleet.share_config();
    let try_token = |token: &str| fleet.cli_with(&[("COUNTERSIGN_TOKEN", token.to_owned())], WHO_AM_I);
    assert_exit(
        &fleet.cli_with(&github.job("pull_request"), WHO_AM_I),
        0,
        "github:repo:acme/platform:pull_request",
    );

    let good = job_claims(&github.server.url, Provider::CLIENT, "pull_request");
    let spoilt =
        |field: &str, value: Value| sign_token(&with(good.clone(), &format!("/{field}"), value), &key);
    let encoded = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let shared_secret = EncodingKey::from_secret(b"public").unwrap();
    let for_another_client =
        with(with(good.clone(), "/aud", json!([Provider::CLIENT, "other"])), "/azp", json!("other"));
    for (token, cause) in [
        (spoilt("exp", json!(hours_ago(1).as_second())), "has expired"),
        (spoilt("exp", Value::Null), "has expired"),
        (spoilt("nbf", json!(hours_ago(-1).as_second())), "not valid yet"),
        (spoilt("aud", json!("other")), "another audience"),
        (sign_token(&for_another_client, &key), "another audience"),
        (spoilt("iss", json!("https://other.test")), "no IdentityProvider has its issuer"),
        (spoilt("repository_id", json!("43")), "no grant"),
        (sign_token(&good, &token_key()), "no key of its issuer"),
        (format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&good)), "not a JWT that is signed"),
        (
            jsonwebtoken::encode(&Header::default(), &good, &shared_secret).unwrap(),
            "not a JWT that is signed",
        ),
    ] {
        assert_exit(&try_token(&token), 2, cause);
    }
    let unverified = with(good.clone(), "/email", json!("boss@acme.test"));
    assert_exit(&try_token(&sign_token(&unverified, &key)), 0, "planner");
    assert_exit(&try_token(&sign_token(&with(unverified, "/email_verified", json!(true)), &key)), 0, "admin");

    let next = token_key();
    github.rotate_to(&next);
    assert_exit(&try_token(&sign_token(&good, &next)), 0, "planner");
    assert_exit(&try_token(&sign_token(&good, &key)), 2, "no key of its issuer");
    drop(github);
    assert_exit(&try_token(&sign_token(&good, &next)), 0, "planner");
}

#[test]
fn a_grant_for_everyone_and_an_issuer_in_clear_are_refused() {
    let fleet = Fleet::start(&[]);
    let grant = |claims: Value| json!([{"claims": claims, "role": "viewer"}]);
    for (issuer, grants, cause) in [
        ("https://id.test", grant(json!({})), "would let in everyone"),
        ("https://id.test", grant(json!({"aud": "countersign"})), "would let in everyone"),
        ("https://id.test", json!([{"role": "viewer"}]), "claims"),
        ("https://id.test", with(grant(json!({"sub": "a"})), "/0/teams", json!([])), "teams"),
        ("http://id.test", grant(json!({"sub": "a"})), "plain HTTP is only for loopback"),
    ] {
        assert_exit(&fleet.try_apply(&[identity_provider("sso", issuer, grants)]), 1, cause);
    }
}
