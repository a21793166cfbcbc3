//! `import --notation`.

use tempfile::TempDir;

use super::*;

/// Makes Notation's folder, with these stores of one certificate each.
fn folder(trust_policy: &[u8], stores: &[(&str, &[u8])]) -> TempDir {
    let folder = scratch_dir("notation").unwrap();
    std::fs::write(folder.path().join("trustpolicy.json"), trust_policy).unwrap();
    for (store, certificate) in stores {
        let path = folder.path().join("truststore/x509").join(store);
        std::fs::create_dir_all(&path).unwrap();
        std::fs::write(path.join("root.crt"), certificate).unwrap();
    }
    folder
}

fn import(folder: &TempDir) -> Output {
    run(countersign(folder.path()).unwrap().args(["import", "--notation", "."]), "").unwrap()
}

#[test]
fn the_closest_statement_alone_decides() {
    let store = Store::start();
    let [usual, special] = ["usual", "special"].map(|name| spec(name, LEAF).self_signed());
    let statement = |name: &str, level: &str, trusted: &str| {
        let scope = if name == "all" { "*".to_owned() } else { format!("{}/{name}", store.proxy.address) };
        json!({"name": name, "registryScopes": [scope], "signatureVerification": {"level": level}, "trustStores": [trusted], "trustedIdentities": [ACME]})
    };
    let skipped = json!({"name": "free", "registryScopes": [format!("{}/free", store.proxy.address)], "signatureVerification": {"level": "skip"}});
    let mut statements = vec![
        statement("own", "permissive", "ca:special"),
        statement("watched", "audit", "ca:usual"),
        skipped,
        statement("all", "strict", "ca:usual"),
    ];
    let outcomes = |statements: &[Value], images: &[Image]| {
        // As Windows saves it.
        let text = format!("\u{feff}{:#}", json!({"version": "1.0", "trustPolicies": statements}))
            .replace('\n', "\r\n");
        let folder = folder(
            text.as_bytes(),
            &[("ca/usual", usual.pem().replace('\n', "\r\n").as_bytes()), ("ca/special", &special.der())],
        );
        let imported = import(&folder);
        assert_contains(&imported.stderr, "only logs expiry");
        assert_contains(&imported.stderr, "only logs authenticity");
        let mut check = countersign(folder.path()).unwrap();
        check
            .args(["check", "-f", "-", "-o", "json", &store.insecure_flag()])
            .args(images.iter().map(Image::pinned));
        let results = parse(&run(&mut check, &imported.ok().unwrap()).unwrap().stdout);
        Vec::from_iter(
            results.as_array().unwrap().iter().map(|result| result["result"].as_str().unwrap().to_owned()),
        )
    };
    let images = [
        store.notarised("own", &special),
        store.notarised("own", &usual),
        store.notarised("watched", &special),
        store.unsigned("free"),
        store.notarised("own/other", &usual),
        store.notarised("own/other", &special),
    ];
    assert_eq!(outcomes(&statements, &images), ["allow", "deny", "warn", "allow", "allow", "deny"]);
    statements.pop();
    assert_eq!(outcomes(&statements, &images), ["allow", "deny", "warn", "allow", "deny", "deny"]);
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_public_trust_policies_are_imported_or_refused_as_the_specification_says() {
    let refusals = [
        ("empty_registry_scope", "registryScopes"),
        ("empty_trusted_identity", "trustedIdentities"),
        ("invalid_format", "not valid YAML or JSON"),
        ("invalid_trust_store", "invalid_store"),
        ("malformed_registry_scope", "registryScopes"),
        ("malformed_trust_store", "trustStores"),
        ("malformed_trusted_identity", "trustedIdentities[0]"),
        ("missing_country", "add C"),
        ("missing_organization", "add O"),
        ("missing_state", "add ST"),
        ("multi_statements_with_multi_wildcard", "listed twice"),
        ("multi_statements_with_the_same_name", "name of its own"),
        ("multi_statements_with_the_same_registry_scope", "listed twice"),
        ("overlapped_registry_scope", "listed twice"),
        ("overlapped_trusted_identity", "overlaps"),
        ("override_integrity", "integrity"),
        ("skip", "skip cannot have the scope"),
        ("unset_trust_store", "trustStores"),
        ("unset_trusted_identity", "trustedIdentities"),
        ("wildcard_plus_other_registry_scope", "registryScopes"),
        ("wildcard_plus_other_trusted_identity", "overlaps"),
        ("wildcard_trust_store", "trustStores"),
    ];
    let certificate = std::fs::read(shared_data("notation/certs/e2e.crt")).unwrap();
    let stores = ["ca/e2e", "ca/e2e-new", "ca/sKey", "ca/wabbit-networks.io", "tsa/e2e"]
        .map(|store| (store, certificate.as_slice()));
    let mut imported = 0;
    for entry in shared_data("notation/policies").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let output = import(&folder(&std::fs::read(&path).unwrap(), &stores));
        match refusals.iter().find(|(name, _)| path.file_name().unwrap().to_str().unwrap().starts_with(name))
        {
            Some((_, said)) => assert_exit(&output, 1, said),
            None => assert!(output.is_ok(), "{}: {}", path.display(), output.stderr),
        }
        imported += usize::from(output.is_ok());
    }
    assert!(imported >= 15, "{imported}");
}
