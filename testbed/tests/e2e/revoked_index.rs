//! A revoked digest is revoked inside an index too.

use crate::support::*;

fn index_of(store: &Store, tag: &str, member: &Image) -> Image {
    store.proxy.front(store.registry.push_index(&member.repository, tag, &[member]).unwrap())
}

/// A signed index of two platforms, and its linux/amd64 image.
fn signed_index(store: &Store, repository: &str) -> (Image, Image) {
    let index = store.proxy.front(store.registry.push_multi_arch(repository, "v1").unwrap());
    RELEASE.sign(&index, Legacy).unwrap();
    let listed = store.registry.manifest(repository, "v1").unwrap();
    let digest = listed["manifests"][0]["digest"].as_str().unwrap().parse().unwrap();
    (index.clone(), Image { digest, ..index })
}

fn revocation(image: &Image) -> Value {
    ours("Revocation", "bad-build", json!({"digest": image.digest.to_string()}))
}

/// How many times manifests were read by digest, since the last look.
fn manifest_reads(store: &Store) -> usize {
    store.proxy.take_requests().iter().filter(|request| request.path.contains("/manifests/sha256:")).count()
}

#[test]
fn an_index_that_lists_a_revoked_image_is_denied_and_its_workloads_are_listed() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join_scanned("prod");
    let tenant = Tenant::of(&cluster);
    let (index, amd64) = signed_index(&fleet, "app");
    let nested = index_of(&fleet, "nested", &index);
    RELEASE.sign(&nested, Legacy).unwrap();
    let (sound, _) = signed_index(&fleet, "sound");
    for (name, image) in [("index", &index), ("nested", &nested), ("sound", &sound)] {
        tenant.create(&workload("Deployment", name, &image.tagged())).admitted();
        cluster.set_running(name, image);
    }
    eventually("the scan", || {
        fleet.sql("SELECT count(*) FROM reporting.workloads WHERE NOT awaits_scan") == "3"
    });
    assert_eq!(manifest_reads(&fleet), 0, "nothing is revoked yet");

    let said = fleet.json(&format!("revoke --digest {}", amd64.digest));
    assert_eq!(Vec::from_iter(names(&said["affected"])), ["prod/index", "prod/nested"]);
    assert_eq!(said["incomplete"], false);
    fleet.await_failing(&["prod/index", "prod/nested"]);
    fleet.proxy.take_requests();
    for image in [index.tagged(), index.pinned(), nested.tagged(), nested.pinned()] {
        assert_contains(&tenant.run(&image).denied("revoked", ""), &amd64.digest.to_string());
        assert_exit(&fleet.try_cli(&format!("explain {image}")), 1, "revoked");
    }
    tenant.run(&sound.tagged()).admitted();
    fleet.another_replica().cli(&["explain", &sound.pinned()], "").unwrap().ok().unwrap();
    assert_eq!(manifest_reads(&fleet), 0, "each index is read once for the fleet");

    fleet.cli(&format!("delete revocation {}", said["document"]["metadata"]["name"].as_str().unwrap()));
    tenant.run(&index.pinned()).admitted();
}

#[test]
fn in_an_outage_no_remembered_pass_or_exception_admits_it_and_other_images_restart() {
    let exception = json!({"policy": "signed", "namespaces": ["test-*"], "images": ["**/excepted"], "reason": "migration", "expires": "2999-01-01T00:00:00Z"});
    let mut fleet = Fleet::start(&[signed("enforce"), ours("Exception", "legacy", exception)]);
    // It has no inventory, so no scan tells its shim anything.
    let cluster = fleet.join("prod");
    let tenant = Tenant::of(&cluster);
    let (index, amd64) = signed_index(&fleet, "app");
    let (sound, _) = signed_index(&fleet, "sound");
    let unsigned = fleet.unsigned("excepted");
    let excepted = index_of(&fleet, "index", &unsigned);
    let never_seen = index_of(&fleet, "nested", &excepted);
    for image in [&index, &sound, &excepted] {
        assert!(tenant.run(&image.tagged()).0.is_ok());
    }
    for image in [&amd64, &unsigned] {
        fleet.cli(&format!("revoke --digest {}", image.digest));
    }

    let holds = || {
        for image in [index.tagged(), index.pinned(), excepted.pinned(), never_seen.pinned()] {
            assert!(tenant.run(&image).denial().is_some(), "{image} was admitted");
        }
        tenant.run(&sound.tagged()).admitted();
        tenant.run(&sound.pinned()).admitted();
    };
    fleet.service.stop(SIGKILL).unwrap();
    holds();
    tenant.run(&index.tagged()).denied("revoked", "");

    fleet.fail_with(503);
    fleet.service.resume().unwrap();
    eventually("the service to answer", || {
        tenant.run(&never_seen.pinned()).0.stderr.contains("registry unreachable")
    });
    holds();
}

#[test]
fn a_revocation_stops_no_restart_while_the_registry_is_away_and_an_applied_one_reaches_shims() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let tenant = Tenant::of(&cluster);
    let (index, amd64) = signed_index(&fleet, "app");
    let (sound, _) = signed_index(&fleet, "sound");
    tenant.run(&index.pinned()).admitted();
    tenant.run(&sound.pinned()).admitted();

    fleet.fail_with(503);
    let other = fleet.json(&format!("revoke --digest sha256:{}", "a".repeat(64)));
    assert_eq!(other["incomplete"], true);
    tenant.run(&sound.pinned()).admitted();

    fleet.recover();
    cluster.reach(fleet.apply(&[revocation(&amd64)]));
    let state_names_index = || {
        let mut files = std::fs::read_dir(cluster.shim.state_dir()).unwrap().flatten();
        files.any(|file| {
            let content =
                String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned();
            content.contains(amd64.digest.hex()) && content.contains(index.digest.hex())
        })
    };
    eventually("the shim to hear of the index", state_names_index);
    fleet.service.stop(SIGKILL).unwrap();
    tenant.run(&index.pinned()).denied("revoked", "");
    tenant.run(&sound.pinned()).admitted();
}

#[test]
fn check_denies_it_and_an_index_that_cannot_be_read_is_a_fault_that_blocks_only_under_enforce() {
    let store = Store::start();
    let (index, amd64) = signed_index(&store, "app");
    let check = |mode: &str, image: &Image| {
        let documents = [policy("open", mode, "**", always("pass")), revocation(&amd64)];
        store.run_check(&documents, &[&image.pinned()], &[])
    };
    assert_exit(
        &store.run_check(&[signed("enforce"), revocation(&amd64)], &[&index.tagged()], &[]),
        1,
        "revoked",
    );

    let mut deepest = index.clone();
    for _ in 0..32 {
        deepest = index_of(&store, "deep", &deepest);
    }
    assert_exit(&check("enforce", &deepest), 1, "revoked");
    assert_exit(&check("enforce", &index_of(&store, "deep", &deepest)), 2, "over 32 other indexes");

    let nested = index_of(&store, "nested", &index);
    for (status, body) in [(503, ""), (404, ""), (200, r#"{"schemaVersion": 2, "manifests": []}"#)] {
        let inner = index.digest.to_string();
        store.proxy.intercept(move |request| {
            request
                .path
                .ends_with(&inner)
                .then(|| (StatusCode::from_u16(status).unwrap(), body).into_response())
        });
        assert_exit(&check("enforce", &nested), 2, "not known whether it lists a revoked digest");
        assert_exit(&check("warn", &nested), 0, "not known whether it lists a revoked digest");
    }
}

#[test]
fn revoke_lists_a_workload_that_it_newly_denies_because_its_image_cannot_be_read() {
    let fleet = Fleet::start(&[policy("vendor", "enforce", "**", always("pass"))]);
    let cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    let (private, other) = (fleet.unsigned("private"), fleet.unsigned("other"));
    fleet.fail_with(403);
    Tenant::of(&cluster).create(&workload("Deployment", "vendor", &private.pinned())).admitted();
    eventually("the scan", || fleet.json("adoption")[0]["passing"] == 1);
    let said = fleet.json(&format!("revoke --dry-run --digest {}", other.digest));
    assert_eq!(Vec::from_iter(names(&said["affected"])), ["prod/vendor"]);
}
