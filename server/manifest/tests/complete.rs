//! Values that the real API server gives, and manifests of the wrong shape.

use countersign_manifest::{complete, resource_of};
use serde_json::{Value, json};

fn completed(mut object: Value) -> Value {
    if let Some(resource) = resource_of(&object, &[]) {
        complete(&mut object, &resource);
    }
    object
}

fn pod(spec: Value) -> Value {
    completed(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "web-"}, "spec": spec}))
}

#[test]
fn a_pod_gets_a_name_defaults_and_a_token() {
    let pod = pod(json!({"containers": [{"name": "a", "image": "nginx"}]}));
    assert_eq!(pod["metadata"], json!({"generateName": "web-", "name": "web-xxxxx", "namespace": "default"}));
    assert_eq!(pod["spec"]["securityContext"], json!({}));
    assert_eq!(pod["spec"]["serviceAccountName"], "default");
    assert_eq!(pod["spec"]["containers"][0]["imagePullPolicy"], "Always");
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["name"], pod["spec"]["volumes"][0]["name"]);
}

#[test]
fn zero_values_go_unless_they_are_pointers() {
    let context = json!({"privileged": false, "runAsUser": 0});
    let container = json!({"ports": [{"containerPort": 80, "hostPort": 0}], "securityContext": context});
    let pod = pod(json!({"hostNetwork": false, "containers": [container]}));
    assert_eq!(pod["spec"].get("hostNetwork"), None);
    assert_eq!(pod["spec"]["containers"][0]["ports"], json!([{"containerPort": 80, "protocol": "TCP"}]));
    assert_eq!(pod["spec"]["containers"][0]["securityContext"], context);
}

#[test]
fn limits_become_canonical_requests() {
    for (written, canonical) in [
        (json!(1), "1"),
        (json!(0.5), "500m"),
        (json!("0.0001"), "1m"),
        (json!("1024Mi"), "1Gi"),
        (json!("1.5Gi"), "1536Mi"),
        (json!("1.500"), "1.500"),
        (json!("12e6"), "12e6"),
        (json!("lots"), "lots"),
        (json!("1e2147483647"), "1e2147483647"),
    ] {
        let pod = pod(json!({"containers": [{"resources": {"limits": {"cpu": written}}}]}));
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], canonical);
    }
}

#[test]
fn string_data_overwrites_data() {
    let secret = completed(
        json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "b2xk"}, "stringData": {"a": "four"}}),
    );
    assert_eq!(secret["data"], json!({"a": "Zm91cg=="}));
    assert_eq!(secret.get("stringData"), None);
}

#[test]
fn a_definition_settles_a_custom_kind_whose_spec_is_left_alone() {
    let spec = json!({"on": false, "list": []});
    let mut object = json!({"apiVersion": "example.com/v1", "kind": "Proxy", "spec": spec});
    object["metadata"] = json!({"namespace": "a"});
    let guessed = resource_of(&object, &[]).unwrap();
    assert_eq!((guessed.plural.as_str(), guessed.is_namespaced), ("proxies", true));

    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Proxy", "plural": "proxen"}},
    });
    let defined = resource_of(&object, &[definition]).unwrap();
    assert_eq!(defined.plural, "proxen");
    complete(&mut object, &defined);
    assert_eq!((&object["metadata"], &object["spec"]), (&json!({}), &spec));
}

/// The pointer to every value within this one, itself included.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect(),
        Value::Array(list) => {
            list.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(key, child)| pointers(child, format!("{at}/{key}")))
        .chain([at.clone()])
        .collect()
}

#[test]
fn no_wrong_shape_panics() {
    assert_eq!(resource_of(&json!({"kind": "Pod"}), &[]), None);
    assert_eq!(pod(json!("text"))["spec"], "text");
    for manifest in serde_json::from_str::<Vec<Value>>(include_str!("manifests.json")).unwrap() {
        let resource = resource_of(&manifest, &[]).unwrap();
        for pointer in pointers(&manifest, String::new()) {
            for wrong in [json!(null), json!("é"), json!(-1e300), json!([[], 1, {}]), json!({"a": null})] {
                let mut spoiled = manifest.clone();
                *spoiled.pointer_mut(&pointer).unwrap() = wrong;
                complete(&mut spoiled, &resource);
            }
        }
    }
}
