//! The Helm charts and the alert rules. Every other test runs its shim with the chart's rights and arguments.

use std::process::Command;

use countersign_client::Access;
use countersign_testbed::chart::{self, Rendered, helm};

use crate::support::*;

const HOME: &str = "countersign-system";
const TOKEN: &str = "0123456789abcdef0123456789abcdef";

fn kubectl(cluster: &Cluster, command: &str) -> String {
    cluster.kubectl(&command.split(' ').collect::<Vec<_>>(), "").unwrap().ok().unwrap()
}

fn restricted_namespace(cluster: &Cluster, name: &str) {
    cluster.allow_pods_in(name).unwrap();
    kubectl(cluster, &format!("label namespace {name} pod-security.kubernetes.io/enforce=restricted"));
    let refused = cluster
        .kubectl(&["run", "probe", "--image=probe", "--namespace", name, "--dry-run=server"], "")
        .unwrap();
    assert_contains(&refused.stderr, "violates PodSecurity");
}

fn install(cluster: &Cluster, name: &str, namespace: &str, options: &[&str]) {
    let chart = chart::path(name).display().to_string();
    let arguments = [&["upgrade", "--install", name, &chart, "--namespace", namespace], options].concat();
    helm(Some(cluster), &arguments).unwrap().ok().unwrap();
}

/// The controllers could make them, so the Pod Security level let them in.
#[track_caller]
fn await_pods(cluster: &Cluster, namespace: &str, count: usize) -> Value {
    let pods =
        || parse(&kubectl(cluster, &format!("get pods --namespace {namespace} -o json")))["items"].take();
    wait_for("the chart's Pods", || Some(pods()).filter(|pods| pods.as_array().unwrap().len() == count))
        .unwrap()
}

#[test]
fn both_install_where_pods_are_restricted_and_uninstalling_the_shim_leaves_nothing_that_enforces() {
    let (cluster, [policy, binding]) =
        (Cluster::start(Controllers::On).unwrap(), cel_policy("small", requiring("true"), json!({})));
    let fleet = Fleet::start(&[
        signed("enforce"),
        policy,
        binding,
        ours("Rollout", "small", json!({"delivery": "native"})),
    ]);
    restricted_namespace(&cluster, "central");
    restricted_namespace(&cluster, HOME);
    let service = [
        "--set=database.url=postgres://db.invalid/fleet",
        "--set=advertiseUrls={https://fleet.example.com}",
        "--set=replicas=3",
    ];
    install(
        &cluster,
        "countersign",
        "central",
        &[&service[..], &["--set=dashboards.enabled=true", "--set=service.type=LoadBalancer"]].concat(),
    );
    let pods = await_pods(&cluster, "central", 3).to_string();
    assert!(!pods.contains("runAsUser") && !pods.contains("fsGroup"), "{pods}");
    let token = || kubectl(&cluster, "get secrets --namespace central -o jsonpath={.items[*].data.token}");
    let generated = token();
    install(&cluster, "countersign", "central", &service);
    assert!(generated.len() > 32 && token() == generated);

    fleet.cli("cluster add prod --out join.yaml");
    let join = format!("--set-file=join={}", fleet.service.home().join("join.yaml").display());
    install(&cluster, "countersign-shim", HOME, &[&join]);
    await_pods(&cluster, HOME, 2);
    let mut member = Member::on(cluster, &fleet.service, "prod", &[], &[]);
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let installed =
        |member: &Member| kubectl(member.cluster(), &format!("get {kinds} -o name")).lines().count();
    eventually("the native policy", || installed(&member) == 4);

    member.shim.stop(SIGTERM).unwrap();
    install(member.cluster(), "countersign-shim", HOME, &[&join, "--set=replicas=0", "--force-conflicts"]);
    await_pods(member.cluster(), HOME, 0);
    assert_contains(&member.run(&fleet.unsigned("app").tagged()).0.stderr, "failed calling webhook");
    assert_eq!(installed(&member), 4);

    helm(Some(member.cluster()), &["uninstall", "countersign-shim", "--namespace", HOME])
        .unwrap()
        .ok()
        .unwrap();
    eventually("the garbage collector", || installed(&member) == 0);
    install(
        member.cluster(),
        "countersign-shim",
        HOME,
        &[&join, "--set=spool.persistence.enabled=true", "--set=replicas=1"],
    );
    assert_contains(&await_pods(member.cluster(), HOME, 1).to_string(), "persistentVolumeClaim");
}

#[test]
fn three_replicas_started_together_as_the_chart_starts_them_serve_one_fleet() {
    let (store, folder) = (Store::start(), scratch_dir("secret").unwrap());
    std::fs::write(folder.path().join("token"), format!("{TOKEN}\n")).unwrap();
    let rendered = Rendered::template(
        "countersign",
        "central",
        &["--set=database.url=postgres://db", "--set=advertiseUrls={https://localhost}"],
    );
    let mut options = rendered.unwrap().arguments().unwrap().split_off(1);
    let (database, token) = (POSTGRES.new_database().unwrap(), folder.path().join("token"));
    options.extend([
        format!("--database-url={database}"),
        format!("--admin-token-file={}", token.display()),
        store.insecure_flag(),
    ]);
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    let mut replicas = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| Service::start(&options, None).unwrap()))
            .map(|thread| thread.join().unwrap())
    });
    // No load balancer stands at the advertised address.
    let aim = |text: &str, replica: &Service| {
        text.replace("https://localhost", &format!("https://{}", replica.address))
    };
    let configs = replicas.each_ref().map(|replica| replica.cli(&["config"], "").unwrap().ok().unwrap());
    assert!(configs.iter().all(|config| *config == configs[0] && config.contains(TOKEN)));
    replicas
        .iter()
        .for_each(|replica| std::fs::write(replica.admin_file(), aim(&configs[0], replica)).unwrap());
    assert_eq!(
        parse(&replicas[2].cli(&["token", "list", "-o=json"], "").unwrap().stdout).as_array().unwrap().len(),
        1
    );
    replicas[0].cli(&["apply", "-f", "-"], &signed("warn").to_string()).unwrap().ok().unwrap();

    let join = replicas[1].cli(&["cluster", "add", "prod", "--out=-"], "").unwrap().ok().unwrap();
    for (number, replica) in replicas.iter().enumerate() {
        std::fs::write(folder.path().join("join.yaml"), aim(&join, replica)).unwrap();
        let access = Access::read(&folder.path().join("join.yaml")).unwrap();
        let request = countersign_proto::v1::DecideRequest {
            images: vec![store.unsigned(&format!("app{number}")).pinned()],
            ..Default::default()
        };
        eventually("a warning from each replica", || {
            let reply = http::runtime().unwrap().block_on(async {
                countersign_proto::v1::admission_service_client::AdmissionServiceClient::new(
                    access.connect().unwrap(),
                )
                .decide(request.clone())
                .await
            });
            reply.is_ok_and(|reply| {
                reply.get_ref().verdicts[0].findings.iter().any(|finding| finding.reason == "no-signature")
            })
        });
    }

    // A first token that was rotated out does not come back with the next Pod.
    replicas[0]
        .cli(&["token", "rotate", "admin", "--overlap=0s", "--out=new.yaml"], "")
        .unwrap()
        .ok()
        .unwrap();
    replicas[0].cli(&["--config=new.yaml", "config"], "").unwrap().ok().unwrap();
    replicas[0].restart_with(&[], &[]).unwrap();
    std::fs::write(replicas[0].admin_file(), aim(&configs[0], &replicas[0])).unwrap();
    assert_exit(&replicas[0].cli(&["get"], "").unwrap(), 2, "the token is missing, has ended");
}

#[test]
fn a_misspelt_value_and_a_short_token_are_refused() {
    let misspelt =
        Rendered::template("countersign-shim", HOME, &["--set=existingSecret=join", "--set=replica=3"]);
    assert_contains(&misspelt.err().unwrap().to_string(), "replica");
    let home = scratch_dir("token").unwrap();
    std::fs::write(home.path().join("token"), "secret").unwrap();
    let arguments = ["serve", "--admin-token-file=token", "--database-url=postgres://db.invalid"];
    assert_exit(
        &run(countersign(home.path()).unwrap().args(arguments), "").unwrap(),
        2,
        "a token is 32 or more",
    );
}

#[test]
fn each_alert_has_a_test_that_passes_and_an_entry_in_the_runbook() {
    let read = |path: &str| std::fs::read_to_string(tools::repository_root().join(path)).unwrap();
    let mut promtool = Command::new(tools::find("promtool").unwrap());
    run(
        promtool.current_dir(tools::repository_root().join("deploy")).args([
            "test",
            "rules",
            "alerts.test.yaml",
        ]),
        "",
    )
    .unwrap()
    .ok()
    .unwrap();
    let rules = read("deploy/alerts.yaml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(alerts.len() >= 7, "{alerts:?}");
    for alert in alerts {
        assert_contains(&read("deploy/alerts.test.yaml"), &format!("alertname: {alert}\n"));
        assert_contains(&read("docs/operations/runbook.md"), &format!("## {alert}\n"));
    }
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words
        .filter(|word| word.starts_with("countersign_"))
        .for_each(|metric| assert_contains(&read("testbed/released/metrics.txt"), metric));
}
