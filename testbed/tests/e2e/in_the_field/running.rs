//! The scan finds out what a node runs, whatever name the node has for it.

use std::sync::{Arc, Mutex};

use crate::support::*;

struct Scanned {
    fleet: Fleet,
    cluster: Member,
}

impl Scanned {
    /// Its Pods have no annotation, like those from before Countersign.
    fn start(shim_options: &[&str]) -> Self {
        let fleet = Fleet::start(&[signed("warn"), settings(json!({"annotateResults": false}))]);
        let cluster =
            Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], shim_options);
        Self { fleet, cluster }
    }

    fn run(&self, name: &str, image: &Image, image_id: &str) {
        self.run_pod(name, &pod(&image.tagged()), image_id);
    }

    fn run_pod(&self, name: &str, pod: &Value, image_id: &str) {
        assert_eq!(self.cluster.post(&with(pod.clone(), "/metadata/name", name.into())), 201);
        let status = json!({"name": "app", "image": image_of(pod), "imageID": image_id, "ready": true, "restartCount": 0});
        let status = json!({"status": {"phase": "Running", "containerStatuses": [status]}});
        self.cluster.kubectl(&format!("patch pod {name} --subresource=status -p {status}")).admitted();
        let is_reported =
            format!("SELECT position('{image_id}'::bytea IN body) > 0 FROM workloads WHERE name = '{name}'");
        eventually("the Pod's report", || self.fleet.sql(&is_reported) == "t");
    }

    /// Each workload as `NAME STATE [REASON]`, once it has been judged anew.
    fn states(&self) -> Vec<String> {
        self.fleet.cli("rescan --wait");
        let states = "SELECT concat_ws(' ', name, w.state, reason) FROM reporting.workloads w
                      LEFT JOIN reporting.findings USING (name) ORDER BY 1";
        self.fleet.sql(states).lines().map(str::to_owned).collect()
    }

    /// From now on the image's registry wants the login in the Secret `login`.
    fn require_login(&self, image: &Image) {
        let login = Some("robot:hunter2".into());
        self.fleet.proxy.behave(Behaviour { login, bearer: true, ..Behaviour::default() });
        let config = json!({"auths": {image.host.to_string(): {"username": "robot", "password": "hunter2"}}});
        let login = secret("login", json!({".dockerconfigjson": config.to_string()}));
        self.cluster.create(&with(login, "/type", "kubernetes.io/dockerconfigjson".into())).admitted();
    }

    fn index(&self, repository: &str) -> Image {
        self.fleet.proxy.front(self.fleet.registry.push_multi_arch(repository, "v1").unwrap())
    }

    fn signed_index(&self, repository: &str) -> Image {
        let index = self.index(repository);
        RELEASE.sign(&index, Legacy).unwrap();
        index
    }

    fn manifest(&self, image: &Image) -> Value {
        self.fleet.registry.manifest(&image.repository, &image.digest.to_string()).unwrap()
    }

    /// The `imageID` that CRI-O reports for an index.
    fn platform_id(&self, index: &Image) -> String {
        let digest = self.manifest(index)["manifests"][0]["digest"].take();
        format!("{}/{}@{}", index.host, index.repository, digest.as_str().unwrap())
    }
}

fn id_in(repository: &str, image: &Image) -> String {
    format!("{}/{repository}@{}", image.host, image.digest)
}

#[test]
fn a_platforms_digest_counts_as_its_index() {
    let site = Scanned::start(&[]);
    for name in ["moves-later", "signed"] {
        let index = site.signed_index(name);
        site.run(name, &index, &site.platform_id(&index));
    }
    let unsigned = site.index("unsigned");
    site.run("unsigned", &unsigned, &site.platform_id(&unsigned));
    // Nothing has seen the index that this one was pulled by.
    let forgotten = site.signed_index("moved-before");
    site.signed_index("moved-before");
    site.run("moved-before", &forgotten, &site.platform_id(&forgotten));

    let expected = [
        "moved-before unknown digest-unknown",
        "moves-later passing",
        "signed passing",
        "unsigned failing no-signature",
    ];
    assert_eq!(site.states(), expected);
    assert_eq!(site.fleet.json("findings")[0]["image"], unsigned.pinned());

    // What runs is still known by its index, and only a restart would pull the unsigned one.
    let moved = site.index("moves-later");
    assert_eq!(site.states()[1], "moves-later failing no-signature");
    let finding = &site.fleet.json("findings")[0];
    assert_eq!((&finding["image"], &finding["verdict"]), (&json!(moved.pinned()), &json!("restart")));
}

#[test]
fn a_digest_from_another_repository_or_a_configs_id_is_traced_or_unknown() {
    let site = Scanned::start(&[]);
    let Scanned { fleet, .. } = &site;
    let config_of = |image: &Image| site.manifest(image)["config"]["digest"].as_str().unwrap().to_owned();

    // The same bytes under another manifest, as a mirror that compresses anew has them.
    let image = fleet.signed("app");
    let mut manifest = with(site.manifest(&image), "/annotations", json!({"copied": "yes"}));
    let config = fleet.registry.get("app", &format!("blobs/{}", config_of(&image))).unwrap();
    fleet.registry.put_blob("mirror", "application/json", &config).unwrap();
    manifest["layers"] = json!([]);
    let copy = fleet.registry.put_manifest("mirror", Some("v1"), &manifest).unwrap();
    site.run("copied", &image, &format!("{}/mirror@{}", image.host, copy["digest"].as_str().unwrap()));
    site.run("same-digest", &image, &format!("docker-pullable://{}", id_in("elsewhere", &image)));
    site.run("config", &image, &config_of(&image));

    let other = fleet.unsigned("other");
    site.run("other-bytes", &image, &id_in("other", &other));
    site.run("other-config", &image, &config_of(&other));
    let expected = [
        "config passing",
        "copied passing",
        "other-bytes unknown digest-unknown",
        "other-config unknown digest-unknown",
        "same-digest passing",
    ];
    assert_eq!(site.states(), expected);
}

#[test]
fn a_glob_or_a_revocation_by_digest_holds_under_the_nodes_name_too() {
    let site = Scanned::start(&[]);
    let Scanned { fleet, .. } = &site;
    let banned = site.signed_index("banned");
    site.run("banned", &banned, &site.platform_id(&banned));
    let ban = policy("ban", "warn", &id_in("banned", &banned), json!({"static": {"action": "fail"}}));
    fleet.apply(&[ban, policy("signed", "warn", "127.0.0.1:*/app", key(&RELEASE))]);

    // The tag has moved to another manifest with the same config file.
    let image = fleet.signed("app");
    let earlier = with(site.manifest(&image), "/annotations", json!({"earlier": "yes"}));
    let earlier = fleet.registry.put_manifest("app", None, &earlier).unwrap();
    let earlier = format!("{}/app@{}", image.host, earlier["digest"].as_str().unwrap());
    site.run("revoked", &image, &earlier);
    fleet.cli(&format!("revoke --digest {earlier}"));
    let states = site.states();
    assert_eq!(states[0], "banned failing static-fail");
    assert!(states.contains(&"revoked failing revoked".to_owned()), "{states:?}");
}

#[test]
fn a_lent_login_does_not_go_to_the_registry_that_a_node_names() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&asked);
    let mut site = Scanned::start(&["--forward-pull-secrets"]);
    let fleet = &site.fleet;
    let elsewhere = Proxy::start(fleet.registry.address).unwrap();
    elsewhere.intercept(move |request| {
        seen.lock().unwrap().push(request.authorization.clone());
        Some((StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"x\"")]).into_response())
    });
    let (image, other) = (fleet.signed("app"), elsewhere.front(fleet.unsigned("other")));
    site.fleet.service.restart_with(&[&format!("--insecure-registry={}", other.host)], &[]).unwrap();
    site.require_login(&image);
    let private = with(pod(&image.tagged()), "/spec/imagePullSecrets", json!([{"name": "login"}]));
    site.run_pod("app", &private, &id_in("other", &other));
    assert_eq!(site.states(), ["app unknown digest-unknown"]);
    let asked = asked.lock().unwrap();
    assert!(!asked.is_empty() && asked.iter().all(Option::is_none), "{asked:?}");
}

#[test]
fn an_image_that_only_a_pull_secret_can_read_is_scanned_and_previewed_on_any_replica() {
    let site = Scanned::start(&["--forward-pull-secrets"]);
    let Scanned { fleet, cluster } = &site;
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    site.require_login(&good);
    for (name, image, secrets) in [
        ("good", &good, json!([{"name": "login"}])),
        ("bad", &bad, json!([{"name": "login"}])),
        ("no-login", &good, json!([])),
    ] {
        let deployment = with(
            workload("Deployment", name, &image.tagged()),
            "/spec/template/spec/imagePullSecrets",
            secrets,
        );
        assert!(cluster.create(&deployment).0.is_ok());
    }
    eventually("the workloads", || fleet.json("adoption --by fleet")[0]["total"] == 3);
    assert_eq!(
        site.states(),
        ["bad failing no-signature", "good passing", "no-login unknown registry-denied"]
    );

    let place = format!("--cluster prod --namespace {} --workload Deployment/good", cluster.namespace);
    let explain = format!("explain {} {place}", good.tagged());
    assert_exit(&fleet.try_cli(&explain), 0, "allow");

    // The shim has never spoken to this replica.
    let other = fleet.another_replica();
    let access = countersign_client::Access::read(&fleet.service.admin_file()).unwrap();
    let config =
        json!({"address": format!("https://{}", other.address), "ca": access.ca, "token": access.token});
    std::fs::write(other.home().join("config.yaml"), config.to_string()).unwrap();
    let stricter = policy("signed", "enforce", "127.0.0.1:*/**", key(&STRANGER));
    let preview =
        other.cli(&["--config=config.yaml", "apply", "--dry-run", "-f", "-"], &stricter.to_string());
    assert_contains(&preview.unwrap().stdout, "wrong-key");

    let logs = [&fleet.service, &other].map(|replica| replica.process().unwrap().log());
    let kept = POSTGRES.dump(&fleet.database).unwrap() + &logs.concat();
    assert!(!kept.contains("hunter2") && !kept.contains(&hex::encode("hunter2")));
    eventually("the requests to go", || fleet.sql("SELECT count(*) FROM login_requests") == "0");
}
