//! The service's metrics. Their names and labels are an interface.

use countersign_proto::v1::Outcome;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Meter};

#[derive(Clone)]
pub struct Metrics {
    admissions: Counter<u64>,
    decisions: Counter<u64>,
    verifications: Counter<u64>,
    revision: Gauge<i64>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        Self {
            admissions: counter(
                "countersign.admissions",
                "Answered admission requests, once for each policy",
            ),
            decisions: counter("countersign.decisions", "Decide calls from shims, dry runs included"),
            verifications: counter("countersign.verifications", "Verifications that went to a registry"),
            revision: meter.i64_gauge("countersign.revision").with_description("The revision in use").build(),
        }
    }

    pub fn admissions(&self, cluster: &str, policy: &str, outcome: Outcome, count: u64) {
        let labels = [("cluster", cluster), ("policy", policy), ("result", outcome.word())];
        self.admissions.add(count, &labels.map(|(key, value)| KeyValue::new(key, value.to_owned())));
    }

    pub fn decision(&self) {
        self.decisions.add(1, &[]);
    }

    /// `result` is pass, fail or fault.
    pub fn verification(&self, result: &'static str) {
        self.verifications.add(1, &[KeyValue::new("result", result)]);
    }

    pub fn revision(&self, revision: i64) {
        self.revision.record(revision, &[]);
    }
}
