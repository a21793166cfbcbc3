//! People sign in at a real provider: to the page in Chromium, and on the command line.

use std::collections::BTreeMap;

use super::*;

fn start() -> (Fleet, Provider) {
    let fleet = Fleet::start(&[signed("warn")]);
    let provider = fleet.start_provider();
    (fleet, provider)
}

/// Follows redirects as a browser would, up to our callback. Returns its path, and the cookie that we set.
fn up_to_callback(fleet: &Fleet) -> (String, String) {
    let begun = fleet.open("/sign-in?provider=sso", "");
    let location = |reply: &http::Reply| reply.headers["location"].to_str().unwrap().to_owned();
    let mut url = reqwest::Url::parse(&location(&begun)).unwrap();
    let mut jar = BTreeMap::new();
    while url.path() != "/callback" {
        let cookies = Vec::from_iter(jar.values().cloned()).join("; ");
        let reply =
            http::send(http::client(None).unwrap().get(url.clone()).header("cookie", cookies)).unwrap();
        jar.extend(
            cookies_of(&reply)
                .into_iter()
                .map(|cookie| (cookie.split('=').next().unwrap().to_owned(), cookie)),
        );
        url = url.join(&location(&reply)).unwrap();
    }
    (format!("/callback?{}", url.query().unwrap()), cookies_of(&begun).concat())
}

fn session_of(reply: &http::Reply) -> Option<String> {
    cookies_of(reply).into_iter().find(|cookie| cookie.starts_with("countersign_session="))
}

fn sign_in(fleet: &Fleet) -> String {
    let (callback, pending) = up_to_callback(fleet);
    let session = session_of(&fleet.open(&callback, &pending)).unwrap();
    assert_eq!(fleet.open("/", &session).status, 200);
    session
}

#[test]
fn a_browser_comes_back_to_the_view_that_it_asked_for_with_its_teams_workloads() {
    let (fleet, _provider) = start();
    let image = fleet.unsigned("web").tagged();
    let workloads =
        vec![item("shop", "basket", "checkout", &[&image]), item("bank", "ledger", "finance", &[&image])];
    Reporter::join(&fleet, "prod").sync(workloads, Vec::new());
    fleet.await_scan_of(2);

    let form = fleet.open("/findings?cluster=prod", "").text();
    let link = form.split_once("class=\"provider\" href=\"").unwrap().1.split_once('"').unwrap().0;
    let dom = browse(&link.replace("&amp;", "&"), &["--dump-dom"]).unwrap();
    for part in ["sso:alice@acme.test (checkout)", "Deployment/basket", "value=\"prod\""] {
        assert_contains(&dom, part);
    }
    assert!(!dom.contains("ledger"), "{dom}");
}

#[test]
fn a_code_works_once_and_a_session_ends_with_sign_out_its_grant_its_token_and_its_time() {
    let (mut fleet, provider) = start();
    let (callback, pending) = up_to_callback(&fleet);
    let (_, another_browsers) = up_to_callback(&fleet);
    for cookie in ["", &another_browsers] {
        assert_eq!(session_of(&fleet.open(&callback, cookie)), None);
    }
    let session = session_of(&fleet.open(&callback, &pending)).unwrap();
    assert_eq!(session_of(&fleet.open(&callback, &pending)), None);
    let works = |fleet: &Fleet, session: &str| fleet.open("/", session).status == 200;
    assert!(works(&fleet, &session));
    assert!(!POSTGRES.dump(&fleet.database).unwrap().contains(session.split_once('=').unwrap().1));

    let sign_out = http::client(None).unwrap().post(fleet.url("/logout")).header("cookie", &session);
    assert_eq!(
        http::send(sign_out.try_clone().unwrap().header("sec-fetch-site", "cross-site")).unwrap().status,
        403
    );
    http::send(sign_out).unwrap();
    assert!(!works(&fleet, &session));

    let session = sign_in(&fleet);
    fleet.grant_checkout_to(&provider, "another-group");
    assert!(!works(&fleet, &session));
    fleet.grant_checkout_to(&provider, "checkout-devs");

    let session = fleet.cookie_for(&fleet.add_token("screen", "--role viewer"));
    assert!(works(&fleet, &session));
    fleet.cli("token revoke screen");
    assert!(!works(&fleet, &session));

    fleet.service.restart_with(&["--keep-session-for=3s"], &[]).unwrap();
    let session = sign_in(&fleet);
    eventually("the session to end", || !works(&fleet, &session));
}

#[test]
fn login_uses_the_device_flow_renews_itself_and_is_named_in_audit() {
    let (fleet, provider) = start();
    Reporter::join(&fleet, "prod").add_namespace("shop", "checkout");
    fleet.share_config();
    assert_exit(&fleet.try_cli("--config countersign.yaml whoami"), 2, "run `countersign login`");

    assert_contains(&fleet.log_in(), "Signed in as sso:alice@acme.test, viewer of checkout.");

    fleet.cli(
        "--config countersign.yaml exceptions request --policy signed -n shop --reason vendor --expires 9d",
    );
    assert_eq!(fleet.json("audit")[0]["actor"], "sso:alice@acme.test");
    assert_contains(&provider.log(), "granted refresh_token");
    fleet.cli("--config countersign.yaml logout");
    assert_contains(&provider.log(), "revoked");
    assert_exit(&fleet.try_cli("--config countersign.yaml whoami"), 2, "run `countersign login`");

    drop(provider);
    assert_eq!(fleet.json("whoami")["name"], "admin");
    assert_contains(&fleet.try_cli("doctor").stdout, "Check spec.issuer");
}
