//! Only the API server is believed at the webhook port.

use std::time::{Duration, Instant};

use crate::support::*;

/// The review of an update that adds the break-glass annotation, by an invented admin.
fn forged_break_glass(stored: &Value, annotated: &Value) -> String {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "UPDATE", "namespace": stored["metadata"]["namespace"], "name": stored["metadata"]["name"],
        "kind": {"group": "apps", "version": "v1", "kind": "Deployment"},
        "resource": {"group": "apps", "version": "v1", "resource": "deployments"},
        "userInfo": {"username": "invented", "groups": ["system:masters"]},
        "object": annotated, "oldObject": stored,
    }})
    .to_string()
}

/// A tenant's Deployment of an unsigned image, with no Pods, under a policy that has come to enforce.
fn dormant_deployment(fleet: &Fleet, cluster: &Member, tenant: &Tenant) -> Value {
    let deployment = workload("Deployment", "web", &fleet.unsigned("app").pinned());
    tenant.create(&with(deployment.clone(), "/spec/replicas", 0.into())).admitted();
    cluster.reach(fleet.apply(&[signed("enforce")]));
    eventually("the denials to begin", || !cluster.dry_run(&pod(image_of(&deployment))).0.is_ok());
    cluster.get("deployment/web")
}

fn annotate(mut deployment: Value) -> Value {
    deployment["metadata"]["annotations"]["countersign.dev/break-glass"] = "incident 7".into();
    deployment
}

/// Scales the Deployment up, and gives the result of its first Pod.
fn first_pod_result(fleet: &Fleet, tenant: &Tenant) -> Value {
    tenant.kubectl("scale deployment/web --replicas=1").admitted();
    let is_its_pod =
        |event: &Value| event["kind"] == "Pod" && event["name"].as_str().unwrap().starts_with("web-");
    wait_for("a Pod to be judged", || fleet.events().into_iter().find(is_its_pod)).unwrap()["result"].take()
}

#[test]
fn another_caller_gains_no_grant_event_pass_or_registry_request() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    let stored = dormant_deployment(&fleet, &cluster, &tenant);
    assert!(!tenant.kubectl("get validatingwebhookconfigurations").0.is_ok());
    drop(tenant.kubectl("annotate deployment/web countersign.dev/break-glass=mine"));

    let signed_image = fleet.signed("sound");
    fleet.proxy.take_requests();
    let annotated =
        with(stored.clone(), "/metadata/annotations", json!({"countersign.dev/break-glass": "mine"}));
    let reviews = [
        forged_break_glass(&stored, &annotated),
        admission_review(&cluster.namespace, pod(&signed_image.pinned())).to_string(),
    ];
    let mut statuses = Vec::new();
    for path in ["mutate", "validate", "policies/any"] {
        for ending in [String::new(), format!("/{}", "0".repeat(32))] {
            for review in &reviews {
                statuses.push(cluster.call_port(&format!("{path}{ending}"), review.clone()).status.as_u16());
            }
        }
    }
    let requests = fleet.proxy.take_requests();

    assert_eq!(first_pod_result(&fleet, &tenant), "deny");
    assert!(cluster.pods_of("web").is_empty());
    assert!(!json!(fleet.events()).to_string().contains("invented"));
    assert!(requests.is_empty(), "{requests:#?}");
    assert_eq!(statuses, [403; 12]);
    let later = fleet.signed("later");
    tenant.run(&later.pinned()).admitted();
    await_remembered(&cluster.shim, &later);
    let passes = std::fs::read(cluster.shim.state_dir().join("passes.pb")).unwrap();
    assert!(!String::from_utf8_lossy(&passes).contains(&signed_image.digest.to_string()));
}

#[test]
fn a_path_that_has_leaked_gives_no_grant() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    let stored = dormant_deployment(&fleet, &cluster, &tenant);

    // The forged review comes first, and the real change, which names the real user, second.
    cluster.call_as_api_server("validate", forged_break_glass(&stored, &annotate(stored.clone())));
    assert!(!tenant.apply(&annotate(cluster.get("deployment/web"))).0.is_ok());
    assert_eq!(first_pod_result(&fleet, &tenant), "deny");
}

#[test]
fn the_path_that_a_failed_call_quotes_to_a_tenant_stops_working() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut cluster = fleet.join("prod");
    let image = fleet.signed("app").pinned();
    cluster.shim.stop(SIGKILL).unwrap();
    let said = Tenant::of(&cluster).run(&image).0.stderr;
    let quoted = cluster.webhook_path("mutate");
    assert_contains(&said, &quoted);

    cluster.shim.resume().unwrap();
    let review = admission_review("kube-system", pod(&image)).to_string();
    eventually("the path to be turned away", || {
        cluster.run(&image).admitted();
        cluster.call_port(&quoted, review.clone()).status == 403
    });
}

#[test]
fn an_upgrade_answers_the_old_paths_for_as_long_as_an_old_shim_writes_them() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let mut cluster = fleet.join("prod");
    let (good, bad) = (pod(&fleet.signed("app").pinned()), pod(&fleet.unsigned("other").pinned()));
    let as_released = [("mutating", "mutate"), ("validating", "validate")].map(|(kind, path)| {
        let url = format!("https://{}/{path}", cluster.shim.address);
        (kind, json!({"webhooks": [with(cluster.webhook(kind), "/clientConfig/url", url.into())]}))
    });
    let rewrite = |cluster: &Member| {
        for (kind, patch) in &as_released {
            let name = format!("{kind}webhookconfiguration/countersign");
            cluster
                .kubectl_with(&format!("patch {name} --type=merge --patch-file=/dev/stdin"), patch)
                .admitted();
        }
    };
    let judge_both = |cluster: &Member| {
        cluster.dry_run(&good).admitted();
        cluster.dry_run(&bad).denied("no signature", "signed");
    };
    cluster.shim.stop(SIGTERM).unwrap();
    rewrite(&cluster);
    cluster.shim.resume().unwrap();

    // This is longer than the shim waits for a sign of an old one.
    let old_shim_ends = Instant::now() + Duration::from_secs(25);
    while Instant::now() < old_shim_ends {
        judge_both(&cluster);
        assert_eq!(["mutate", "validate"].map(|path| cluster.webhook_path(path)), ["mutate", "validate"]);
        rewrite(&cluster);
    }
    let review = admission_review("kube-system", good.clone()).to_string();
    eventually("the old paths to be turned away", || {
        judge_both(&cluster);
        ["mutate", "validate"].iter().all(|path| cluster.call_port(path, review.clone()).status == 403)
    });
}

#[test]
fn a_forged_grant_counts_for_no_spec_that_the_workload_has_not_had_from_someone_with_the_right() {
    let fleet = Fleet::start(&[settings(json!({"workloads": "skip"}))]);
    let cluster = fleet.join_with_controllers("prod");
    let tenant = Tenant::of(&cluster);
    let harmless = breaking_glass(workload("Deployment", "web", &fleet.signed("sound").pinned()));
    tenant.create(&with(harmless, "/spec/replicas", 0.into())).0.ok().unwrap();
    cluster.reach(fleet.apply(&[signed("enforce")]));
    let image = fleet.unsigned("app").pinned();
    eventually("the denials to begin", || !cluster.dry_run(&pod(&image)).0.is_ok());
    let stored = cluster.get("deployment/web");
    let changed = with(stored.clone(), "/spec/template/spec/containers/0/image", image.clone().into());
    assert_contains(
        &cluster.call_as_api_server("validate", forged_break_glass(&stored, &changed)).text(),
        "7 days",
    );

    let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": stored["metadata"]["uid"], "controller": true}]);
    tenant
        .create(&with(workload("ReplicaSet", "stowaway", &image), "/metadata/ownerReferences", owner))
        .admitted();
    let is_its_pod = |event: &Value| event["name"].as_str().unwrap().starts_with("stowaway-");
    let event = wait_for("its Pod", || fleet.events().into_iter().find(is_its_pod)).unwrap();
    assert_eq!(event["result"], "deny");

    assert!(tenant.kubectl(&format!("set image deployment/web app={image}")).denial().is_some());
}
