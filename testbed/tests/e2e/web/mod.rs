//! The web page, as a platform engineer, a developer and an auditor use it.

mod actions;
mod crawl;
mod faults;
mod looks;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Container, Event, Finding, InventoryItem, Outcome};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::support::*;

const TEAMS: [&str; 3] = ["checkout", "finance", "search"];

/// The text that Chromium shows at a path, for an admin.
fn shown(fleet: &Fleet, path: &str) -> String {
    let page = fleet.signed_in_page();
    text_of(&browse(&format!("{}{path}", page.url), &["--dump-dom"]).unwrap())
}

fn make_stale(fleet: &Fleet, cluster: &str) {
    fleet.sql(&format!(
        "UPDATE inventories SET whole_at = '2026-01-02T03:04:05Z' WHERE cluster_id = (SELECT id FROM clusters WHERE name = '{cluster}')"
    ));
}

pub fn deployed(team: &str, name: &str, images: &[&Image]) -> InventoryItem {
    let tags = Vec::from_iter(images.iter().map(|image| image.tagged()));
    let mut workload = item(team, name, team, &Vec::from_iter(tags.iter().map(String::as_str)));
    let running = workload
        .on_restart
        .iter()
        .zip(images)
        .map(|(container, image)| Container { image: image.pinned(), ..container.clone() });
    workload.running = running.collect();
    workload.namespace_labels.insert("team".into(), team.into());
    workload
}

/// Three clusters, of which one is stale, with workloads in every state, and some of all else that a page shows.
/// `suffix` ends many names.
fn seeded_fleet(seed: u64, suffix: &str) -> Fleet {
    let random = &mut StdRng::seed_from_u64(seed);
    let vendor = json!({"policy": "signed", "reason": format!("Vendor{suffix}"), "expires": hours_ago(-48), "images": ["**/vendor"]});
    let waves = json!([{"name": format!("all{suffix}"), "approval": true}]);
    let fleet = Fleet::start(&[
        policy("signed", "warn", "127.0.0.1:*/acme/**", key(&RELEASE)),
        policy(&format!("banned{suffix}"), "enforce", "**/banned", always("fail")),
        ours("Exception", "vendor", vendor),
        ours("Rollout", "signed", json!({"waves": waves})),
    ]);
    let unsigned =
        [&format!("acme/old{suffix}"), "acme/legacy", "acme/vendor", "acme/banned", "other/uncovered"]
            .map(|name| fleet.unsigned(name));
    let images = [&unsigned[..], &[fleet.signed("acme/web"), fleet.signed("acme/api")]].concat();
    for cluster in ["prod", "staging", &format!("silent{suffix}")] {
        let mut reporter = Reporter::join(&fleet, cluster);
        let workload = |number| {
            let count = random.random_range(1..=2);
            let team = TEAMS[number % TEAMS.len()];
            deployed(team, &format!("app-{number}{suffix}"), &Vec::from_iter(images.sample(random, count)))
        };
        reporter.sync((0..20).map(workload).collect(), Vec::new());
        TEAMS.into_iter().for_each(|team| reporter.add_namespace(team, team));
        let finding = Finding {
            policy: "signed".into(),
            message: format!("no signature{suffix}"),
            outcome: Outcome::Deny.into(),
            ..Finding::default()
        };
        reporter.report(vec![Event {
            id: cluster.into(),
            time: Some(to_timestamp(jiff::Timestamp::now())),
            namespace: "checkout".into(),
            kind: "Deployment".into(),
            name: format!("denied{suffix}"),
            team: "checkout".into(),
            outcome: Outcome::Deny.into(),
            findings: vec![finding],
            ..Event::default()
        }]);
    }
    fleet.await_scan_of(60);
    make_stale(&fleet, &format!("silent{suffix}"));
    fleet.add_token("dev", "--role viewer --team checkout");
    fleet.cli(&format!(
        "--config dev exceptions request --policy signed -n checkout --reason Soon{suffix} --expires 9d"
    ));
    fleet
}
