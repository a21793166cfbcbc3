//! Traces and logs.

use std::collections::{BTreeSet, HashMap};

use opentelemetry_proto::tonic::trace::v1::Span;
use reqwest::Method;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[test]
fn one_trace_runs_from_the_api_server_to_the_registry_and_logs_have_the_uid() {
    let collector = Collector::default();
    let [over_http, over_grpc] = collector.start();
    let export = |endpoint, protocol| {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ]
    };
    let mut fleet = Fleet::start(&[signed("enforce")]);
    fleet.service.restart_with(&[], &export(over_http.as_str(), "http/protobuf")).unwrap();
    let mut member =
        Member::on(Cluster::start_tracing().unwrap(), &fleet.service, "prod", &[], &["--no-inventory"]);
    let env = export(&over_grpc, "grpc");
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
        let spans = collector.0.lock().unwrap();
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

#[test]
fn the_error_that_ends_a_program_is_a_line_of_its_json_log() {
    let home = tempfile::tempdir().unwrap();
    let mut service = countersign(home.path()).unwrap();
    service.args(["serve", "--admin-token-file=absent"]);
    let mut shim = std::process::Command::new(tools::built("countersign-shim").unwrap());
    shim.arg("--join=absent");
    for mut program in [service, shim] {
        let output = run(program.arg("--log-format=json").current_dir(home.path()), "").unwrap();
        let line = parse(&output.stderr);
        assert_eq!((output.code, &line["level"]), (Some(2), &json!("ERROR")));
        assert_contains(line["message"].as_str().unwrap(), "absent");
    }
}
