//! A team asks for an exception, and an admin answers.

use super::*;

const ASK: &str = "exceptions request --policy signed --reason vendor --expires 9d";

fn start() -> (Fleet, Reporter) {
    let fleet = Fleet::start(&[signed("enforce")]);
    let image = fleet.unsigned("web").tagged();
    let mut prod = Reporter::join(&fleet, "prod");
    prod.add_namespace("shop", "checkout");
    prod.add_namespace("bank", "finance");
    prod.sync(
        vec![item("shop", "web", "checkout", &[&image]), item("bank", "ledger", "checkout", &[&image])],
        Vec::new(),
    );
    fleet.await_failing(&["prod/ledger", "prod/web"]);
    fleet.add_token("dev", "--role viewer --team checkout");
    (fleet, prod)
}

fn ask(fleet: &Fleet, flags: &str) -> String {
    parse(&fleet.cli(&format!("{ASK} {flags} -o json")))["name"].as_str().unwrap().to_owned()
}

#[test]
fn a_request_has_no_effect_until_another_admin_approves_it() {
    let (fleet, _prod) = start();
    let name = ask(&fleet, "--config dev -n shop --workload Deployment/web");
    assert_eq!(ask(&fleet, "--config dev -n shop --workload Deployment/web"), name);
    assert_eq!(fleet.json("exceptions"), json!([]));
    assert_eq!(fleet.json("exceptions requests --config dev")[0]["status"], "pending");
    assert_eq!(fleet.try_cli(&format!("exceptions approve {name} --config dev")).code, Some(2));

    fleet.cli(&format!("exceptions approve {name} -m fine"));
    fleet.await_failing(&["prod/ledger"]);
    let line =
        |entry: &Value| ["actor", "action", "message"].map(|field| entry[field].as_str().unwrap()).join("|");
    let audit = fleet.json("audit --limit 2");
    assert_eq!(
        Vec::from_iter(list(&audit).iter().map(line)),
        ["admin|exceptions approve|fine", "dev|exceptions request|vendor"]
    );
    assert_exit(&fleet.try_cli(&format!("exceptions reject {name}")), 1, "approved");
    fleet.apply_with(&["--prune", "--owner", "git"], &[signed("enforce")]).ok().unwrap();
    assert_eq!(fleet.json("exceptions --config dev")[0]["name"], name);

    let own = ask(&fleet, "-n bank");
    assert!(!fleet.try_cli(&format!("exceptions approve {own}")).is_ok());
    fleet.cli(&format!("exceptions reject {own}"));
    fleet.await_failing(&["prod/ledger"]);
}

#[test]
fn a_request_stays_within_the_teams_own_namespaces() {
    let (fleet, mut prod) = start();
    let mut staging = Reporter::join(&fleet, "staging");
    staging.add_namespace("shop", "finance");
    // A workload's own team label, as in `bank`, gives no right to the namespace.
    for place in ["-n bank", "-n *", "-n sho?", "-n shop --cluster staging"] {
        assert_exit(&fleet.try_cli(&format!("{ASK} --config dev {place}")), 1, "your team's");
    }
    let slip = ask(&fleet, "--config dev -n shop --workload Deployment/wbe");
    assert_contains(&fleet.try_cli(&format!("exceptions approve {slip}")).stderr, "matches no workload");
    assert_contains(fleet.json("exceptions")[0]["scope"].as_str().unwrap(), "clusters=prod namespaces=shop");

    let name = ask(&fleet, "--config dev -n shop");
    prod.add_namespace("shop", "finance");
    assert_exit(&fleet.try_cli(&format!("exceptions approve {name}")), 1, "checkout's");
}
