//! Seeded fleets on a real API server, which has the last word on what would restart.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use super::*;

const FLEETS: u64 = 8;
const COMMANDS: usize = 60;
const WORKLOADS: usize = 8;
const NAMESPACES: [&str; 2] = ["blue", "green"];
const POLICIES: [&str; 3] = ["a", "b", "cel"];

/// Deployments with one tag each. Every repository has a signed and an unsigned image for its tag to move between.
struct World {
    cluster: Member,
    fleet: Fleet,
    images: Vec<[Image; 2]>,
}

impl World {
    fn start() -> Self {
        let fleet = Fleet::start_with(&["--scan-rate=1000"], &[]);
        let cluster = join_reporting(&fleet);
        let pair =
            |number| [fleet.signed(&format!("app-{number}")), fleet.unsigned(&format!("app-{number}"))];
        let images: Vec<_> = (0..WORKLOADS / 2).map(pair).collect();
        for namespace in NAMESPACES {
            cluster.cluster().allow_pods_in(namespace).unwrap();
            cluster.kubectl(&format!("label namespace {namespace} team={namespace}")).admitted();
        }
        let world = Self { cluster, fleet, images };
        for number in 0..WORKLOADS {
            assert_eq!(world.submit(number, ""), 201);
        }
        world.fleet.await_scan_of(WORKLOADS);
        world
    }

    /// Sends a workload as if it were new. Its name is refused only after admission.
    fn submit(&self, number: usize, query: &str) -> u16 {
        let manifest = workload("Deployment", &format!("web-{number}"), &self.images[number / 2][0].tagged());
        let path = format!("/apis/apps/v1/namespaces/{}/deployments{query}", NAMESPACES[number % 2]);
        self.cluster.cluster().api(reqwest::Method::POST, &path, Some(&manifest)).unwrap().status.as_u16()
    }

    fn denied_on_restart(&self) -> BTreeSet<String> {
        let is_denied = |number: &usize| {
            let status = self.submit(*number, "?dryRun=All");
            assert!(matches!(status, 400 | 403 | 409 | 422), "{status}");
            status != 409
        };
        (0..WORKLOADS).filter(is_denied).map(|number| format!("prod/web-{number}")).collect()
    }

    fn move_tags(&self, random: &mut StdRng) {
        for pair in &self.images {
            let image = &pair[usize::from(random.random_bool(0.25))];
            let manifest =
                self.fleet.registry.manifest(&image.repository, &image.digest.to_string()).unwrap();
            self.fleet.registry.put_manifest(&image.repository, Some("v1"), &manifest).unwrap();
        }
    }

    fn image_policy(&self, random: &mut StdRng, name: &str, mode: &str) -> Value {
        let image = &self.images.choose(random).unwrap()[0];
        let repository = format!("{}/{}", image.host, image.repository);
        let globs = ["**".to_owned(), "**".to_owned(), format!("{repository}@{}", image.digest), repository];
        let authorities =
            [key(&RELEASE), key(&RELEASE), key(&RELEASE), always("pass"), always("pass"), always("fail")];
        policy(name, mode, globs.choose(random).unwrap(), authorities.choose(random).cloned().unwrap())
    }

    fn revocation(&self, random: &mut StdRng) -> Value {
        let image = self.images.choose(random).unwrap().choose(random).unwrap();
        ours("Revocation", "leak", json!({"digest": image.digest.to_string()}))
    }

    /// Waits until admission goes by the fleet's documents, and so denies what the scan says that it would.
    fn settled_denials(&self) -> BTreeSet<String> {
        self.cluster.reach(self.fleet.json("history")[0]["revision"].as_u64().unwrap());
        let found = || {
            let rows = self
                .fleet
                .sql("SELECT cluster || '/' || name FROM reporting.workloads WHERE denied_on_restart");
            rows.lines().map(str::to_owned).collect::<BTreeSet<_>>()
        };
        let is_scanned = || {
            self.fleet.sql("SELECT is_unplanned OR is_behind OR are_objects_behind FROM cluster_progress")
                == "f"
        };
        let agreed = wait_for("the scan and admission to agree", || {
            is_scanned().then(|| self.denied_on_restart()).filter(|denied| *denied == found())
        });
        agreed.unwrap_or_else(|_| {
            panic!(
                "{:?} are denied:\n{}{}",
                self.denied_on_restart(),
                self.fleet.cli("findings"),
                self.fleet.cli("get -o yaml")
            )
        })
    }
}

fn cel_policy(random: &mut StdRng, action: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]});
    let expression = format!("object.metadata.name != 'web-{}'", random.random_range(0..2 * WORKLOADS));
    cel_documents("cel", rule, &expression, action)
}

fn rollout(random: &mut StdRng, policy: &str, modes: &[&str]) -> Value {
    let namespaces = json!({"matchLabels": {"team": NAMESPACES.choose(random)}});
    let clusters = json!({"matchLabels": {"env": (["prod", "test"].choose(random))}});
    let stages = [
        json!({"namespaceSelector": namespaces, "mode": modes.choose(random)}),
        json!({"clusterSelector": clusters, "mode": modes.choose(random)}),
    ];
    ours("Rollout", policy, json!({"stages": stages[..random.random_range(0..=2)]}))
}

fn exception(random: &mut StdRng, policy: &str) -> Value {
    let number = random.random_range(0..WORKLOADS);
    let mut scope = json!({"namespaces": [NAMESPACES[number % 2]]});
    if random.random_bool(0.5) {
        scope["workload"] = json!({"kind": "Deployment", "name": format!("web-{number}")});
    }
    exception_to(policy, policy, scope)
}

fn no_match(random: &mut StdRng) -> Value {
    settings(json!({"noMatch": (["allow", "warn", "deny"].choose(random))}))
}

#[test]
fn readiness_says_ready_exactly_when_promote_goes_ahead_and_enforcing_denies_what_was_listed() {
    let world = World::start();
    let fleet = &world.fleet;
    let mut answers = BTreeSet::new();
    for seed in 0..FLEETS {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut documents = vec![
            no_match(random),
            world.image_policy(random, "a", "warn"),
            world.image_policy(random, "b", "warn"),
        ];
        documents.extend(cel_policy(random, "Warn"));
        for policy in POLICIES {
            documents.extend([rollout(random, policy, &["off", "warn", "warn"]), exception(random, policy)]);
        }
        if random.random_bool(0.4) {
            documents.push(world.revocation(random));
        }
        fleet.apply(&documents);
        world.settled_denials();
        world.move_tags(random);
        fleet.cli("rescan --wait");

        for policy in POLICIES {
            world.settled_denials();
            let readiness = fleet.json(&format!("readiness {policy}"))[0].take();
            let promoted = fleet.json(&format!("promote {policy}"));
            assert_eq!(readiness["ready"], promoted["applied"], "seed {seed}: {readiness} {promoted}");
            answers.insert((policy == "cel", promoted["applied"] == true));
            fleet.cli(&format!("promote {policy} --force"));
            assert_eq!(world.settled_denials(), names(&promoted["wouldBeDenied"]), "seed {seed}, {policy}");
        }
        fleet.cli("rollback 0");
        drop(fleet.try_cli("delete revocation leak"));
    }
    assert_eq!(answers.len(), 4, "each kind of policy must be found both ready and not: {answers:?}");
}

#[test]
fn no_command_without_force_keeps_a_workload_from_restarting() {
    let world = World::start();
    let fleet = &world.fleet;
    let random = &mut StdRng::seed_from_u64(1);
    world.move_tags(random);
    fleet.apply(&[world.revocation(random)]);
    let mut denied = world.settled_denials();
    let mut refusals = 0;
    for step in 0..COMMANDS {
        let policy = *POLICIES.choose(random).unwrap();
        let (mode, action) =
            *[("warn", "Warn"), ("enforce", "Deny"), ("enforce", "Deny")].choose(random).unwrap();
        let team = NAMESPACES.choose(random).unwrap();
        let said = match random.random_range(0..14) {
            0..=3 if policy == "cel" => fleet.try_apply(&cel_policy(random, action)),
            0..=3 => fleet.try_apply(&[world.image_policy(random, policy, mode)]),
            4 => fleet.try_apply(&[rollout(random, policy, &["off", "warn", "enforce"])]),
            5 => fleet.try_apply(&[exception(random, policy)]),
            6 => fleet.try_apply(&[no_match(random)]),
            7 => fleet.try_cli(&format!(
                "delete {} {policy}",
                ["exception", "rollout", "cip"].choose(random).unwrap()
            )),
            8 => fleet.try_cli(&format!(
                "rollback {}",
                random.random_range(1..=fleet.json("history")[0]["revision"].as_u64().unwrap())
            )),
            9 => {
                fleet.try_cli(&format!("cluster label prod env={}", ["prod", "test"].choose(random).unwrap()))
            }
            10 => fleet.try_cli(&format!("promote {policy} --team {team}")),
            11 | 12 => fleet.try_cli(&format!("promote {policy} --grandfather 30d")),
            _ => fleet.try_cli(&format!("demote {policy} --team {team}")),
        };
        assert!(matches!(said.code, Some(0 | 1)), "step {step}: {}", said.stderr);
        refusals += usize::from(said.stderr.contains("not safe"));
        let now = world.settled_denials();
        assert!(now.is_subset(&denied), "step {step} denies {now:?}: {}{}", said.stdout, said.stderr);
        denied = now;
    }
    let revisions = fleet.json("history").as_array().unwrap().len();
    assert!(refusals >= 5 && revisions >= 15, "{refusals} refusals and {revisions} revisions say too little");
}
