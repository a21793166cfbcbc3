//! The service's metrics. Their names and labels are an interface.

mod readiness;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_proto::v1::Outcome;
use countersign_store::{Adoption, WaveState, WaveStatus};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Counter, Gauge, Meter};
use tokio::sync::watch;

pub use readiness::{READY_SERIES, ReadyGauge};

use crate::expiry::Expiry;

/// For the metrics whose labels grow with the fleet.
pub const SERIES_LIMITS: &[(&str, usize)] = &[
    ("countersign.admissions", 450_000),
    ("countersign.workloads", 100_000),
    ("countersign.policy_workloads", 100_000),
    ("countersign.workloads_denied_on_restart", 25_000),
    ("countersign.cluster_stale", 25_000),
    ("countersign.trust_stale", 25_000),
];

#[derive(Clone)]
pub struct Metrics {
    admissions: Counter<u64>,
    decisions: Counter<u64>,
    shed: Counter<u64>,
    verifications: Counter<u64>,
    scans: Counter<u64>,
    figures: Arc<Mutex<Option<Figures>>>,
    revision: Gauge<i64>,
    /// Each source of trust material in use, and whether its last refresh failed.
    trust: Arc<Mutex<BTreeMap<String, bool>>>,
}

/// From the SQL views, and so the same on every replica.
pub struct Figures {
    pub clusters: Vec<Adoption>,
    pub policies: Vec<Adoption>,
    pub readiness: ReadyGauge,
    /// For each cluster, this many workloads would be denied on restart.
    pub denied_restarts: Vec<(String, i64)>,
    pub waves: Vec<WaveStatus>,
    pub scan_backlog: i64,
    pub exceptions_expiring: i64,
}

type Series = Vec<(i64, Vec<KeyValue>)>;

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
        let figures = Arc::new(Mutex::new(None));
        let gauge = |name, description, series: fn(&Figures) -> Series| {
            let figures = Arc::clone(&figures);
            let gauge =
                meter.i64_observable_gauge(name).with_description(description).with_callback(move |gauge| {
                    let series = figures.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(series);
                    series.into_iter().flatten().for_each(|(value, labels)| gauge.observe(value, &labels));
                });
            gauge.build();
        };
        gauge("countersign.workloads", "Workloads by cluster and state", |figures| {
            by_state("cluster", &figures.clusters)
        });
        gauge("countersign.policy_workloads", "Workloads by policy and state", |figures| {
            by_state("policy", &figures.policies)
        });
        gauge("countersign.cluster_stale", "1 while a cluster is not reporting", |figures| {
            figures
                .clusters
                .iter()
                .map(|cluster| {
                    (cluster.counts.stale.into(), vec![KeyValue::new("cluster", cluster.name.clone())])
                })
                .collect()
        });
        gauge("countersign.workloads_denied_on_restart", "Workloads that would not restart", |figures| {
            let clusters = figures.denied_restarts.iter();
            clusters
                .map(|(cluster, workloads)| (*workloads, vec![KeyValue::new("cluster", cluster.clone())]))
                .collect()
        });
        gauge("countersign.rollout_waves", "Waves by policy and state", |figures| {
            waves_by_state(&figures.waves)
        });
        gauge("countersign.rollout_late_seconds", "How long a wave has been due and not done", |figures| {
            lateness(&figures.waves)
        });
        gauge("countersign.scan_backlog", "Workloads that await a scan", |figures| {
            vec![(figures.scan_backlog, Vec::new())]
        });
        gauge("countersign.exceptions_expiring", "Exceptions that end within 7 days", |figures| {
            vec![(figures.exceptions_expiring, Vec::new())]
        });
        Self {
            figures,
            scans: counter("countersign.scans", "Workloads that this replica has scanned"),
            trust,
            admissions: counter(
                "countersign.admissions",
                "Answered admission requests, once for each policy",
            ),
            decisions: counter(
                "countersign.decisions",
                "Decide and Review calls from shims, dry runs included",
            ),
            shed: counter(
                "countersign.shed",
                "Calls from shims that were refused as over a cluster's rate or share",
            ),
            verifications: counter("countersign.verifications", "Verifications that went to a registry"),
            revision: meter.i64_gauge("countersign.revision").with_description("The revision in use").build(),
        }
    }

    pub fn admissions(&self, cluster: &str, policy: &str, outcome: Outcome, count: u64) {
        let labels = [("cluster", cluster), ("policy", policy), ("result", outcome.word())];
        self.admissions.add(count, &labels.map(|(key, value)| KeyValue::new(key, value.to_owned())));
    }

    pub fn scans(&self, count: u64) {
        self.scans.add(count, &[]);
    }

    pub fn figures(&self, figures: Option<Figures>) {
        *self.figures.lock().unwrap_or_else(PoisonError::into_inner) = figures;
    }

    /// The exporter's page lacks this gauge.
    pub fn ready_gauge(&self) -> ReadyGauge {
        let figures = self.figures.lock().unwrap_or_else(PoisonError::into_inner);
        figures.as_ref().map(|figures| figures.readiness.clone()).unwrap_or_default()
    }

    pub fn shed(&self) {
        self.shed.add(1, &[]);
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

pub fn observe_expiries(meter: &Meter, expiries: watch::Receiver<Vec<Expiry>>) {
    let gauge = meter.i64_observable_gauge("countersign.certificate_expiry_timestamp_seconds");
    let observe = move |gauge: &dyn AsyncInstrument<i64>| {
        for Expiry { certificate, time } in expiries.borrow().iter() {
            gauge.observe(time.as_second(), &[KeyValue::new("certificate", *certificate)]);
        }
    };
    gauge
        .with_description("When the gRPC port's certificate and its CA expire")
        .with_callback(observe)
        .build();
}

fn waves_by_state(waves: &[WaveStatus]) -> Series {
    let mut series = Series::new();
    for plan in waves.chunk_by(|a, b| a.policy == b.policy) {
        for state in WaveState::ALL {
            let count = plan.iter().filter(|wave| wave.state == state).count();
            series.push((count as i64, vec![policy_label(plan), KeyValue::new("state", state.as_str())]));
        }
    }
    series
}

fn lateness(waves: &[WaveStatus]) -> Series {
    let of_plan = |plan: &[WaveStatus]| {
        let since = plan.iter().find_map(|wave| wave.late_since);
        (
            since.map_or(0, |since| since.duration_until(jiff::Timestamp::now()).as_secs()),
            vec![policy_label(plan)],
        )
    };
    waves.chunk_by(|a, b| a.policy == b.policy).map(of_plan).collect()
}

fn policy_label(plan: &[WaveStatus]) -> KeyValue {
    KeyValue::new("policy", plan.first().map(|wave| wave.policy.clone()).unwrap_or_default())
}

fn by_state(label: &'static str, rows: &[Adoption]) -> Series {
    let series = |row: &Adoption| {
        row.counts.states().map(|(state, count)| {
            (count, vec![KeyValue::new(label, row.name.clone()), KeyValue::new("state", state)])
        })
    };
    rows.iter().flat_map(series).collect()
}

#[cfg(test)]
mod tests {
    use countersign_store::Counts;
    use countersign_support::metrics::Exporter;

    use super::*;

    #[test]
    fn each_of_ten_thousand_clusters_keeps_its_own_series() {
        let exporter = Exporter::new(SERIES_LIMITS).unwrap();
        let metrics = Metrics::new(&exporter.meter());
        let names = || (0..10_000).map(|number| format!("name-{number}"));
        let rows = || names().map(|name| Adoption { name, counts: Counts::default() }).collect();
        names().for_each(|cluster| metrics.admissions(&cluster, "signed", Outcome::Warn, 1));
        metrics.trust(names().map(|source| (source, false)).collect());
        metrics.figures(Some(Figures {
            clusters: rows(),
            policies: rows(),
            readiness: ReadyGauge::default(),
            denied_restarts: Vec::new(),
            waves: Vec::new(),
            scan_backlog: 0,
            exceptions_expiring: 0,
        }));

        let page = exporter.render();
        let series =
            |name| page.lines().filter(|line| line.starts_with(&format!("countersign_{name}{{"))).count();
        assert_eq!(["admissions_total", "cluster_stale", "trust_stale"].map(series), [10_000; 3]);
        assert_eq!(["workloads", "policy_workloads"].map(series), [50_000; 2]);
    }
}
