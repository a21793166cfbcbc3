//! Real signatures, with one thing spoiled in each row. Every row is tried in both envelopes.

use countersign_workload::Digest;

use super::*;

const UNTRUSTED: &str = "untrusted-certificate";
const MALFORMED: &str = "malformed-signature";

struct Bench {
    root: Cert,
    intermediate: Cert,
    leaf: Cert,
    target: Target,
    trust: Trust,
}

impl Bench {
    fn new() -> Self {
        let root = spec("root", CA).self_signed();
        let intermediate = spec("intermediate", CA).issued_by(&root);
        let leaf = spec("leaf", LEAF).issued_by(&intermediate);
        let stores =
            NotationStores { certificate_authorities: vec![root.der()], ..NotationStores::default() };
        let target = Target { digest: Digest::sha256(b"image"), media_type: MANIFEST.to_owned(), size: 500 };
        Self { root, intermediate, leaf, target, trust: Trust::new(stores, ACME) }
    }

    fn draft(&self) -> Draft {
        Draft::new(&self.leaf, &self.target)
    }

    fn by(&self, signer: &Cert) -> Draft {
        Draft::new(signer, &self.target)
    }

    fn by_leaf(&self, leaf: &Spec) -> Draft {
        self.by(&leaf.issued_by(&self.intermediate))
    }

    fn under(&self, authority: &Cert) -> Draft {
        self.by(&spec("leaf", LEAF).issued_by(authority))
    }

    #[track_caller]
    fn expect(&self, draft: &Draft, reason: &str, detail: &str) {
        for kind in [Jws, Cose] {
            assert_verdict(
                &format!("{kind:?}"),
                &self.trust.verdict(&self.target, kind, &draft.seal(kind)),
                reason,
                detail,
            );
        }
    }
}

#[test]
fn each_envelope_passes_with_each_algorithm_by_the_referrers_api_and_by_the_fallback_tag() {
    let (store, root) = (Store::start(), Spec { key: "2048", ..spec("root", CA) }.self_signed());
    let mut images = Vec::new();
    for (key, ..) in ALGORITHMS {
        let signer = Spec { key, ..spec("leaf", LEAF) }.issued_by(&root);
        for (kind, image) in [
            (Jws, store.unsigned("app")),
            (Cose, store.proxy.front(store.registry.push_multi_arch("app", "v1").unwrap())),
        ] {
            store.attach(&image, kind, &Draft::new(&signer, &store.target(&image)));
            images.push(image.pinned());
        }
    }
    for referrers_api in [false, true] {
        store.proxy.behave(Behaviour { referrers_api, ..Behaviour::default() });
        let arguments = Vec::from_iter(images.iter().map(String::as_str));
        store.run_check(&[notation_policy(trusting(&root))], &arguments, &[]).ok().unwrap();
    }
}

#[test]
fn each_rule_of_the_chain_fails_for_its_own_reason() {
    let mut bench = Bench::new();
    bench.expect(&bench.draft(), "pass", "");
    let signing = "keyUsage=critical,digitalSignature";
    for (extensions, detail) in [
        ("extendedKeyUsage=codeSigning".to_owned(), "has no key usage"),
        ("keyUsage=digitalSignature".to_owned(), "key usage of its certificate is not critical"),
        ("keyUsage=critical,nonRepudiation".to_owned(), "lacks the key usage digitalSignature"),
        (format!("{signing}\nbasicConstraints=CA:TRUE"), "is a CA's"),
        (format!("{signing},keyEncipherment"), "KeyEncipherment"),
        (format!("{signing},dataEncipherment"), "DataEncipherment"),
        (format!("{signing},keyAgreement"), "KeyAgreement"),
        (format!("{signing},keyCertSign"), "KeyCertSign"),
        (format!("{signing},cRLSign"), "CRLSign"),
        (format!("{signing},encipherOnly"), "EncipherOnly"),
        (format!("{signing},decipherOnly"), "DecipherOnly"),
        (format!("{LEAF},anyExtendedKeyUsage"), "usage any"),
        (format!("{LEAF},serverAuth"), "serverAuth"),
        (format!("{LEAF},clientAuth"), "clientAuth"),
        (format!("{LEAF},emailProtection"), "emailProtection"),
        (format!("{LEAF},timeStamping"), "timeStamping"),
        (format!("{LEAF},OCSPSigning"), "OCSPSigning"),
    ] {
        bench.expect(&bench.by_leaf(&spec("leaf", &extensions)), UNTRUSTED, detail);
    }
    let constraints = "basicConstraints=critical,CA:TRUE";
    for (extensions, detail) in [
        ("keyUsage=critical,keyCertSign".to_owned(), "no basic constraints"),
        (CA.replace("TRUE", "FALSE"), "no basic constraints"),
        (CA.replace("critical,CA", "CA"), "constraints that are not critical"),
        (constraints.to_owned(), "lacks the key usage keyCertSign"),
        (format!("{constraints}\nkeyUsage=critical,cRLSign"), "lacks the key usage keyCertSign"),
        (format!("{constraints}\nkeyUsage=keyCertSign"), "key usage of the CA"),
    ] {
        bench.expect(&bench.under(&spec("bad", &extensions).issued_by(&bench.root)), UNTRUSTED, detail);
    }
    let last = spec("last", &CA.replace("TRUE", "TRUE,pathlen:0")).issued_by(&bench.root);
    bench.expect(&bench.under(&last), "pass", "");
    bench.expect(&bench.under(&spec("below", CA).issued_by(&last)), UNTRUSTED, "path length");
    bench.expect(
        &bench.by_leaf(&Spec { signing: "-md sha1", ..spec("leaf", LEAF) }),
        UNTRUSTED,
        "not signed with SHA-2",
    );

    let [leaf, intermediate, root] = [&bench.leaf, &bench.intermediate, &bench.root].map(Cert::der);
    let twin = spec("intermediate", CA).issued_by(&bench.root).der();
    for (chain, reason, detail) in [
        (vec![&leaf, &twin, &root], UNTRUSTED, "by the next certificate"),
        (vec![&leaf, &root, &intermediate], UNTRUSTED, "by the next certificate"),
        (vec![&leaf, &intermediate], UNTRUSTED, "does not end in a root"),
        (vec![&leaf, &intermediate, &root, &root], UNTRUSTED, "is not the last"),
        (vec![&leaf; 11], MALFORMED, "over 10 certificates"),
        (vec![&leaf, &vec![0]], MALFORMED, "cannot be read"),
        (vec![], MALFORMED, "no certificate"),
    ] {
        bench.expect(&Draft { chain: chain.into_iter().cloned().collect(), ..bench.draft() }, reason, detail);
    }
    bench.expect(&bench.under(&spec("root", CA).self_signed()), UNTRUSTED, "in the trustStore");
    for subject in
        ["/C=US/ST=WA/O=Other/CN=leaf", "/C=US/O=Acme/CN=leaf", "/C=US/ST=WA/O=Other/O=Acme/CN=leaf"]
    {
        bench.expect(
            &bench.by_leaf(&Spec { subject: subject.to_owned(), ..spec("leaf", LEAF) }),
            "wrong-identity",
            "none of the trusted",
        );
    }

    // What TLS would refuse, and the specification does not.
    let constrained = Spec {
        key: "2048",
        ..spec("narrow", &format!("{CA}\nnameConstraints=critical,permitted;DNS:other.test"))
    }
    .issued_by(&bench.root);
    let leaf = Spec {
        signing: "-md sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
        ..spec("leaf", &format!("{signing}\nsubjectAltName=DNS:acme.test"))
    };
    bench.expect(&bench.by(&leaf.issued_by(&constrained)), "pass", "");
    let alone = spec("alone", LEAF).self_signed();
    bench.trust.stores.certificate_authorities = vec![alone.der(), bench.intermediate.der()];
    bench.expect(&bench.by(&alone), "pass", "");
    bench.expect(&bench.draft(), "pass", "");
    // These are written as a TeletexString and a BMPString.
    bench.trust.terms.identities = vec!["x509.subject: C=PL, ST=Łódź, O=Müller".parse().unwrap()];
    bench.expect(
        &bench.by_leaf(&Spec { subject: "/C=PL/ST=Łódź/O=Müller".to_owned(), ..spec("leaf", LEAF) }),
        "pass",
        "",
    );
}

#[test]
fn each_header_and_each_part_of_the_payload_fails_for_its_own_reason() {
    let bench = Bench::new();
    let good = || bench.draft();
    let [weak, rsa] = ["1024", "2048"].map(|key| bench.by_leaf(&Spec { key, ..spec("leaf", LEAF) }));
    let later = json!(in_hours(1));
    for (draft, detail) in [
        (Draft { is_altered: true, ..good() }, "does not verify"),
        (good().with("alg", json!("ES384")), "its key goes with ES256"),
        (rsa.clone().with("alg", json!("PS512")), "its key goes with PS256"),
        (rsa.with("alg", json!("RS256")), "Its algorithm is none of"),
        (weak, "key"),
        (good().with("cty", json!("application/json")), "content type"),
        (good().without("cty"), "content type"),
        (good().without(SCHEME), "no text as its io.cncf.notary.signingScheme"),
        (good().with(SCHEME, json!("other")), "scheme \"other\" is unknown"),
        (good().without("crit"), "signingScheme is not marked critical"),
        (good().without(SIGNING_TIME), "no time as its io.cncf.notary.signingTime"),
        (good().with_critical(AUTHENTIC_TIME, later.clone()), "Only a signing authority"),
        (
            good().by_signing_authority(in_hours(0)).without(AUTHENTIC_TIME),
            "no time as its io.cncf.notary.authenticSigningTime",
        ),
        (
            good().by_signing_authority(in_hours(0)).with("crit", json!([SCHEME])),
            "authenticSigningTime is not marked critical",
        ),
        (good().with(EXPIRY, later.clone()), "expiry is not marked critical"),
        (good().with_critical(EXPIRY, json!("soon")), "no time as its io.cncf.notary.expiry"),
        (good().with_critical("colour", json!("red")), "unknown critical attribute \"colour\""),
        (good().with("crit", json!([SCHEME, EXPIRY])), "and does not have it"),
        (good().with_critical(PLUGIN, json!("other")), "only by the plugin \"other\""),
        (Draft { payload: json!({}), ..good() }, "payload cannot be read"),
    ] {
        bench.expect(&draft, MALFORMED, detail);
    }
    bench.expect(&good().with("colour", json!("red")).with_critical(EXPIRY, later), "pass", "");
    for (field, value, detail) in [
        ("digest", json!(Digest::sha256(b"other").to_string()), "with the digest"),
        ("size", json!(501), "with the size 501"),
        ("mediaType", json!("application/vnd.oci.image.index.v1+json"), "with the media type"),
    ] {
        let payload = with(good().payload, &format!("/targetArtifact/{field}"), value);
        bench.expect(&Draft { payload, ..good() }, "wrong-digest", detail);
    }
    let with_a_fifth_member =
        with(serde_json::from_slice(&good().seal(Jws)).unwrap(), "/signatures", json!([])).to_string();
    assert_verdict(
        "JWS",
        &bench.trust.verdict(&bench.target, Jws, with_a_fifth_member.as_bytes()),
        MALFORMED,
        "unknown field",
    );
    assert_verdict(
        "COSE",
        &bench.trust.verdict(&bench.target, Cose, &good().seal(Cose)[1..]),
        MALFORMED,
        "cannot be read",
    );
}

#[test]
fn each_time_fails_for_its_own_reason() {
    let mut bench = Bench::new();
    let valid = |from, to| Spec { period: [in_hours(from), in_hours(to)], ..spec("leaf", LEAF) };
    let [expired, early, brief] = [valid(-9, -1), valid(1, 9), valid(-1, 1)].map(|leaf| bench.by_leaf(&leaf));
    let old_authority =
        Spec { period: [in_hours(-9), in_hours(-1)], ..spec("old", CA) }.issued_by(&bench.root);
    bench.expect(
        &bench.draft().with_critical(EXPIRY, json!(in_hours(-1))),
        "expired-signature",
        "It expired at",
    );
    bench.expect(&expired, UNTRUSTED, "CN=leaf\" is not valid after");
    bench.expect(&early, UNTRUSTED, "CN=leaf\" is not valid before");
    bench.expect(&bench.under(&old_authority), UNTRUSTED, "CN=old\" is not valid after");

    // Each scheme has its own store, and a signing authority's word for the time is taken.
    bench.expect(&bench.draft().by_signing_authority(in_hours(0)), UNTRUSTED, "in the signingAuthorityStore");
    bench.trust.stores.signing_authorities = std::mem::take(&mut bench.trust.stores.certificate_authorities);
    bench.expect(&bench.draft(), UNTRUSTED, "in the trustStore");
    bench.expect(&expired.clone().by_signing_authority(in_hours(-5)), "pass", "");
    bench.expect(&bench.draft().by_signing_authority(in_hours(-48)), UNTRUSTED, "When it was signed");

    let clock_root = spec("clock-root", CA).self_signed();
    let clock_ca = spec("clock-ca", CA).issued_by(&clock_root);
    let stamp_by = |authority: Spec, issuer: &Cert| Stamp {
        authority: authority.issued_by(issuer),
        issuer: issuer.clone(),
        accuracy_seconds: 1,
        is_of_something_else: false,
    };
    let good = stamp_by(spec("clock", TSA), &clock_ca);
    let stamped = |draft: &Draft, stamp: &Stamp| Draft { stamp: Some(stamp.clone()), ..draft.clone() };
    bench.trust.stores = NotationStores {
        certificate_authorities: vec![bench.root.der()],
        signing_authorities: Vec::new(),
        timestamp_authorities: vec![clock_root.der()],
    };
    for (draft, detail) in [
        (brief.clone(), "It has no timestamp"),
        (stamped(&expired, &good), "CN=leaf\" is not valid after"),
        (stamped(&early, &good), "CN=leaf\" is not valid before"),
        (stamped(&brief, &Stamp { accuracy_seconds: 7200, ..good.clone() }), "At its timestamp"),
        (stamped(&brief, &Stamp { is_of_something_else: true, ..good.clone() }), "for another signature"),
        (stamped(&brief, &stamp_by(spec("clock", TSA), &bench.root)), "no authority of the timestampStore"),
        (
            stamped(&brief, &stamp_by(spec("clock", TSA), &spec("no-ca", LEAF).issued_by(&clock_root))),
            "authority is unfit",
        ),
        (
            stamped(
                &brief,
                &stamp_by(Spec { period: [in_hours(-9), in_hours(-1)], ..spec("clock", TSA) }, &clock_ca),
            ),
            "When its authority stamped it",
        ),
    ] {
        bench.expect(&draft, "bad-timestamp", detail);
    }

    bench.trust.terms.always_needs_timestamp = false;
    bench.expect(&brief, "pass", "");
    bench.trust.now = in_hours(5);
    bench.expect(&brief, "bad-timestamp", "It has no timestamp");
    bench.expect(&stamped(&brief, &good), "pass", "");
    bench.expect(
        &stamped(&brief, &stamp_by(Spec { key: "2048", ..spec("clock", TSA) }, &clock_ca)),
        "pass",
        "",
    );
}
