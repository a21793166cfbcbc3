//! The commands in the README and the guide do what the pages say, and the pages' links lead somewhere.

use std::path::Path;

use crate::support::*;

fn read(page: &str) -> String {
    std::fs::read_to_string(tools::repository_root().join(page)).unwrap()
}

/// The commands in a page's `sh` and `console` blocks, each with what is shown under it.
fn commands(page: &str) -> Vec<(String, Vec<String>)> {
    let mut found: Vec<(String, Vec<String>)> = Vec::new();
    for block in read(page).split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match (language, line.strip_prefix("$ ")) {
                ("sh", _) => found.push((line.split(" #").next().unwrap().trim().to_owned(), Vec::new())),
                ("console", Some(command)) => found.push((command.to_owned(), Vec::new())),
                ("console", None) => found.last_mut().unwrap().1.push(line.to_owned()),
                _ => {}
            }
        }
    }
    found
}

/// Runs them with a signed `ghcr.io/acme/web` in staging, and an unsigned `ghcr.io/acme/legacy` beside it in prod.
fn follow(page: &str, documents: &[Value]) -> Fleet {
    let fleet = Fleet::start(documents);
    let (web, legacy, here) =
        (fleet.signed("acme/web"), fleet.unsigned("acme/legacy"), fleet.proxy.address.to_string());
    std::fs::write(fleet.service.home().join("policy.yaml"), signed("warn").to_string()).unwrap();
    let [_staging, prod] = [("staging", vec![&web]), ("prod", vec![&web, &legacy])].map(|(name, images)| {
        let member = Member::on(
            Cluster::start(Controllers::Off).unwrap(),
            &fleet.service,
            name,
            &[&format!("env={name}")],
            &[],
        );
        images.into_iter().for_each(|image| {
            drop(member.create(&workload(
                "Deployment",
                image.repository.trim_start_matches("acme/"),
                &image.tagged(),
            )))
        });
        member
    });
    let commands = commands(page);
    assert!(commands.len() > 4, "{commands:?}");
    let mut workloads = 3;
    for (command, shown) in commands {
        let settled = format!(
            "SELECT count(*) >= {workloads} AND NOT bool_or(awaits_scan OR stale) FROM reporting.workloads"
        );
        eventually("the scan", || fleet.sql(&settled) == "t");
        workloads += usize::from(command.starts_with("kubectl run"));
        let output = match command.replace("ghcr.io", &here).split_once(' ').unwrap() {
            ("countersign", arguments) => fleet.try_cli(arguments),
            ("kubectl", arguments) => prod.kubectl(arguments).0,
            // A test cannot run the tests.
            ("cargo", _) if read(".ci/run").lines().any(|line| line == command) => continue,
            _ => panic!("{page} has a command that nothing runs: {command}"),
        };
        let said = format!("{}{}", output.stderr, output.stdout).replace(&here, "ghcr.io");
        let is_refusal = command.contains("--dry-run") && said.contains("Deployment/legacy");
        assert_eq!(output.code, Some(is_refusal.into()), "{command}: {said}");
        shown.iter().flat_map(|line| line.split('…')).for_each(|part| assert_contains(&said, part.trim()));
    }
    fleet
}

#[test]
fn the_readme_ends_with_a_policy_that_enforces() {
    let fleet = follow("README.md", &[signed("warn")]);
    fleet.await_failing(&[]);
    assert_eq!(fleet.sql("SELECT DISTINCT mode FROM reporting.readiness"), "enforce");
}

#[test]
fn the_guide_goes_from_warn_to_enforce_and_back() {
    let fleet = follow("docs/warn-to-enforce.md", &[]);
    let actions = fleet.sql("SELECT string_agg(action, ', ' ORDER BY number) FROM revisions");
    assert_eq!(actions, "apply, promote signed, promote signed, demote signed, demote signed");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = tools::repository_root();
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let anchor = |line: &str| {
        line.trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let mut broken = Vec::new();
    for page in docs
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain([root.join("README.md"), root.join("CHANGELOG.md")])
    {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        for link in prose
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split_once(')'))
            .map(|(link, _)| link)
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading = |target: &Path| {
                std::fs::read_to_string(target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            broken.extend(
                (!target.exists() || !(heading.is_empty() || has_heading(&target)))
                    .then(|| format!("{}: {link}", page.display())),
            );
        }
    }
    assert_eq!(broken, [""; 0]);
}
