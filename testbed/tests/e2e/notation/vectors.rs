//! Notation's public test data gives upstream's results. No address that it names is called.

use std::path::Path;

use countersign_policy::Certificates;

use super::*;

fn certificates(name: &str) -> Vec<Vec<u8>> {
    Certificates::from_file(&std::fs::read(shared_data(&format!("notation/certs/{name}"))).unwrap())
        .unwrap()
        .der()
        .to_vec()
}

fn target(digest: &str) -> Target {
    let media_type = "application/vnd.docker.distribution.manifest.v2+json".to_owned();
    Target { digest: format!("sha256:{digest}").parse().unwrap(), media_type, size: 528 }
}

/// Copies an OCI layout to the registry, and returns its image.
fn push_layout(store: &Store, layout: &Path) -> Image {
    let repository = layout.file_name().unwrap().to_str().unwrap();
    for blob in layout.join("blobs/sha256").read_dir().unwrap() {
        store.registry.put_blob(repository, "", &std::fs::read(blob.unwrap().path()).unwrap()).unwrap();
    }
    let index = parse(&std::fs::read_to_string(layout.join("index.json")).unwrap());
    for listed in index["manifests"].as_array().unwrap() {
        let digest = listed["digest"].as_str().unwrap();
        let name = listed["annotations"]["org.opencontainers.image.ref.name"].as_str().unwrap_or(digest);
        let request = http::client(None)
            .unwrap()
            .put(format!("http://{}/v2/{repository}/manifests/{name}", store.registry.address));
        let manifest = std::fs::read(layout.join("blobs").join(digest.replace(':', "/"))).unwrap();
        let reply =
            http::send(request.header("content-type", listed["mediaType"].as_str().unwrap()).body(manifest))
                .unwrap();
        assert!(reply.status.is_success(), "{}", reply.text());
    }
    let digest = index["manifests"][0]["digest"].as_str().unwrap().parse().unwrap();
    Image {
        host: store.proxy.address,
        origin: store.registry.address,
        repository: repository.to_owned(),
        tag: "v1".to_owned(),
        digest,
    }
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_layouts_give_upstreams_results_through_a_registry() {
    let store = Store::start();
    for (layout, certificate, reason) in [
        ("e2e-valid-signature", "e2e.crt", "pass"),
        ("e2e-valid-signature", "new_e2e.crt", "untrusted-certificate"),
        ("e2e", "e2e.crt", "no-signature"),
        ("e2e-invalid-signature", "e2e.crt", "malformed-signature"),
        ("e2e-expired-signature", "e2e.crt", "expired-signature"),
    ] {
        let image = push_layout(&store, &shared_data(&format!("notation/layouts/{layout}")));
        let pem = std::fs::read_to_string(shared_data(&format!("notation/certs/{certificate}"))).unwrap();
        let authority = json!({"notation": {"trustStore": {"data": pem}, "identities": ["x509.subject: CN=e2e,O=Notary,L=Seattle,ST=WA,C=US"]}});
        assert_eq!(store.reason(&[notation_policy(authority)], &image), reason, "{layout}");
    }
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_envelopes_of_both_schemes_do_as_they_are_named() {
    let root = certificates("NotationTestRoot.pem");
    let trust = Trust::new(
        NotationStores {
            certificate_authorities: root.clone(),
            signing_authorities: root,
            ..NotationStores::default()
        },
        "*",
    );
    let target = target("60043cf45eaebc4c0867fea485a039b598f52fd09fd5b07b0b2d2f88fad9d74e");
    for scheme in ["ca", "sa"] {
        for (name, reason, detail) in [
            ("valid", "pass", ""),
            ("invalid", "malformed-signature", ""),
            ("expired", "expired-signature", ""),
            ("plugin", "malformed-signature", "plugin"),
        ] {
            let file = format!("notation/envelopes/{scheme}_{name}_sig_env.json");
            assert_verdict(
                &file,
                &trust.verdict(&target, Jws, &std::fs::read(shared_data(&file)).unwrap()),
                reason,
                detail,
            );
        }
    }
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn real_timestamps_prove_the_time_or_fail_on_it() {
    let target = target("c0669ef34cdc14332c0f1ab0c2c01acb91d96014b172f1a76f3a39e63d1f0bda");
    for (name, reason, detail) in [
        ("jwsWithTimestamp", "pass", ""),
        ("coseWithTimestamp", "pass", ""),
        ("jwsExpiredWithTimestamp", "pass", ""),
        ("coseExpiredWithTimestamp", "pass", ""),
        ("withoutTimestamp", "bad-timestamp", "has no timestamp"),
        ("timestampAfterNotAfter", "bad-timestamp", "is not valid after"),
        ("timestampBeforeNotBefore", "bad-timestamp", "is not valid before"),
    ] {
        let envelope = std::fs::read(shared_data(&format!("notation/timestamped/{name}.sig"))).unwrap();
        // Upstream tests only the time with these, so each signer's own certificate is trusted.
        let (kind, signer) = match serde_json::from_slice::<Value>(&envelope) {
            Ok(jws) => (Jws, unbase64(&jws["header"]["x5c"][0])),
            Err(_) => {
                let cose = <coset::CoseSign1 as coset::TaggedCborSerializable>::from_tagged_slice(&envelope)
                    .unwrap();
                (Cose, cose.unprotected.rest[0].1.as_array().unwrap()[0].as_bytes().unwrap().clone())
            }
        };
        let timestamp_authorities =
            ["globalsignTSARoot.cer", "DigiCertTSARootSHA384.cer"].map(certificates).concat();
        let stores = NotationStores {
            certificate_authorities: vec![signer],
            timestamp_authorities,
            ..NotationStores::default()
        };
        assert_verdict(name, &Trust::new(stores, "*").verdict(&target, kind, &envelope), reason, detail);
    }
}
