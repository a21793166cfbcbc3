//! Follows docs/operations/install.md on a real node, from the images to an uninstall.
//!
//! With `COUNTERSIGN_UPGRADE_FROM=FOLDER`, it installs the release in that folder and upgrades to this
//! build. The folder has `bin/` and `deploy/helm/`, as an archive of `cargo xtask dist` does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_testbed::node::{self, Node};
use reqwest::Method;
use tempfile::TempDir;

use super::{await_running, kubectl};
use crate::support::*;

const BALANCER: &str = "10.200.0.50";
const SERVICE: (&str, &str) = ("countersign", "countersign");
const SHIM: (&str, &str) = ("countersign-shim", "countersign-system");

struct Site {
    _node: Node,
    cluster: Cluster,
    registry: Registry,
    /// The registry as the node and its Pods reach it.
    host: std::net::SocketAddr,
    home: TempDir,
}

#[test]
#[cfg_attr(not(is_root), ignore = "a node needs root")]
fn both_charts_install_upgrade_recover_and_uninstall() {
    node::isolated("node::install::both_charts_install_upgrade_recover_and_uninstall", follow_the_manual)
        .unwrap();
}

fn follow_the_manual() {
    let site = Site::start();
    let database = Node::expose(POSTGRES.address).unwrap();
    let url = POSTGRES
        .new_database()
        .unwrap()
        .replace(&POSTGRES.address.to_string(), &database.address.to_string());
    let before = site.cluster_wide_objects();
    let this_build = tools::built("countersign").unwrap().with_file_name("");
    let earlier = std::env::var_os("COUNTERSIGN_UPGRADE_FROM").map(PathBuf::from);
    site.push_images(&earlier.as_ref().map_or(this_build.clone(), |folder| folder.join("bin")), "first");
    site.push_images(&this_build, "next");

    let charts = earlier.as_deref().unwrap_or(tools::repository_root()).join("deploy/helm");
    site.install_service(&charts, &url);
    site.cli("cluster add staging --label env=staging --out join.yaml");
    let join = format!("--set-file=join={}", site.home.path().join("join.yaml").display());
    site.helm("install", SHIM, &charts, &["--create-namespace", "--set=image.tag=first", &join]);

    // The policy covers the service's own image, which is not signed.
    let policy = policy("signed", "enforce", &format!("{}/**", site.host), key(&RELEASE));
    let exclusions = earlier.is_some().then(|| settings(json!({"excludeNamespaces": [SERVICE.1]})));
    site.apply(&Vec::from_iter([policy].into_iter().chain(exclusions.clone())));
    let (signed, unsigned) = (site.push("signed"), site.push("unsigned"));
    RELEASE.sign(&signed, Bundle).unwrap();
    eventually("the policy to be enforced", || site.dry_run(&unsigned).contains("no signature"));
    let pod = site.create(&pod(&signed.tagged())).admitted();
    let running = await_running(&site.cluster, "default", pod["metadata"]["name"].as_str().unwrap());
    assert_eq!(image_of(&running), signed.pinned());
    site.create(&crate::support::pod(&unsigned.tagged())).denied("no signature", "signed");

    site.upgrade_under_load(&signed, &unsigned);
    if exclusions.is_some() {
        site.cli("delete clustersettings default");
    }
    site.lose_the_service(&unsigned);
    site.move_the_shim_to_the_nodes_network(&unsigned);

    site.helm_as_written(&["uninstall", SHIM.0, "-n", SHIM.1, "--wait"]);
    kubectl(&site.cluster, "delete namespace countersign-system");
    site.cli("cluster remove staging");
    site.helm_as_written(&["uninstall", SERVICE.0, "-n", SERVICE.1, "--wait"]);
    eventually("nothing to be left", || {
        site.cluster_wide_objects() == before
            && kubectl(&site.cluster, "get all,secrets,pdb -n countersign -o name")
                == "secret/countersign-admin\n"
    });
    site.create(&crate::support::pod(&unsigned.tagged())).admitted();
}

impl Site {
    fn start() -> Self {
        let registry = Registry::start().unwrap();
        let cluster = Cluster::start_for_node().unwrap();
        let node = Node::start(&cluster, &registry).unwrap();
        Self {
            host: node.registry.address,
            _node: node,
            cluster,
            registry,
            home: scratch_dir("admin").unwrap(),
        }
    }

    fn push_images(&self, programs: &Path, tag: &str) {
        let mut task = Command::new(tools::built("xtask").unwrap());
        task.args(["images", "--without-helpers", "--insecure", "--out=images", "--tag", tag]);
        task.arg("--programs").arg(programs).arg(format!("--push={}", self.registry.address));
        task.env("PATH", tools::path_with(tools::find("crane").unwrap().parent()).unwrap());
        task.env("DOCKER_CONFIG", self.home.path()).env("CARGO_NET_OFFLINE", "true");
        run(task.current_dir(self.home.path()), "").unwrap().ok().unwrap();
    }

    fn install_service(&self, charts: &Path, database: &str) {
        let values = [
            "--create-namespace",
            "--set=image.tag=first",
            &format!("--set=database.url={database}"),
            &format!("--set=advertiseUrls={{https://{BALANCER}}}"),
            "--set=service.type=LoadBalancer",
            &format!("--set=extraArgs={{--insecure-registry={},--no-tuf-refresh}}", self.host),
        ];
        std::thread::scope(|scope| {
            // There is no cloud to give the Service an address, so the test does. kube-proxy then serves it.
            scope.spawn(|| {
                let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER}]}}}).to_string();
                let patch =
                    ["patch", "service/countersign", "-n", SERVICE.1, "--subresource=status", "-p", &status];
                eventually("the Service", || self.cluster.kubectl(&patch, "").unwrap().is_ok());
            });
            self.helm("install", SERVICE, charts, &values);
        });
        let config = kubectl(&self.cluster, "-n countersign exec deploy/countersign -- countersign config");
        std::fs::write(self.home.path().join("admin.yaml"), config).unwrap();
        eventually("the service's address", || self.try_cli("cluster list", "").is_ok());
    }

    fn upgrade_under_load(&self, signed: &Image, unsigned: &Image) {
        let is_done = AtomicBool::new(false);
        let (pairs, wrong) = std::thread::scope(|scope| {
            let load = scope.spawn(|| {
                let (mut pairs, mut wrong) = (0, Vec::new());
                while !is_done.load(Ordering::Relaxed) {
                    for (image, expected) in
                        [(signed, signed.pinned()), (unsigned, "denied the request: no signature".into())]
                    {
                        wrong.extend(Some(self.dry_run(image)).filter(|answer| !answer.contains(&expected)));
                    }
                    pairs += 1;
                    std::thread::sleep(Duration::from_millis(50));
                }
                (pairs, wrong)
            });
            let upgrade = scope.spawn(|| {
                for release in [SERVICE, SHIM] {
                    self.upgrade(release, &["--set=image.tag=next"]);
                    self.await_only_new_pods(release, 2);
                }
            });
            let upgraded = upgrade.join();
            is_done.store(true, Ordering::Relaxed);
            upgraded.unwrap();
            load.join().unwrap()
        });
        println!("{pairs} signed and {pairs} unsigned Pods were asked for during the upgrade");
        assert!(pairs > 50 && wrong.is_empty(), "{pairs} pairs, and these answers: {wrong:#?}");
        assert!(!kubectl(&self.cluster, "get pods -A -o jsonpath={..spec..image}").contains(":first"));
    }

    fn lose_the_service(&self, unsigned: &Image) {
        kubectl(&self.cluster, "-n countersign scale deploy/countersign --replicas=0");
        kubectl(&self.cluster, "-n countersign delete pods --all --grace-period=1");
        eventually("the outage", || self.dry_run(unsigned).contains("Countersign unreachable"));
        let name = json!("during-the-outage");
        let denied = with(pod(&unsigned.tagged()), "/metadata/name", name.clone());
        self.create(&denied).denied("Countersign unreachable", "signed");
        // Its event is only in the shims that are now replaced.
        kubectl(&self.cluster, "-n countersign-system rollout restart deploy/countersign-shim");
        self.await_only_new_pods(SHIM, 2);

        // A tenant's copy of the service's Pod gets nothing from its looks.
        let template =
            kubectl(&self.cluster, "-n countersign get deploy/countersign -o jsonpath={.spec.template}");
        let copy = with(parse(&template), "/metadata/name", "countersign".into());
        kubectl(&self.cluster, "create serviceaccount countersign");
        let copy = with(with(copy, "/apiVersion", "v1".into()), "/kind", "Pod".into());
        self.create(&copy).denied("Countersign unreachable", "signed");

        kubectl(&self.cluster, "-n countersign scale deploy/countersign --replicas=2");
        self.await_only_new_pods(SERVICE, 2);
        eventually("the event from the outage", || {
            let events = self.try_cli("events --limit 0 -o json", "").ok().map(|events| parse(&events));
            events.is_ok_and(|events| events.as_array().unwrap().iter().any(|event| event["name"] == name))
        });
        eventually("a sound cluster", || self.try_cli("doctor", "").is_ok());
    }

    fn move_the_shim_to_the_nodes_network(&self, unsigned: &Image) {
        self.upgrade(SHIM, &["--set=hostNetwork=true", "--set=replicas=1"]);
        self.await_only_new_pods(SHIM, 1);
        let address = kubectl(&self.cluster, "-n countersign-system get pods -o jsonpath={..status.podIP}");
        assert_eq!(address, node::ADDRESS.to_string());
        eventually("the shim to answer there", || self.dry_run(unsigned).contains("no signature"));
    }

    #[track_caller]
    fn await_only_new_pods(&self, (name, namespace): (&str, &str), replicas: usize) {
        kubectl(&self.cluster, &format!("-n {namespace} rollout status deploy/{name} --timeout=3m"));
        eventually("the old Pods to go", || {
            kubectl(&self.cluster, &format!("-n {namespace} get pods -o name")).lines().count() == replicas
        });
    }

    #[track_caller]
    fn upgrade(&self, release: (&str, &str), values: &[&str]) {
        let charts = tools::repository_root().join("deploy/helm");
        self.helm("upgrade", release, &charts, &[&["--reset-then-reuse-values"], values].concat());
    }

    #[track_caller]
    fn helm(&self, action: &str, (name, namespace): (&str, &str), charts: &Path, values: &[&str]) {
        let chart = charts.join(name).display().to_string();
        let image = format!("--set=image.repository={}/{name}", self.host);
        self.helm_as_written(
            &[&[action, name, &chart, "-n", namespace, "--wait", "--timeout=3m", &image], values].concat(),
        );
    }

    #[track_caller]
    fn helm_as_written(&self, arguments: &[&str]) {
        let output = chart::helm(Some(&self.cluster), arguments).unwrap();
        assert!(output.is_ok(), "{}{}", output.stderr, kubectl(&self.cluster, "get events,pods -A"));
    }

    fn push(&self, repository: &str) -> Image {
        Image { host: self.host, ..self.registry.push_sleeper(repository, "v1").unwrap() }
    }

    fn create(&self, object: &Value) -> Answer {
        Answer(self.cluster.kubectl(&["create", "-o", "json", "-f", "-"], &object.to_string()).unwrap())
    }

    /// Returns the Pod as it would be stored, or the refusal.
    fn dry_run(&self, image: &Image) -> String {
        let path = "/api/v1/namespaces/default/pods?dryRun=All";
        self.cluster.api(Method::POST, path, Some(&pod(&image.tagged()))).unwrap().text()
    }

    fn apply(&self, documents: &[Value]) {
        self.try_cli("apply -f -", &json!(documents).to_string()).ok().unwrap();
    }

    #[track_caller]
    fn cli(&self, command: &str) -> String {
        self.try_cli(command, "").ok().unwrap()
    }

    fn try_cli(&self, command: &str, input: &str) -> Output {
        let mut program = countersign(self.home.path()).unwrap();
        run(program.env("COUNTERSIGN_CONFIG", "admin.yaml").args(command.split(' ')), input).unwrap()
    }

    fn cluster_wide_objects(&self) -> String {
        let kinds =
            "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings";
        kubectl(&self.cluster, &format!("get {kinds} -o name"))
    }
}
