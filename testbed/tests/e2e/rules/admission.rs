//! Rules through a real API server, for a user who has only the role `edit`.

use super::*;

fn cluster_with_tenant(fleet: &Fleet) -> Member {
    let api_server = Cluster::start(Controllers::Off).unwrap();
    let cluster = Member::on(api_server, &fleet.service, "prod", &[], &["--no-inventory"]);
    Tenant::of(&cluster);
    cluster
}

fn create_as_tenant(cluster: &Member, pod: &Value) -> Answer {
    cluster.kubectl_with("create --as=tenant --validate=false -o json -f -", pod)
}

#[track_caller]
fn assert_only_root_is_denied(cluster: &Member, image: &str) {
    let as_user = |id: u32| with(pod(image), "/spec/containers/0/securityContext", json!({"runAsUser": id}));
    create_as_tenant(cluster, &as_user(0)).denied("rule not met", "rego-sprintf");
    create_as_tenant(cluster, &as_user(1000)).admitted();
}

#[test]
fn a_deny_rule_does_not_vanish_when_its_message_is_malformed() {
    let fleet = Fleet::start(&[]);
    let cluster = cluster_with_tenant(&fleet);
    let image = fleet.unsigned("app").pinned();
    for message in [r#""%v runs as %v", [c.name]"#, r#""%d", [0.5]"#, r#""%-8s", [c.name]"#] {
        let text = format!(
            "package sigstore
            deny[why] {{ c := input.spec.containers[_]; c.securityContext.runAsUser == 0; why := sprintf({message}) }}
            isCompliant {{ count(deny) == 0 }}"
        );
        cluster.reach(fleet.apply(&[over_spec("rego-sprintf", "rego", &text)]));
        assert_only_root_is_denied(&cluster, &image);
    }
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn the_reported_policy_with_a_malformed_message_denies_root() {
    let file = shared_data("cases/rego-sprintf.yaml");
    let fleet = Fleet::start(&[]);
    fleet.cli(&format!("apply -f {}", file.display()));
    let cluster = cluster_with_tenant(&fleet);
    assert_only_root_is_denied(&cluster, &fleet.unsigned("app").pinned());
}

#[test]
fn a_statement_that_lacks_a_field_of_its_cue_rule_is_denied() {
    let fleet = Fleet::start(&[]);
    let cluster = cluster_with_tenant(&fleet);
    let whole = scanned(&fleet, &json!({"scanner": {"uri": "x"}, "critical": 0}));
    let lacking = scanned(&fleet, &json!({"unrelated": true}));
    for (text, field) in [
        (r#"predicate: scanner: uri: "x""#, "predicate.scanner is missing"),
        (r#"predicate: scanner!: uri: "x""#, "predicate.scanner is missing"),
        ("predicate: critical: <=0", "predicate.critical is missing"),
    ] {
        cluster.reach(fleet.apply(&[over_scan("scanned", text)]));
        let message = create_as_tenant(&cluster, &pod(&lacking.pinned())).denied("rule not met", "scanned");
        assert_contains(&message, field);
        create_as_tenant(&cluster, &pod(&whole.pinned())).admitted();
    }
}

#[test]
fn a_failing_cue_rule_gives_the_path_and_not_the_value() {
    let text = r#"spec: containers: [...{env: [...{value: =~"^vault:"}]}]"#;
    let fleet = Fleet::start(&[over_spec("no-literals", "cue", text)]);
    let cluster = cluster_with_tenant(&fleet);
    let pod = pod_with_secret(&fleet.unsigned("app"));
    let message = create_as_tenant(&cluster, &pod).denied("rule not met", "no-literals");
    let events = json!(fleet.events_up_to(&pod["metadata"]["name"])).to_string();
    for shown in [message, events] {
        assert_contains(&shown, "spec.containers.0.env.0.value");
        assert!(!shown.contains(SECRET), "{shown}");
    }
}
