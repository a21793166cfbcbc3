//! Logs, and traces over OTLP.
//!
//! A request has one span at level INFO, whose fields go on its log lines. The spans inside it are at
//! level DEBUG, and so cost nothing unless traces are exported.

use std::io::{self, IsTerminal as _, Write as _};

use anyhow::Context as _;
use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator as _;
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt as _;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{EnvFilter, Layer as _, fmt};

#[derive(Clone, Copy, Default, clap::Args)]
pub struct TelemetryArgs {
    /// How to write the log to standard error; RUST_LOG filters it
    #[arg(long, env = "COUNTERSIGN_LOG_FORMAT", value_enum, default_value_t, value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl TelemetryArgs {
    /// `program` names the traces' service, unless the `OTEL_*` variables do.
    pub fn start(self, program: &'static str) -> anyhow::Result<Telemetry> {
        let (log, colour) =
            (fmt::layer().with_target(false).with_writer(io::stderr), io::stderr().is_terminal());
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(colour && variable("NO_COLOR").is_none()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| EnvFilter::new("info,sqlx=warn,opentelemetry=warn"));
        let provider = wants_traces().then(|| provider(program)).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            // Work that no request asked for, such as a scan, makes no trace.
            let is_of_a_request = dynamic_filter_fn(|what, context| {
                let is_root = what.is_span() && *what.level() <= Level::INFO;
                is_ours(what) && (is_root || context.lookup_current().is_some())
            });
            let is_of_a_request = is_of_a_request.with_callsite_filter(|what| {
                if is_ours(what) { Interest::sometimes() } else { Interest::never() }
            });
            tracing_opentelemetry::layer().with_tracer(provider.tracer(program)).with_filter(is_of_a_request)
        });
        tracing_subscriber::registry().with(log.with_filter(filter)).with(traces).try_init()?;
        Ok(Telemetry(provider))
    }

    /// Says why the program ends, in a line that whatever reads its log can parse.
    pub fn report_fatal(self, error: &anyhow::Error) {
        let causes = crate::process::causes(error.as_ref());
        if matches!(self.log_format, LogFormat::Json) && tracing::enabled!(Level::ERROR) {
            tracing::error!("{causes}");
        } else {
            writeln!(io::stderr(), "error: {causes}").ok();
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0.take().map(|provider| provider.shutdown());
    }
}

/// Makes `span` part of the trace that a request's `traceparent` names.
pub fn continue_trace(span: &Span, headers: &HeaderMap) {
    if headers.contains_key("traceparent") {
        span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers))).ok();
    }
}

/// Names the current span in a request's headers.
pub fn pass_trace_on(headers: &mut HeaderMap) {
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut HeaderInjector(headers));
}

fn is_ours(what: &Metadata<'_>) -> bool {
    what.target().starts_with("countersign")
}

fn wants_traces() -> bool {
    let is = |name, text: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(text));
    let endpoint =
        variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    (endpoint.is_some() || is("OTEL_TRACES_EXPORTER", "otlp"))
        && !is("OTEL_SDK_DISABLED", "true")
        && !is("OTEL_TRACES_EXPORTER", "none")
}

fn provider(program: &'static str) -> anyhow::Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder().build();
    let exporter = exporter.context("cannot export traces; check the OTEL_EXPORTER_OTLP_* variables")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let name = (!is_named).then(|| KeyValue::new("service.name", program));
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let resource = Resource::builder().with_attributes(name.into_iter().chain([version])).build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
