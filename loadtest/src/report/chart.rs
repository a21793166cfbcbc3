//! A bar for each result, as a share of what its target allows.

use maud::html;

use super::Row;

const ROW_HEIGHT: usize = 22;
const TOP: usize = 44;
const LEFT: f64 = 470.0;
/// The length of a bar that just meets its target.
const TARGET_LENGTH: f64 = 200.0;
const LONGEST_SHARE: f64 = 1.4;
const WIDTH: usize = 980;

/// Counts that must be zero have no share, and are left out.
pub fn svg(rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().filter(|row| row.share_of_target().is_finite()).collect();
    let (height, line) = (TOP + rows.len() * ROW_HEIGHT + 8, LEFT + TARGET_LENGTH);
    let image = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox=(format!("0 0 {WIDTH} {height}")) font-family="sans-serif" font-size="12" fill="#1f2328" {
            rect width=(WIDTH) height=(height) fill="#fff" {}
            text x="8" y="22" font-size="14" font-weight="bold" { "Each result as a share of what its target allows; shorter is better" }
            text x=(line) y=(TOP - 8) text-anchor="middle" { "target" }
            @for (number, row) in rows.iter().enumerate() {
                @let (y, length) = (TOP + number * ROW_HEIGHT, row.share_of_target().min(LONGEST_SHARE) * TARGET_LENGTH);
                text x=(LEFT - 8.0) y=(y + 12) text-anchor="end" { (row.work) }
                rect x=(LEFT) y=(y) width=(format!("{length:.0}")) height="16" fill=(if row.holds { "#2c7fb8" } else { "#d95f0e" }) {}
                text x=(LEFT + LONGEST_SHARE * TARGET_LENGTH + 8.0) y=(y + 12) { (row.result()) " (" (row.bound()) ")" }
            }
            line x1=(line) x2=(line) y1=(TOP - 4) y2=(height - 8) stroke="#1f2328" stroke-dasharray="4 3" {}
        }
    };
    image.into_string()
}
