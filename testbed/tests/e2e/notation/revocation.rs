//! OCSP and CRLs, with answers from the real `openssl`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::*;

type Reply = Arc<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

/// A CA's web server, with a root and an intermediate CA. A path that it has no reply for is answered with 503.
struct Authority {
    server: StandIn,
    replies: Arc<Mutex<HashMap<String, Reply>>>,
    asked: Arc<Mutex<Vec<String>>>,
    root: Cert,
    issuer: Cert,
}

impl Authority {
    fn start() -> Self {
        let (replies, asked) =
            (Arc::new(Mutex::new(HashMap::<String, Reply>::new())), Arc::new(Mutex::new(Vec::new())));
        let (known, log) = (Arc::clone(&replies), Arc::clone(&asked));
        let server = StandIn::start("http", move |request| {
            log.lock().unwrap().push(request.path().to_owned());
            let reply = known.lock().unwrap().get(request.path()).cloned();
            reply.map_or(StatusCode::SERVICE_UNAVAILABLE.into_response(), |reply| {
                reply(&request.bytes).into_response()
            })
        });
        let root = spec("root", CA).self_signed();
        let issuer = spec("issuer", CA).issued_by(&root);
        Self { server, replies, asked, root, issuer }
    }

    fn addresses(&self, ocsp: Option<&str>, crl: Option<&str>) -> String {
        let ocsp = ocsp.map(|path| format!("\nauthorityInfoAccess=OCSP;URI:{}{path}", self.server.url));
        let crl = crl.map(|path| format!("\ncrlDistributionPoints=URI:{}{path}", self.server.url));
        ocsp.into_iter().chain(crl).collect()
    }

    fn leaf(&self, ocsp: Option<&str>, crl: Option<&str>) -> Cert {
        spec("leaf", &format!("{LEAF}{}", self.addresses(ocsp, crl))).issued_by(&self.issuer)
    }

    fn serve_ocsp(&self, path: &str, issuer: &Cert, signer: &Cert) {
        let (issuer, signer) = (issuer.clone(), signer.clone());
        self.replies
            .lock()
            .unwrap()
            .insert(path.to_owned(), Arc::new(move |request| issuer.ocsp(request, &signer)));
    }

    fn serve(&self, path: &str, content: Vec<u8>) {
        self.replies.lock().unwrap().insert(path.to_owned(), Arc::new(move |_| content.clone()));
    }

    fn take_asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

#[track_caller]
fn expect(store: &Store, authority: &Value, image: &Image, reason: &str, detail: &str) {
    let finding = store.finding(&[notation_policy(authority.clone())], image);
    assert_verdict(
        &image.repository,
        &format!("{}: {}", reason_of(&finding), finding["message"]),
        reason,
        detail,
    );
}

#[test]
fn each_answer_passes_fails_or_is_a_fault_for_its_own_reason() {
    let (store, ca) = (Store::start(), Authority::start());
    let row = |signer: &Cert, reason, detail| {
        expect(&store, &trusting(&ca.root), &store.notarised("app", signer), reason, detail)
    };
    let delegate = spec("responder", "extendedKeyUsage=OCSPSigning");
    ca.serve_ocsp("/ocsp", &ca.issuer, &ca.issuer);
    ca.serve_ocsp("/delegated", &ca.issuer, &delegate.issued_by(&ca.issuer));
    ca.serve_ocsp("/foreign", &ca.issuer, &delegate.issued_by(&ca.root));
    ca.serve_ocsp("/by-a-signer", &ca.issuer, &ca.leaf(None, None));
    ca.serve_ocsp("/root-ocsp", &ca.root, &ca.root);
    let [by_ocsp, by_crl] = [ca.leaf(Some("/ocsp"), None), ca.leaf(Some("/away"), Some("/crl"))];
    let in_delta = ca.leaf(None, Some("/base"));
    let url = &ca.server.url;
    ca.serve("/crl", ca.issuer.crl(3600, ""));
    ca.serve("/base", ca.issuer.crl(3600, &format!("freshestCRL=URI:{url}/delta")));
    ca.serve("/old", ca.issuer.crl(1, ""));
    ca.serve("/forged", spec("issuer", CA).self_signed().crl(3600, ""));
    ca.serve(
        "/shard",
        ca.issuer.crl(3600, &format!("issuingDistributionPoint=critical,fullname:URI:{url}/shard")),
    );
    ca.serve(
        "/other-shard",
        ca.issuer.crl(3600, &format!("issuingDistributionPoint=critical,fullname:URI:{url}/shard")),
    );
    ca.serve("/odd", ca.issuer.crl(3600, "1.2.3.4=critical,DER:05:00"));

    row(&by_ocsp, "pass", "");
    row(&by_crl, "pass", "");
    row(&ca.leaf(Some("/delegated"), None), "pass", "");
    row(&ca.leaf(None, Some("/shard")), "pass", "");
    for (ocsp, crl, detail) in [
        (Some("/away"), Some("/away"), "answered 503"),
        (Some("/foreign"), None, "signed neither by the issuer"),
        (Some("/by-a-signer"), None, "signed neither by the issuer"),
        (Some("/root-ocsp"), None, "signed neither by the issuer"),
        (Some("/crl"), None, "cannot be read"),
        (None, Some("/forged"), "not signed by the issuer"),
        (None, Some("/other-shard"), "does not cover this certificate"),
        (None, Some("/odd"), "unknown critical extension"),
        (None, Some("/base"), "Its delta is missing"),
        (None, Some("/old"), "ran out"),
    ] {
        row(&ca.leaf(ocsp, crl), "trust-unavailable", detail);
    }

    [&by_ocsp, &by_crl, &in_delta].into_iter().for_each(|leaf| ca.issuer.revoke(leaf));
    ca.serve("/crl", ca.issuer.crl(3600, ""));
    ca.serve("/delta", ca.issuer.crl(3600, "2.5.29.27=critical,DER:02:01:02"));
    row(&by_ocsp, "revoked-certificate", "OCSP says");
    row(&by_crl, "revoked-certificate", "A CRL says");
    row(&in_delta, "revoked-certificate", "A CRL says");
    row(&ca.leaf(None, Some("/base")), "pass", "");
    row(&ca.leaf(None, Some("/delta")), "trust-unavailable", "not a whole list");
    ca.serve("/delta", ca.issuer.crl(3600, "2.5.29.27=critical,DER:02:01:03"));
    row(&ca.leaf(None, Some("/base")), "trust-unavailable", "goes with another list");

    let listed = ca.leaf(None, Some("/lists-it"));
    ca.issuer.revoke(&listed);
    ca.serve("/lists-it", ca.issuer.crl(3600, &format!("freshestCRL=URI:{url}/away")));
    row(&listed, "revoked-certificate", "A CRL says");

    for addresses in [ca.addresses(Some("/root-ocsp"), None), ca.addresses(None, Some("/root-crl"))] {
        let intermediate = spec("revoked", &format!("{CA}{addresses}")).issued_by(&ca.root);
        ca.root.revoke(&intermediate);
        ca.serve("/root-crl", ca.root.crl(3600, ""));
        row(&spec("leaf", LEAF).issued_by(&intermediate), "revoked-certificate", "CN=revoked");
    }

    let clock = spec("clock", &format!("{TSA}{}", ca.addresses(Some("/ocsp"), None))).issued_by(&ca.issuer);
    let stamp = Stamp {
        authority: clock.clone(),
        issuer: ca.issuer.clone(),
        accuracy_seconds: 1,
        is_of_something_else: false,
    };
    let stamped = store
        .notarised_as("stamped", &ca.leaf(None, None), |draft| Draft { stamp: Some(stamp.clone()), ..draft });
    let with_timestamps =
        with(trusting(&ca.root), "/notation/timestampStore", json!({"data": ca.root.pem()}));
    expect(&store, &with_timestamps, &stamped, "pass", "");
    ca.issuer.revoke(&clock);
    expect(&store, &with_timestamps, &stamped, "revoked-certificate", "CN=clock");

    // Nobody is asked about a chain that is not trusted, or where that is switched off.
    ca.take_asked();
    let image = store.notarised("revoked", &by_ocsp);
    expect(&store, &trusting(&spec("root", CA).self_signed()), &image, "untrusted-certificate", "");
    expect(&store, &with(trusting(&ca.root), "/notation/revocation", json!("skip")), &image, "pass", "");
    assert_eq!(ca.take_asked(), [""; 0]);
}

#[test]
fn the_service_asks_under_its_guard_and_once_and_a_pass_ends_with_the_answer() {
    let ca = Authority::start();
    let fleet = Fleet::start(&[notation_policy(trusting(&ca.root))]);
    let explain = |image: &Image| fleet.try_cli(&format!("explain {}", image.pinned()));
    let [steady, brief] = ["/crl", "/brief"].map(|path| ca.leaf(None, Some(path)));
    let images = ["first", "second"].map(|name| fleet.notarised(name, &steady));
    ca.serve("/crl", ca.issuer.crl(3600, ""));
    assert_contains(&explain(&images[0]).stdout, "is a loopback, link-local or unspecified address");
    assert_eq!(ca.take_asked(), [""; 0]);

    fleet.apply(&[ours("Registry", "ca", json!({"host": ca.server.address}))]);
    eventually("the first pass", || explain(&images[0]).is_ok());
    explain(&images[1]).ok().unwrap();
    let replica = fleet.another_replica();
    replica.cli(&["explain", &images[1].pinned()], "").unwrap().ok().unwrap();
    assert_eq!(ca.take_asked(), ["/crl"]);

    let image = fleet.notarised("brief", &brief);
    let issuer = ca.issuer.clone();
    ca.replies.lock().unwrap().insert("/brief".to_owned(), Arc::new(move |_| issuer.crl(4, "")));
    eventually("the brief pass", || explain(&image).is_ok());
    ca.issuer.revoke(&brief);
    eventually("the pass to end", || explain(&image).stdout.contains("revoked certificate"));
}
