//! `images`, `findings --state` and `adoption`, and the views that say the same.

use super::*;

/// Each group as `NAME IMAGES WORKLOADS`, without the registry.
fn groups(fleet: &Fleet, flags: &str) -> Vec<String> {
    let line = |group: &Value| {
        format!("{} {} {}", group["name"].as_str().unwrap(), group["images"], group["workloads"])
    };
    let host = format!("{}/", fleet.proxy.address);
    list(&fleet.json(&format!("images {flags}"))).iter().map(|group| line(group).replace(&host, "")).collect()
}

#[test]
fn images_are_listed_grouped_and_filtered_and_a_workload_counts_once() {
    let fleet = Fleet::start(&[policy("signed", "warn", "127.0.0.1:*/acme/**", key(&RELEASE))]);
    let (web, proxy) = (fleet.signed("acme/web"), fleet.signed("acme/proxy"));
    let (legacy, foreign) =
        (fleet.unsigned("acme/legacy"), fleet.signed_by(&STRANGER, Legacy, "acme/foreign"));
    let vendor = fleet.unsigned("vendor");
    let mut prod = report(&fleet, "prod", &[&[&web, &proxy], &[&legacy, &proxy], &[&foreign], &[&vendor]]);
    let mut edge = Reporter::join(&fleet, "edge");
    let system = item("kube-system", "dns", "platform", &["registry.test/dns:v1"]);
    edge.sync(vec![item("till", "twice", "stores", &[&web.tagged(), &web.pinned()]), system], Vec::new());
    fleet.await_scan_of(6);

    let images = fleet.json("images");
    let entry = entry_for(&images, &web);
    assert_eq!(
        (&entry["tags"], &entry["state"], &entry["workloads"]),
        (&json!(["v1"]), &json!("passing"), &json!(2))
    );
    assert_eq!(signers_of(&entry), ["key release"]);
    assert!(entry["firstSeen"].as_str() <= entry["lastSeen"].as_str());
    assert_eq!(signers_of(&entry_for(&images, &foreign)), ["key unknown"]);
    assert_eq!(
        texts(&fleet.json("images --state uncovered"), "image"),
        [vendor.tagged(), "registry.test/dns:v1".into()]
    );

    let by_signer = ["release 2 3", "(not looked up) 2 2", "(unsigned) 1 1", "unknown 1 1"];
    assert_eq!(groups(&fleet, "--by signer"), by_signer);
    assert_eq!(groups(&fleet, "--by registry"), [format!("{} 5 5", web.host), "registry.test 1 1".into()]);
    assert_eq!(
        groups(&fleet, "--by repository --signer RELEASE --cluster prod"),
        ["acme/proxy 1 2", "acme/web 1 1"]
    );
    assert_eq!(groups(&fleet, "--by repository --team stores -n till"), ["acme/web 1 1"]);
    assert_eq!(
        groups(&fleet, "--by repository --policy signed --state failing"),
        ["acme/foreign 1 1", "acme/legacy 1 1"]
    );
    assert_exit(&fleet.try_cli("images --team nobody"), 0, "no workload has the team");
    assert_exit(&fleet.try_cli("images --cluster nowhere"), 1, "no cluster is named");

    let row = |entry: &Value| {
        format!(
            "{}|{}|{}",
            entry["image"].as_str().unwrap(),
            entry["state"].as_str().unwrap(),
            entry["workloads"]
        )
    };
    let viewed =
        fleet.sql("SELECT image, state, workloads FROM reporting.images ORDER BY workloads DESC, image");
    assert_eq!(Vec::from_iter(viewed.lines()), Vec::from_iter(list(&images).iter().map(row)));
    assert_eq!(
        fleet.sql("SELECT name, images, workloads FROM reporting.signers ORDER BY 1"),
        "release|2|3\nunknown|1|1"
    );
    assert_eq!(
        names(&fleet.json("findings --state passing")),
        ["prod/app-0".to_owned(), "edge/twice".into()].into()
    );
    assert_eq!(
        names(&fleet.json("findings --state uncovered")),
        ["prod/app-3".to_owned(), "edge/dns".into()].into()
    );

    // A signature that is taken away is gone, and so is an image that nothing has.
    let empty = with(
        fleet.registry.manifest(&proxy.repository, &proxy.attachment_tag(".sig")).unwrap(),
        "/layers",
        json!([]),
    );
    fleet.registry.put_manifest(&proxy.repository, Some(&proxy.attachment_tag(".sig")), &empty).unwrap();
    prod.sync(Vec::new(), Vec::from_iter(item("shop", "app-2", "", &[]).id));
    fleet.cli("cluster remove edge");
    fleet.cli("rescan --wait");
    assert_eq!(groups(&fleet, "--by signer"), ["(unsigned) 2 2", "(not looked up) 1 1", "release 1 1"]);
    assert_eq!(entry_for(&fleet.json("images"), &web)["firstSeen"], entry["firstSeen"]);
}

#[test]
fn adoption_has_a_percentage_and_says_when_all_would_pass() {
    let fleet = Fleet::start(&[policy("signed", "warn", "127.0.0.1:*/acme/**", key(&RELEASE))]);
    let (good, bad, vendor) =
        (fleet.signed("acme/web"), fleet.unsigned("acme/legacy"), fleet.unsigned("vendor"));
    let _prod = report(&fleet, "prod", &[&[&good], &[&good], &[&good], &[&bad], &[&vendor]]);
    let _edge = report(&fleet, "edge", &[&[&bad], &[&good]]);
    fleet.cli("cluster label prod env=prod");
    fleet.await_scan_of(7);
    let row = |flags: &str| fleet.json(&format!("adoption {flags}"))[0].clone();
    assert_eq!(
        (&row("--by team --clusters env=prod")["total"], &row("--by team")["total"]),
        (&json!(5), &json!(7))
    );
    assert_eq!(row("--by policy --clusters env=prod")["percent"], 75.0);
    assert_contains(&fleet.cli("adoption --by fleet"), "66.6%");
    assert_exit(&fleet.try_cli("adoption --trend"), 0, "no pace to tell from");

    fleet.sql(
        "INSERT INTO adoption_days SELECT (now() AT TIME ZONE 'UTC')::date - ago, 'cluster', name, 4, passing, 4 - passing, 0, 0, 0
         FROM (VALUES (40, 'prod', 0), (14, 'prod', 1), (8, 'prod', 3), (7, 'edge', 3)) days(ago, name, passing)",
    );
    let prod = row("--by fleet --clusters env=prod --trend");
    assert_eq!((&prod["weeklyChange"], &prod["doneOn"]), (&json!(25.0), &json!(day(-7))));
    let table = fleet.cli("adoption --trend");
    assert_contains(&table, &format!("+25.0   {}", day(-7)));
    assert_contains(&table, "-25.0   never at this pace");
    let viewed = fleet.sql(
        "SELECT name, weekly_change, done_on FROM reporting.pace WHERE dimension = 'cluster' ORDER BY 1",
    );
    assert_eq!(viewed, format!("edge|-25|\nprod|25|{}", day(-7)));
}
