//! What a team can learn with kubectl alone.

use super::*;

const HELP: &str = "https://wiki.acme.test/signing";

fn with_help(policy: Value) -> Value {
    with(policy, "/metadata/annotations", json!({"countersign.dev/help": HELP}))
}

#[test]
fn a_user_with_view_reads_the_report_and_each_message_ends_with_the_help() {
    let [cel, binding] =
        cel_policy("pods", with(requiring("false"), "/matchConstraints", matching("", "pods")), json!({}));
    let fleet = Fleet::start(&[with_help(signed("warn"))]);
    let cluster = fleet.join_scanned("prod");
    install_crd(cluster.cluster(), "wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    cluster.kubectl("create rolebinding view --clusterrole=view --user=dev").admitted();
    let answer = cluster.create(&workload("Deployment", "web", &fleet.unsigned("web").tagged()));
    assert!(answer.warnings()[0].ends_with(HELP), "{:?}", answer.warnings());

    let report =
        || cluster.kubectl("get policyreports --as=dev -o jsonpath={.items[0].results[0].message}").0.stdout;
    eventually("the report", || report().ends_with(HELP));
    assert!(!cluster.kubectl("get policyreports --as=dev --namespace default").0.is_ok());

    cluster.reach(fleet.apply(&[with_help(cel), binding]));
    await_answer(&cluster, &pod("app"), HELP);
    cluster.reach(fleet.apply(&[native("pods")]));
    eventually("its webhook to go", || !cluster.has_policy_webhook());
    await_answer(&cluster, &pod("app"), HELP);
}

#[test]
fn a_custom_resources_team_label_counts_where_the_shim_may_read_it() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join_with_widgets(&[]);
    cluster.kubectl(&format!("label namespace {} team=platform", cluster.namespace)).admitted();
    cluster.kubectl("create role widgets --verb=get --resource=widgets").admitted();
    cluster.kubectl(&format!("create rolebinding widgets --role=widgets --user={SHIM_USER}")).admitted();
    eventually("the shim's right", || {
        cluster.kubectl(&format!("auth can-i get widgets --as={SHIM_USER}")).0.is_ok()
    });

    let image = fleet.unsigned("database").tagged();
    for (api_version, kind) in
        [("example.test/v1", "Widget"), ("gateway-operator.konghq.com/v1beta1", "DataPlane")]
    {
        let metadata = json!({"name": "database", "labels": {"team": "checkout"}});
        let owner = cluster
            .create(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
            .admitted();
        let reference = json!({"apiVersion": api_version, "kind": kind, "name": "database", "uid": owner["metadata"]["uid"], "controller": true});
        cluster
            .create(&with(pod(&image), "/metadata/ownerReferences", json!([reference])))
            .warned("no signature", "signed");
    }
    let teams = |view: &str, kind: &str| fleet.sql(&format!("SELECT {kind}, team FROM {view} ORDER BY 1"));
    let expected = "DataPlane|platform\nWidget|checkout";
    eventually("the workloads' teams", || teams("reporting.workloads", "kind") == expected);
    eventually("the events' teams", || teams("events", "workload_kind") == expected);
}
