//! Reads the times that flags give. A day is in UTC.

use countersign_support::process::parse_time;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

const DAY_LENGTH: usize = "2027-03-01".len();
const TIME_FORMS: &str =
    "write a day such as 2027-03-01, a time such as 2027-03-01T09:00:00Z, or an age such as 24h";

pub(super) fn parse_day(text: &str) -> Result<Date, &'static str> {
    let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
    let day = match text {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        // A time would be read as its day, whatever its zone.
        _ => text.parse().ok().filter(|_| text.len() == DAY_LENGTH),
    };
    day.ok_or("write a day such as 2027-03-01, today or yesterday")
}

/// A day stands for its start.
pub(super) fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    parse_day(text).map_or_else(|_| parse_moment(text), start_of)
}

/// A day stands for its end.
pub(super) fn parse_until(text: &str) -> Result<Timestamp, &'static str> {
    parse_day(text)
        .map_or_else(|_| parse_moment(text), |day| start_of(day.tomorrow().map_err(|_| TIME_FORMS)?))
}

/// A span counts from now. A day stands for its start, as in an Exception.
pub(super) fn parse_end(text: &str) -> Result<Timestamp, &'static str> {
    let day = || start_of(parse_day(text).ok()?).ok();
    let ahead = || Timestamp::now().checked_add(parse_time(text).ok()?).ok();
    let end = text.parse().ok().or_else(day).or_else(ahead);
    end.ok_or("write a day such as 2027-03-01, a time such as 2027-03-01T09:00:00Z, or a span such as 14d")
}

fn start_of(day: Date) -> Result<Timestamp, &'static str> {
    day.to_zoned_datetime(TimeZone::UTC).map(|start| start.timestamp()).map_err(|_| TIME_FORMS)
}

fn parse_moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(parse_time(text).ok()?).ok();
    text.parse().ok().or_else(ago).ok_or(TIME_FORMS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_whole_and_a_time_needs_its_zone() {
        assert_eq!(parse_since("2027-03-01").unwrap().to_string(), "2027-03-01T00:00:00Z");
        assert_eq!(parse_until("2027-03-01").unwrap().to_string(), "2027-03-02T00:00:00Z");
        assert_eq!(parse_until("2027-03-01T09:00:00+02:00").unwrap().to_string(), "2027-03-01T07:00:00Z");
        assert_eq!(parse_since("24h").unwrap().duration_until(Timestamp::now()).as_hours(), 24);
        for wrong in ["2027-03-01T09:00", "01/03/2027", "2027-02-30", ""] {
            assert_eq!(parse_since(wrong), Err(TIME_FORMS), "{wrong}");
        }
    }
}
