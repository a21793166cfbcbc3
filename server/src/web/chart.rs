//! Charts, as inline SVG.

use countersign_store::{Adoption, Counts};
use jiff::ToSpan as _;
use jiff::civil::Date;
use maud::{Markup, html};

const HEIGHT: f64 = 100.0;
/// With fewer days than this, columns do not grow wider.
const FEWEST_DAYS: i32 = 30;

/// One stacked column for each day, at its place in time, so that a day with no record is a gap. The labels
/// are outside the drawing, so that they keep their size on a narrow screen.
pub(super) fn trend(days: &[Adoption]) -> Markup {
    let dated =
        Vec::from_iter(days.iter().filter_map(|day| Some((day.name.parse::<Date>().ok()?, &day.counts))));
    let Some(((oldest, _), (last, _))) = dated.first().zip(dated.last()) else { return html! {} };
    let width = FEWEST_DAYS.max((*last - *oldest).get_days() + 1);
    let first = last.saturating_sub((width - 1).days());
    let most = days.iter().map(|day| day.counts.total).max().unwrap_or(0).max(1);
    html! {
        p.axis { span { (most) " workloads" } }
        svg.trend viewBox=(format!("0 0 {width} {HEIGHT}")) preserveAspectRatio="none" role="img" aria-label="Workloads by state, for each day" {
            @for (day, counts) in &dated {
                @for (state, count, start, size) in stack(counts, most, HEIGHT) {
                    rect class=(state) x=((*day - first).get_days()) y=(HEIGHT - start - size) width="0.85" height=(size) {
                        title { (day) ": " (count) " " (state) }
                    }
                }
            }
        }
        p.axis { span { (first) } span { (first.saturating_add((width / 2).days())) } span { (last) } }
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
