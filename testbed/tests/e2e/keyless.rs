//! Certificates, logs and timestamps. Each case makes real evidence and spoils one thing.

use crate::support::*;

fn documents(authority: Value) -> [Value; 2] {
    [SIGSTORE.document(), policy("keyless", "enforce", "**", authority)]
}

fn logged() -> Value {
    with(keyless(), "/ctlog", json!({"trustRootRef": "private"}))
}

fn stamped() -> Value {
    with(keyless(), "/rfc3161timestamp", json!({"trustRootRef": "private"}))
}

fn notarised(store: &Store, by: &Sigstore, signer: &Signer, format: Format, proofs: Proofs) -> Image {
    let image = store.signed_by(signer, format, "app");
    by.notarise(store, &image, signer, proofs);
    image
}

#[test]
fn a_keyless_signature_passes_and_fails_through_an_api_server() {
    let fleet = Fleet::start(&documents(logged()));
    let cluster = fleet.join("prod");
    let (ci, other) = (
        SIGSTORE.ca.issue(Leaf::default()),
        SIGSTORE.ca.issue(Leaf { subject: "https://ci.test/fork", ..Leaf::default() }),
    );
    for format in Format::BOTH {
        let good = notarised(&fleet, &SIGSTORE, &ci, format, Proofs::logged());
        let pod = cluster.run(&good.tagged()).admitted();
        let signature =
            &results_of(&pod)[0]["policyResults"]["keyless"]["authorityMatches"]["ci"]["signatures"][0];
        assert_eq!((&signature["subject"], &signature["issuer"]), (&json!(SUBJECT), &json!(ISSUER)));

        let bad = notarised(&fleet, &SIGSTORE, &other, format, Proofs::logged());
        cluster.run(&bad.tagged()).denied("wrong signer", "keyless");
        let explained = fleet.service.cli(&["explain", &bad.tagged(), "--cluster", "prod"], "").unwrap();
        assert_exit(
            &explained,
            1,
            &format!("signed by https://ci.test/fork from {ISSUER}; the policy wants {SUBJECT}"),
        );
    }
}

#[test]
fn an_expired_certificate_passes_with_proof_of_when_it_was_used_and_cosign_agrees() {
    let store = Store::start();
    let signer = SIGSTORE.ca.issue(Leaf::default());
    let expired =
        SIGSTORE.ca.issue(Leaf { not_before: hours_ago(4), not_after: hours_ago(2), ..Leaf::default() });
    let then = |proofs| Proofs { time: hours_ago(3), ..proofs };
    let v2 = Proofs { log: Some(Log::V2), ..Proofs::stamped() };
    for (format, proofs, authority, flags) in [
        (Legacy, Proofs::logged(), logged(), ""),
        (Bundle, Proofs::logged(), logged(), ""),
        (Bundle, v2, logged(), "--use-signed-timestamps"),
        (Legacy, Proofs::stamped(), stamped(), "--use-signed-timestamps --insecure-ignore-tlog"),
        (Bundle, Proofs::stamped(), stamped(), "--use-signed-timestamps --insecure-ignore-tlog"),
    ] {
        let (case, documents) = (format!("{format:?} {:?}", proofs.log), documents(authority));
        let image = notarised(&store, &SIGSTORE, &expired, format, then(proofs));
        assert_eq!(store.finding(&documents, &image), Value::Null, "{case}");
        let identity = identity_flags();
        let arguments: Vec<&str> =
            ["verify", &identity[0], &identity[1]].into_iter().chain(flags.split_whitespace()).collect();
        let cosign = expired.verify(&arguments, &image, format, &SIGSTORE.trusted_root()).unwrap();
        assert!(cosign.is_ok(), "{case}: {}", cosign.stderr);

        let lacking = if proofs.log.is_some() { "bad-log-entry" } else { "bad-timestamp" };
        assert_eq!(store.reason(&documents, &store.signed_by(&signer, format, "app")), lacking, "{case}");
        assert_eq!(
            store.reason(&documents, &notarised(&store, &ELSEWHERE, &signer, format, proofs)),
            lacking,
            "{case}"
        );
        for (signer, proofs) in [(&expired, proofs), (&signer, then(proofs))] {
            assert_ne!(
                store.reason(&documents, &notarised(&store, &SIGSTORE, signer, format, proofs)),
                "pass",
                "{case}"
            );
        }
    }
    assert_eq!(
        store.reason(&documents(keyless()), &store.signed_by(&expired, Legacy, "app")),
        "untrusted-certificate"
    );
}

#[test]
fn proof_that_belongs_to_another_signature_fails() {
    let (store, signer) = (Store::start(), SIGSTORE.ca.issue(Leaf::default()));
    for format in Format::BOTH {
        for (proofs, authority, reason) in
            [(Proofs::logged(), logged(), "bad-log-entry"), (Proofs::stamped(), stamped(), "bad-timestamp")]
        {
            let genuine = store.attachments(&notarised(&store, &SIGSTORE, &signer, format, proofs)).remove(0);
            let image = store.signed_by(&signer, format, "app");
            store.edit_attachments(&image, |attached| match format {
                Bundle => {
                    attached.content =
                        with(genuine.json(), "/dsseEnvelope", attached.envelope().unwrap()).to_string().into()
                }
                Legacy => {
                    attached.annotations = with(
                        genuine.annotations.clone(),
                        "/dev.cosignproject.cosign~1signature",
                        base64(attached.signature()).into(),
                    )
                }
            });
            assert_eq!(store.reason(&documents(authority), &image), reason, "{format:?}");
        }
    }
}

#[test]
fn a_log_entry_whose_time_was_changed_fails() {
    let (store, signer) = (Store::start(), SIGSTORE.ca.issue(Leaf::default()));
    for format in Format::BOTH {
        let proofs = Proofs::logged();
        let image = notarised(&store, &SIGSTORE, &signer, format, proofs);
        let earlier = |text: &str| {
            text.replace(&proofs.time.as_second().to_string(), &(proofs.time.as_second() - 1).to_string())
        };
        store.edit_attachments(&image, |attached| {
            attached.annotations = parse(&earlier(&attached.annotations.to_string()));
            attached.content = earlier(str::from_utf8(&attached.content).unwrap()).into();
        });
        assert_eq!(store.reason(&documents(logged()), &image), "bad-log-entry", "{format:?}");
    }
}

#[test]
fn logged_attestations_pass_with_old_and_new_kinds_of_entry() {
    let (store, signer) = (Store::start(), SIGSTORE.ca.issue(Leaf::default()));
    let authority = with(logged(), "/attestations", json!([{"name": "a", "predicateType": "custom"}]));
    for (format, log) in [(Legacy, Log::V1Intoto), (Legacy, Log::V1), (Bundle, Log::V1)] {
        let image = store.unsigned("app");
        signer.attest(&image, format, "custom", &json!({})).unwrap();
        assert_eq!(store.reason(&documents(authority.clone()), &image), "bad-log-entry");
        SIGSTORE.notarise(&store, &image, &signer, Proofs { log: Some(log), ..Proofs::logged() });
        assert_eq!(store.finding(&documents(authority.clone()), &image), Value::Null, "{format:?} {log:?}");
    }
}

#[test]
fn a_key_can_be_held_to_a_log_too() {
    let store = Store::start();
    let documents = documents(with(key(&RELEASE), "/ctlog", json!({"trustRootRef": "private"})));
    for format in Format::BOTH {
        assert_eq!(store.reason(&documents, &store.signed_by(&RELEASE, format, "app")), "bad-log-entry");
        assert_eq!(
            store.finding(&documents, &notarised(&store, &SIGSTORE, &RELEASE, format, Proofs::logged())),
            Value::Null
        );
    }
}

#[test]
fn identities_scts_and_formats_are_each_checked() {
    let store = Store::start();
    let (signer, without_sct) =
        (SIGSTORE.ca.issue(Leaf::default()), SIGSTORE.ca.issue(Leaf { sct: false, ..Leaf::default() }));
    let identities = |identities| with(keyless(), "/keyless/identities", identities);
    let patterns = |subject, issuer| identities(json!([{"subjectRegExp": subject, "issuerRegExp": issuer}]));
    let own_ca = |ca: &Ca| json!({"keyless": {"ca-cert": {"data": ca.chain}, "insecureIgnoreSCT": true, "identities": keyless()["keyless"]["identities"]}});
    for format in Format::BOTH {
        let [image, unlogged, by_key] =
            [&signer, &without_sct, &RELEASE].map(|signer| store.signed_by(signer, format, "app"));
        let only = |wanted| {
            with(keyless(), "/signatureFormat", json!(if wanted == Legacy { "legacy" } else { "bundle" }))
        };
        for (authority, image, reason) in [
            (patterns("^https://ci.test/acme/", "issuer"), &image, "pass"),
            (patterns("^https://ci.test/other/", ".*"), &image, "wrong-identity"),
            (patterns(".*", "^https://other"), &image, "wrong-identity"),
            (
                identities(json!([{"subject": SUBJECT, "issuer": "x"}, {"subject": "x", "issuer": ISSUER}])),
                &image,
                "wrong-identity",
            ),
            (
                identities(json!([{"subject": "https://ci.test/acme", "issuer": ISSUER}])),
                &image,
                "wrong-identity",
            ),
            (keyless(), &by_key, "wrong-key"),
            (keyless(), &unlogged, "untrusted-certificate"),
            (with(keyless(), "/keyless/insecureIgnoreSCT", true.into()), &unlogged, "pass"),
            (own_ca(&SIGSTORE.ca), &image, "pass"),
            (own_ca(&ELSEWHERE.ca), &image, "untrusted-certificate"),
            (only(format), &image, "pass"),
            (only(if format == Legacy { Bundle } else { Legacy }), &image, "no-signature"),
        ] {
            assert_eq!(store.reason(&documents(authority.clone()), image), reason, "{format:?} {authority}");
        }
        let other_ct_log = with(
            SIGSTORE.document(),
            "/spec/sigstoreKeys/ctLogs",
            ELSEWHERE.document()["spec"]["sigstoreKeys"]["ctLogs"].take(),
        );
        assert_eq!(
            store.reason(&[other_ct_log, policy("p", "enforce", "**", keyless())], &image),
            "untrusted-certificate"
        );
    }
}

#[test]
fn what_vouches_for_a_signature_must_have_been_valid_when_it_was_made() {
    let store = Store::start();
    let leaf = Leaf { not_before: hours_ago(4), ..Leaf::default() };
    let proofs = Proofs { time: hours_ago(3), timestamp: true, ..Proofs::logged() };
    let policy =
        policy("p", "enforce", "**", with(logged(), "/rfc3161timestamp", json!({"trustRootRef": "private"})));
    let (lapsed, signer) = (
        Sigstore::with(Ca::new(hours_ago(3) - jiff::SignedDuration::from_mins(30))),
        SIGSTORE.ca.issue(leaf),
    );
    for format in Format::BOTH {
        let image = notarised(&store, &lapsed, &lapsed.ca.issue(leaf), format, proofs);
        assert_eq!(store.reason(&[lapsed.document(), policy.clone()], &image), "untrusted-certificate");

        let image = notarised(&store, &SIGSTORE, &signer, format, proofs);
        for (part, reason) in [
            ("certificateAuthorities/0", "untrusted-certificate"),
            ("ctlogs/0/publicKey", "untrusted-certificate"),
            ("tlogs/0/publicKey", "bad-log-entry"),
            ("timestampAuthorities/0", "bad-timestamp"),
        ] {
            for (ended, reason) in [(2, "pass"), (5, reason)] {
                let root = with(
                    SIGSTORE.trusted_root(),
                    &format!("/{part}/validFor/end"),
                    format!("{:.0}", hours_ago(ended)).into(),
                );
                assert_eq!(
                    store.reason(&[Tuf::serving(&root).as_repository(), policy.clone()], &image),
                    reason,
                    "{format:?} {part}"
                );
            }
        }
    }
}

#[test]
fn an_intermediate_that_the_root_does_not_list_is_not_trusted_beside_one_that_it_does() {
    let store = Store::start();
    let image = store.signed_by(&SIGSTORE.ca.issue(Leaf::default()), Legacy, "app");
    let last = |ca: &Ca, index: usize| pem::encode(&pem::parse_many(&ca.chain).unwrap()[index]);
    for (chain, reason) in [
        (last(&SIGSTORE.ca, 1), "pass"),
        (last(&ELSEWHERE.ca, 0) + &last(&SIGSTORE.ca, 1), "untrusted-certificate"),
    ] {
        let root = with(
            SIGSTORE.document(),
            "/spec/sigstoreKeys/certificateAuthorities/0/certChain",
            base64(chain).into(),
        );
        assert_eq!(store.reason(&[root, policy("p", "enforce", "**", keyless())], &image), reason);
    }
}
