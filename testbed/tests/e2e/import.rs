//! `import`, from real clusters with policy-controller's CRDs.

use countersign_testbed::chart::Rendered;

use crate::support::*;

const OPT_IN: &str = "policy.sigstore.dev/include=true";

/// policy-controller itself does not run, so its CRDs go without their conversion webhook.
fn with_policy_controller(objects: &[Value]) -> Cluster {
    let (schemas, cluster) =
        (shared_data("policy-controller/schema"), Cluster::start(Controllers::Off).unwrap());
    let create = |objects: &[Value]| {
        cluster
            .kubectl(
                &["create", "-f", "-"],
                &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
            )
            .unwrap()
    };
    for file in schemas.read_dir().unwrap() {
        let mut crd =
            Rendered::parse(&std::fs::read_to_string(file.unwrap().path()).unwrap()).unwrap().0.remove(0);
        crd["spec"]["conversion"] = json!({"strategy": "None"});
        create(&[crd]).ok().unwrap();
    }
    cluster.allow_pods_in("cosign-system").unwrap();
    eventually("the CRDs", || {
        cluster.kubectl(&["get", "clusterimagepolicies,trustroots"], "").unwrap().is_ok()
    });
    create(objects).ok().unwrap();
    cluster
}

fn at_home(object: Value) -> Value {
    with(object, "/metadata/namespace", json!("cosign-system"))
}

/// The same policy file in each cluster, but another key in its Secret.
fn trusting(signer: &Signer) -> Vec<Value> {
    let signed = policy(
        "signed",
        "enforce",
        "127.0.0.1:*/apps/**",
        json!({"key": {"secretRef": {"name": "release"}}}),
    );
    vec![
        signed,
        at_home(secret("release", json!({"cosign.pub": signer.public_key}))),
        policy("tools", "warn", "127.0.0.1:*/tools/**", always("pass")),
    ]
}

fn import(fleet: &Fleet, clusters: &[(&str, &Cluster)]) -> Output {
    let pairs = clusters.iter().map(|(name, cluster)| {
        format!(" --kubeconfig {} --cluster {name}", cluster.kubeconfig("admin").display())
    });
    fleet.try_cli(&format!("import{}", pairs.collect::<String>()))
}

fn apply(fleet: &Fleet, imported: Output) -> String {
    fleet.service.cli(&["apply", "-f", "-"], &imported.ok().unwrap()).unwrap().ok().unwrap()
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn two_clusters_with_clashing_names_keep_their_own_verdicts() {
    let lenient = at_home(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config-policy-controller"}, "data": {"no-match-policy": "allow", "enable-oci11": "true"}}),
    );
    let vendor = policy("vendor", "enforce", "127.0.0.1:*/vendor/**", always("pass"));
    let east = with_policy_controller(&trusting(&RELEASE));
    let west = with_policy_controller(&[trusting(&STRANGER), vec![lenient, vendor]].concat());
    let fleet = Fleet::start(&[]);
    let together = import(&fleet, &[("east", &east), ("west", &west)]);
    assert_contains(&together.stderr, "west: enable-oci11 needs no setting here");
    let together = together.ok().unwrap();

    let first = import(&fleet, &[("east", &east)]);
    assert_contains(&first.stderr, "countersign promote signed --clusters countersign.dev/cluster=east");
    apply(&fleet, first);
    fleet.cli("promote tools --force");
    let second = import(&fleet, &[("west", &west)]);
    assert_contains(
        &second.stderr,
        "ClusterImagePolicy/signed differs from another of that name, and is signed-west",
    );
    apply(&fleet, second);
    let policies = |yaml: &str| {
        let documents = Rendered::parse(yaml)
            .unwrap()
            .0
            .into_iter()
            .filter(|document| document["kind"] == "ClusterImagePolicy");
        documents.map(|policy| policy["metadata"]["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(policies(&together), ["signed", "signed-west", "tools", "vendor"]);
    assert_eq!(
        fleet.sql("SELECT string_agg(policy, ' ' ORDER BY policy) FROM reporting.policies"),
        policies(&together).join(" ")
    );
    let revision = fleet.metric("revision", &[]);
    apply(&fleet, import(&fleet, &[("east", &east), ("west", &west)]));
    assert_eq!(fleet.metric("revision", &[]), revision, "importing again changed something");

    let join = |name, cluster: Cluster| {
        cluster.allow_pods_in("shop").unwrap();
        cluster.kubectl(&["label", "namespace", "shop", OPT_IN], "").unwrap().ok().unwrap();
        let shim = Shim::join(&fleet.service, &cluster, name, &[], "shop", &["--no-inventory"]).unwrap();
        (shim, cluster)
    };
    let (east, west) = (join("east", east), join("west", west));
    let run = |(_, cluster): &(Shim, Cluster), namespace, image: &Image| {
        let arguments = ["create", "--namespace", namespace, "--dry-run=server", "-o=json", "-f=-"];
        Answer(
            cluster.kubectl(&arguments, &workload("Deployment", "web", &image.tagged()).to_string()).unwrap(),
        )
    };
    let (ours, theirs, bought) = (
        fleet.signed("apps/ours"),
        fleet.signed_by(&STRANGER, Legacy, "apps/theirs"),
        fleet.unsigned("vendor/app"),
    );
    assert_eq!(image_of(&run(&east, "shop", &ours).admitted()), ours.pinned());
    run(&east, "shop", &theirs).warned("wrong key", "signed");
    run(&west, "shop", &theirs).admitted();
    run(&west, "shop", &ours).warned("wrong key", "signed-west");
    // Only west has a policy for it, and only east minds an image with none.
    run(&east, "shop", &bought).warned("no policy covers this image", "");
    run(&west, "shop", &fleet.unsigned("other")).admitted();
    assert_eq!(image_of(&run(&east, "default", &theirs).admitted()), theirs.tagged());
    let mode = |cluster| {
        fleet.json(&format!(
            "explain {} --cluster {cluster} --namespace shop",
            fleet.unsigned("tools/cli").tagged()
        ))
    };
    assert_eq!(
        [&mode("east")["policies"][0]["mode"], &mode("west")["policies"][0]["mode"]],
        ["enforce", "warn"]
    );

    assert_exit(
        &fleet.try_cli("promote signed --clusters countersign.dev/cluster=west"),
        1,
        "exists in none of those clusters",
    );
    assert_contains(&fleet.cli(&format!("explain {}", ours.tagged())), "signed-west");
    fleet.cli("promote signed --force");
    run(&east, "shop", &theirs).denied("wrong key", "signed");
    run(&west, "shop", &theirs).admitted();
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn what_a_policy_names_comes_along_and_what_is_missing_is_named() {
    let rule = json!({"type": "rego", "configMapRef": {"name": "rules", "key": "all"}});
    let authority = json!({"key": {"data": RELEASE.public_key}, "ctlog": {"trustRootRef": "private"}, "source": [{"signaturePullSecrets": [{"name": "login"}]}]});
    let cluster =
        with_policy_controller(&[with(policy("signed", "enforce", "**", authority), "/spec/policy", rule)]);
    let fleet = Fleet::start(&[]);
    assert_exit(
        &import(&fleet, &[("east", &cluster)]),
        2,
        "the policy signed needs TrustRoot/private: the cluster does not have it",
    );

    let log = json!({"baseURL": "https://rekor.example.com", "hashAlgorithm": "sha-256", "publicKey": base64(STRANGER.public_key.as_bytes())});
    let login = secret(
        "login",
        json!({".dockerconfigjson": r#"{"auths": {"registry.example.com": {"auth": "dTpw"}}}"#}),
    );
    let rules = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"all": "package sigstore\nisCompliant := true"}});
    for object in [
        trust_root(json!({"sigstoreKeys": {"certificateAuthorities": [], "tLogs": [log]}})),
        login,
        at_home(rules),
    ] {
        cluster.kubectl(&["create", "-f", "-"], &object.to_string()).unwrap().ok().unwrap();
    }
    let applied = apply(&fleet, import(&fleet, &[("east", &cluster)]));
    ["TrustRoot/private", "Secret/cosign-system/login", "ConfigMap/cosign-system/rules"]
        .iter()
        .for_each(|id| assert_contains(&applied, id));
}
