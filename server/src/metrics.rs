//! The service's metrics. Their names and labels are an interface.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_proto::v1::Outcome;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Meter};

#[derive(Clone)]
pub struct Metrics {
    admissions: Counter<u64>,
    decisions: Counter<u64>,
    verifications: Counter<u64>,
    revision: Gauge<i64>,
    /// Each source of trust material in use, and whether its last refresh failed.
    trust: Arc<Mutex<BTreeMap<String, bool>>>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        let counter = |name, description| meter.u64_counter(name).with_description(description).build();
        let trust = Arc::new(Mutex::new(BTreeMap::<String, bool>::new()));
        let sources = Arc::clone(&trust);
        let stale = meter
            .u64_observable_gauge("countersign.trust_stale")
            .with_description("1 while trust material cannot be refreshed");
        stale
            .with_callback(move |gauge| {
                for (source, is_stale) in sources.lock().unwrap_or_else(PoisonError::into_inner).iter() {
                    gauge.observe((*is_stale).into(), &[KeyValue::new("source", source.clone())]);
                }
            })
            .build();
        Self {
            trust,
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

    pub fn trust(&self, sources: BTreeMap<String, bool>) {
        *self.trust.lock().unwrap_or_else(PoisonError::into_inner) = sources;
    }

    pub fn revision(&self, revision: i64) {
        self.revision.record(revision, &[]);
    }
}
