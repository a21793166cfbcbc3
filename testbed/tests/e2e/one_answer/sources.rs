//! A revoked signature hides no good one, wherever that is.

use crate::support::*;

/// The policy `signed`, with one authority that trusts both keys.
fn either_key(more: Value) -> Value {
    let mut authority = json!({"key": {"data": format!("{}{}", RELEASE.public_key, STRANGER.public_key)}});
    authority.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    policy("signed", "enforce", "127.0.0.1:*/**", authority)
}

/// Looks beside the image, and then in the repository `later`.
fn sources(store: &Store) -> Value {
    json!([{"oci": format!("{}/app", store.proxy.address)}, {"oci": format!("{}/later", store.proxy.address)}])
}

fn revoked(name: &str, signer: &Signer) -> Value {
    ours("Revocation", name, json!({"key": signer.public_key}))
}

/// The same image in another repository, with nothing attached to it.
fn copy_to(store: &Store, image: &Image, repository: &str) -> Image {
    let manifest = store.registry.manifest(&image.repository, "v1").unwrap();
    for blob in manifest["layers"].as_array().unwrap().iter().chain([&manifest["config"]]) {
        let path = format!("blobs/{}", blob["digest"].as_str().unwrap());
        let content = store.registry.get(&image.repository, &path).unwrap();
        store.registry.put_blob(repository, "", &content).unwrap();
    }
    store.registry.put_manifest(repository, Some("v1"), &manifest).unwrap();
    Image { repository: repository.into(), ..image.clone() }
}

#[test]
fn a_later_source_is_asked_only_once_the_first_signer_is_revoked() {
    let fleet = Fleet::start(&[]);
    fleet.apply(&[either_key(json!({"source": sources(&fleet)}))]);
    let cluster = fleet.join("prod");
    let twice_signed = fleet.signed("app");
    STRANGER.sign(&copy_to(&fleet, &twice_signed, "later"), Legacy).unwrap();
    let once_signed = fleet.signed("app");
    let asked_later = || fleet.proxy.take_requests().iter().any(|seen| seen.path.starts_with("/v2/later/"));

    cluster.run(&twice_signed.pinned()).admitted();
    cluster.run(&once_signed.pinned()).admitted();
    assert!(!asked_later());

    cluster.reach(fleet.apply(&[revoked("first", &RELEASE)]));
    cluster.run(&twice_signed.pinned()).admitted();
    cluster.run(&once_signed.pinned()).denied("revoked", "signed");
    assert!(asked_later());

    cluster.reach(fleet.apply(&[revoked("second", &STRANGER)]));
    cluster.run(&twice_signed.pinned()).denied("revoked", "signed");
}

#[test]
fn a_good_signature_is_found_in_the_other_format() {
    let store = Store::start();
    let image = store.signed("app");
    STRANGER.sign(&image, Bundle).unwrap();
    for signer in [&*RELEASE, &*STRANGER] {
        assert_eq!(store.reason(&[either_key(json!({})), revoked("leak", signer)], &image), "pass");
    }
}

#[test]
fn a_good_signature_is_found_behind_a_mirror() {
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.sign(&copy_to(&store, &image, "mirror/app"), Legacy).unwrap();
    let mirrored = json!({"host": image.host.to_string(), "mirrors": [format!("{}/mirror", image.host)]});
    let documents =
        [either_key(json!({})), ours("Registry", "mirrored", mirrored), revoked("leak", &RELEASE)];
    assert_eq!(store.reason(&documents, &image), "revoked");

    STRANGER.sign(&image, Legacy).unwrap();
    assert_eq!(store.reason(&documents, &image), "pass");
}

#[test]
fn a_good_attestation_is_found_in_a_later_source() {
    const KIND: &str = "https://acme.example/review/v1";
    let store = Store::start();
    let image = store.unsigned("app");
    RELEASE.attest(&image, Legacy, KIND, &json!({"by": "first"})).unwrap();
    let wanted =
        json!({"source": sources(&store), "attestations": [{"name": "review", "predicateType": KIND}]});
    let documents = [either_key(wanted), revoked("leak", &RELEASE)];
    assert_eq!(store.reason(&documents, &image), "revoked");

    STRANGER.attest(&copy_to(&store, &image, "later"), Legacy, KIND, &json!({"by": "second"})).unwrap();
    assert_eq!(store.reason(&documents, &image), "pass");
}

#[test]
fn an_outage_of_the_later_source_is_a_fault_that_no_exception_covers() {
    let store = Store::start();
    let image = store.signed("app");
    STRANGER.sign(&copy_to(&store, &image, "later"), Legacy).unwrap();
    store.proxy.intercept(|seen| {
        seen.path.starts_with("/v2/later/").then(|| StatusCode::SERVICE_UNAVAILABLE.into_response())
    });
    let documents = [either_key(json!({"source": sources(&store)})), revoked("leak", &RELEASE)];
    assert_eq!(store.reason(&documents, &image), "registry-unreachable");
    let policy = documents[0]["metadata"]["name"].as_str().unwrap();
    let excepted =
        [&documents[..], &[exception_to(policy, "all", json!({"namespaces": ["default"]}))]].concat();
    assert!(!store.run_check(&excepted, &[&image.pinned()], &[]).is_ok());
}
