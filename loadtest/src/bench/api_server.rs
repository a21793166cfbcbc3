//! Pod creation through a real API server.

use std::time::Duration;

use anyhow::Context as _;
use axum::body::Bytes;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_client::Access;
use countersign_support::pki::Identity;
use countersign_testbed::http::runtime;
use countersign_testbed::{free_address, wait_for};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{Size, alternate};
use crate::lab::relay::{ROUND_TRIP, Relay};
use crate::lab::site::{self, NAMESPACE, Site};
use crate::lab::{self, Lab};
use crate::load::{self, block_on};
use crate::report::{Row, Target};

/// Only the empty webhooks are called for it.
const BASELINE: &str = "baseline";
const OURS: &str = "images.countersign.dev";
const EMPTY: &str = "empty.example.com";
const CALL_TIME: &str = "apiserver_admission_webhook_admission_duration_seconds";
const CONSTANT_PATCH: &str =
    r#"[{"op":"add","path":"/metadata/annotations","value":{"example.com/seen":"true"}}]"#;

pub fn run(lab: &Lab, size: &Size) -> anyhow::Result<Vec<Row>> {
    let central = lab.central("enforce")?;
    central
        .apply(&[lab::settings(json!({"excludeNamespaces": ["kube-system", "openshift-*", BASELINE]}))])?;
    let mut site = Site::start(&central)?;
    site.cluster.allow_pods_in(BASELINE)?;
    let _webhooks = empty_webhooks(&site)?;
    let image = lab.catalog.signed(1).pop().context("there is no image")?.written;
    let ours = block_on(site.deploy(NAMESPACE, "web", &image))?;
    let theirs = block_on(site.deploy(BASELINE, "web", &image))?;
    wait_for("the empty webhooks", || block_on(site.create_pod(&theirs)).ok())?;
    let round = |site: &Site, template| {
        load::steady(size.pod_rate, size.round_time, |_| site.create_pod(template))?.all_right()
    };
    round(&site, &ours).and(round(&site, &theirs))?;
    let [checked, empty] =
        alternate(2 * size.rounds, |side| round(&site, if side == 0 { &ours } else { &theirs }))?;

    let (our_call, empty_call) = (mean_microseconds(&site, OURS)?, mean_microseconds(&site, EMPTY)?);

    let relay = Relay::start(central.service()?.address)?;
    let access = Access { address: lab::url(relay.address), ..Access::read(&site.shim.join_file())? };
    std::fs::write(site.shim.join_file(), access.to_yaml())?;
    site.shim.restart_with(&[])?;
    wait_for("the shim", || block_on(site.create_pod(&ours)).ok())?;
    let decisions = central.metric("decisions_total")?;
    let [far, near] = alternate(size.rounds, |side| {
        relay.set_far(side == 0);
        round(&site, &ours)
    })?;
    let round_trips = (far.percentile(50) - near.percentile(50)) / (ROUND_TRIP.as_secs_f64() * 1000.0);
    Ok(vec![
        Row::new("pod-p50", "Pod creation through an API server, p50", &checked, Target::AtMost(1.15))
            .against("empty webhooks", &empty)
            .count("microsecondsPerShimCall", our_call)
            .count("microsecondsPerEmptyCall", empty_call),
        Row::new("pod-p99", "Pod creation through an API server, p99", &checked, Target::AtMost(1.5))
            .tail_against("empty webhooks", &empty),
        Row::new("pod-far", "Pod creation with the service 30 ms away", &far, Target::AtMost(1.5))
            .against("no delay", &near)
            .valued(round_trips, " round trips")
            .count("pods", far.count() + near.count())
            .count("decisions", central.metric("decisions_total")? - decisions),
    ])
}

/// Of a call to the webhook, as the API server itself has timed it.
fn mean_microseconds(site: &Site, webhook: &str) -> anyhow::Result<u64> {
    let page = site.cluster.api(Method::GET, "/metrics", None)?.text();
    let total = |part: &str| {
        let (series, name) = (format!("{CALL_TIME}_{part}{{"), format!("name={webhook:?}"));
        let lines = page.lines().filter(|line| line.starts_with(&series) && line.contains(&name));
        lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum::<f64>()
    };
    Ok((1e6 * total("sum") / total("count")) as u64)
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

/// A mutating and a validating webhook that decide nothing, on the shim's HTTP and TLS libraries.
fn empty_webhooks(site: &Site) -> anyhow::Result<AbortOnDropHandle<std::io::Result<()>>> {
    let (ca, address, runtime) = (Identity::new_ca("Empty webhooks")?, free_address()?, runtime()?);
    let Identity { certificate, key } =
        ca.issue(vec![address.ip().to_string()], Duration::from_secs(24 * 3600))?;
    let answer = |patch: Option<String>| {
        post(async move |body: Bytes| {
            let uid =
                serde_json::from_slice::<Review>(&body).map(|review| review.request.uid).unwrap_or_default();
            let response = json!({"uid": uid, "allowed": true, "patchType": patch.as_ref().map(|_| "JSONPatch"), "patch": patch});
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        })
    };
    let routes = Router::new()
        .route("/mutating", answer(Some(BASE64_STANDARD.encode(CONSTANT_PATCH))))
        .route("/validating", answer(None));
    let tls =
        runtime.block_on(axum_server::tls_rustls::RustlsConfig::from_pem(certificate.into(), key.into()))?;
    let server =
        axum_server::bind_rustls(address, tls).map(|tls| tls.acceptor(axum_server::accept::NoDelayAcceptor));
    let server = AbortOnDropHandle::new(runtime.spawn(server.serve(routes.into_make_service())));
    for kind in ["mutating", "validating"] {
        let configuration = json!({"metadata": {"name": "empty"}, "webhooks": [{
            "name": EMPTY, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://{address}/{kind}"), "caBundle": BASE64_STANDARD.encode(&ca.certificate)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": BASELINE}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        }]});
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        block_on(site::answer(site.cluster.request(Method::POST, &path).json(&configuration)))?;
    }
    Ok(server)
}
