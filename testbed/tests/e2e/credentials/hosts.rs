//! A registry credential goes only to a host that the operator named for it.

use std::os::unix::fs::PermissionsExt as _;

use tempfile::TempDir;

use crate::support::*;

const LOGIN: &str = "robot:hunter2";
const ANSWERS_FOR_ANY_HOST: &str = r#"echo '{"Username": "robot", "Secret": "hunter2"}'"#;
const FAILS: &str = "echo 'not one of my hosts'; exit 1";

/// A Docker config, beside the credential helper `cloud`.
struct DockerFolder(TempDir);

impl DockerFolder {
    fn new(helper_script: &str, config: Value) -> Self {
        let folder = Self(scratch_dir("docker").unwrap());
        let helper = folder.0.path().join("docker-credential-cloud");
        std::fs::write(&helper, format!("#!/bin/sh\n{helper_script}\n")).unwrap();
        std::fs::set_permissions(helper, std::fs::Permissions::from_mode(0o755)).unwrap();
        folder.write(config);
        folder
    }

    fn write(&self, config: Value) {
        std::fs::write(self.0.path().join("config.json"), config.to_string()).unwrap();
    }

    fn env(&self) -> [(&str, &str); 2] {
        ["PATH", "DOCKER_CONFIG"].map(|name| (name, self.0.path().to_str().unwrap()))
    }
}

fn require_login(proxy: &Proxy, bearer: bool) {
    proxy.behave(Behaviour { login: Some(LOGIN.into()), bearer, ..Behaviour::default() });
}

#[track_caller]
fn assert_got_no_login(proxy: &Proxy) {
    let requests = proxy.take_requests();
    assert!(!requests.is_empty(), "it was never asked");
    assert!(requests.iter().all(|request| request.authorization.is_none()), "{requests:#?}");
}

/// Has the registry send clients to `token_service`, and take the token that a [`Proxy`] gives.
fn delegate_tokens(store: &Store, token_service: &Proxy) {
    let challenge = format!("Bearer realm=\"http://{}/token\"", token_service.address);
    store.proxy.intercept(move |request| {
        let has_token = request.authorization.as_deref() == Some("Bearer testbed-token");
        (!has_token)
            .then(|| (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response())
    });
}

fn give_anyone_a_token(token_service: &Proxy) {
    token_service.behave(Behaviour::default());
    token_service.intercept(|_| Some(axum::Json(json!({"token": "testbed-token"})).into_response()));
}

fn auths(logins: &[(&Proxy, &str)]) -> Value {
    let entry = |(proxy, login): &(&Proxy, &str)| (proxy.address.to_string(), json!({"auth": base64(login)}));
    json!({"auths": Value::from_iter(logins.iter().map(entry))})
}

fn pull_secret(config: &Value) -> Value {
    secret("login", json!({".dockerconfigjson": config.to_string()}))
}

#[test]
fn a_pod_cannot_have_the_stores_login_sent_to_a_registry_of_its_choice() {
    let docker = DockerFolder::new(ANSWERS_FOR_ANY_HOST, json!({"credsStore": "cloud"}));
    let mut fleet = Fleet::start(&[signed("enforce")]);
    fleet.service.restart_with(&[], &docker.env()).unwrap();
    let cluster = fleet.join("prod");
    let tenant = Tenant::of(&cluster);
    let image = fleet.signed("app");
    let host = image.host.to_string();

    for bearer in [false, true] {
        require_login(&fleet.proxy, bearer);
        let answer = tenant.run(&image.tagged());
        assert_got_no_login(&fleet.proxy);
        let message = answer.denied("registry refused access", "signed");
        assert_contains(&message, &format!("add \"{host}\": \"cloud\" to credHelpers"));
    }
    docker.write(json!({"credsStore": "cloud", "credHelpers": {host: "cloud"}}));
    tenant.run(&image.tagged()).admitted();
}

#[test]
fn a_store_that_fails_for_other_hosts_leaves_public_images_readable() {
    let docker = DockerFolder::new(FAILS, json!({"credsStore": "cloud"}));
    let mut fleet = Fleet::start(&[signed("enforce")]);
    fleet.service.restart_with(&[], &docker.env()).unwrap();
    let cluster = fleet.join("prod");
    let tenant = Tenant::of(&cluster);
    let challenge = format!("Bearer realm=\"http://{}/token\"", fleet.proxy.address);
    fleet.proxy.intercept(move |request| {
        match (request.path.starts_with("/token"), &request.authorization) {
            (true, _) => Some(axum::Json(json!({"token": "anonymous"})).into_response()),
            (false, None) => {
                Some((StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response())
            }
            (false, Some(_)) => None,
        }
    });
    tenant.run(&fleet.signed("public").tagged()).admitted();

    docker.write(json!({"credsStore": "cloud", "auths": {fleet.proxy.address.to_string(): {}}}));
    tenant.run(&fleet.signed("also-public").tagged()).admitted();
    require_login(&fleet.proxy, true);
    let message = tenant.run(&fleet.unsigned("private").tagged()).denied("registry refused access", "signed");
    assert_contains(&message, "docker-credential-cloud gave no credential");
}

#[test]
fn check_shows_which_entries_name_a_host() {
    let store = Store::start();
    let image = store.signed("team/app");
    let host = image.host.to_string();
    require_login(&store.proxy, true);
    for (config, is_named) in [
        (json!({"auths": {&host: {}}}), true),
        (json!({"auths": {format!("https://{host}/team"): {}}}), true),
        (json!({"auths": {format!("{host}/other"): {}}}), false),
        (json!({"auths": {"127.0.0.1": {}, "ghcr.io": {}}}), false),
        (json!({"credHelpers": {format!("*.0.0.1:{}", image.host.port()): "cloud"}}), false),
    ] {
        let docker = DockerFolder::new(ANSWERS_FOR_ANY_HOST, with(config, "/credsStore", "cloud".into()));
        store.proxy.take_requests();
        let output = store.run_check(&[signed("enforce")], &[&image.tagged()], &docker.env());
        if is_named {
            assert_exit(&output, 0, "allow");
        } else {
            assert_got_no_login(&store.proxy);
            assert_exit(&output, 2, &format!("add \"{host}\": \"cloud\" to credHelpers"));
        }
    }
}

#[test]
fn a_mirror_or_a_signature_source_gets_no_login_that_was_named_for_the_images_registry() {
    let store = Store::start();
    let image = store.signed("app");
    let other = Proxy::start(store.registry.address).unwrap();
    require_login(&other, true);
    let logins = auths(&[(&store.proxy, LOGIN)]);
    let docker = DockerFolder::new(ANSWERS_FOR_ANY_HOST, with(logins.clone(), "/credsStore", "cloud".into()));
    let mirrored = json!({"host": image.host, "mirrors": [other.address], "secretRef": {"name": "login"}});
    let source =
        json!([{"oci": format!("{}/app", other.address), "signaturePullSecrets": [{"name": "login"}]}]);
    for documents in [
        vec![pull_secret(&logins), signed("enforce"), ours("Registry", "origin", mirrored)],
        vec![pull_secret(&logins), policy("signed", "enforce", "**", with(key(&RELEASE), "/source", source))],
    ] {
        store.run_check(
            &documents,
            &[&format!("--insecure-registry={}", other.address), &image.tagged()],
            &docker.env(),
        );
        assert_got_no_login(&other);
    }
}

#[test]
fn a_token_service_on_another_host_gets_a_login_only_if_it_is_named_for_that_login() {
    let store = Store::start();
    let image = store.signed("app");
    let tokens = Proxy::start(store.registry.address).unwrap();
    require_login(&tokens, true);
    delegate_tokens(&store, &tokens);
    let insecure = format!("--insecure-registry={}", tokens.address);
    let check = |config: Value, more: &[Value]| {
        let docker = DockerFolder::new(ANSWERS_FOR_ANY_HOST, config);
        tokens.take_requests();
        store.run_check(&[&[signed("enforce")], more].concat(), &[&insecure, &image.tagged()], &docker.env())
    };
    let own = auths(&[(&store.proxy, LOGIN)]);
    let helper = json!({"credHelpers": {image.host.to_string(): "cloud"}});
    let both = auths(&[(&store.proxy, LOGIN), (&tokens, LOGIN)]);
    let from_secret = |config: &Value| {
        let spec = json!({"host": image.host, "secretRef": {"name": "login"}});
        vec![pull_secret(config), ours("Registry", "origin", spec)]
    };

    for (config, documents) in [
        (own.clone(), Vec::new()),
        (helper.clone(), Vec::new()),
        (auths(&[(&store.proxy, LOGIN), (&tokens, "someone:else")]), Vec::new()),
        (json!({}), from_secret(&own)),
    ] {
        let output = check(config, &documents);
        assert_got_no_login(&tokens);
        assert_exit(
            &output,
            2,
            &format!("wants it at {}; if you trust that host, add it to tokenHosts", tokens.address),
        );
    }

    let named = ours("Registry", "origin", json!({"host": image.host, "tokenHosts": [tokens.address]}));
    assert_exit(&check(helper, &[named]), 0, "allow");
    assert_exit(&check(both.clone(), &[]), 0, "allow");
    assert_exit(&check(json!({}), &from_secret(&both)), 0, "allow");

    give_anyone_a_token(&tokens);
    assert_exit(&check(own, &[]), 0, "allow");
    assert_got_no_login(&tokens);
}

#[test]
fn a_forwarded_pull_secret_goes_to_no_token_service_that_is_not_named() {
    let tokens = Proxy::start(free_address().unwrap()).unwrap();
    let fleet =
        Fleet::start_with(&[&format!("--insecure-registry={}", tokens.address)], &[signed("enforce")]);
    let mut cluster = fleet.join("prod");
    let rights = "--role=secrets --serviceaccount=countersign-system:countersign-shim";
    cluster.kubectl("create role secrets --verb=get --resource=secrets,serviceaccounts").admitted();
    cluster.kubectl(&format!("create rolebinding secrets {rights}")).admitted();
    cluster.shim.restart_with(&["--forward-pull-secrets"]).unwrap();
    let tenant = Tenant::of(&cluster);
    let image = fleet.signed("app");
    require_login(&tokens, true);
    delegate_tokens(&fleet, &tokens);
    tenant.create(&pull_secret(&auths(&[(&fleet.proxy, LOGIN)]))).admitted();
    let run =
        || tenant.create(&with(pod(&image.tagged()), "/spec/imagePullSecrets", json!([{"name": "login"}])));

    let answer = run();
    assert_got_no_login(&tokens);
    assert_contains(&answer.denied("registry refused access", "signed"), "tokenHosts");
    fleet.apply(&[ours("Registry", "origin", json!({"host": image.host, "tokenHosts": [tokens.address]}))]);
    run().admitted();
}
