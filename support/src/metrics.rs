//! OpenTelemetry metrics, rendered for Prometheus.

use opentelemetry::metrics::{Meter, MeterProvider as _};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};

/// The SDK's default of 2,000 series is less than a thousand clusters with one policy need.
const MAX_SERIES: usize = 500_000;

#[derive(Clone)]
pub struct Exporter {
    registry: prometheus::Registry,
    provider: SdkMeterProvider,
}

impl Exporter {
    pub fn new() -> anyhow::Result<Self> {
        let registry = prometheus::Registry::new();
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_target_info()
            .scope_info_enabled(false)
            .build()?;
        let view = |_: &Instrument| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok();
        Ok(Self {
            registry,
            provider: SdkMeterProvider::builder().with_reader(reader).with_view(view).build(),
        })
    }

    pub fn meter(&self) -> Meter {
        self.provider.meter("countersign")
    }

    /// The body of `/metrics`.
    pub fn render(&self) -> String {
        prometheus::TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
