//! Results, as a table, as JSON and as a chart.

pub mod chart;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write as _;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::load::Latencies;

#[derive(Serialize)]
pub struct Row {
    pub id: String,
    pub work: String,
    measured: Figure,
    baseline: Option<Baseline>,
    /// What the target is for: a ratio to the baseline, or else the figure itself.
    pub value: f64,
    unit: &'static str,
    pub target: Target,
    #[serde(rename = "orUnderMs", skip_serializing_if = "Option::is_none")]
    or_under_ms: Option<f64>,
    pub holds: bool,
    counts: BTreeMap<&'static str, u64>,
    /// The rows that this one is the worst of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Row>,
}

#[derive(Clone, Serialize)]
struct Baseline {
    name: String,
    measured: Figure,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Figure {
    Latency { p50_ms: f64, p99_ms: f64, samples: u64 },
    PerSecond(f64),
    Seconds(f64),
    Mebibytes(f64),
    Count(u64),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Row {
    /// Holds the figure itself against the target.
    pub fn new(id: &str, work: impl Display, measured: impl Into<Figure>, target: Target) -> Self {
        let measured = measured.into();
        let (value, unit) = measured.value();
        let (id, work, holds) = (id.to_owned(), work.to_string(), target.is_met_by(value));
        Self {
            id,
            work,
            measured,
            baseline: None,
            value,
            unit,
            target,
            or_under_ms: None,
            holds,
            counts: BTreeMap::new(),
            parts: Vec::new(),
        }
    }

    /// Holds its ratio to a baseline against the target. Of latencies, that is the ratio of the medians.
    pub fn against(self, name: &str, baseline: impl Into<Figure>) -> Self {
        let measured = baseline.into();
        let ratio = self.value / measured.value().0;
        Self { baseline: Some(Baseline { name: name.to_owned(), measured }), ..self }.valued(ratio, "×")
    }

    /// Holds the ratio of the 99th percentiles against the target.
    pub fn tail_against(self, name: &str, baseline: &Latencies) -> Self {
        let tail = if let Figure::Latency { p99_ms, .. } = self.measured { p99_ms } else { f64::NAN };
        self.against(name, baseline).valued(tail / baseline.percentile(99), "×")
    }

    pub fn valued(self, value: f64, unit: &'static str) -> Self {
        Self { value, unit, holds: self.target.is_met_by(value), ..self }
    }

    /// It also holds, whatever its ratio, if the median is under so many milliseconds.
    pub fn or_under(self, milliseconds: f64) -> Self {
        let is_quick = matches!(self.measured, Figure::Latency { p50_ms, .. } if p50_ms < milliseconds);
        Self { holds: self.holds || is_quick, or_under_ms: Some(milliseconds), ..self }
    }

    pub fn count(mut self, name: &'static str, count: u64) -> Self {
        self.counts.insert(name, count);
        self
    }

    /// Stands for `parts`, with the figures of the one that is furthest from its target.
    pub fn worst_of(id: &str, work: impl Display, parts: Vec<Self>) -> Option<Self> {
        let worst = parts.iter().max_by(|a, b| a.share_of_target().total_cmp(&b.share_of_target()))?;
        let holding = parts.iter().filter(|part| part.holds).count();
        let work = format!("{work}, worst of {} ({holding} hold)", parts.len());
        let row = Self::new(id, work, worst.measured, worst.target).valued(worst.value, worst.unit);
        Some(Self {
            baseline: worst.baseline.clone(),
            or_under_ms: worst.or_under_ms,
            holds: worst.holds,
            parts,
            ..row
        })
    }

    /// Up to 1 where the target holds.
    fn share_of_target(&self) -> f64 {
        let share = match self.target {
            Target::AtMost(most) => self.value / most,
            Target::AtLeast(least) => least / self.value,
        };
        self.or_under_ms.map_or(share, |most| share.min(self.measured.value().0 / most))
    }

    fn result(&self) -> String {
        format!("{}{}", rounded(self.value), self.unit)
    }

    fn bound(&self) -> String {
        let alternative = self.or_under_ms.map(|most| format!(", or < {most} ms")).unwrap_or_default();
        match self.target {
            Target::AtMost(most) => format!("≤ {most}{}{alternative}", self.unit),
            Target::AtLeast(least) => format!("≥ {least}{}", self.unit),
        }
    }
}

impl Target {
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(most) => value <= most,
            Self::AtLeast(least) => value >= least,
        }
    }
}

impl Figure {
    pub fn rate(count: u64, time: Duration) -> Self {
        Self::PerSecond(count as f64 / time.as_secs_f64())
    }

    fn value(self) -> (f64, &'static str) {
        match self {
            Self::Latency { p50_ms, .. } => (p50_ms, " ms"),
            Self::PerSecond(rate) => (rate, "/s"),
            Self::Seconds(seconds) => (seconds, " s"),
            Self::Mebibytes(size) => (size, " MiB"),
            Self::Count(count) => (count as f64, ""),
        }
    }
}

impl From<&Latencies> for Figure {
    fn from(times: &Latencies) -> Self {
        Self::Latency { p50_ms: times.percentile(50), p99_ms: times.percentile(99), samples: times.count() }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Seconds(time.as_secs_f64())
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.value()) {
            (Self::Latency { p50_ms, p99_ms, .. }, _) => {
                write!(f, "{} / {} ms", rounded(*p50_ms), rounded(*p99_ms))
            }
            (_, (value, unit)) => write!(f, "{}{unit}", rounded(value)),
        }
    }
}

/// To three figures, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// In Markdown.
pub fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let mut table = Table::new();
    let header = ["work", "measured (p50 / p99)", "baseline", "result", "target", "holds"];
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    for row in rows {
        let baseline = row.baseline.as_ref().map(|Baseline { name, measured }| format!("{name}: {measured}"));
        let holds = if row.holds { "yes" } else { "NO" }.to_owned();
        table.add_row([
            row.work.clone(),
            row.measured.to_string(),
            baseline.unwrap_or_default(),
            row.result(),
            row.bound(),
            holds,
        ]);
    }
    table.to_string()
}

pub fn print(text: impl Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}

/// To standard error, with the time since the first line.
pub fn progress(text: impl Display) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = STARTED.elapsed().as_secs();
    writeln!(std::io::stderr(), "[{:02}:{:02}] {text}", seconds / 60, seconds % 60).ok();
}

/// So that a long run does not end in finding that its file cannot be written.
pub fn check_writable(path: Option<&Path>) -> anyhow::Result<()> {
    path.map_or(Ok(()), |path| {
        let draft = countersign_support::files::PrivateFile::prepare(path);
        draft.map(drop).with_context(|| format!("cannot write {}", path.display()))
    })
}

pub fn write(path: Option<&Path>, content: impl Display) -> anyhow::Result<()> {
    path.map_or(Ok(()), |path| {
        std::fs::write(path, format!("{content:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_fails_with_its_worst_part() {
        let part = |seconds| {
            Row::new("part", "", Figure::Seconds(seconds), Target::AtMost(3.0))
                .against("", Figure::Seconds(2.0))
        };
        let summary = Row::worst_of("all", "queries", vec![part(4.0), part(8.0), part(6.0)]).unwrap();
        assert_eq!(
            (summary.work.as_str(), summary.value, summary.holds),
            ("queries, worst of 3 (2 hold)", 4.0, false)
        );
    }

    #[test]
    fn no_samples_meet_no_target() {
        assert!(!Row::new("none", "", &Latencies::default(), Target::AtMost(1.0)).holds);
    }
}
