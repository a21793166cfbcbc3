//! `countersign_policy_ready`, which has a series for each policy in each cluster.
//!
//! It is put into text once for each reading. The SDK would build every series anew at each scrape, and for
//! 100,000 of them that takes seconds and some 200 MiB.

use std::sync::Arc;

pub const READY_SERIES: u32 = 200_000;

const NAME: &str = "countersign_policy_ready";

/// The gauge in Prometheus's text format. It is empty where there is no series.
#[derive(Clone, Default)]
pub struct ReadyGauge(Arc<str>);

impl ReadyGauge {
    /// `flags` say of a policy and a cluster whether it is ready there.
    pub fn new(flags: &[(String, String, bool)]) -> Self {
        if flags.is_empty() {
            return Self::default();
        }
        let mut text = format!("# HELP {NAME} 1 where promote would go ahead\n# TYPE {NAME} gauge\n");
        let (named, overflow) = flags.split_at(flags.len().min(READY_SERIES as usize));
        for (policy, cluster, is_ready) in named {
            let labels = format!(r#"cluster="{}",policy="{}""#, escape(cluster), escape(policy));
            text += &format!("{NAME}{{{labels}}} {}\n", u8::from(*is_ready));
        }
        if !overflow.is_empty() {
            let ready = overflow.iter().filter(|(_, _, is_ready)| *is_ready).count();
            text += &format!("{NAME}{{otel_metric_overflow=\"true\"}} {ready}\n");
        }
        Self(text.into())
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use countersign_support::metrics::Exporter;
    use opentelemetry::KeyValue;

    use super::*;

    #[test]
    fn it_reads_as_the_sdk_would_write_it() {
        let flags = [("signed", "a\"} 1\n\\", true), ("signed", "prod", false)];
        let flags =
            flags.map(|(policy, cluster, is_ready)| (policy.to_owned(), cluster.to_owned(), is_ready));
        let exporter = Exporter::new(&[]).unwrap();
        let meter = exporter.meter();
        let gauge = meter.u64_gauge("countersign.policy_ready");
        let gauge = gauge.with_description("1 where promote would go ahead").build();
        for (policy, cluster, is_ready) in flags.clone() {
            gauge.record(
                is_ready.into(),
                &[KeyValue::new("policy", policy), KeyValue::new("cluster", cluster)],
            );
        }
        assert_eq!(ReadyGauge::new(&flags).text(), exporter.render());
        assert_eq!(ReadyGauge::new(&[]).text(), "");
    }

    #[test]
    fn series_past_the_limit_share_one_label() {
        let flags = (0..READY_SERIES + 2).map(|number| ("signed".to_owned(), number.to_string(), true));
        let gauge = ReadyGauge::new(&Vec::from_iter(flags));
        assert_eq!(gauge.text().matches("cluster=").count(), READY_SERIES as usize);
        assert!(gauge.text().ends_with("{otel_metric_overflow=\"true\"} 2\n"));
    }
}
