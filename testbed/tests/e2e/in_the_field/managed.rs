//! Managed control planes, and a service that runs in a cluster of its own fleet.

use countersign_testbed::chart::Rendered;

use crate::support::*;

fn shim_container(values: &[&str]) -> (Value, Value) {
    let chart =
        Rendered::template("countersign-shim", "home", &[&["--set=existingSecret=join"], values].concat());
    let spec = chart.unwrap().object("Deployment").unwrap()["spec"].clone();
    (spec["template"]["spec"]["containers"][0].clone(), spec)
}

#[test]
fn the_shim_listens_where_a_private_gke_cluster_can_call_and_beside_a_kubelet() {
    let (container, spec) = shim_container(&[]);
    assert_eq!(container["ports"][0], json!({"name": "https", "containerPort": 10250}));
    assert_contains(&container["args"].to_string(), "--listen=0.0.0.0:10250");
    assert_eq!(spec["template"]["spec"]["hostNetwork"], Value::Null);

    let (container, spec) = shim_container(&["--set=hostNetwork=true"]);
    assert_eq!(container["ports"][0]["containerPort"], 10260);
    assert_eq!(spec["template"]["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_eq!(spec["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
}

#[test]
fn a_shim_that_is_not_called_says_so_and_its_cluster_is_not_shown_as_enforcing() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    cluster.run(&fleet.signed("app").tagged()).admitted();
    let mode = || fleet.sql("SELECT mode FROM reporting.readiness");
    eventually("the scan", || mode() == "enforce");

    // Like a firewall, this takes the API server's packets and never answers.
    let firewall = std::net::TcpListener::bind(free_address().unwrap()).unwrap();
    cluster.shim.webhook_address = Some(firewall.local_addr().unwrap());
    cluster.shim.restart_with(&[]).unwrap();
    eventually("the cluster not to count as enforcing", || mode() == "unreached");
    let doctor = fleet.try_cli("doctor");
    assert_exit(&doctor, 1, "its API server cannot call the shim");
    assert_contains(&doctor.stdout, "hostNetwork");
    assert!(!doctor.stdout.contains("call-check/"), "the secret path is shown: {}", doctor.stdout);
    assert_exit(&fleet.try_cli("promote signed --dry-run"), 1, "the API server of prod cannot call its shim");

    cluster.shim.webhook_address = None;
    cluster.shim.restart_with(&[]).unwrap();
    eventually("the cluster to enforce again", || mode() == "enforce");
    assert!(fleet.try_cli("doctor").is_ok());
}

#[test]
fn aks_is_told_to_leave_the_webhooks_alone() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    for kind in ["mutating", "validating"] {
        let configuration = format!("{kind}webhookconfiguration/countersign");
        let is_told = || {
            cluster.get(&configuration)["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
        };
        assert!(is_told());
        // An earlier shim's configuration lacks it, and is otherwise as wanted.
        cluster.kubectl(&format!("annotate {configuration} admissions.enforcer/disabled-")).admitted();
    }
    cluster.reach(fleet.apply(&[policy("other", "warn", "other/**", always("pass"))]));
    for kind in ["mutating", "validating"] {
        let annotations =
            cluster.get(&format!("{kind}webhookconfiguration/countersign"))["metadata"]["annotations"].take();
        assert_eq!(annotations["admissions.enforcer/disabled"], "true");
    }
}

#[test]
fn the_services_namespace_is_left_alone_only_in_the_cluster_that_has_its_pod() {
    let mut fleet = Fleet::start(&[]);
    let (mut home, other) = (fleet.join("home"), fleet.join("other"));
    let image = fleet.unsigned("countersign").tagged();
    let named = with(pod(&image), "/metadata/name", "countersign-0".into());
    let uid = home.create(&named).admitted()["metadata"]["uid"].take();
    // A tenant elsewhere has a namespace and a Pod of the same names.
    other.cluster().allow_pods_in(&home.namespace).unwrap();
    let in_the_namesake =
        |pod: &Value| other.kubectl_with(&format!("create --namespace={} -f -", home.namespace), pod);
    in_the_namesake(&named).admitted();

    let pod_name = format!("{}/countersign-0/{}", home.namespace, uid.as_str().unwrap());
    fleet.service.restart_with(&[], &[("COUNTERSIGN_POD", &pod_name)]).unwrap();
    let revision = fleet.apply(&[signed("enforce")]);
    home.reach(revision);
    other.reach(revision);
    eventually("the policy", || in_the_namesake(&pod(&image)).denial().is_some());

    home.kubectl("delete pod countersign-0").admitted();
    fleet.service.stop(SIGKILL).unwrap();
    home.shim.restart_with(&[]).unwrap();
    home.run(&image).admitted();
    home.kubectl_with("create --namespace=default -f -", &pod(&image))
        .denied("Countersign unreachable", "signed");
    home.shim.stop(SIGKILL).unwrap();
    home.run(&image).admitted();
}

#[test]
fn a_tls_route_has_the_version_that_the_cluster_serves() {
    let group = "gateway.networking.k8s.io";
    let usual = [
        "--set=database.existingSecret=db,advertiseUrls={https://countersign.example}",
        "--set=tlsRoute.enabled=true,tlsRoute.parentRefs[0].name=shared",
    ];
    for (option, version) in [
        ("--set=replicas=2".to_owned(), "v1"),
        (format!("--api-versions={group}/v1/TLSRoute,{group}/v1alpha2/TLSRoute"), "v1"),
        (format!("--api-versions={group}/v1alpha2/TLSRoute"), "v1alpha2"),
        ("--set=tlsRoute.version=v1alpha2".to_owned(), "v1alpha2"),
    ] {
        let chart =
            Rendered::template("countersign", "home", &[usual.as_slice(), &[&option]].concat()).unwrap();
        assert_eq!(chart.object("TLSRoute").unwrap()["apiVersion"], format!("{group}/{version}"), "{option}");
    }
}

#[test]
fn findings_are_published_as_open_reports() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    install_crd(cluster.cluster(), "openreports.io", "v1alpha1", "Report");
    cluster
        .create(&workload("Deployment", "app", &fleet.unsigned("app").tagged()))
        .warned("no signature", "signed");
    eventually("a report", || {
        cluster.get("reports")["items"][0]["results"][0]["resources"][0]["name"] == "app"
    });
    cluster.kubectl("delete deployment app").admitted();
    eventually("the report to go", || cluster.get("reports")["items"] == json!([]));
}
