//! Receives traces, as an OpenTelemetry collector does.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use super::*;

/// Each span, with the name of its program.
type Spans = Arc<Mutex<Vec<(String, Span)>>>;

#[derive(Clone, Default)]
pub struct Collector(pub Spans);

impl Collector {
    /// Takes OTLP over HTTP and over gRPC, and gives the endpoint of each.
    pub fn start(&self) -> [String; 2] {
        let (runtime, this) = (http::runtime().unwrap(), self.clone());
        let receive = async move |body: ::bytes::Bytes| this.keep(Message::decode(body).unwrap());
        let over_http = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
        let over_grpc = tonic::service::Routes::new(TraceServiceServer::new(self.clone())).into_axum_router();
        [over_http, over_grpc].map(|routes| {
            let address = free_address().unwrap();
            let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
            runtime.spawn(axum::serve(listener, routes).into_future());
            format!("http://{address}")
        })
    }

    fn keep(&self, request: ExportTraceServiceRequest) {
        for batch in request.resource_spans {
            let attributes = batch.resource.unwrap().attributes;
            let name = attributes.into_iter().find(|attribute| attribute.key == "service.name");
            let Some(any_value::Value::StringValue(name)) = name.unwrap().value.unwrap().value else {
                panic!("no name")
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (name.clone(), span)));
        }
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.keep(request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}
