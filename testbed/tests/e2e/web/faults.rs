//! What a browser once showed wrongly.

use std::time::Instant;

use super::*;

#[test]
fn one_workload_is_found_among_many_by_any_part_in_any_case() {
    let fleet = Fleet::start(&[signed("warn")]);
    let (common, rare) = (fleet.unsigned("common"), fleet.unsigned("rare"));
    let workload = |number| {
        deployed("shop", &format!("app-{number:03}"), &[if number == 555 { &rare } else { &common }])
    };
    Reporter::join(&fleet, "prod").sync((0..560).map(workload).collect(), Vec::new());
    fleet.await_scan_of(560);
    for (query, count, name) in [
        ("namespace=SHOP&team=Shop&cluster=Prod", "1–50 of 560", "app-000"),
        ("namespace=shop&page=12", "551–560 of 560", "app-559"),
        ("name=P-54", "1–10 of 10", "app-549"),
        ("q=RARE", "1–1 of 1", "app-555"),
    ] {
        let text = shown(&fleet, &format!("/findings?{query}"));
        assert!(text.contains(count) && text.contains(name), "{query}: {text}");
    }
}

#[test]
fn signing_in_leads_back_to_the_view_and_never_to_another_site() {
    let fleet = Fleet::start(&[]);
    let token = fleet.add_token("viewer", "--role viewer");
    let dom = browse(&fleet.url("/workloads?team=a&state=failing"), &["--dump-dom"]).unwrap();
    assert_contains(&dom, r#"name="next" type="hidden" value="workloads?team=a&amp;state=failing""#);
    for next in ["workloads?team=a", "//evil.test/", "https://evil.test/", "\\\\evil.test", "/\t/evil.test"] {
        let form = http::client(None)
            .unwrap()
            .post(fleet.url("/login"))
            .form(&[("token", token.as_str()), ("next", next)]);
        let location = http::send(form).unwrap().headers["location"].to_str().unwrap().to_owned();
        let target = reqwest::Url::parse(&fleet.url("/login")).unwrap().join(&location).unwrap();
        assert!(target.as_str().starts_with(&fleet.url("/")), "{next} leads to {target}");
        assert_eq!(target.as_str() == fleet.url("/workloads?team=a"), next == "workloads?team=a");
    }
}

#[test]
fn a_denied_deployment_is_found_with_its_cause_and_its_fix() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    cluster
        .create(&workload("Deployment", "basket", &fleet.unsigned("basket").tagged()))
        .denied("no signature", "signed");
    fleet.events_up_to(&json!("basket"));
    let own_page =
        format!("/workload?cluster=prod&namespace={}&kind=Deployment&name=basket", cluster.namespace);
    for path in ["/events?q=BASK", &own_page] {
        let text = shown(&fleet, path);
        ["deny Deployment/basket", "no signature", "cosign sign"]
            .iter()
            .for_each(|part| assert_contains(&text, part));
    }
}

#[test]
fn a_stale_cluster_says_why_its_workloads_are_unknown_and_hides_no_team_that_is_behind() {
    let fleet = Fleet::start(&[signed("warn")]);
    let (signed, unsigned) = (fleet.signed("web"), fleet.unsigned("old"));
    let mut workloads =
        Vec::from_iter((0..113).map(|number| deployed(&format!("team-{number}"), "web", &[&signed])));
    Reporter::join(&fleet, "wide").sync(workloads.clone(), Vec::new());
    workloads.truncate(4);
    Reporter::join(&fleet, "small").sync(workloads, Vec::new());
    Reporter::join(&fleet, "prod").sync(vec![deployed("worst", "old", &[&unsigned])], Vec::new());
    fleet.await_scan_of(118);

    make_stale(&fleet, "small");
    assert_contains(&shown(&fleet, "/"), "4 unknown");
    let text = shown(&fleet, "/workloads?state=unknown");
    assert_eq!(
        text.matches("Its cluster is stale, and last reported 2026-01-02 03:04 UTC").count(),
        4,
        "{text}"
    );
    make_stale(&fleet, "wide");
    assert_contains(
        &shown(&fleet, "/"),
        "Teams furthest behind Team Share passing failing excepted uncovered unknown worst 0 1",
    );
}

#[test]
fn a_registry_that_fails_is_a_notice_and_not_good_news() {
    let fleet = Fleet::start(&[signed("warn")]);
    let image = fleet.unsigned("web");
    fleet.fail_with(503);
    Reporter::join(&fleet, "prod").sync(vec![deployed("shop", "web", &[&image])], Vec::new());
    fleet.cli("rescan --wait");
    let text = shown(&fleet, "/");
    assert_contains(&text, "Workloads whose images cannot be checked: 1");
    assert!(!text.contains("No workload waits for a signature"), "{text}");
    let text = shown(&fleet, "/workload?cluster=prod&namespace=shop&kind=Deployment&name=web");
    assert!(text.contains("could not be checked") && !text.contains("fails."), "{text}");
}

#[test]
fn the_trend_has_a_true_time_axis_and_each_policy_says_what_is_so() {
    let unscanned = with(policy("unscanned", "warn", "**", always("pass")), "/spec/background", json!(false));
    let off = [
        policy("resting", "warn", "**", always("pass")),
        ours("Rollout", "resting", json!({"stages": [{"mode": "off"}]})),
    ];
    let fleet = Fleet::start(&[&[signed("warn"), unscanned][..], &off].concat());
    Reporter::join(&fleet, "prod")
        .sync(vec![deployed("shop", "web", &[&fleet.signed("web"), &fleet.unsigned("old")])], Vec::new());
    fleet.await_scan_of(1);
    fleet.sql("INSERT INTO adoption_days SELECT (now() AT TIME ZONE 'UTC')::date - ago, 'fleet', 'fleet', 1, 0, 1, 0, 0, 0 FROM unnest('{21,22}'::int[]) ago");

    let dom = browse(&fleet.signed_in_page().url, &["--dump-dom"]).unwrap();
    let chart = dom.split_once("class=\"trend\"").unwrap().1.split_once("</svg>").unwrap().0;
    let columns = Vec::from_iter(chart.split(" x=\"").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert_eq!(columns, ["7", "8", "29"]);
    for part in
        ["resting off in 1 cluster", "unscanned warn in 1 cluster, not scanned", "At +0.0 points a week"]
    {
        assert_contains(&text_of(&dom), part);
    }
    assert_contains(&shown(&fleet, "/policy?name=unscanned"), "It judges only at admission");
}

#[test]
fn a_wrong_address_and_a_locked_table_get_a_page_of_ours() {
    let fleet = Fleet::start(&[]);
    for (path, part) in [
        ("/login", "Sign in"),
        ("/logout", "takes a form"),
        ("/a/b", "There is no such page"),
        ("/findings/", "Sign in"),
    ] {
        assert_contains(&text_of(&browse(&fleet.url(path), &["--dump-dom"]).unwrap()), part);
    }
    let _lock = POSTGRES.hold(&fleet.database, "BEGIN; LOCK TABLE results").unwrap();
    let asked = Instant::now();
    assert_contains(&shown(&fleet, "/findings"), "cannot read its database in time");
    // This only tells the page's own limit from the database's, which is 44 seconds.
    assert!(asked.elapsed().as_secs() < 40);
}

#[test]
fn a_workload_whose_tag_has_moved_is_explained_by_the_digest_that_it_runs() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let old = fleet.unsigned("web");
    let mut workload = deployed("shop", "web", &[&old]);
    // A node may know the image only by its config.
    let config = fleet.registry.manifest("web", &old.digest.to_string()).unwrap()["config"]["digest"].take();
    let (image_id, admitted_digest) = (config.as_str().unwrap().to_owned(), old.digest.to_string());
    workload.running[0] = Container {
        name: workload.on_restart[0].name.clone(),
        image: old.tagged(),
        image_id,
        admitted_digest,
    };
    fleet.signed("web");
    Reporter::join(&fleet, "prod").sync(vec![workload], Vec::new());
    fleet.await_scan_of(1);
    let text = shown(&fleet, "/workload?cluster=prod&namespace=shop&kind=Deployment&name=web");
    let (runs, restarts) =
        text.split_once("As it runs").unwrap().1.split_once("As it would restart").unwrap();
    assert!(runs.contains(" denied ") && restarts.contains(" admitted "), "{text}");
}
