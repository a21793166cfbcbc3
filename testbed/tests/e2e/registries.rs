//! Registries as they are: logins, mirrors, redirects, limits and bad content.

use std::os::unix::fs::PermissionsExt as _;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::*;

const LOGIN: &str = "robot:hunter2";

fn require_login(store: &Store) {
    store.proxy.behave(Behaviour { login: Some(LOGIN.into()), bearer: true, ..Behaviour::default() });
}

fn pull_secret(host: impl ToString) -> Value {
    let config = json!({"auths": {host.to_string(): {"auth": base64(LOGIN)}}});
    with(
        secret("login", json!({".dockerconfigjson": config.to_string()})),
        "/type",
        "kubernetes.io/dockerconfigjson".into(),
    )
}

fn registry(host: impl ToString, spec: Value) -> Value {
    ours("Registry", "registry", with(spec, "/host", host.to_string().into()))
}

fn logged_in(store: &Store) -> [Value; 3] {
    let host = store.proxy.address;
    [signed("enforce"), pull_secret(host), registry(host, json!({"secretRef": {"name": "login"}}))]
}

/// Serves the registry's content, and notes each request's `Authorization`.
fn relay(scheme: &'static str, store: &Store) -> (StandIn, Arc<Mutex<Vec<String>>>) {
    let (origin, seen) = (store.registry.address, Arc::new(Mutex::new(Vec::new())));
    let noted = Arc::clone(&seen);
    let server = StandIn::start(scheme, move |asked| {
        noted.lock().unwrap().push(asked.header("authorization").to_owned());
        let request = http::client(None).unwrap().get(format!("http://{origin}{}", asked.path()));
        let reply = http::send(request.header("accept", asked.header("accept"))).unwrap();
        (reply.status, reply.body).into_response()
    });
    (server, seen)
}

#[test]
fn a_registry_document_gives_a_login_through_an_api_server() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    require_login(&fleet);
    cluster.run(&good.tagged()).denied("registry refused access", "signed");
    fleet.apply(&logged_in(&fleet));
    cluster.run(&good.tagged()).admitted();
    cluster.run(&bad.tagged()).denied("no signature", "signed");
}

#[test]
fn a_forwarded_pull_secret_serves_its_own_namespace_and_is_never_stored() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let (mut cluster, tenant) = (fleet.join("prod"), fleet.join("tenant"));
    let image = fleet.signed("app");
    require_login(&fleet);
    cluster.create(&pull_secret(image.host)).admitted();
    let manifest = || with(pod(&image.tagged()), "/spec/imagePullSecrets", json!([{"name": "login"}]));
    cluster.create(&manifest()).denied("registry refused access", "signed");

    cluster.kubectl("create role secrets --verb=get --resource=secrets,serviceaccounts").admitted();
    cluster
        .kubectl(
            "create rolebinding secrets --role=secrets --serviceaccount=countersign-system:countersign-shim",
        )
        .admitted();
    cluster.shim.restart_with(&["--forward-pull-secrets"]).unwrap();
    assert_eq!(image_of(&cluster.create(&manifest()).admitted()), image.pinned());
    for other in [&cluster, &tenant] {
        other.run(&image.pinned()).denied("registry refused access", "signed");
    }
    cluster.kubectl(r#"patch serviceaccount default -p {"imagePullSecrets":[{"name":"login"}]}"#).admitted();
    cluster.create(&workload("Deployment", "app", &image.tagged())).admitted();

    let kept = POSTGRES.dump(&fleet.database).unwrap() + &fleet.service.process().unwrap().log();
    assert!(!kept.contains("hunter2") && !kept.contains(&base64(LOGIN)));
}

#[test]
fn a_credential_helper_is_asked() {
    let (store, folder) = (Store::start(), scratch_dir("helper").unwrap());
    let (image, helper) = (store.signed("app"), folder.path().join("docker-credential-cloud"));
    require_login(&store);
    std::fs::write(&helper, "#!/bin/sh\necho '{\"Username\": \"robot\", \"Secret\": \"hunter2\"}'\n")
        .unwrap();
    std::fs::set_permissions(helper, std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::write(
        folder.path().join("config.json"),
        json!({"credHelpers": {image.host.to_string(): "cloud"}}).to_string(),
    )
    .unwrap();
    let folder = folder.path().to_str().unwrap();
    assert_exit(
        &store.run_check(
            &[signed("enforce")],
            &[&image.tagged()],
            &[("PATH", folder), ("DOCKER_CONFIG", folder)],
        ),
        0,
        "allow",
    );
}

#[test]
fn a_credential_goes_to_no_other_host() {
    let store = Store::start();
    let (image, (blobs, seen)) = (store.signed("app"), relay("http", &store));
    require_login(&store);
    let url = blobs.url.clone();
    store.proxy.intercept(move |request| {
        request
            .path
            .contains("/blobs/")
            .then(|| axum::response::Redirect::temporary(&format!("{url}{}", request.path)).into_response())
    });
    assert_eq!(store.reason(&logged_in(&store), &image), "pass");
    assert_eq!(*seen.lock().unwrap(), [""]);

    // Another registry names the same token URL, and is not given this one's login for it.
    let challenge = format!("Bearer realm=\"http://{}/token\"", store.proxy.address);
    let other = StandIn::start("http", move |_| {
        (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response()
    });
    store.proxy.take_requests();
    let output = store.run_check(
        &logged_in(&store),
        &[&format!("--insecure-registry={}", other.address), &format!("{}/app:v1", other.address)],
        &[],
    );
    assert_exit(&output, 2, "registry refused access");
    assert_eq!(
        store.proxy.take_requests().into_iter().map(|request| request.authorization).collect::<Vec<_>>(),
        [None]
    );
}

#[test]
fn an_unreachable_origin_is_verified_through_a_mirror_with_its_own_ca() {
    let store = Store::start();
    let (image, (mirror, _)) = (store.signed("app"), relay("https", &store));
    store.fail_with(503);
    let mut documents = vec![signed("enforce"), registry(image.host, json!({"mirrors": [mirror.address]}))];
    assert_eq!(store.reason(&documents, &image), "registry-unreachable");
    documents.push(ours(
        "Registry",
        "mirror",
        json!({"host": mirror.address, "ca": WEB_CA.certificate, "requestsPerSecond": 100}),
    ));
    assert_exit(
        &store.run_check(&documents, &[&image.tagged()], &[]),
        0,
        &format!("allow  {}", image.pinned()),
    );
}

#[test]
fn a_proxy_from_the_environment_is_used() {
    let store = Store::start();
    let (image, (proxy, _)) = (store.signed("app"), relay("http", &store));
    assert_exit(
        &store.run_check(&[signed("enforce")], &[&image.pinned()], &[("HTTP_PROXY", &proxy.url)]),
        0,
        "allow",
    );
    store.assert_no_requests();
}

#[test]
fn signatures_can_live_in_another_repository_under_a_prefix() {
    let store = Store::start();
    let image = store.signed("app");
    let attached = store.registry.manifest("app", &image.attachment_tag(".sig")).unwrap();
    for blob in [&attached["config"], &attached["layers"][0]] {
        store
            .registry
            .put_blob(
                "signatures",
                "",
                &store.registry.get("app", &format!("blobs/{}", blob["digest"].as_str().unwrap())).unwrap(),
            )
            .unwrap();
    }
    store
        .registry
        .put_manifest("signatures", Some(&format!("x-{}", image.attachment_tag(".sig"))), &attached)
        .unwrap();
    require_login(&store);
    for (prefix, reason) in [("x-", "pass"), ("y-", "no-signature")] {
        let source = json!([{"oci": format!("{}/signatures", image.host), "tagPrefix": prefix, "signaturePullSecrets": [{"name": "login"}]}]);
        let documents =
            [policy("p", "enforce", "**", with(key(&RELEASE), "/source", source)), pull_secret(image.host)];
        assert_eq!(store.reason(&documents, &image), reason);
    }
}

#[test]
fn a_429_is_waited_out_or_reported_as_unavailable() {
    let store = Store::start();
    let (image, asked) = (store.signed("app"), AtomicUsize::new(0));
    store.proxy.intercept(move |request| {
        let is_first = request.path.ends_with(".sig") && asked.fetch_add(1, Ordering::SeqCst) == 0;
        is_first.then(|| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
    });
    assert_eq!(store.reason(&[signed("enforce")], &image), "pass");

    store.proxy.take_requests();
    store
        .proxy
        .intercept(|_| Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "120")]).into_response()));
    assert_eq!(store.reason(&[signed("enforce")], &image), "registry-unreachable");
    assert!(store.proxy.take_requests().len() <= 2);
}

#[test]
fn signed_platforms_do_not_sign_their_index() {
    let store = Store::start();
    let index = store.proxy.front(store.registry.push_multi_arch("app", "v1").unwrap());
    for platform in store.registry.manifest("app", "v1").unwrap()["manifests"].as_array().unwrap() {
        RELEASE
            .sign(
                &Image { digest: platform["digest"].as_str().unwrap().parse().unwrap(), ..index.clone() },
                Legacy,
            )
            .unwrap();
    }
    assert_contains(
        store.finding(&[signed("enforce")], &index)["message"].as_str().unwrap(),
        "platform images are signed, but the index",
    );
}

#[test]
fn referrers_are_paged_but_not_for_ever() {
    let store = Store::start();
    let image = store.signed_by(&RELEASE, Bundle, "app");
    for (last_page, reason) in [(10, "pass"), (11, "malformed-signature")] {
        let listed = store.registry.manifest("app", &image.attachment_tag("")).unwrap();
        store.proxy.intercept(move |request| {
            let (path, page) = request.path.split_once("?page=").unwrap_or((&request.path, "1"));
            let next =
                [("link", format!("<{path}?page={}>; rel=\"next\"", page.parse::<u32>().unwrap() + 1))];
            path.contains("/referrers/").then(|| match page == last_page.to_string() {
                true => axum::Json(listed.clone()).into_response(),
                false => (next, axum::Json(json!({"manifests": []}))).into_response(),
            })
        });
        assert_eq!(store.reason(&[signed("enforce")], &image), reason);
    }
}

#[test]
fn bad_signatures_do_not_hide_a_good_one_and_alone_give_a_reason() {
    let store = Store::start();
    let image = store.signed("app");
    let manifest = store.registry.manifest("app", &image.attachment_tag(".sig")).unwrap();
    let good = &manifest["layers"][0];
    let (garbled, huge) = (
        with(good.clone(), "/annotations", json!({"dev.cosignproject.cosign/signature": "!"})),
        with(good.clone(), "/size", json!(1_u64 << 40)),
    );
    let after = |count| [vec![good.clone()], vec![garbled.clone(); count]].concat();
    for (layers, reason) in [
        (vec![garbled.clone(), good.clone(), huge.clone()], "pass"),
        (vec![garbled.clone()], "malformed-signature"),
        (vec![huge], "attachment-too-large"),
        (after(99), "pass"),
        (after(100), "malformed-signature"),
        (after(5000), "malformed-signature"),
    ] {
        store.proxy.intercept(move |request| {
            request.path.ends_with(".sig").then(|| axum::Json(json!({"layers": layers})).into_response())
        });
        store.proxy.take_requests();
        assert_eq!(store.reason(&[signed("enforce")], &image), reason);
        assert!(store.proxy.take_requests().len() < 110);
    }
}

#[test]
fn a_gateways_own_page_is_a_fault_and_neither_a_digest_nor_a_lack_of_signatures() {
    let store = Store::start();
    let image = store.signed("app");
    for part in ["/manifests/v1", ".sig"] {
        for page in ["<html>Sign in</html>", r#"{"errors": [{"code": "DENIED"}]}"#] {
            store.proxy.intercept(move |request| request.path.ends_with(part).then(|| page.into_response()));
            let finding =
                first_finding(&store.run_check(&[signed("enforce")], &["-o", "json", &image.tagged()], &[]));
            assert_eq!(reason_of(&finding), "registry-error", "{part} {page}");
        }
    }
}

#[test]
fn a_bundles_manifest_has_a_limit_whatever_size_is_listed() {
    let store = Store::start();
    let image = store.signed_by(&RELEASE, Bundle, "app");
    let listed = store.registry.manifest("app", &image.attachment_tag("")).unwrap();
    let digest = listed["manifests"][0]["digest"].as_str().unwrap();
    let manifest =
        String::from_utf8(store.registry.get("app", &format!("manifests/{digest}")).unwrap()).unwrap();
    let limit = 64 << 10;
    for (size, listed_size, reason) in [
        (limit, limit, "pass"),
        (limit + 1, limit + 1, "malformed-signature"),
        (limit + 1, 1, "registry-error"),
    ] {
        let padded = manifest.clone() + &" ".repeat(size - manifest.len());
        let digest = format!("sha256:{}", hex::encode(sha256(&padded)));
        store.proxy.intercept(move |request| match &request.path {
            path if path.contains("/referrers/") => Some(
                axum::Json(json!({"manifests": [{"digest": digest, "size": listed_size}]})).into_response(),
            ),
            path => path.ends_with(&digest).then(|| padded.clone().into_response()),
        });
        assert_eq!(store.reason(&[signed("enforce")], &image), reason);
    }
}

#[test]
fn an_endless_blob_or_manifest_is_cut_off() {
    let store = Store::start();
    let image = store.signed("app");
    for part in ["/blobs/", ".sig"] {
        let endless = || {
            axum::body::Body::from_stream(futures::stream::repeat_with(|| {
                Ok::<_, std::io::Error>(vec![b' '; 1 << 16])
            }))
        };
        store.proxy.intercept(move |request| request.path.contains(part).then(|| endless().into_response()));
        assert_contains(
            store.finding(&[signed("enforce")], &image)["message"].as_str().unwrap(),
            "bytes allowed",
        );
    }
}

#[test]
fn a_missing_referrers_api_is_not_taken_for_granted() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let [first, second] = ["first", "second"].map(|name| fleet.signed_by(&RELEASE, Bundle, name));
    fleet.cli(&format!("explain {}", first.pinned()));
    fleet.proxy.behave(Behaviour { referrers_api: true, ..Behaviour::default() });
    fleet.cli(&format!("explain {}", second.pinned()));
}

#[test]
fn only_the_usual_payload_is_not_fetched() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let (usual, moved) =
        (Image { origin: fleet.proxy.address, ..fleet.unsigned("usual") }, fleet.signed("moved"));
    RELEASE.sign(&usual, Legacy).unwrap();
    let blobs = [usual, moved].map(|image| {
        fleet.proxy.take_requests();
        fleet.cli(&format!("explain {}", image.pinned()));
        fleet.proxy.take_requests().iter().filter(|request| request.path.contains("/blobs/")).count()
    });
    assert_eq!(blobs, [0, 1]);
}
