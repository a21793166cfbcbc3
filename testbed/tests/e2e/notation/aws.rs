//! AWS Signer, against a stand-in that is written from its API reference.

use std::sync::{Arc, Mutex};

use sha2::{Digest as _, Sha384};

use super::*;

const PROFILE: &str = "arn:aws:signer:eu-west-1:123456789012:/signing-profiles/Release";
const JOB: &str = "arn:aws:signer:eu-west-1:123456789012:/signing-jobs/";

#[test]
fn a_profile_is_the_identity_and_aws_is_asked_about_revocation() {
    let (store, root) = (Store::start(), spec("aws-root", CA).self_signed());
    let leaf = Spec { key: "P-384", ..spec("aws", LEAF) }.issued_by(&root);
    let signed_at = in_hours(-1);
    let job = |name: &str| {
        store.notarised_as(name, &leaf, |draft| {
            draft
                .by_signing_authority(signed_at)
                .with_critical(PLUGIN, json!("com.amazonaws.signer.notation.plugin"))
                .with_critical("com.amazonaws.signer.signingProfileVersion", json!(format!("{PROFILE}/V1")))
                .with_critical("com.amazonaws.signer.signingJob", json!(format!("{JOB}{name}")))
        })
    };
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&calls);
    let aws = StandIn::start("http", move |asked| {
        let url = reqwest::Url::parse(&format!("http://signer{}", asked.parts.uri)).unwrap();
        let query = Vec::from_iter(url.query_pairs().map(|(name, value)| format!("{name}={value}")));
        let is_signed = asked.header("authorization").contains("Credential=AKID/")
            && asked.header("authorization").contains("/eu-west-1/signer/aws4_request");
        let is_about = |name| query.contains(&format!("jobArn={JOB}{name}"));
        let answer = if asked.path() != "/revocations" || !is_signed || is_about("away") {
            StatusCode::FORBIDDEN.into_response()
        } else {
            json!({"revokedEntities": Vec::from_iter(is_about("revoked").then(|| format!("{JOB}revoked")))})
                .to_string()
                .into_response()
        };
        log.lock().unwrap().push(query);
        answer
    });
    let env = [
        ("AWS_ENDPOINT_URL_SIGNER", aws.url.as_str()),
        ("AWS_ACCESS_KEY_ID", "AKID"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let reason = |identity: &str, image: &Image| {
        let authority =
            json!({"notation": {"signingAuthorityStore": {"data": root.pem()}, "identities": [identity]}});
        reason_of(&first_finding(&store.run_check(
            &[notation_policy(authority)],
            &["-o", "json", &image.pinned()],
            &env,
        )))
    };

    let good = job("good");
    for other in ["*", ACME, &format!("{PROFILE}/V2"), &format!("{PROFILE}2"), &PROFILE.replace("123", "321")]
    {
        assert_eq!(reason(other, &good), "wrong-identity", "{other}");
    }
    let without_plugin = store.notarised_as("plain", &leaf, |draft| draft.by_signing_authority(signed_at));
    assert_eq!(reason(PROFILE, &without_plugin), "wrong-identity");
    assert!(calls.lock().unwrap().is_empty());

    assert_eq!([reason(PROFILE, &good), reason(&format!("{PROFILE}/V1").to_lowercase(), &good)], ["pass"; 2]);
    let [own, parent] = [&leaf, &root].map(|cert| {
        hex::encode(Sha384::digest(
            x509_parser::parse_x509_certificate(&cert.der()).unwrap().1.tbs_certificate,
        ))
    });
    let expected = [
        format!("certificateHashes={own}{parent}"),
        format!("certificateHashes={parent}{parent}"),
        format!("jobArn={JOB}good"),
        "platformId=Notation-OCI-SHA384-ECDSA".to_owned(),
        format!("profileVersionArn={PROFILE}/V1"),
        format!("signatureTimestamp={signed_at:.0}"),
    ];
    assert_eq!(calls.lock().unwrap()[0], expected);
    assert_eq!(
        [reason(PROFILE, &job("revoked")), reason(PROFILE, &job("away"))],
        ["revoked-certificate", "trust-unavailable"]
    );
}
