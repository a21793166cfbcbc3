//! Where keys and trust roots come from. Each KMS is a stand-in, written from its API reference.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use crate::support::*;

fn explain(fleet: &Fleet, image: &Image) -> String {
    reason_of(
        &parse(&fleet.service.cli(&["explain", "-o", "json", &image.pinned()], "").unwrap().stdout)["findings"]
            [0],
    )
}

#[test]
fn a_tuf_root_is_refreshed_and_the_last_good_one_outlives_its_mirror() {
    let tuf = Tuf::serving(&ELSEWHERE.trusted_root());
    let mut fleet = Fleet::start_with(
        &["--refresh-trust-after=200ms"],
        &[tuf.as_remote(), policy("p", "enforce", "**", keyless())],
    );
    let image = fleet.signed_by(&SIGSTORE.ca.issue(Leaf::default()), Bundle, "app");
    assert_eq!(explain(&fleet, &image), "untrusted-certificate");
    let becomes_stale = |fleet: &Fleet, stale| {
        eventually("the gauge", || fleet.metric("trust_stale", &[("source", "TrustRoot/private")]) == stale)
    };

    tuf.publish(3, &SIGSTORE.trusted_root(), hours_ago(-1));
    eventually("the new root", || explain(&fleet, &image) == "pass");
    let spoilers: [&dyn Fn(u32); 3] = [
        &|version| tuf.publish(version, &ELSEWHERE.trusted_root(), hours_ago(1)),
        &|_| tuf.publish(2, &ELSEWHERE.trusted_root(), hours_ago(-1)),
        &|_| tuf.put("targets/trusted_root.json", ELSEWHERE.trusted_root().to_string().into()),
    ];
    for (spoil, version) in spoilers.into_iter().zip([4, 6, 8]) {
        becomes_stale(&fleet, 0);
        spoil(version);
        becomes_stale(&fleet, 1);
        assert_eq!(explain(&fleet, &image), "pass");
        tuf.publish(version + 1, &SIGSTORE.trusted_root(), hours_ago(-1));
    }

    fleet.service.stop(SIGKILL).unwrap();
    drop(tuf);
    fleet.service.resume().unwrap();
    assert_eq!(explain(&fleet, &image), "pass");
}

#[test]
fn the_default_root_is_built_in_and_can_be_a_private_one() {
    let (store, tuf, signer) =
        (Store::start(), Tuf::serving(&SIGSTORE.trusted_root()), SIGSTORE.ca.issue(Leaf::default()));
    let documents = [policy(
        "p",
        "enforce",
        "**",
        json!({"keyless": {"identities": keyless()["keyless"]["identities"]}}),
    )];
    let (image, folder) = (store.signed_by(&signer, Legacy, "app"), scratch_dir("tuf").unwrap());
    let root = folder.path().join("root.json");
    std::fs::write(&root, tuf.root()).unwrap();
    let check = |flags: &[&str]| {
        store.run_check(
            &documents,
            &[&["-o", "json", &image.pinned(), "--tuf-mirror", &tuf.mirror.url], flags].concat(),
            &[("COUNTERSIGN_NO_TUF_REFRESH", "false")],
        )
    };
    let private = ["--tuf-root", root.to_str().unwrap()];

    assert_eq!(reason_of(&first_finding(&check(&private))), "bad-log-entry");
    SIGSTORE.notarise(&store, &image, &signer, Proofs::logged());
    assert_eq!(first_finding(&check(&private)), Value::Null);
    // The public root's keys did not sign this mirror, so the built-in copy stays in use.
    assert_exit(&check(&[]), 1, "warning: Cannot fetch the public Sigstore root");
}

#[test]
fn a_secret_is_needed_hidden_and_followed() {
    let by_reference = policy("p", "enforce", "**", json!({"key": {"secretRef": {"name": "release"}}}));
    let holding = |signer: &Signer| secret("release", json!({"cosign.pub": signer.public_key}));
    let fleet = Fleet::start(&[]);
    let image = fleet.signed("app");
    assert_exit(
        &fleet.try_apply(std::slice::from_ref(&by_reference)),
        1,
        "key.secretRef.name: Secret/release is missing",
    );

    fleet.apply(&[by_reference, holding(&RELEASE)]);
    assert_eq!(explain(&fleet, &image), "pass");
    assert_eq!(parse(&fleet.cli("get secret release -o json"))["data"], json!({"cosign.pub": "(hidden)"}));
    assert_exit(
        &fleet.service.cli(&["delete", "secret", "release"], "").unwrap(),
        1,
        "is needed by ClusterImagePolicy/p",
    );
    fleet.apply(&[holding(&STRANGER)]);
    assert_eq!(explain(&fleet, &image), "wrong-key");
}

/// All four vendors at one address. Each answers only to its own kind of login.
fn kms(public_key: Arc<Mutex<String>>) -> StandIn {
    StandIn::start("https", move |asked| {
        let pem = public_key.lock().unwrap().clone();
        let spki = pem::parse(&pem).unwrap().into_contents();
        let has_token = asked.header("authorization") == "Bearer granted";
        let answer = match asked.path() {
            "/" if asked.header("x-amz-target") == "TrentService.GetPublicKey"
                && asked.header("authorization").starts_with("AWS4-HMAC-SHA256 Credential=AKIDTEST/")
                && asked.header("authorization").contains("/eu-west-1/kms/aws4_request")
                && parse(&asked.body)["KeyId"] == "arn:aws:kms:eu-west-1:1:alias/release" =>
            {
                json!({"PublicKey": base64(spki)})
            }
            "/google-token" if asked.body.contains("assertion=") => {
                json!({"access_token": "granted", "expires_in": 3600})
            }
            "/v1/projects/p/locations/l/keyRings/r/cryptoKeys/k/cryptoKeyVersions" if has_token => {
                json!({"cryptoKeyVersions": [{"name": "k/cryptoKeyVersions/9"}, {"name": "k/cryptoKeyVersions/10"}]})
            }
            "/v1/projects/p/locations/l/keyRings/r/cryptoKeys/k/cryptoKeyVersions/10/publicKey"
                if has_token =>
            {
                json!({"pem": pem})
            }
            "/tenant/oauth2/v2.0/token" if asked.body.contains("client_secret=hunter2") => {
                json!({"access_token": "granted"})
            }
            "/keys/release/" if has_token => {
                let [x, y] = [64, 32]
                    .map(|from_end| BASE64_URL_SAFE_NO_PAD.encode(&spki[spki.len() - from_end..][..32]));
                json!({"key": {"kty": "EC", "crv": "P-256", "x": x, "y": y}})
            }
            "/v1/transit/keys/release" if asked.header("x-vault-token") == "hunter2" => {
                json!({"data": {"type": "ecdsa-p256", "latest_version": 2, "keys": {"1": {}, "2": {"public_key": pem}}}})
            }
            _ => return StatusCode::FORBIDDEN.into_response(),
        };
        axum::Json(answer).into_response()
    })
}

#[test]
fn a_key_in_each_kms_is_fetched_and_refreshed() {
    let (public_key, folder) = (Arc::new(Mutex::new(String::new())), scratch_dir("kms").unwrap());
    let kms = kms(Arc::clone(&public_key));
    let file = |name: &str, content: &str| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let account = json!({
        "type": "service_account", "project_id": "p", "client_email": "countersign@p.test", "token_uri": format!("{}/google-token", kms.url),
        "private_key": rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem(),
    });
    let (ca, account) = (file("ca.pem", &WEB_CA.certificate), file("account.json", &account.to_string()));
    let env = [
        ("SSL_CERT_FILE", ca.as_str()),
        ("AWS_ACCESS_KEY_ID", "AKIDTEST"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("GOOGLE_APPLICATION_CREDENTIALS", &account),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS", &kms.url),
        ("AZURE_AUTHORITY_HOST", &kms.url),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_CLIENT_SECRET", "hunter2"),
        ("VAULT_ADDR", &kms.url),
        ("VAULT_TOKEN", "hunter2"),
    ];
    let mut fleet = Fleet::start(&[]);
    fleet.service.restart_with(&["--refresh-trust-after=200ms"], &env).unwrap();
    let (image, in_kms) =
        (fleet.signed("app"), |uri: &str| [policy("p", "enforce", "**", json!({"key": {"kms": uri}}))]);
    for uri in [
        &format!("awskms://{}/arn:aws:kms:eu-west-1:1:alias/release", kms.address),
        "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k",
        &format!("azurekms://{}/release", kms.address),
        "hashivault://release",
    ] {
        public_key.lock().unwrap().clone_from(&RELEASE.public_key);
        fleet.apply(&in_kms(uri));
        assert_eq!(explain(&fleet, &image), "pass", "{uri}");
        public_key.lock().unwrap().clone_from(&STRANGER.public_key);
        eventually("the rotated key", || explain(&fleet, &image) == "wrong-key");
    }
    assert_exit(
        &fleet.try_apply(&in_kms("hashivault://other")),
        1,
        "key.kms: Cannot fetch hashivault://other: 127.0.0.1 answered 403",
    );
    assert!(!fleet.service.process().unwrap().log().contains("hunter2"));
}
