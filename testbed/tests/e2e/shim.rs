//! The shim's registration, its settings, and its HTTPS port.

use crate::support::*;

fn review(object: Value) -> Value {
    admission_review("shop", object)
}

#[test]
fn a_malformed_review_gets_a_400_and_the_shim_goes_on() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    for body in
        [String::new(), "{".into(), "{}".into(), "[".repeat(100_000), review(json!("pod")).to_string()]
    {
        for path in ["mutate", "validate"] {
            assert_eq!(cluster.call_as_api_server(path, body.clone()).status, 400);
        }
    }
    cluster.run("app").admitted();
}

#[test]
fn with_nothing_to_patch_the_response_has_no_patch_fields() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let mutated = cluster.run(&fleet.signed("app").tagged()).admitted();
    let reply = parse(&cluster.call_as_api_server("mutate", review(mutated).to_string()).text());
    assert_eq!(reply["response"], json!({"uid": "1", "allowed": true}));
}

#[test]
fn text_that_postgres_would_refuse_does_not_block_the_spool() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    let mut odd = pod("nul\0'); DROP TABLE events; --");
    odd["metadata"]["name"] = "a\0\u{1b}[2Jb".into();
    assert_eq!(cluster.call_as_api_server("validate", review(odd).to_string()).status, 200);
    assert_eq!(
        fleet.events_up_to(&json!("a  [2Jb"))[0]["findings"][0]["image"],
        "nul '); DROP TABLE events; --"
    );
}

#[test]
fn edited_and_deleted_configurations_are_restored_and_good_ones_left_alone() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let version =
        || cluster.get("validatingwebhookconfiguration/countersign")["metadata"]["resourceVersion"].take();
    let (before, wanted) = (version(), ["mutating", "validating"].map(|kind| cluster.webhook(kind)));
    cluster.reach(fleet.apply(&[policy("other", "warn", "other", always("pass"))]));
    assert_eq!(version(), before);

    let edit = r#"[{"op":"add","path":"/webhooks/0/objectSelector","value":{"matchLabels":{"a":"b"}}}]"#;
    cluster.kubectl("delete mutatingwebhookconfiguration countersign").0.ok().unwrap();
    cluster
        .kubectl(&format!("patch validatingwebhookconfiguration countersign --type=json -p {edit}"))
        .admitted();
    eventually("the repair", || cluster.webhook("validating") == wanted[1]);
    assert_eq!(cluster.webhook("mutating"), wanted[0]);
}

#[test]
fn settings_go_to_the_clusters_and_namespaces_that_they_select() {
    let strict = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "noMatch": "deny"});
    let fleet = Fleet::start(&[
        settings(json!({"noMatch": "warn"})),
        ours("ClusterSettings", "strict", strict.clone()),
    ]);
    let (prod, dev) =
        (Member::join(&fleet.service, "prod", &["env=prod"], Controllers::Off), fleet.join("dev"));
    prod.run("app").denied("no policy covers this image", "");
    dev.run("app").warned("no policy covers this image", "");

    let mut opt_in = strict;
    opt_in["namespaceSelector"] = json!({"matchLabels": {"policy.sigstore.dev/include": "true"}});
    fleet.apply(&[ours("ClusterSettings", "strict", opt_in)]);
    eventually("the namespace to be left out", || prod.post(&pod("app")) == 201);
    prod.kubectl(&format!("label namespace {} policy.sigstore.dev/include=true", prod.namespace)).admitted();
    eventually("the namespace to be judged", || prod.post(&pod("app")) == 403);
}

#[test]
fn a_caller_cannot_fake_an_outage_by_allowing_no_time() {
    let fleet = Fleet::start(&[
        policy("banned", "enforce", "**", always("fail")),
        settings(json!({"onOutage": "warn"})),
    ]);
    let cluster = fleet.join("prod");
    let body = review(pod("app")).to_string();
    fleet.service.process().unwrap().signal(SIGSTOP).unwrap();
    let hurried = ["mutate", "validate"]
        .map(|path| cluster.call_port(&format!("{}?timeout=0s", cluster.webhook_path(path)), body.clone()));
    fleet.service.process().unwrap().signal(SIGCONT).unwrap();
    assert_eq!(parse(&hurried[1].text())["response"]["allowed"], false);
    assert_contains(&cluster.call_as_api_server("validate", body).text(), "not allowed");
}
