//! Signatures that are not made by cosign with the public Sigstore, and keys behind private CAs.

use crate::support::*;

fn held_to(field: &str, sigstore: &Sigstore, authority: Value) -> [Value; 2] {
    let authority = with(authority, &format!("/{field}"), json!({"trustRootRef": "private"}));
    [sigstore.document(), policy("signed", "enforce", "**", authority)]
}

#[test]
fn a_log_entry_that_is_not_attached_is_looked_up() {
    let store = Store::start();
    let expired =
        SIGSTORE.ca.issue(Leaf { not_before: hours_ago(4), not_after: hours_ago(2), ..Leaf::default() });
    let documents = held_to("ctlog", &SIGSTORE, keyless());
    let image = store.signed_by(&expired, Legacy, "app");
    assert_eq!(store.reason(&documents, &image), "bad-log-entry");
    SIGSTORE.log_only(&store, &image, &expired, Log::V1, hours_ago(3));
    assert_eq!(store.reason(&documents, &image), "pass");

    // The entry's time counts, as an attached one's does.
    let late = store.signed_by(&expired, Legacy, "app");
    SIGSTORE.log_only(&store, &late, &expired, Log::V1, hours_ago(1));
    assert_eq!(store.reason(&documents, &late), "untrusted-certificate");

    let provenance = with(keyless(), "/attestations", json!([{"name": "a", "predicateType": "custom"}]));
    for log in [Log::V1, Log::V1Intoto] {
        let image = store.unsigned("app");
        expired.attest(&image, Legacy, "custom", &json!({})).unwrap();
        SIGSTORE.log_only(&store, &image, &expired, log, hours_ago(3));
        assert_eq!(store.reason(&held_to("ctlog", &SIGSTORE, provenance.clone()), &image), "pass", "{log:?}");
    }
}

#[test]
fn an_entry_is_looked_up_once_and_a_log_that_is_away_is_a_fault() {
    let sigstore = Sigstore::new();
    let documents = held_to("ctlog", &sigstore, key(&RELEASE));
    let fleet = Fleet::start_with(&["--keep-pass-for=0s"], &documents);
    let (logged, unlogged) = (fleet.signed("logged"), fleet.signed("unlogged"));
    let strangers = fleet.signed_by(&STRANGER, Legacy, "strangers");
    sigstore.log_only(&fleet, &logged, &RELEASE, Log::V1, hours_ago(0));
    let explain = |image: &Image| fleet.try_cli(&format!("explain {}", image.pinned()));
    assert_exit(&explain(&logged), 0, "allow");

    sigstore.stop_log();
    assert_exit(&explain(&logged), 0, "allow");
    assert_eq!(fleet.metric("verifications_total", &[("result", "pass")]), 2);
    assert_exit(&explain(&unlogged), 2, "Its log entry could not be looked up");
    assert_exit(&explain(&strangers), 1, "wrong key");
}

#[test]
fn an_attestation_with_its_entry_passes_while_the_log_is_away() {
    let (store, sigstore) = (Store::start(), Sigstore::new());
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, "custom", &json!({"first": true})).unwrap();
    sigstore.notarise(&store, &image, &RELEASE, Proofs { log: Some(Log::V1), ..Proofs::stamped() });
    RELEASE.attest(&image, Legacy, "custom", &json!({"second": true})).unwrap();
    sigstore.stop_log();
    let required =
        json!([{"name": "a", "predicateType": "custom", "policy": {"type": "cel", "data": "true"}}]);
    let documents = held_to("ctlog", &sigstore, with(key(&RELEASE), "/attestations", required));
    assert_eq!(store.reason(&documents, &image), "pass");
}

#[test]
fn a_timestamp_authority_may_have_an_rsa_key() {
    let store = Store::start();
    let (sigstore, impostor) = (Sigstore::with_rsa_timestamps(), Sigstore::with_rsa_timestamps());
    let signer =
        sigstore.ca.issue(Leaf { not_before: hours_ago(4), not_after: hours_ago(2), ..Leaf::default() });
    let then = Proofs { time: hours_ago(3), ..Proofs::stamped() };
    let stamped = |by: &Sigstore, format, proofs| {
        let image = store.signed_by(&signer, format, "app");
        by.notarise(&store, &image, &signer, proofs);
        image
    };
    let documents = held_to("rfc3161timestamp", &sigstore, keyless());
    for format in Format::BOTH {
        assert_eq!(store.finding(&documents, &stamped(&sigstore, format, then)), Value::Null, "{format:?}");
        assert_eq!(
            store.reason(&documents, &stamped(&impostor, format, then)),
            "bad-timestamp",
            "{format:?}"
        );
        let too_late = stamped(&sigstore, format, Proofs::stamped());
        assert_eq!(store.reason(&documents, &too_late), "untrusted-certificate", "{format:?}");
    }
    let logged = |log| stamped(&sigstore, Bundle, Proofs { log: Some(log), ..then });
    let with_log = held_to("ctlog", &sigstore, keyless());
    assert_eq!(store.finding(&with_log, &logged(Log::V1)), Value::Null);
    assert_contains(
        &store.finding(&with_log, &logged(Log::V2)).to_string(),
        "an authority with an ECDSA key",
    );

    // Each spoils one thing in a token that is good otherwise.
    const STAMP: &str = "dev.sigstore.cosign/rfc3161timestamp";
    let genuine = stamped(&sigstore, Legacy, then);
    let of_another = store.attachments(&stamped(&sigstore, Legacy, then)).remove(0).annotations[STAMP].take();
    let mut token = unbase64(
        &parse(store.attachments(&genuine)[0].annotations[STAMP].as_str().unwrap())["SignedRFC3161Timestamp"],
    );
    let fraction = token.windows(5).position(|bytes| bytes == b".001Z").unwrap();
    token[fraction + 3] = b'2';
    let redated = json!({"SignedRFC3161Timestamp": base64(token)}).to_string();
    let before_its_certificate = stamped(&sigstore, Legacy, Proofs { time: hours_ago(2000), ..then });
    assert_contains(
        &store.finding(&documents, &before_its_certificate).to_string(),
        "not valid for timestamps",
    );
    for (spoilt, said) in [(of_another, "made for another signature"), (redated.into(), "of something else")]
    {
        store.edit_attachments(&genuine, |attached| attached.annotations[STAMP] = spoilt.clone());
        assert_contains(&store.finding(&documents, &genuine).to_string(), said);
    }
}

#[test]
fn vault_is_trusted_by_its_own_ca() {
    let vault = StandIn::start("https", |_| {
        let key = json!({"type": "ecdsa-p256", "latest_version": 1, "keys": {"1": {"public_key": RELEASE.public_key}}});
        axum::Json(json!({"data": key})).into_response()
    });
    let (store, folder) = (Store::start(), scratch_dir("vault").unwrap());
    let file = folder.path().join("ca.pem");
    std::fs::write(&file, &WEB_CA.certificate).unwrap();
    let image = store.signed("app");
    let documents = [policy("signed", "enforce", "**", json!({"key": {"kms": "hashivault://release"}}))];
    for (variable, value, code, said) in [
        ("UNRELATED", "", 2, "certificate"),
        ("VAULT_CACERT", file.to_str().unwrap(), 0, "allow"),
        ("VAULT_CAPATH", folder.path().to_str().unwrap(), 0, "allow"),
        ("VAULT_CACERT_BYTES", &WEB_CA.certificate, 0, "allow"),
        ("VAULT_CACERT", "/missing.pem", 2, "cannot read /missing.pem (VAULT_CACERT)"),
    ] {
        let env = [("VAULT_ADDR", vault.url.as_str()), ("VAULT_TOKEN", "token"), (variable, value)];
        assert_exit(&store.run_check(&documents, &[&image.pinned()], &env), code, said);
    }
}

#[test]
fn googles_external_account_file_signs_in() {
    let google = StandIn::start("http", |asked| {
        let answer = match (asked.path(), asked.header("authorization")) {
            ("/sts", _)
                if asked.body.contains("subject_token=from-kubernetes")
                    && asked.body.contains("audience=pool") =>
            {
                json!({"access_token": "federated"})
            }
            ("/impersonate", "Bearer federated") => json!({"accessToken": "granted"}),
            (path, "Bearer granted") if path.ends_with("/1/publicKey") => json!({"pem": RELEASE.public_key}),
            _ => return StatusCode::FORBIDDEN.into_response(),
        };
        axum::Json(answer).into_response()
    });
    let (store, folder) = (Store::start(), scratch_dir("google").unwrap());
    let (token, file) = (folder.path().join("token"), folder.path().join("account.json"));
    std::fs::write(&token, "from-kubernetes\n").unwrap();
    let image = store.signed("app");
    let key = json!({"kms": "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k/versions/1"});
    let documents = [policy("signed", "enforce", "**", json!({"key": key}))];
    for (source, code, said) in [
        (json!({"file": token, "format": {"type": "text"}}), 0, "allow"),
        (json!({"executable": {"command": "true"}}), 2, "only a credential_source with `file` or `url`"),
    ] {
        let account = json!({
            "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{}/sts", google.url), "credential_source": source,
            "service_account_impersonation_url": format!("{}/impersonate", google.url),
        });
        std::fs::write(&file, account.to_string()).unwrap();
        let env = [
            ("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap()),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS", &google.url),
        ];
        assert_exit(&store.run_check(&documents, &[&image.pinned()], &env), code, said);
    }
}
