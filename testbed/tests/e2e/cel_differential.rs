//! Our evaluation of CEL policies beside the API server's own.

use std::collections::BTreeSet;

use reqwest::Method;

use crate::support::*;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

fn read(path: &str) -> String {
    std::fs::read_to_string(tools::repository_root().join(path)).unwrap()
}

/// A cluster with no shim, whose API server evaluates policies itself.
fn oracle() -> Cluster {
    let cluster = Cluster::start(Controllers::Off).unwrap();
    install_crd(&cluster, "example.test", "v1", "Widget");
    cluster
}

/// Whether the API server takes the policy.
fn install(cluster: &Cluster, [policy, binding]: &[Value; 2]) -> bool {
    let post = |path, object| cluster.api(Method::POST, path, Some(object)).unwrap().status.is_success();
    post(POLICIES, policy) && post(BINDINGS, binding)
}

/// Policies take effect in the order of their making, so this waits for one more.
fn await_policies(cluster: &Cluster) {
    assert!(install(cluster, &cel_policy("last", requiring("object.metadata.name != 'last'"), json!({}))));
    eventually("the policies", || {
        ask(cluster, Method::POST, "default/widgets?dryRun=All", &widget("last", json!({}))).0 == 422
    });
}

/// Only the wording of a runtime error may differ.
fn essence(message: &str) -> String {
    let start = ["Validation failed", "ValidatingAdmissionPolicy"]
        .iter()
        .find_map(|opening| message.find(opening))
        .unwrap_or(0);
    message.split_at(start).1.split(" resulted in error").next().unwrap().to_owned()
}

/// The status code, and the denial and warnings.
fn ask(cluster: &Cluster, method: Method, path: &str, object: &Value) -> (u16, BTreeSet<String>) {
    let reply = cluster.api(method, &format!("{WIDGETS}/{path}"), Some(object)).unwrap();
    let warnings = reply
        .headers
        .get_all("warning")
        .iter()
        .map(|header| parse(header.to_str().unwrap().strip_prefix("299 - ").unwrap()));
    let denial = (!reply.status.is_success()).then(|| parse(&reply.text())["message"].take());
    (
        reply.status.as_u16(),
        warnings.chain(denial).map(|message| essence(message.as_str().unwrap())).collect(),
    )
}

fn messages(checked: &Value) -> BTreeSet<String> {
    let findings = checked.as_array().unwrap().iter().flat_map(|item| item["findings"].as_array().unwrap());
    findings
        .filter(|finding| finding["result"] != "allow")
        .map(|finding| essence(finding["message"].as_str().unwrap()))
        .collect()
}

#[test]
fn every_expression_gets_the_api_servers_verdict_and_message() {
    let (cluster, object, text) =
        (oracle(), parse(&read("server/cel/tests/object.json")), read("server/cel/tests/cases.txt"));
    let cases = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('\t'));
    let mut accepted = Vec::new();
    for (number, (outcome, expression)) in cases.enumerate() {
        let name = format!("case-{number}");
        let policy = with(requiring(expression), "/background", false.into());
        // Each request asks one policy, by the name of its field manager.
        let condition = json!([{"name": "asked", "expression": format!("request.options.?fieldManager == optional.of('{name}')")}]);
        let is_taken = install(
            &cluster,
            &cel_policy(&name, with(requiring(expression), "/matchConditions", condition), json!({})),
        );
        assert_eq!(is_taken, outcome != "refused", "{expression}");
        match is_taken {
            true => accepted.push((name.clone(), expression, cel_policy(&name, policy, json!({})))),
            false => assert_exit(
                &check_manifests(&cel_policy(&name, policy, json!({})), &[]),
                1,
                "spec.validations[0].expression: at ",
            ),
        }
    }
    await_policies(&cluster);

    let documents: Vec<Value> = accepted.iter().flat_map(|(.., documents)| documents.clone()).collect();
    let ours = messages(&parse(&check_manifests(&documents, std::slice::from_ref(&object)).stdout));
    let mut differences = Vec::new();
    for (name, expression, _) in
        accepted.iter().filter(|(_, expression, _)| !expression.contains("authorizer"))
    {
        let (_, theirs) =
            ask(&cluster, Method::POST, &format!("default/widgets?dryRun=All&fieldManager={name}"), &object);
        let ours: BTreeSet<String> =
            ours.iter().filter(|message| message.contains(&format!("'{name}'"))).cloned().collect();
        differences.extend((ours != theirs).then_some((expression, ours, theirs)));
    }
    assert!(accepted.len() >= 200 && differences.is_empty(), "{differences:#?}");
}

/// Each is a policy's spec and its binding's.
fn scenarios() -> Vec<(Value, Value)> {
    let small = || requiring("object.spec.size < 10");
    let validation = |validation: Value| json!({"validations": [with(validation, "/expression", "object.spec.size < 10".into())]});
    let limited = |expression: &str| {
        with(requiring(expression), "/paramKind", json!({"apiVersion": "v1", "kind": "ConfigMap"}))
    };
    let within = || limited("object.spec.size <= int(params.data.most)");
    let params = |reference: Value, action: &str| json!({"paramRef": with(reference, "/parameterNotFoundAction", action.into())});
    let conditions = |expressions: &[&str]| {
        with(
            small(),
            "/matchConditions",
            expressions
                .iter()
                .enumerate()
                .map(|(n, text)| json!({"name": format!("c{n}"), "expression": text}))
                .collect(),
        )
    };
    let rule = |field: &str, value: Value| {
        with(matching("example.test", "widgets")["resourceRules"][0].take(), field, value)
    };
    let narrowed = |field: &str, value: Value| json!({"matchResources": {field: value}});
    let (deny, warn, ignore) = (
        || json!({}),
        || json!({"validationActions": ["Warn", "Audit"]}),
        |policy| with(policy, "/failurePolicy", "Ignore".into()),
    );
    let several = json!({"validations": [{"expression": "object.spec.size < 10", "message": "first", "reason": "Forbidden"}, {"expression": "object.spec.size == 1"}]});
    let variables = json!([{"name": "size", "expression": "object.spec.size"}, {"name": "twice", "expression": "variables.size * 2"}, {"name": "unused", "expression": "object.nothing"}]);
    let annotated = |expression: &str| {
        with(small(), "/auditAnnotations", json!([{"key": "note", "valueExpression": expression}]))
    };
    vec![
        (small(), deny()),
        (small(), warn()),
        (small(), json!({"validationActions": ["Audit"]})),
        (ignore(small()), deny()),
        (several.clone(), deny()),
        (several, warn()),
        (validation(json!({"message": " too big ", "reason": "RequestEntityTooLarge"})), deny()),
        (validation(json!({"messageExpression": "'it is ' + string(object.spec.size)"})), deny()),
        (validation(json!({"messageExpression": "string(object.nothing)", "message": "plain"})), deny()),
        (validation(json!({"messageExpression": "'two\\nlines'"})), deny()),
        (validation(json!({"messageExpression": "' '", "message": "plain"})), warn()),
        (with(requiring("variables.twice < 20"), "/variables", variables), deny()),
        (conditions(&["has(object.spec.size)"]), deny()),
        (conditions(&["object.nothing == 1"]), deny()),
        (conditions(&["object.nothing == 1"]), warn()),
        (ignore(conditions(&["object.nothing == 1"])), deny()),
        (conditions(&["object.nothing == 1", "false"]), deny()),
        (annotated("string(object.spec.size)"), warn()),
        (annotated("null"), deny()),
        (within(), params(json!({"name": "strict"}), "Deny")),
        (within(), params(json!({"selector": {"matchLabels": {"limit": "yes"}}}), "Deny")),
        (within(), params(json!({"name": "far", "namespace": "other"}), "Deny")),
        (within(), params(json!({"name": "far"}), "Deny")),
        (within(), params(json!({"name": "far"}), "Allow")),
        (within(), with(params(json!({"name": "far"}), "Deny"), "/validationActions", json!(["Warn"]))),
        (ignore(within()), params(json!({"name": "far"}), "Deny")),
        (limited("params != null"), deny()),
        (
            requiring(
                "namespaceObject.metadata.labels['kubernetes.io/metadata.name'] != 'default' || object.spec.size == 1",
            ),
            deny(),
        ),
        (
            requiring(
                "request.namespace + request.name + request.resource.resource + request.kind.kind + request.operation != 'defaultwwidgetsWidgetCREATE'",
            ),
            warn(),
        ),
        (requiring("oldObject == null || object.spec.size <= oldObject.spec.size"), deny()),
        (
            small(),
            narrowed("namespaceSelector", json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}})),
        ),
        (small(), narrowed("namespaceSelector", json!({"matchLabels": {"tier": "core"}}))),
        (small(), narrowed("excludeResourceRules", json!([rule("/resourceNames", json!(["w"]))]))),
        (small(), narrowed("resourceRules", json!([rule("/operations", json!(["UPDATE"]))]))),
        (small(), narrowed("resourceRules", json!([rule("/scope", "Cluster".into())]))),
        (small(), narrowed("resourceRules", json!([rule("/resources", json!(["*"]))]))),
        (small(), narrowed("resourceRules", json!([rule("/resources", json!(["widgets/status"]))]))),
    ]
}

#[test]
fn every_field_of_a_policy_works_as_in_the_api_server_through_the_webhook_and_in_check() {
    let param = |namespace: &str, name: &str, most: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace, "labels": {"limit": "yes"}}, "data": {"most": most}});
    let mut documents =
        vec![param("default", "loose", "100"), param("default", "strict", "5"), param("other", "far", "1")];
    let theirs = oracle();
    theirs.allow_pods_in("other").unwrap();
    theirs
        .kubectl(
            &["create", "-f", "-"],
            &json!({"apiVersion": "v1", "kind": "List", "items": documents}).to_string(),
        )
        .unwrap()
        .ok()
        .unwrap();
    let count = scenarios().len();
    for (number, (policy, mut binding)) in scenarios().into_iter().enumerate() {
        binding["matchResources"]["objectSelector"] =
            json!({"matchLabels": {"scenario": number.to_string()}});
        let pair = cel_policy(&format!("scenario-{number}"), policy, binding);
        assert!(install(&theirs, &pair), "{number}");
        documents.extend(pair);
    }
    await_policies(&theirs);

    let fleet = Fleet::start(&documents);
    let ours = Member::on(oracle(), &fleet.service, "prod", &[], &["--no-inventory"]);
    let mut differences = Vec::new();
    for number in 0..count {
        let labelled = |name: &str, spec| {
            with(widget(name, spec), "/metadata/labels", json!({"scenario": number.to_string()}))
        };
        let objects = [
            json!({"size": 1}),
            json!({"size": 7}),
            json!({"size": 50}),
            json!({"size": 9.5}),
            json!({"size": null}),
            json!({}),
        ]
        .map(|spec| labelled("w", spec));
        let checked = parse(&check_manifests(&documents, &objects).stdout);
        for (index, object) in objects.iter().enumerate() {
            let [expected, central] = [&theirs, ours.cluster()]
                .map(|cluster| ask(cluster, Method::POST, "default/widgets?dryRun=All", object));
            // `check` gives every denial, where an API server gives the first.
            let offline = messages(&checked.get(index).into_iter().cloned().collect());
            if central != expected
                || !offline.is_superset(&expected.1)
                || offline.is_empty() != expected.1.is_empty()
            {
                differences
                    .push(format!("{number} {}: {expected:?} {central:?} {offline:?}", object["spec"]));
            }
        }
        let [expected, central] = [&theirs, ours.cluster()].map(|cluster| {
            let name = format!("w{number}");
            let stored = cluster
                .api(
                    Method::POST,
                    &format!("{WIDGETS}/default/widgets"),
                    Some(&widget(&name, json!({"size": 1}))),
                )
                .unwrap();
            let version = parse(&stored.text())["metadata"]["resourceVersion"].take();
            ask(
                cluster,
                Method::PUT,
                &format!("default/widgets/{name}"),
                &with(labelled(&name, json!({"size": 50})), "/metadata/resourceVersion", version),
            )
        });
        differences
            .extend((central != expected).then(|| format!("{number} update: {expected:?} {central:?}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn check_sees_a_manifest_with_the_api_servers_defaults() {
    const MADE_UP: [&str; 3] = ["kube-api-access-", "controller-uid", "generateName"];
    let (cluster, manifests) = (oracle(), parse(&read("server/manifest/tests/manifests.json")));
    let comparable = manifests.as_array().unwrap().iter().filter_map(|manifest| {
        let created = cluster
            .kubectl(
                &["create", "--validate=false", "--dry-run=server", "-o=json", "-f", "-"],
                &manifest.to_string(),
            )
            .unwrap();
        let created = parse(&created.ok().unwrap());
        (!MADE_UP.iter().any(|word| created.to_string().contains(word))).then_some((manifest, created))
    });
    let mut compared = 0;
    for (manifest, created) in comparable {
        // `check` also judges the objects that a workload leads to.
        let same = "object.kind != params.expected.kind ||
            ['spec', 'data', 'type', 'subjects'].all(field, object[?field] == params.expected[?field])";
        let policy = json!({"matchConstraints": matching("*", "*"), "paramKind": {"apiVersion": "example.test/v1", "kind": "Expected"}, "validations": [{"expression": same}]});
        let expected = json!({"apiVersion": "example.test/v1", "kind": "Expected", "metadata": {"name": "it"}, "expected": created});
        let documents =
            [&cel_policy("same", policy, json!({"paramRef": {"name": "it"}}))[..], &[expected]].concat();
        assert_exit(&check_manifests(&documents, std::slice::from_ref(manifest)), 0, "\"passed\": true");
        compared += 1;
    }
    assert!(compared >= 20, "{compared}");
}
