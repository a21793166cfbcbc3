//! What the service refuses to do for an image's name, or for one cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

fn explained(fleet: &Fleet, image: &str) -> String {
    let output = fleet.try_cli(&format!("explain {image}"));
    output.stdout + &output.stderr
}

#[test]
fn loopback_is_reached_only_where_the_operator_named_it() {
    let (fleet, asked) =
        (Fleet::start(&[policy("all", "enforce", "**", key(&RELEASE))]), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&asked);
    let private = StandIn::start("http", move |_| counter.fetch_add(1, SeqCst).to_string().into_response());
    let port = private.address.port();
    for host in ["127.0.0.1", "localhost"] {
        assert_contains(&explained(&fleet, &format!("{host}:{port}/app:v1")), "loopback");
        let url = format!("http://{host}:{port}/");
        let ways = [
            (StatusCode::TEMPORARY_REDIRECT, "location", url.clone()),
            (
                StatusCode::UNAUTHORIZED,
                "www-authenticate",
                format!("Bearer realm=\"https://{host}:{port}/\""),
            ),
        ];
        for (status, header, value) in ways {
            let image = fleet.unsigned(&format!("app-{}", status.as_u16()));
            fleet.proxy.intercept(move |_| Some((status, [(header, value.clone())]).into_response()));
            assert_contains(&explained(&fleet, &image.pinned()), "loopback");
            fleet.recover();
        }
    }
    assert_eq!(asked.load(SeqCst), 0);
}

#[test]
fn an_operator_can_list_the_only_registries() {
    let fleet = Fleet::start_with(&["--only-registry=registry.example.test"], &[signed("enforce")]);
    let image = fleet.unsigned("app");
    fleet.proxy.take_requests();
    assert_contains(&explained(&fleet, &image.pinned()), "--only-registry");
    fleet.assert_no_requests();
}

#[test]
fn a_cluster_over_its_share_is_refused_and_the_others_are_served() {
    let fleet =
        Fleet::start_with(&["--max-requests=4"], &[signed("enforce"), settings(json!({"onOutage": "warn"}))]);
    let (busy, calm, good) = (fleet.join("busy"), fleet.join("calm"), fleet.signed("good").pinned());
    calm.run(&good).admitted();
    let slow: Vec<_> = (0..8).map(|n| fleet.unsigned(&format!("slow-{n}")).pinned()).collect();
    fleet.proxy.behave(Behaviour { delay: Duration::from_secs(3600), ..Behaviour::default() });
    fleet.proxy.take_requests();
    let denials = std::thread::scope(|scope| {
        let answers: Vec<_> = slow.iter().map(|image| scope.spawn(|| busy.run(image))).collect();
        eventually("the registry to be asked", || !fleet.proxy.take_requests().is_empty());
        calm.run(&good).admitted();
        answers.into_iter().map(|answer| answer.join().unwrap().0.stderr).collect::<String>()
    });
    // Being over a limit is no outage, or a flood would be a way in.
    assert_contains(&denials, "denied the request: over a limit");
    assert!(fleet.metric("shed_total", &[]) > 0);
    assert_eq!(calm.shim.metric("countersign_shim_degraded_decisions_total", &[]).unwrap(), 0);
}

#[test]
fn too_many_images_in_one_pod_are_refused_with_no_registry_request() {
    let fleet = Fleet::start(&[signed("enforce")]);
    let cluster = fleet.join("prod");
    let containers = (0..1001)
        .map(|n| json!({"name": format!("c{n}"), "image": format!("{}/app{n}:v1", fleet.proxy.address)}));
    cluster
        .create(&with(pod("app"), "/spec/containers", containers.collect()))
        .denied("over a limit", "signed");
    fleet.assert_no_requests();
}

#[test]
fn a_document_that_is_too_large_is_refused_by_name() {
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"text": "x".repeat(3 << 20)}});
    assert_exit(&Fleet::start(&[]).try_apply(&[large]), 1, "large is over 3 MiB");
}
