//! Tells handlers when their answer is due, so that they answer instead of being cut off.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST: Duration = Duration::from_secs(60);
/// Kept back for the way there and back.
const TRAVEL_TIME: Duration = Duration::from_millis(750);

#[derive(Clone, Copy)]
struct Due(Instant);

/// Returns how long the call may take in all.
pub(super) fn stamp<B>(request: &mut http::Request<B>) -> Duration {
    let asked = request.headers().get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
    let time = asked.unwrap_or(LONGEST).min(LONGEST);
    request.extensions_mut().insert(Due(Instant::now() + time - TRAVEL_TIME.min(time / 4)));
    time
}

pub(super) fn of<T>(request: &tonic::Request<T>) -> Instant {
    request.extensions().get::<Due>().map_or_else(Instant::now, |due| due.0)
}

fn parse(header: &str) -> Option<Duration> {
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grpc_timeouts_parse() {
        assert_eq!(parse("9000000u"), Some(Duration::from_secs(9)));
        assert_eq!(parse("2M"), Some(Duration::from_secs(120)));
        for header in ["", "S", "9", "-1S", "9é"] {
            assert_eq!(parse(header), None, "{header}");
        }
    }
}
