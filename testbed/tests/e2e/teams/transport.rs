//! No token or session crosses a network in clear.

use countersign_client::Access;
use countersign_testbed::chart::Rendered;

use super::*;

#[test]
fn the_pages_own_port_speaks_tls_and_a_request_that_came_in_clear_gets_no_form() {
    let address = free_address().unwrap();
    let url = format!("https://{address}/");
    let fleet = Fleet::start_with(&[&format!("--web-listen={address}"), &format!("--web-url={url}")], &[]);
    let access = Access::read(&fleet.service.admin_file()).unwrap();
    let client = http::client(Some(&access.ca)).unwrap();
    let form = client.post(format!("{url}login")).header("content-type", "application/x-www-form-urlencoded");
    let signed_in = http::send(form.body(format!("token={}", access.token))).unwrap();
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    for part in ["__Host-countersign_session=", "Secure", "HttpOnly", "SameSite=Lax"] {
        assert_contains(cookie, part);
    }
    let get = |path: &str| {
        http::send(client.get(format!("{url}{path}")).header("cookie", cookies_of(&signed_in).concat()))
    };
    assert_eq!([get("").unwrap().status, get("metrics").unwrap().status], [200, 404]);

    for route in routes() {
        let request =
            client.get(fleet.url(&route)).header("x-forwarded-proto", "http").bearer_auth(&access.token);
        let is_public = ["/healthz", "/readyz", "/metrics", "/style.css"].contains(&route.as_str());
        let reply = http::send(request).unwrap();
        assert_eq!(reply.status, if is_public { 200 } else { 403 }, "{route}");
        assert!(!reply.text().contains("<form"));
    }
}

#[test]
fn the_chart_makes_an_ingress_or_a_route_to_a_service_that_starts() {
    let render = |values: &[&str]| {
        let usual = ["--set=database.url=postgres://db", "--set=advertiseUrls={https://localhost}"];
        Rendered::template("countersign", "default", &[&usual, values].concat())
    };
    let url = "--set=web.url=https://countersign.test";
    assert_contains(&render(&["--set=web.ingress.enabled=true"]).err().unwrap().to_string(), "set web.url");
    assert!(render(&[]).unwrap().object("Ingress").is_err());
    let routed =
        render(&[url, "--set=web.httpRoute.enabled=true", "--set=web.httpRoute.parentRefs[0].name=shared"])
            .unwrap();
    assert_eq!(routed.object("HTTPRoute").unwrap()["spec"]["hostnames"], json!(["countersign.test"]));

    let rendered = render(&[url, "--set=web.ingress.enabled=true"]).unwrap();
    let ingress = rendered.object("Ingress").unwrap();
    assert_eq!(ingress["spec"]["tls"][0]["hosts"], json!(["countersign.test"]));
    let address = free_address().unwrap();
    let mut flags = rendered.arguments().unwrap();
    flags.retain(|flag| flag.starts_with("--web-") && !flag.starts_with("--web-listen"));
    flags.push(format!("--web-listen={address}"));
    let fleet = Fleet::start_with(&Vec::from_iter(flags.iter().map(String::as_str)), &[]);
    fleet.join("prod").kubectl_with("create --dry-run=server --namespace default -f -", ingress).admitted();
    let through_proxy =
        http::client(None).unwrap().get(format!("http://{address}/")).header("x-forwarded-proto", "https");
    assert_contains(&http::send(through_proxy).unwrap().text(), "Sign in");
}
