//! The shim's metrics. Their names and labels are an interface.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Meter};

#[derive(Clone)]
pub struct Metrics {
    requests: Counter<u64>,
    pub degraded: Counter<u64>,
    pub reused: Counter<u64>,
    pub events_dropped: Counter<u64>,
    pub spool_bytes: Gauge<u64>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        let metrics = Self {
            requests: counter("countersign.shim.requests", "Calls from the API server"),
            degraded: counter("countersign.shim.degraded_decisions", "Decisions made without the service"),
            reused: counter(
                "countersign.shim.reused_decisions",
                "Decisions that needed no call of their own",
            ),
            events_dropped: counter(
                "countersign.shim.events_dropped",
                "Events lost to a full or damaged spool",
            ),
            spool_bytes: meter
                .u64_gauge("countersign.shim.spool_bytes")
                .with_description("Unsent events")
                .build(),
        };
        // An alert on an increase needs to have seen the zero.
        metrics.degraded.add(0, &[]);
        metrics.reused.add(0, &[]);
        metrics.events_dropped.add(0, &[]);
        metrics
    }

    /// `webhook` is mutate, validate or policies.
    pub fn request(&self, webhook: &'static str) {
        self.requests.add(1, &[KeyValue::new("webhook", webhook)]);
    }
}
