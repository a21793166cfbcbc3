//! OpenTelemetry metrics, rendered for Prometheus.

use opentelemetry::metrics::{Meter, MeterProvider as _};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};

#[derive(Clone)]
pub struct Exporter {
    registry: prometheus::Registry,
    provider: SdkMeterProvider,
}

impl Exporter {
    /// `limits` names the metrics that may have more than the SDK's 2,000 series. The SDK makes room for
    /// a metric's whole limit at once, so one high limit for all would cost megabytes for each.
    pub fn new(limits: &'static [(&str, usize)]) -> anyhow::Result<Self> {
        let registry = prometheus::Registry::new();
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_target_info()
            .scope_info_enabled(false)
            .build()?;
        let view = move |instrument: &Instrument| {
            let (_, limit) = limits.iter().find(|(name, _)| *name == instrument.name())?;
            Stream::builder().with_cardinality_limit(*limit).build().ok()
        };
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
