//! Charts, as inline SVG.

use countersign_store::{Adoption, Counts};
use maud::{Markup, html};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 150.0;
const AXIS: f64 = 44.0;
/// With fewer days than this, columns do not grow wider.
const FEWEST_DAYS: usize = 30;

/// One stacked column for each day.
pub(super) fn trend(days: &[Adoption]) -> Markup {
    let most = days.iter().map(|day| day.counts.total).max().unwrap_or(0).max(1);
    let step = (WIDTH - AXIS) / days.len().max(FEWEST_DAYS) as f64;
    let x = |index: usize| AXIS + step * index as f64;
    html! {
        svg.trend viewBox=(format!("0 -10 {WIDTH} {}", HEIGHT + 32.0)) role="img" aria-label="Workloads by state, for each day" {
            @for (value, y) in [(most, 0.0), (0, HEIGHT)] {
                line x1=(AXIS) x2=(WIDTH) y1=(y) y2=(y) {}
                text x=(AXIS - 6.0) y=(y + 4.0) text-anchor="end" { (value) }
            }
            @for (index, day) in days.iter().enumerate() {
                @for (state, count, start, size) in stack(&day.counts, most, HEIGHT) {
                    rect class=(state) x=(x(index)) y=(HEIGHT - start - size) width=(step * 0.85) height=(size) {
                        title { (day.name) ": " (count) " " (state) }
                    }
                }
                @if (days.len() - 1 - index).is_multiple_of(days.len().max(FEWEST_DAYS).div_ceil(8)) {
                    text x=(x(index) + step * 0.42) y=(HEIGHT + 17.0) text-anchor="middle" { (day.name.get(5..).unwrap_or_default()) }
                }
            }
        }
    }
}

pub(super) fn bar(counts: &Counts) -> Markup {
    html! {
        svg.bar viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (state, _, start, size) in stack(counts, counts.total.max(1), 100.0) {
                rect class=(state) x=(start) width=(size) height="1" {}
            }
        }
    }
}

/// Each state that has workloads, with its count, and where it starts and how long it is.
fn stack(counts: &Counts, whole: i64, length: f64) -> impl Iterator<Item = (&'static str, i64, f64, f64)> {
    counts.states().into_iter().filter(|(_, count)| *count > 0).scan(0.0, move |end, (state, count)| {
        let size = length * count as f64 / whole as f64;
        *end += size;
        Some((state, count, *end - size, size))
    })
}
