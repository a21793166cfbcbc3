//! A Secret's values and a Pod's `env` values go only where a rule needs them, and reach no reader.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use prost::Message as _;

use crate::support::*;

const MARKER: &str = "hunter2marker";
const NO_HOST_NETWORK: &str = "package sigstore\nisCompliant { not input.spec.hostNetwork }";
const NO_PASSWORD: &str = "package sigstore\nisCompliant { not has_one }\nhas_one { input.spec.containers[_].env[_].value != \"\" }";

fn reading_spec(name: &str, glob: &str, language: &str, rule: &str) -> Value {
    let rule = json!({"type": language, "data": rule, "includeSpec": true, "includeObjectMeta": true});
    with(policy(name, "warn", glob, always("pass")), "/spec/policy", rule)
}

fn with_env(object: Value, value: &str) -> Value {
    let template = if object["kind"] == "Pod" { "" } else { "/spec/template" };
    with(object, &format!("{template}/spec/containers/0/env"), json!([{"name": "PASSWORD", "value": value}]))
}

/// Whether the text has the marker as it is, in hex, or in base64 at any offset.
fn has_marker(text: &str, marker: &str) -> bool {
    let in_base64 = (0..3).map(|skip| {
        let whole_groups = (marker.len() - skip) / 3 * 3;
        BASE64_STANDARD.encode(&marker.as_bytes()[skip..skip + whole_groups])
    });
    in_base64.chain([marker.to_owned(), hex::encode(marker)]).any(|spelling| text.contains(&spelling))
}

#[test]
fn a_spec_leaves_only_where_a_policy_reads_it_and_env_is_stored_only_for_a_rule_that_can() {
    let fleet = Fleet::start(&[]);
    let (covered, other) = (fleet.unsigned("covered/app"), fleet.unsigned("other/app"));
    let glob = format!("{}/covered/**", covered.host);
    fleet.apply(&[reading_spec("spec", &glob, "rego", NO_HOST_NETWORK), signed("warn")]);
    let cluster = Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]);
    let tenant = Tenant::of(&cluster);
    let marked = |name: &str, image: &Image| {
        let pod =
            with(with_env(pod(&image.pinned()), &format!("{name}-env-value")), "/metadata/name", name.into());
        with(pod, "/spec/containers/0/args", json!([format!("{name}-argument")]))
    };
    cluster.cluster().allow_pods_in("kube-system").unwrap();
    cluster.kubectl_with("create --namespace=kube-system -f -", &marked("system", &covered)).admitted();
    tenant.apply(&marked("other", &other)).0.ok().unwrap();
    tenant.apply(&marked("covered", &covered)).0.ok().unwrap();
    fleet.await_failing(&["prod/covered", "prod/other"]);

    let stored = || {
        let database = POSTGRES.dump(&fleet.database).unwrap();
        let parts = ["system", "other", "covered"]
            .map(|name| [format!("{name}-argument"), format!("{name}-env-value")]);
        Vec::from_iter(parts.into_iter().flatten().filter(|part| has_marker(&database, part)))
    };
    assert_eq!(stored(), ["covered-argument"]);

    fleet.apply(&[reading_spec("spec", &glob, "rego", NO_PASSWORD)]);
    eventually("the rule to be given the value", || {
        fleet.sql("SELECT reason FROM reporting.findings WHERE policy = 'spec'") == "rule-failed"
    });
    assert_eq!(stored(), ["covered-argument", "covered-env-value"]);

    fleet.apply(&[reading_spec("spec", &glob, "rego", NO_HOST_NETWORK)]);
    eventually("the value to be dropped", || stored() == ["covered-argument"]);
}

/// Policies that quote what they are given, in each language, in a message or in an error.
fn quoting_policies() -> Vec<Value> {
    let rego = r#"package sigstore
isCompliant[response] {
    response := {"result": false, "error": sprintf("bad %v in %v", [input.spec.containers[0].env, input.metadata]), "warning": ""}
}"#;
    let images = [
        ("cue", "cue", r#"spec: containers: [...{env: [...{value: "expected"}]}]"#),
        ("rego", "rego", rego),
        (
            "rego-error",
            "rego",
            "package sigstore\nisCompliant { time.parse_duration_ns(input.spec.containers[0].env[0].value) }",
        ),
        ("cel-error", "cel", "int(spec.containers[0].env[0].value) > 0"),
    ];
    let mut documents =
        Vec::from_iter(images.map(|(name, language, rule)| reading_spec(name, "**", language, rule)));

    let value = "object.spec.containers[0].env[0].value";
    let quoted = format!("{value} + ' ' + params.data.token");
    let validations = json!([
        {"expression": "false", "messageExpression": quoted},
        {"expression": format!("int({value}) > 0")},
        {"expression": "int(params.data.token) > 0"},
    ]);
    let pods = json!({
        "matchConstraints": matching("", "pods"), "paramKind": {"apiVersion": "v1", "kind": "Secret"},
        "validations": validations, "auditAnnotations": [{"key": "seen", "valueExpression": quoted}],
    });
    let param = json!({"name": "param", "namespace": "policies", "parameterNotFoundAction": "Deny"});
    documents.extend(cel_policy(
        "pods",
        pods,
        json!({"validationActions": ["Warn", "Audit"], "paramRef": param}),
    ));
    documents.push(with(
        secret("param", json!({"token": format!("{MARKER}-param")})),
        "/metadata/namespace",
        "policies".into(),
    ));

    let annotations = json!({"expression": "false", "messageExpression": "'has ' + object.metadata.?annotations.orValue({}).transformList(k, v, v).join()"});
    let secrets = json!({"matchConstraints": matching("", "secrets"), "validations": [annotations]});
    documents.extend(cel_policy("secrets", secrets, json!({"validationActions": ["Warn"]})));
    documents
}

/// A registry's login in a Secret, which a deployment tool has copied into an annotation.
fn registry_login(host: &str) -> [Value; 2] {
    let config = json!({"auths": {host: {"username": "robot", "password": format!("{MARKER}-login")}}});
    let login = secret("login", json!({".dockerconfigjson": config.to_string()}));
    let login =
        with(login.clone(), "/metadata/annotations", json!({"kapp.k14s.io/original": login.to_string()}));
    [login, ours("Registry", "private", json!({"host": host, "secretRef": {"name": "login"}}))]
}

fn what_a_viewer_can_call(fleet: &Fleet, image: &str) -> Vec<(String, String)> {
    fleet.cli("token add dana --role viewer --out dana.yaml");
    let commands = [
        "get",
        "get secret",
        "get vap",
        "history",
        "events",
        "findings",
        "findings --state unknown",
        "adoption",
        "exceptions",
        "cluster list",
        &format!("explain {image}"),
    ];
    let mut texts = Vec::new();
    for command in commands {
        let output = fleet.try_cli(&format!("--config dana.yaml {command} -o json"));
        assert!(matches!(output.code, Some(0 | 1)), "{command}: {output:?}");
        texts.push((command.to_owned(), output.stdout + &output.stderr));
    }
    let page = fleet.signed_in_page();
    for path in ["/", "/workloads", "/events", "/audit", "/images", "/exceptions"] {
        texts.push((format!("the page {path}"), http::page(&format!("{}{path}", page.url)).unwrap()));
    }
    texts
}

fn what_grafana_can_read(fleet: &Fleet) -> Vec<(String, String)> {
    let reader = grafana::reader_of(&POSTGRES, &fleet.database).unwrap();
    let query = |sql: &str| POSTGRES.query(&reader, sql).unwrap();
    let tables = query(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables
         WHERE table_schema NOT IN ('pg_catalog', 'information_schema')",
    );
    assert_contains(&tables, "reporting.findings");
    Vec::from_iter(tables.lines().map(|table| (table.to_owned(), query(&format!("TABLE {table}")))))
}

#[test]
fn a_marker_in_each_place_where_a_secret_comes_in_reaches_no_reader() {
    let collector = Collector::default();
    let [endpoint, _] = collector.start();
    let env = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    let mut fleet = Fleet::start(&[]);
    let config = json!({"auths": {"127.0.0.1:1": {"auth": base64(format!("robot:{MARKER}-config"))}}});
    std::fs::write(fleet.service.home().join("config.json"), config.to_string()).unwrap();
    fleet.service.restart_with(&["--docker-config=config.json"], &env).unwrap();
    let image = fleet.unsigned("app");
    let documents =
        [quoting_policies(), registry_login(&image.host.to_string()).into(), vec![signed("warn")]].concat();
    let preview =
        fleet.service.cli(&["apply", "--dry-run", "-f", "-"], &json!(documents).to_string()).unwrap();
    fleet.apply(&documents);

    let mut cluster = fleet.join_with_widgets(&[]);
    install_crd(cluster.cluster(), "wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    cluster.kubectl("create clusterrole pull --verb=get --resource=secrets,serviceaccounts").admitted();
    cluster
        .kubectl(&format!("create clusterrolebinding pull --clusterrole=pull --user={SHIM_USER}"))
        .admitted();
    cluster.shim.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    cluster.shim.restart_with(&["--forward-pull-secrets"]).unwrap();
    await_answer(&cluster, &pod(&image.pinned()), "ValidatingAdmissionPolicy 'pods'");

    let tenant = Tenant::of(&cluster);
    let config =
        json!({"auths": {"127.0.0.1:2": {"username": "robot", "password": format!("{MARKER}-pull")}}});
    let pull = secret("pull", json!({".dockerconfigjson": config.to_string()}));
    // A message is cut short and put on one line, which must not keep a value from being found.
    let long_value = format!("{MARKER}-env\t").repeat(60);
    let marked = |name: &str, image: &str| {
        let pod = with(with_env(pod(image), &long_value), "/metadata/name", name.into());
        with(pod, "/spec/imagePullSecrets", json!([{"name": "pull"}]))
    };
    let objects = [
        with(pull, "/type", "kubernetes.io/dockerconfigjson".into()),
        marked("by-config", "127.0.0.1:1/app:v1"),
        marked("by-pull-secret", "127.0.0.1:2/app:v1"),
        marked("by-login", &image.tagged()),
    ];
    let mut texts = vec![("a preview".to_owned(), preview.ok().unwrap())];
    for object in &objects {
        let answer = tenant.apply(object).0;
        assert!(answer.is_ok() && answer.stderr.contains("Warning"), "{answer:?}");
        texts.push(("a warning".to_owned(), answer.stderr));
    }
    fleet.events_up_to(&json!("by-login"));
    let failing =
        "SELECT string_agg(DISTINCT policy, ' ') FROM reporting.findings WHERE name IN ('by-login', 'pull')";
    eventually("each policy's findings", || {
        fleet.cli("rescan");
        fleet.sql(failing) == "cel-error cue pods rego rego-error secrets signed"
    });
    let objects_of_ours = || {
        let all = cluster.kubectl("get events,policyreports --all-namespaces -o json").0.stdout;
        all + &cluster
            .kubectl("get configmaps,secrets,leases --namespace=countersign-system -o json")
            .0
            .stdout
    };
    eventually("the Events and PolicyReports", || {
        let objects = objects_of_ours();
        objects.contains("\"kind\": \"Event\"") && objects.contains("\"kind\": \"PolicyReport\"")
    });
    eventually("the traces", || collector.0.lock().unwrap().iter().any(|(_, span)| span.name == "review"));

    texts.extend(what_a_viewer_can_call(&fleet, &image.tagged()));
    texts.extend(what_grafana_can_read(&fleet));
    let metrics = |address| http::page(&format!("http://{address}/metrics")).unwrap();
    let spans = Vec::from_iter(collector.0.lock().unwrap().iter().flat_map(|(_, span)| span.encode_to_vec()));
    let others = [
        ("Kubernetes objects", objects_of_ours()),
        ("the API server's audit log", json!(cluster.cluster().audit_log().unwrap()).to_string()),
        ("the service's log", fleet.service.process().unwrap().log()),
        ("the shim's log", cluster.shim.process().unwrap().log()),
        ("the service's metrics", metrics(fleet.service.http_address)),
        ("the shim's metrics", metrics(cluster.shim.http_address)),
        ("traces", String::from_utf8_lossy(&spans).into_owned()),
    ];
    texts.extend(others.map(|(place, text)| (place.to_owned(), text)));
    assert_contains(&fleet.cli("findings -o json"), "(hidden)");
    let leaks = Vec::from_iter(texts.iter().filter(|(_, text)| has_marker(text, MARKER)));
    let places = Vec::from_iter(leaks.iter().map(|(place, _)| place));
    assert!(leaks.is_empty(), "the marker is in {places:?}, first as:\n{}", leaks[0].1);
}
