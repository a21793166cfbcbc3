//! Follows every link. None is broken, and each figure equals the rows behind it.

use std::collections::BTreeSet;

use super::*;

/// Each link of a page, with the count that it shows, if any.
fn links(page: &str) -> Vec<(String, Option<usize>)> {
    let link = |tag: &str| {
        let tag = tag.split_once('>')?.0;
        let attribute = |name: &str| {
            Some(tag.split_once(&format!("{name}=\""))?.1.split_once('"')?.0.replace("&amp;", "&"))
        };
        Some((
            format!("/{}", attribute("href")?.trim_start_matches("./")),
            attribute("data-count").map(|count| count.parse().unwrap()),
        ))
    };
    page.split("<a ").skip(1).filter_map(link).collect()
}

/// Returns the pages that it has seen, and how many figures it has checked.
fn crawl(fleet: &Fleet, cookie: &str) -> (BTreeSet<String>, usize) {
    let get = |path: &str| {
        let reply = fleet.open(path, cookie);
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
        reply.text()
    };
    let (mut seen, mut figures) = (BTreeSet::from(["/".to_owned()]), BTreeSet::new());
    let mut waiting = vec!["/".to_owned()];
    while let Some(from) = waiting.pop() {
        for (path, count) in links(&get(&from)) {
            if let Some(count) = count.filter(|count| figures.insert((path.clone(), *count))) {
                let rows = get(&format!("{path}{}format=csv", if path.contains('?') { '&' } else { '?' }));
                assert_eq!(rows.lines().count() - 1, count, "{from} counts {path}:\n{rows}");
                assert!(
                    count == 0 || get(&path).contains(&format!(" of {count} ·")),
                    "{path} does not count {count}"
                );
            }
            if seen.insert(path.clone()) {
                waiting.push(path);
            }
        }
    }
    (seen.iter().map(|path| path.split('?').next().unwrap().to_owned()).collect(), figures.len())
}

#[test]
fn no_link_is_broken_and_each_figure_is_its_rows_for_an_admin_and_for_a_team() {
    let fleet = seeded_fleet(1, "");
    let common = [
        "/",
        "/cluster",
        "/events",
        "/exceptions",
        "/image",
        "/images",
        "/policies",
        "/policy",
        "/workload",
        "/workloads",
    ];
    for (config, more) in [(None, &["/audit"][..]), (Some("dev"), &[])] {
        let (pages, figures) = crawl(&fleet, &fleet.cookie_of(config));
        assert_eq!(pages, common.iter().chain(more).map(ToString::to_string).collect());
        assert!(figures > 50, "{figures}");
    }
}
