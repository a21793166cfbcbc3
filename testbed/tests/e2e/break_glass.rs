//! Break glass works for those whom RBAC allows, with the service down too.

use crate::support::*;

#[test]
fn it_admits_one_workload_and_its_pods_for_those_who_may_and_is_recorded() {
    let mut fleet = Fleet::start(&[signed("enforce")]);
    let (cluster, image) = (fleet.join_with_controllers("prod"), fleet.unsigned("app").pinned());
    let role = |name: &str, rule: Value, users: &[&str]| {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": [rule]});
        cluster.create(&role).admitted();
        cluster
            .kubectl(&format!("create rolebinding {name} --role {name} --user {}", users.join(" --user ")))
            .admitted();
    };
    role(
        "deploy",
        json!({"apiGroups": ["", "apps", "batch"], "resources": ["*"], "verbs": ["*"]}),
        &["oncall", "developer"],
    );
    role(
        "glass",
        json!({"apiGroups": ["countersign.dev"], "resources": ["breakglass"], "verbs": ["use"]}),
        &["oncall"],
    );
    let create = |user: &str, object: &Value| {
        cluster.kubectl_with(&format!("create --validate=false --as {user} -o json -f -"), object)
    };
    let deployment = |name| breaking_glass(workload("Deployment", name, &image));

    assert_contains(create("developer", &deployment("copy")).denial().unwrap(), "not allowed to break glass");
    create("oncall", &pod(&image)).denied("no signature", "signed");
    fleet.service.stop(SIGKILL).unwrap();
    let answer = create("oncall", &deployment("urgent"));
    assert!(answer.0.is_ok(), "{}", answer.0.stderr);
    eventually("its Pod", || !cluster.pods_of("urgent").is_empty());

    // Neither the annotation nor the owner reference is worth copying.
    let owners = cluster.pods_of("urgent")[0]["metadata"]["ownerReferences"].clone();
    assert!(
        create("developer", &with(breaking_glass(pod(&image)), "/metadata/ownerReferences", owners))
            .denial()
            .is_some()
    );
    let deployment = cluster.get("deployment/urgent")["metadata"].take();
    let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "urgent", "uid": deployment["uid"], "controller": true}]);
    let job = with(workload("Job", "stowaway", &image), "/metadata/ownerReferences", owner);
    assert!(create("developer", &job).denial().is_some());
    let change =
        format!("set image deployment/urgent app={} --as developer", fleet.unsigned("other").pinned());
    assert!(cluster.kubectl(&change).denial().is_some());

    fleet.service.resume().unwrap();
    let is_it = |event: &Value| event["name"] == "urgent" && event["user"] == "oncall";
    let event = wait_for("its event", || fleet.events().into_iter().find(is_it)).unwrap();
    assert_contains(&event.to_string(), "break glass by oncall (incident 7)");

    fleet.cli(&format!("revoke --digest {image}"));
    cluster.kubectl("delete pods --all").admitted();
    eventually("the grant to give way", || {
        fleet
            .events()
            .iter()
            .any(|event| event["result"] == "deny" && event["findings"].to_string().contains("revoked"))
    });
    assert!(cluster.pods_of("urgent").is_empty());
}

#[test]
fn whoever_lacks_the_right_is_told_at_once_and_can_apply_it_again_with_the_right() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    let deployment = workload("Deployment", "urgent", &fleet.unsigned("app").pinned());
    tenant.apply(&deployment).admitted();
    eventually("its Pod", || !cluster.pods_of("urgent").is_empty());
    cluster.reach(fleet.apply(&[signed("enforce")]));
    eventually("the denials to begin", || !tenant.run(image_of(&deployment)).0.is_ok());
    tenant.kubectl("delete pods --all").admitted();

    let annotated = breaking_glass(deployment);
    assert_contains(&tenant.apply(&annotated).0.stderr, "You are not allowed to break glass here");
    assert!(cluster.pods_of("urgent").is_empty());

    tenant.allow(json!({"apiGroups": ["countersign.dev"], "resources": ["breakglass"], "verbs": ["use"]}));
    assert_contains(&tenant.apply(&annotated).0.stderr, "break glass by tenant (incident 7)");
    tenant.kubectl("scale deployment/urgent --replicas=2").admitted();
    eventually("its Pods", || cluster.pods_of("urgent").len() == 2);
}

#[test]
fn without_the_right_it_only_warns_where_no_enforcing_policy_covers_the_workload() {
    let services = with(requiring("true"), "/matchConstraints", matching("", "services"));
    let others = policy("others", "enforce", "other.test/**", always("fail"));
    let fleet = Fleet::start(&[&cel_policy("services", services, json!({}))[..], &[others]].concat());
    let cluster = fleet.join("prod");
    let tenant = Tenant::of(&cluster);
    let answer = tenant.create(&breaking_glass(workload("Deployment", "web", "app")));
    assert!(answer.0.is_ok() && answer.warnings()[0].starts_with("break glass refused"), "{:?}", answer.0);
    for reason in 1..=3 {
        let annotate = format!("annotate deployment/web --overwrite countersign.dev/break-glass={reason}");
        assert_eq!(tenant.kubectl(&annotate).warnings().len(), 1);
    }
    let stored = cluster.kubectl("get configmaps --namespace=countersign-system -o name").0.stdout;
    assert_eq!(stored.matches("break-glass").count(), 1, "{stored}");
}
