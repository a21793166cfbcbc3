//! The way back from a lost admin token.

use countersign_client::Access;
use countersign_testbed::chart::Rendered;

use crate::support::*;

const FIRST_TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// Calls `replica` itself, since no load balancer stands at the advertised address.
fn list_tokens(replica: &Service, access: &Access) -> Output {
    let aimed = Access { address: format!("https://{}", replica.address), ..access.clone() };
    std::fs::write(replica.home().join("aimed.yaml"), aimed.to_yaml()).unwrap();
    replica.cli(&["--config=aimed.yaml", "token", "list"], "").unwrap()
}

#[test]
fn one_command_in_the_charts_pod_makes_a_new_token_and_the_old_one_never_comes_back() {
    let values = ["--set=database.url=postgres://db", "--set=advertiseUrls={https://localhost}"];
    let rendered = Rendered::template("countersign", "central", &values).unwrap();
    let variables =
        &rendered.object("Deployment").unwrap()["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_contains(&variables.to_string(), "COUNTERSIGN_DATABASE_URL");

    let mount = scratch_dir("secret").unwrap();
    std::fs::write(mount.path().join("token"), FIRST_TOKEN).unwrap();
    let database = POSTGRES.new_database().unwrap();
    let mut options = rendered.arguments().unwrap().split_off(1);
    for option in &mut options {
        *option = option.replace("/etc/countersign/admin", mount.path().to_str().unwrap());
    }
    options.push(format!("--database-url={database}"));
    let start_pod = || Service::start(&Vec::from_iter(options.iter().map(String::as_str)), None).unwrap();
    let mut pods = [start_pod(), start_pod()];
    let old = Access::read(&pods[0].admin_file()).unwrap();
    assert_eq!(old.token, FIRST_TOKEN);
    assert_exit(&list_tokens(&pods[1], &old), 0, "admin");

    // As under `kubectl exec`, it has the container's variables and data folder, and no shell.
    let mut exec = countersign(pods[0].home()).unwrap();
    exec.env("COUNTERSIGN_DATABASE_URL", &database).args(["token", "reset", "--out", "-"]);
    let printed = run(&mut exec, "").unwrap().ok().unwrap();
    std::fs::write(mount.path().join("admin.yaml"), printed).unwrap();
    let new = Access::read(&mount.path().join("admin.yaml")).unwrap();
    assert_eq!((&new.address, &new.ca), (&old.address, &old.ca));

    let only_the_new_one_works = |pod: &Service| {
        eventually("the new token to work", || list_tokens(pod, &new).is_ok());
        assert_exit(&list_tokens(pod, &old), 2, "has ended");
    };
    pods.iter().for_each(only_the_new_one_works);
    pods[0].restart_with(&[], &[]).unwrap();
    only_the_new_one_works(&pods[0]);
    only_the_new_one_works(&start_pod());
}
