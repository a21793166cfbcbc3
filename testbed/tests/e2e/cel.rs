//! ValidatingAdmissionPolicies in the fleet: both deliveries, scans and rollouts.

use reqwest::Method;

use crate::support::*;

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_worked_example_gives_one_message_in_both_deliveries_and_finds_what_was_there() {
    const POLICY: &str = "ports.dataplane.gateway-operator.konghq.com";
    let example = shared_data("examples/dataplane-ports.yaml");
    let data_plane = |name: &str, port: u16| {
        let proxy =
            json!({"name": "proxy", "env": [{"name": "KONG_PORT_MAPS", "value": "80:8000,443:8443"}]});
        let spec = json!({"network": {"services": {"ingress": {"ports": [{"targetPort": port}]}}}, "deployment": {"podTemplateSpec": {"spec": {"containers": [proxy]}}}});
        json!({"apiVersion": "gateway-operator.konghq.com/v1beta1", "kind": "DataPlane", "metadata": {"name": name}, "spec": spec})
    };
    let message = format!(
        "ValidatingAdmissionPolicy '{POLICY}' with binding 'binding-{POLICY}' denied request: \
         Each port from spec.network.services.ingress.ports has to have an accompanying port in KONG_PORT_MAPS env"
    );
    let mut fleet = Fleet::start(&[]);
    let mut cluster = fleet.join_with_widgets(&[]);
    for name in ["old", "older"] {
        cluster.create(&data_plane(name, 1)).admitted();
    }
    let apply = format!("apply -f {}", example.display());
    assert_exit(&fleet.try_cli(&apply), 1, "older");
    fleet.cli(&format!("{apply} --force"));
    await_answer(
        &cluster,
        &data_plane("bad", 1),
        &format!("policies.countersign.dev\" denied the request: {message}"),
    );
    cluster.create(&data_plane("central", 8000)).admitted();
    fleet.await_failing(&["prod/old", "prod/older"]);

    cluster.kubectl("delete dataplane/older").admitted();
    cluster.reach(fleet.apply(&[native(POLICY)]));
    await_answer(&cluster, &data_plane("bad", 1), &format!("is invalid: : {message}"));
    eventually("its webhook to go", || !cluster.has_policy_webhook());
    fleet.await_failing(&["prod/old"]);
    eventually("the status", || fleet.cli("get vap").contains("native, installed in 1 of 1 clusters"));

    cluster.shim.stop(SIGKILL).unwrap();
    fleet.service.stop(SIGKILL).unwrap();
    assert_contains(&cluster.create(&data_plane("bad", 1)).0.stderr, &message);
    cluster.create(&data_plane("native", 8443)).admitted();

    // The API server's count is read with each report, and each rise is counted once.
    fleet.service.resume().unwrap();
    let page = cluster.cluster().api(Method::GET, "/metrics", None).unwrap().text();
    let denials = page
        .lines()
        .find(|line| line.contains("policy_check_total{") && line.contains("\"deny\""))
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap();
    for _ in 0..2 {
        fleet.sql("DELETE FROM native_statuses");
        cluster.shim.resume().unwrap();
        eventually("a report", || fleet.sql("SELECT count(*) FROM native_statuses") == "1");
        assert_eq!(fleet.sql("SELECT sum(denials) FROM reporting.daily_events WHERE policy = '*'"), denials);
        cluster.shim.stop(SIGKILL).unwrap();
    }
}

#[test]
fn a_shim_with_no_webhook_installs_repairs_and_removes_only_what_is_its_own() {
    let small = |name| cel_policy(name, requiring("object.spec.size < 10"), json!({}));
    let fleet = Fleet::start(&[]);
    let mut cluster = fleet.join_with_widgets(&[]);
    cluster.shim.restart_with(&["--no-webhook"]).unwrap();
    assert_eq!(
        cluster.get("validatingwebhookconfigurations,mutatingwebhookconfigurations")["items"],
        json!([])
    );
    let own = with(small("taken")[0].clone(), "/spec/validations", json!([{"expression": "true"}]));
    cluster.create(&own).admitted();

    let (big, stage) = (
        widget("big", json!({"size": 50})),
        json!([{"namespaceSelector": {"matchLabels": {"tier": "trial"}}, "mode": "warn"}]),
    );
    fleet.apply(
        &[
            &small("small")[..],
            &small("taken"),
            &[with(native("small"), "/spec/stages", stage), native("taken")],
        ]
        .concat(),
    );
    await_answer(&cluster, &big, "'small' with binding 'small' denied");
    eventually("the clash to show", || {
        fleet
            .try_cli("get vap")
            .stderr
            .contains("taken in prod: the cluster has its own ValidatingAdmissionPolicy")
    });

    cluster.kubectl("delete validatingadmissionpolicybinding/small").0.ok().unwrap();
    cluster.kubectl(r#"patch validatingadmissionpolicy/small --type=merge -p {"spec":{"validations":[{"expression":"true"}]}}"#).admitted();
    cluster.kubectl(&format!("label namespace {} tier=trial", cluster.namespace)).admitted();
    await_answer(&cluster, &big, "Warning: Validation failed for ValidatingAdmissionPolicy 'small'");

    let scope = json!({"policy": "small", "reason": "Old", "expires": hours_ago(-1), "namespaces": ["test-*"], "workload": {"kind": "Widget", "name": "big"}});
    fleet.apply(&[ours("Exception", "big", scope)]);
    await_answer(&cluster, &big, "");
    await_answer(&cluster, &widget("other", json!({"size": 50})), "Warning");

    for name in ["small", "taken"] {
        fleet.cli(&format!("delete vap {name}"));
    }
    let left = || {
        cluster.kubectl("get validatingadmissionpolicies,validatingadmissionpolicybindings -o name").0.stdout
    };
    eventually("ours to go", || left() == "validatingadmissionpolicy.admissionregistration.k8s.io/taken\n");
}

#[test]
fn events_findings_and_promote_work_as_for_images() {
    let validations = json!([
        {"expression": "object.spec.size < 10", "message": "too big"},
        {"expression": "has(object.spec.owner)", "message": "no owner"},
        {"expression": "oldObject == null || object.spec.size > oldObject.spec.size", "message": "must grow"},
    ]);
    let mut fleet = Fleet::start(&cel_policy(
        "rules",
        json!({"validations": validations}),
        json!({"validationActions": ["Warn"]}),
    ));
    let cluster = fleet.join_with_widgets(&[]);
    let (good, bad) = (widget("good", json!({"size": 1, "owner": "a"})), widget("bad", json!({"size": 50})));
    cluster.create(&good).admitted();
    assert_eq!(cluster.create(&bad).warnings().len(), 2);
    assert_eq!(fleet.events_up_to(&json!("bad"))[0]["findings"].as_array().unwrap().len(), 2);

    fleet.cli("rescan");
    fleet.await_failing(&["prod/bad"]);
    assert_eq!(fleet.json("findings").as_array().unwrap().len(), 2);
    eventually("the scan to end", || fleet.json("adoption --by policy")[0]["passing"] == 1);
    assert_exit(&fleet.try_cli("promote rules"), 1, "1 workload would be denied");
    fleet.cli("promote rules --grandfather 7d");
    let new = widget("new", json!({"size": 50}));
    await_answer(&cluster, &new, "denied request: too big");
    let warnings = cluster.kubectl("label widget/bad touched=yes").warnings().join("\n");
    assert_contains(&warnings, "exception ends");
    assert_contains(&warnings, "too big. Until then");
    fleet.await_failing(&[]);

    fleet.service.stop(SIGKILL).unwrap();
    assert_contains(
        &cluster.create(&new).0.stderr,
        "denied the request: Countersign unreachable: Widget/new (policy rules)",
    );
}

#[test]
fn what_cannot_work_is_refused_at_apply_with_its_place() {
    let fleet = Fleet::start(&[]);
    let apply = |policy: Value, binding: Value| fleet.try_apply(&cel_policy("p", policy, binding));
    let holding_request = with(
        requiring("variables.r.name == 'a'"),
        "/variables",
        json!([{"name": "r", "expression": "request"}]),
    );
    let as_condition = with(
        requiring("true"),
        "/matchConditions",
        json!([{"name": "c", "expression": "request.userInfo.uid == ''"}]),
    );
    for policy in [
        requiring("request.userInfo.username == 'a'"),
        requiring("request['userInfo'] != null"),
        holding_request,
        as_condition,
    ] {
        assert_exit(
            &apply(policy.clone(), json!({})),
            1,
            "can read request.userInfo, and a scan has no requester; set spec.background: false",
        );
        assert_exit(&apply(with(policy, "/background", false.into()), json!({})), 0, "revision");
    }
    assert_exit(&apply(requiring("'request.userInfo' != request.name"), json!({})), 0, "revision");

    assert_exit(
        &apply(requiring("object.a ==\n  nope(1)"), json!({})),
        1,
        "spec.validations[0].expression: at 2:",
    );
    assert_exit(&apply(requiring("1 +"), json!({})), 1, "spec.validations[0].expression: at 1:");
    let authorizer =
        with(requiring("authorizer.path('/a').check('get').allowed()"), "/background", false.into());
    let secret_values = with(requiring("has(object.data.key)"), "/matchConstraints", matching("", "secrets"));
    let with_params =
        with(requiring("true"), "/paramKind", json!({"apiVersion": "example.test/v1", "kind": "Limit"}));
    let cases = [
        (authorizer, json!({})),
        (secret_values, json!({})),
        (with_params, json!({"paramRef": {"name": "local"}})),
    ];
    for (policy, binding) in &cases {
        assert_exit(&apply(policy.clone(), binding.clone()), 1, "a Rollout with delivery: native");
    }
    fleet.apply(&[native("p")]);
    for (policy, binding) in cases {
        assert_exit(&apply(policy, binding), 0, "revision");
    }
    assert_exit(&fleet.try_cli("delete rollout p"), 1, "is needed by");
    assert_exit(&fleet.try_apply(&[widget("stray", json!({}))]), 1, "no policy's paramKind names it");
}

#[test]
fn a_runaway_expression_is_stopped_while_other_requests_are_answered() {
    let runaway = requiring(
        "object.spec.items.all(a, object.spec.items.all(b, object.spec.items.all(c, a + b + c >= 0))) || true",
    );
    let fleet = Fleet::start(&cel_policy("heavy", runaway, json!({})));
    let cluster = fleet.join_with_widgets(&["--no-inventory"]);
    let sized = |count: u32| widget("w", json!({"items": Vec::from_iter(0..count)}));
    std::thread::scope(|scope| {
        let heavy = [(); 2].map(|()| scope.spawn(|| cluster.dry_run(&sized(5000)).0.stderr));
        while !heavy.iter().all(|thread| thread.is_finished()) {
            cluster.dry_run(&sized(3)).admitted();
        }
        heavy.into_iter().for_each(|thread| assert_contains(&thread.join().unwrap(), "resulted in error"));
    });
}

#[test]
fn a_secrets_values_stay_in_the_cluster_and_a_namespace_that_cannot_be_read_is_a_fault() {
    // It names what the service was sent, by a way that the check at `apply` allows.
    let validation = json!({"expression": "false", "messageExpression": "'sent: ' + object.metadata.annotations.transformList(k, v, v).join()"});
    let secrets = cel_policy(
        "secrets",
        json!({"matchConstraints": matching("", "secrets"), "validations": [validation]}),
        json!({"validationActions": ["Warn"]}),
    );
    let selecting = json!({"matchResources": {"namespaceSelector": {"matchExpressions": [{"key": "off", "operator": "DoesNotExist"}]}}});
    let fleet = Fleet::start(&[secrets, cel_policy("selective", requiring("true"), selecting)].concat());
    let mut cluster = fleet.join_with_widgets(&["--no-inventory"]);
    let answer = cluster.kubectl_with("apply -f -", &secret("login", json!({"password": "hunter2"})));
    assert!(answer.warnings()[0].ends_with("sent:"), "{}", answer.0.stderr);

    cluster.dry_run(&widget("w", json!({}))).admitted();
    let only_webhooks = json!([{"op": "replace", "path": "/rules/3/resources", "value": ["pods"]}]);
    cluster.kubectl(&format!("patch clusterrole countersign-shim --type=json -p {only_webhooks}")).admitted();
    cluster.shim.restart_with(&[]).unwrap();
    await_answer(&cluster, &widget("w", json!({})), "namespace could not be read");
}

#[test]
fn what_cannot_be_listed_or_scanned_holds_back_only_its_own_policy() {
    let warning = |name, constraints: Value| {
        cel_policy(
            name,
            with(requiring("false"), "/matchConstraints", constraints),
            json!({"validationActions": ["Warn"]}),
        )
    };
    let mut on_delete = matching("example.test", "widgets");
    on_delete["resourceRules"][0]["operations"] = json!(["DELETE"]);
    let with_params = json!({"paramKind": {"apiVersion": "v1", "kind": "LimitRange"}, "validations": [{"expression": "true"}]});
    let policies = [
        warning("listed", matching("gateway-operator.konghq.com", "none")),
        warning("unlisted", matching("", "services")),
        warning("deletes", on_delete),
        cel_policy(
            "params",
            with_params,
            json!({"validationActions": ["Warn"], "paramRef": {"name": "limits"}}),
        ),
    ];
    let fleet = Fleet::start(&[policies.concat(), vec![native("params")]].concat());
    let cluster = fleet.join_with_widgets(&[]);
    eventually("an unrelated policy to be ready", || fleet.try_cli("promote listed --dry-run").is_ok());
    assert_exit(&fleet.try_cli("promote unlisted"), 1, "cannot list services");
    assert_exit(&fleet.try_cli("promote params"), 1, "cannot list limitranges");

    cluster.create(&widget("brief", json!({}))).0.ok().unwrap();
    assert_eq!(cluster.kubectl("delete widget brief").warnings().len(), 1);
    assert_exit(&fleet.try_cli("promote deletes --dry-run"), 1, "the policy is not scanned");
}

#[test]
fn each_version_is_scanned_for_the_policies_that_name_it() {
    let for_version = |version: &str, expression| {
        let mut constraints = matching("autoscaling", "horizontalpodautoscalers");
        constraints["resourceRules"][0]["apiVersions"] = json!([version]);
        cel_policy(
            version,
            with(requiring(expression), "/matchConstraints", constraints),
            json!({"validationActions": ["Warn"]}),
        )
    };
    let fleet = Fleet::start(
        &[
            for_version("v1", "object.spec.targetCPUUtilizationPercentage == 50"),
            for_version("v2", "size(object.spec.metrics) == 1"),
        ]
        .concat(),
    );
    let cluster = fleet.join_with_widgets(&[]);
    cluster
        .kubectl("create clusterrole autoscalers --verb=list --resource=horizontalpodautoscalers")
        .admitted();
    cluster.kubectl("create clusterrolebinding autoscalers --clusterrole=autoscalers --serviceaccount=countersign-system:countersign-shim").admitted();
    let spec = json!({"maxReplicas": 2, "targetCPUUtilizationPercentage": 50, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    cluster.create(&json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})).admitted();
    eventually("both to pass", || {
        fleet.cli("rescan");
        fleet
            .json("adoption --by policy")
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["passing"] == 1)
            .count()
            == 2
    });
}

#[test]
fn a_stage_at_warn_never_denies_and_judges_an_object_with_no_namespace_once() {
    let mut constraints = matching("rbac.authorization.k8s.io", "clusterroles");
    constraints["resourceRules"][0]["resources"] = json!(["clusterroles", "roles/status", "roles/*"]);
    let spec = json!({"matchConstraints": constraints, "auditAnnotations": [{"key": "team", "valueExpression": "string(object.metadata.labels.team)"}]});
    let stages = json!([{"namespaceSelector": {"matchLabels": {"a": "b", "c": "d"}}, "mode": "off"}, {"mode": "warn"}]);
    let fleet = Fleet::start(&[ours("Rollout", "roles", json!({"stages": stages}))]);
    let cluster = fleet.join_with_widgets(&[]);
    fleet.apply(&cel_policy("roles", spec, json!({"validationActions": ["Warn"]})));
    let role = |name| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    await_answer(&cluster, &role("probe"), "Warning: Validation failed");
    ["first", "last"].into_iter().for_each(|name| drop(cluster.create(&role(name)).0.ok().unwrap()));
    assert_eq!(fleet.events_up_to(&json!("last")).iter().filter(|event| event["name"] == "first").count(), 1);
}
