//! The commands in the README and the guides do what the pages say, and the pages' links lead somewhere.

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

/// Writes each YAML block that begins with a file's name, and the keys that the guides name.
fn write_files(page: &str, fleet: &Fleet) {
    std::fs::create_dir(fleet.service.home().join("policies")).unwrap();
    let write = |name: &str, content: &str| std::fs::write(fleet.service.home().join(name), content).unwrap();
    let keys = [("release.pub", &RELEASE.public_key), ("next.pub", &STRANGER.public_key)];
    keys.iter().for_each(|(name, key)| write(name, key));
    write("policy.yaml", &signed("warn").to_string());
    for block in read(page).split("```").filter_map(|block| block.strip_prefix("yaml\n")) {
        let Some((name, text)) = block.trim_start().strip_prefix("# ").and_then(|rest| rest.split_once('\n'))
        else {
            continue;
        };
        let text = keys.iter().fold(text.to_owned(), |text, (name, key)| {
            text.replace(&format!("<{name}>"), &json!(key).to_string())
        });
        write(name, &text.replace("ghcr.io", &fleet.proxy.address.to_string()));
    }
}

fn follow(page: &str, documents: &[Value]) -> Fleet {
    follow_after(page, documents, |_, _, _| {})
}

/// The Pod `migrate` has run the signed image in prod, and is gone.
fn run_a_pod(fleet: &Fleet, prod: &Member, web: &Image) {
    prod.create(&with(pod(&web.tagged()), "/metadata/name", "migrate".into())).admitted();
    prod.kubectl("delete pod migrate").admitted();
    eventually("its run", || fleet.sql("SELECT count(until) FROM reporting.runs") == "1");
    fleet.await_scan_of(3);
}

fn follow_after(page: &str, documents: &[Value], prepare: fn(&Fleet, &Member, &Image)) -> Fleet {
    follow_as(page, documents, prepare, Fleet::try_cli)
}

/// Runs them with a signed `ghcr.io/acme/web` in staging, and an unsigned `ghcr.io/acme/legacy` beside it in prod.
/// `prepare` gets prod and the signed image, and `user` the arguments of each `countersign`.
fn follow_as(
    page: &str,
    documents: &[Value],
    prepare: impl FnOnce(&Fleet, &Member, &Image),
    user: impl Fn(&Fleet, &str) -> Output,
) -> Fleet {
    let fleet = Fleet::start(documents);
    let (web, legacy, here) =
        (fleet.signed("acme/web"), fleet.unsigned("acme/legacy"), fleet.proxy.address.to_string());
    write_files(page, &fleet);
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
    prepare(&fleet, &prod, &web);
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    let commands = commands(page);
    assert!(commands.len() > 4, "{commands:?}");
    let mut workloads = 3;
    for (command, shown) in commands {
        let settled = format!(
            "SELECT count(*) >= {workloads} AND NOT bool_or(awaits_scan OR stale) FROM reporting.workloads"
        );
        eventually("the scan", || fleet.sql(&settled) == "t");
        if command.starts_with("countersign rollout status") {
            eventually("the first wave", || fleet.cli("rollout status").contains("soaking"));
        }
        workloads += usize::from(command.starts_with("kubectl run"));
        let (line, file) =
            command.split_once(" > ").map_or((command.as_str(), None), |(line, file)| (line, Some(file)));
        let line = line.replace("ghcr.io", &here).replace("2027-03-01", &today).replace('\'', "");
        let line = line.replace("--namespace shop", &format!("--namespace {}", prod.namespace));
        let output = match line.split_once(' ').unwrap() {
            ("countersign", arguments) => user(&fleet, arguments),
            // The `user` has this variable.
            ("export", "COUNTERSIGN_CONFIG=countersign.yaml") => continue,
            ("kubectl", arguments) => prod.kubectl(arguments).0,
            // The test's own flags keep cosign offline.
            ("cosign", arguments) if arguments == format!("sign --key next.key {}", web.tagged()) => {
                STRANGER.sign(&web, Legacy).unwrap();
                continue;
            }
            // A test cannot run the tests.
            ("cargo", _) if read(".ci/run").lines().any(|line| line == command) => continue,
            _ => panic!("{page} has a command that nothing runs: {command}"),
        };
        if let Some(file) = file {
            std::fs::write(fleet.service.home().join(file), &output.stdout).unwrap();
        }
        let said = format!("{}{}", output.stderr, output.stdout).replace(&here, "ghcr.io");
        let is_refusal = command.contains("promote")
            && command.contains("--dry-run")
            && said.contains("Deployment/legacy");
        assert_eq!(output.code, Some(is_refusal.into()), "{command}: {said}");
        shown.iter().flat_map(|line| line.split('…')).for_each(|part| assert_contains(&said, part.trim()));
    }
    fleet
}

#[test]
fn the_readme_ends_with_a_policy_that_enforces() {
    // A mode is in force once the shims have confirmed it, and they stop when the page ends.
    let until_confirmed = |fleet: &Fleet, arguments: &str| {
        let output = fleet.try_cli(arguments);
        let confirmed = "SELECT count(*) FROM shims WHERE revision = (SELECT revision FROM fleet)";
        eventually("both shims", || fleet.sql(confirmed) == "2");
        output
    };
    let fleet = follow_as("README.md", &[signed("warn")], |_, _, _| {}, until_confirmed);
    fleet.await_failing(&[]);
    assert_eq!(fleet.sql("SELECT DISTINCT mode FROM reporting.readiness"), "enforce");
}

#[test]
fn the_guide_goes_from_warn_to_enforce_and_back() {
    let fleet = follow("docs/guides/warn-to-enforce.md", &[]);
    let actions = fleet.sql("SELECT string_agg(action, ', ' ORDER BY number) FROM revisions");
    assert_eq!(
        actions,
        "apply, apply, rollout start signed, rollout begin signed, rollout finish signed, \
         rollout approve signed --wave prod, promote signed, demote signed, demote signed"
    );
}

#[test]
fn the_first_day_ends_with_a_policy_that_fits() {
    let fleet = follow_after("docs/guides/first-day.md", &[SIGSTORE.document()], |fleet, _, web| {
        let signer = SIGSTORE.ca.issue(Leaf::default());
        signer.sign(web, Bundle).unwrap();
        SIGSTORE.notarise(fleet, web, &signer, Proofs::logged());
    });
    assert_eq!(
        fleet.sql("SELECT name, passing FROM reporting.adoption WHERE dimension = 'policy'"),
        "signed-acme-web|2"
    );
}

#[test]
fn a_rotated_or_leaked_key_is_replaced_and_all_can_restart() {
    let enforcing = policy("signed", "enforce", "127.0.0.1:*/acme/web", key(&RELEASE));
    for page in ["docs/guides/rotate-a-key.md", "docs/guides/leaked-key.md"] {
        let fleet = follow_after(page, std::slice::from_ref(&enforcing), run_a_pod);
        fleet.await_failing(&[]);
        assert_eq!(
            fleet.sql("SELECT signers FROM reporting.images WHERE state = 'passing'"),
            "{next,unknown}",
            "{page}"
        );
    }
}

#[test]
fn an_audit_is_answered() {
    let fleet = follow_after("docs/guides/audit.md", &[signed("warn")], run_a_pod);
    assert_contains(&std::fs::read_to_string(fleet.service.home().join("ran.csv")).unwrap(), "\"migrate\"");
}

#[test]
fn a_team_signs_in_sees_what_fails_checks_a_manifest_and_asks_for_time() {
    let mut provider = None;
    let prepare = |fleet: &Fleet, prod: &Member, _: &Image| {
        prod.kubectl(&format!("label namespace {} team=checkout", prod.namespace)).admitted();
        eventually("the team", || fleet.cli("findings --team checkout").contains("legacy"));
        provider = Some(fleet.start_provider());
        fleet.share_config();
    };
    let developer = |fleet: &Fleet, command: &str| match command {
        "login" => Output { code: Some(0), stdout: fleet.log_in(), stderr: String::new() },
        _ => fleet.cli_with(&[("COUNTERSIGN_CONFIG", "countersign.yaml".to_owned())], command),
    };
    let fleet = follow_as("docs/guides/for-teams.md", &[signed("warn")], prepare, developer);
    assert_eq!(fleet.json("exceptions requests")[0]["requester"], "sso:alice@acme.test");
}

#[test]
fn a_pull_request_previews_and_its_merge_applies() {
    let github = GitHub::start(token_key());
    let prepare = |fleet: &Fleet, _: &Member, _: &Image| {
        let file = fleet.service.home().join("github.yaml");
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, text.replace("https://token.actions.githubusercontent.com", &github.server.url))
            .unwrap();
    };
    let job = |fleet: &Fleet, command: &str| {
        fleet.cli_with(
            &github.job(if command.ends_with("--dry-run") { "pull_request" } else { "push" }),
            command,
        )
    };
    let fleet = follow_as("docs/guides/gitops.md", &[], prepare, job);
    fleet.await_failing(&["prod/legacy"]);
    let unmerged =
        fleet.cli_with(&github.job("pull_request"), "--config countersign.yaml delete policy signed");
    assert_exit(&unmerged, 2, "a planner may not change anything");
    assert_contains(
        &read("deploy/workflows/apply-policies.yaml"),
        "apply -f policies/ --owner platform-repo --prune --dry-run",
    );
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = tools::repository_root();
    let folders =
        ["docs", "docs/guides", "docs/reference", "docs/operations"].map(|folder| root.join(folder));
    let docs =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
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
