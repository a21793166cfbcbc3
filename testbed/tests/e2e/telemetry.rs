//! Traces and logs.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;
use reqwest::Method;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Each span, with the name of its program.
type Spans = Arc<Mutex<Vec<(String, Span)>>>;

fn collector() -> (String, Spans) {
    let (address, spans, runtime) = (free_address().unwrap(), Spans::default(), http::runtime().unwrap());
    let received = Arc::clone(&spans);
    let receive = async move |body: bytes::Bytes| {
        for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            let name = batch
                .resource
                .unwrap()
                .attributes
                .into_iter()
                .find(|attribute| attribute.key == "service.name");
            let Some(any_value::Value::StringValue(name)) = name.unwrap().value.unwrap().value else {
                panic!("no name")
            };
            received.lock().unwrap().extend(
                batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| (name.clone(), span)),
            );
        }
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
    runtime.spawn(
        axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(receive)))
            .into_future(),
    );
    (format!("http://{address}"), spans)
}

#[test]
fn one_trace_runs_from_the_api_server_to_the_registry_and_logs_have_the_uid() {
    let (endpoint, spans) = collector();
    let env = [("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "50")];
    let mut fleet = Fleet::start(&[signed("enforce")]);
    fleet.service.restart_with(&[], &env).unwrap();
    let mut member =
        Member::on(Cluster::start_tracing().unwrap(), &fleet.service, "prod", &[], &["--no-inventory"]);
    member.shim.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    member.shim.restart_with(&[]).unwrap();

    let pod = pod(&fleet.unsigned("app").tagged());
    let request =
        member.cluster().request(Method::POST, &format!("/api/v1/namespaces/{}/pods", member.namespace));
    let reply =
        http::send(request.header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01")).json(&pod))
            .unwrap();
    assert_eq!(reply.status, 403);

    let paths = || {
        let spans = spans.lock().unwrap();
        let by_id: HashMap<_, _> = spans
            .iter()
            .filter(|(_, span)| hex::encode(&span.trace_id) == TRACE)
            .map(|found| (&found.1.span_id, found))
            .collect();
        let path = |leaf| {
            let upwards = std::iter::successors(Some(leaf), |(_, span): &&(String, Span)| {
                by_id.get(&span.parent_span_id).copied()
            });
            upwards
                .map(|(program, span)| format!("/{program}:{}", span.name))
                .fold(String::new(), |below, name| name + &below)
        };
        by_id.values().copied().map(path).collect::<BTreeSet<_>>()
    };
    let whole = "/countersign-shim:admission/countersign:decide/countersign:cache/countersign:verify/countersign:registry";
    assert!(wait_for("the trace", || paths().contains(whole).then_some(())).is_ok(), "{:#?}", paths());

    let uid = fleet.events_up_to(&pod["metadata"]["name"])[0]["id"].take();
    let lines: Vec<Value> = member.shim.process().unwrap().log().lines().map(parse).collect();
    assert!(lines.iter().any(|line| line["span"]["uid"] == uid && line["message"].as_str().unwrap().starts_with("denied")), "{lines:#?}");
}
