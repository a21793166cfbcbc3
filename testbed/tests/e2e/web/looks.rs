//! Every page can be read from 320 px on, in light and in dark, and axe-core finds no serious fault in it.

use super::*;

/// Serves the pages with the script that checks them, and so without the headers that forbid one.
fn harness(fleet: &Fleet) -> StandIn {
    let axe = std::fs::read_to_string(tools::npm_package("axe-core", "4.11.0").unwrap().join("axe.min.js"))
        .unwrap();
    let (home, cookie) = (fleet.url(""), fleet.cookie_of(None));
    StandIn::start("http", move |asked| {
        let (content_type, body) = match asked.path() {
            "/harness" => {
                ("text/html".to_owned(), format!("<body><script>{}</script>", include_str!("looks.js")))
            }
            "/axe.js" => ("text/javascript".to_owned(), axe.clone()),
            _ => {
                let request = http::client(None).unwrap().get(format!("{home}{}", asked.parts.uri));
                let reply = http::send(request.header("cookie", &cookie)).unwrap();
                (reply.headers["content-type"].to_str().unwrap().to_owned(), reply.text())
            }
        };
        ([("content-type", content_type)], body).into_response()
    })
}

#[test]
fn every_page_is_readable_and_accessible_with_very_long_names() {
    let suffix = "x".repeat(50);
    let fleet = seeded_fleet(2, &suffix);
    let failing = fleet.json("findings --cluster prod")[0].take();
    let [namespace, name] = ["namespace", "name"].map(|field| failing[field].as_str().unwrap());
    let query_of = |route: &str| match route {
        "/workload" => format!("?cluster=prod&namespace={namespace}&kind=Deployment&name={name}"),
        "/image" => format!("?image={}", fleet.json("images --signer release")[0]["image"].as_str().unwrap()),
        "/policy" => "?name=signed".to_owned(),
        "/cluster" => format!("?name=silent{suffix}"),
        "/workloads" => "?team=checkout&cluster=prod".to_owned(),
        _ => String::new(),
    };
    let cookie = fleet.cookie_of(None);
    let mut paths = Vec::from_iter(routes().iter().map(|route| format!("{route}{}", query_of(route))));
    paths.retain(|path| {
        let reply = fleet.open(path, &cookie);
        reply.status == 200 && reply.text().starts_with("<!DOCTYPE") && path != "/findings"
    });
    assert_eq!(paths.len(), 14, "{paths:?}");
    paths.push("/no-such-page".to_owned());

    let harness = harness(&fleet);
    let url = reqwest::Url::parse_with_params(
        &format!("{}/harness", harness.url),
        paths.iter().map(|path| ("path", path)),
    )
    .unwrap();
    let report =
        browse(url.as_str(), &["--dump-dom", "--window-size=1400,1000", "--virtual-time-budget=600000"])
            .unwrap();
    assert_contains(&report, "30 checked, 0 faults");
}
