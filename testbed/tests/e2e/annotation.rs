//! The results annotation says what was enforced, and decides nothing.

use crate::support::*;

fn text_of(pod: &Value) -> &str {
    pod["metadata"]["annotations"][RESULTS].as_str().unwrap()
}

/// The value with every string emptied and every list cut to one item.
fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => json!(""),
        Value::Array(items) => items.iter().take(1).map(shape).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), shape(value))).collect(),
        other => other.clone(),
    }
}

#[test]
fn it_shows_in_a_dry_run_with_the_same_bytes_each_time() {
    let mut authority = key(&RELEASE);
    authority["name"] = "official-cosign-key".into();
    let fleet = Fleet::start(&[policy("image-policy", "enforce", "**", authority)]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app");
    RELEASE.sign(&image, Bundle).unwrap();
    let dry_run = |image: &str| {
        cluster.kubectl(&format!("run app --image {image} --dry-run=server -o json")).admitted()
    };
    let pod = dry_run(&image.tagged());
    assert_eq!(text_of(&pod), text_of(&dry_run(&image.pinned())));
    assert_eq!(
        results_of(&pod)[0]["resultMsg"],
        format!("Validated 1 policies for image {}", image.pinned())
    );
    let matches =
        json!({"image-policy": {"authorityMatches": {"official-cosign-key": {"signatures": [{"id": ""}]}}}});
    let entry = json!({"index": 0, "name": "", "image": "", "field": "", "result": "", "resultMsg": "", "policyResults": matches});
    assert_eq!(shape(&results_of(&pod)), json!([entry]));
}

#[test]
#[cfg_attr(not(has_shared_data), ignore = "../shared/data is absent")]
fn it_has_the_shape_of_policy_controllers() {
    let example = shared_data("examples/results-annotation.json");
    let authority = with(key(&RELEASE), "/name", "official-cosign-key".into());
    let fleet = Fleet::start(&[policy("image-policy", "enforce", "**", authority)]);
    let cluster = fleet.join("prod");
    let image = fleet.signed("app").tagged();
    let pod = cluster.kubectl(&format!("run app --image {image} --dry-run=server -o json")).admitted();
    assert_eq!(shape(&parse(text_of(&pod))), shape(&parse(&std::fs::read_to_string(example).unwrap())));
}

#[test]
fn a_forged_one_is_overwritten_or_removed() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    let forged = text_of(&cluster.run(&good.tagged()).admitted()).replace(&good.pinned(), &bad.pinned());

    let manifest = with_results(pod(&bad.tagged()), &forged);
    let stored = cluster.create(&manifest).warned("no signature", "signed");
    assert_eq!(results_of(&stored)[0]["policyErrors"], json!({"signed": ["no-signature"]}));
    for change in [format!("{RESULTS}=forged"), format!("{RESULTS}-")] {
        let changed = cluster
            .kubectl_with(&format!("annotate --overwrite -o json -f - {change}"), &manifest)
            .admitted();
        assert_eq!(text_of(&changed), text_of(&stored));
    }

    cluster.reach(fleet.apply(&[settings(json!({"annotateResults": false}))]));
    let stored = cluster.create(&with_results(pod(&good.tagged()), &forged)).admitted();
    assert_eq!((image_of(&stored), results_of(&stored)), (good.tagged().as_str(), Value::Null));
}

#[test]
fn with_the_mutating_webhook_skipped_neither_a_tag_nor_a_forgery_gets_through() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let (good, bad) = (fleet.signed("good"), fleet.unsigned("bad"));
    let honest = cluster.run(&good.tagged()).admitted();
    let forged = text_of(&honest).replace(&good.pinned(), &bad.pinned());
    let embellished = text_of(&honest).replace("release", "security-team");
    cluster.skip_mutating_webhook();

    fleet.proxy.take_requests();
    cluster.run(&good.tagged()).denied("not pinned to a digest", "signed");
    fleet.assert_no_requests();
    cluster.run(&good.pinned()).admitted();
    cluster.create(&with_results(pod(&good.pinned()), text_of(&honest))).admitted();
    cluster.create(&with_results(pod(&bad.pinned()), &forged)).denied("no signature", "signed");
    for claim in [&embellished, "not JSON"] {
        let denial = cluster
            .create(&with_results(pod(&good.pinned()), claim))
            .denied("results annotation is wrong", "signed");
        assert_contains(&denial, "try again");
    }
    let annotate = format!("annotate --overwrite -f - {RESULTS}=forged");
    cluster.kubectl_with(&annotate, &honest).denied("results annotation is wrong", "signed");

    fleet.apply(&[signed("warn")]);
    let manifest = with_results(pod(&bad.pinned()), &forged);
    let answer = cluster.create(&manifest);
    assert!(answer.0.is_ok() && answer.warnings().len() == 2, "{}", answer.0.stderr);
    let event = &fleet.events_up_to(&manifest["metadata"]["name"])[0];
    assert_eq!(
        (&event["result"], &event["findings"][1]["reason"]),
        (&json!("warn"), &json!("annotation-mismatch"))
    );
}

#[test]
fn it_is_left_out_where_it_would_not_fit() {
    let fleet = Fleet::start(&[]);
    let cluster = fleet.join("prod");
    let mut manifest = pod("app");
    manifest["metadata"]["annotations"]["large"] = "x".repeat((256 << 10) - 50).into();
    assert_eq!(results_of(&cluster.create(&manifest).admitted()), Value::Null);
}
