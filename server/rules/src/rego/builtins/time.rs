//! Times and durations, as Go's `time` package has them.

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, Type, array_of, delegate, items_of, pattern, regorus, text_of};

const RFC_3339_NANO: &str = "2006-01-02T15:04:05.999999999Z07:00";
const RFC_3339: [&str; 4] = ["RFC3339", "RFC3339Nano", "2006-01-02T15:04:05Z07:00", RFC_3339_NANO];
/// The named layouts with a zone's abbreviation. regorus only knows a zone's offset.
const WITH_ZONE_NAME: [&str; 4] = ["UnixDate", "RFC822", "RFC850", "RFC1123"];

pub(super) fn parse_rfc3339(call: &Call<'_>) -> Outcome {
    rfc3339(call.text(0)?)
}

/// Go takes a comma and a one-digit hour, but no lower case, space or leap second.
fn rfc3339(text: &str) -> Outcome {
    let syntax = pattern!(
        r"(?-u)^(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,9})\d*)?(?:Z|([+-])(\d\d):(\d\d))$"
    )?;
    let parts = syntax.captures(text).ok_or(Undefined)?;
    let part = |index| parts.get(index).map_or("0", |part| part.as_str());
    let small = |index| part(index).parse::<i8>().or(Err(Unsupported));
    let year = part(1).parse().or(Err(Unsupported))?;
    let nanoseconds = format!("{:0<9}", part(7)).parse().or(Err(Unsupported))?;
    let local = DateTime::new(year, small(2)?, small(3)?, small(4)?, small(5)?, small(6)?, nanoseconds);
    if small(9)? > 24 || small(10)? > 60 {
        return Err(Undefined);
    }
    let seconds = i32::from(small(9)?) * 3600 + i32::from(small(10)?) * 60;
    let offset =
        Offset::from_seconds(if part(8) == "-" { -seconds } else { seconds }).or(Err(Unsupported))?;
    to_nanoseconds(local.or(Err(Undefined))?, offset)
}

/// OPA fails on a time that 64 bits of nanoseconds cannot hold.
fn to_nanoseconds(local: DateTime, offset: Offset) -> Outcome {
    let instant = offset.to_timestamp(local).or(Err(Undefined))?;
    i64::try_from(instant.as_nanosecond()).map(Value::from).or(Err(Undefined))
}

pub(super) fn parse(call: &Call<'_>) -> Outcome {
    let layout = call.text(0)?;
    let text = call.text(1)?;
    if RFC_3339.contains(&layout) {
        return rfc3339(text);
    }
    if layout == "2006-01-02" {
        return rfc3339(&format!("{text}T00:00:00Z"));
    }
    // For other layouts regorus is believed only if its answer is written as the text was.
    let instant = delegate(call)?;
    let offset = pattern!(r"([+-])([0-9]{2}):?([0-9]{2})$")?.captures(text).filter(|_| has_offset(layout));
    let mut expected = text.to_owned();
    let mut local = instant.as_i64().or(Err(Unsupported))?;
    if let Some(offset) = offset {
        let (written, [sign, hours, minutes]) = offset.extract();
        let number = |digits| format!("{sign}{digits}").parse::<i64>().or(Err(Unsupported));
        local = local.saturating_add((number(hours)? * 60 + number(minutes)?) * 60_000_000_000);
        let zero = if written.contains(':') { "+00:00" } else { "+0000" };
        expected = text.replace(written, if layout.contains("Z07") { "Z" } else { zero });
    }
    let written = Instant { nanoseconds: local, zone: "UTC", layout }.write(layout)?;
    if written == expected.replace("GMT", "UTC") { Ok(instant) } else { Err(Unsupported) }
}

fn has_offset(layout: &str) -> bool {
    ["0700", "07:00", "RFC822Z", "RFC1123Z"].iter().any(|end| layout.ends_with(end))
}

/// A time is nanoseconds, alone or in an array with a zone and a layout.
struct Instant<'a> {
    nanoseconds: i64,
    zone: &'a str,
    layout: &'a str,
}

impl<'a> Instant<'a> {
    fn read(value: &'a Value) -> Outcome<Self> {
        let parts = if value.as_array().is_ok() { items_of(value) } else { vec![value] };
        let first = parts.first().filter(|first| Type::INTEGER.admits(first)).ok_or(Undefined)?;
        let text =
            |index| parts.get(index).map_or(Ok(""), |part: &&'a Value| text_of(part).or(Err(Undefined)));
        Ok(Self { nanoseconds: first.as_i64().or(Err(Unsupported))?, zone: text(1)?, layout: text(2)? })
    }

    fn is_utc(&self) -> bool {
        ["UTC", ""].contains(&self.zone)
    }

    /// regorus keeps other zeros than Go in a fraction of a second, so that part is written here.
    fn write(&self, layout: &str) -> Outcome<String> {
        let layout = if layout == "RFC3339Nano" { RFC_3339_NANO } else { layout };
        let Some(parts) = pattern!(r"(?s)^(.*?)([.,])(0+|9+)((?:[^0-9].*)?)$")?.captures(layout) else {
            return self.write_whole_seconds(layout);
        };
        let (_, [before, point, digits, after]) = parts.extract();
        let mut fraction = format!("{point}{:09}", self.nanoseconds.rem_euclid(1_000_000_000));
        fraction.truncate(point.len() + digits.len());
        let fraction = if digits.starts_with('9') {
            fraction.trim_end_matches('0').trim_end_matches(point)
        } else {
            &fraction
        };
        Ok(format!("{}{fraction}{}", self.write_whole_seconds(before)?, self.write(after)?))
    }

    fn write_whole_seconds(&self, layout: &str) -> Outcome<String> {
        // regorus misreads these rare parts of a layout.
        if pattern!(r"070000|Z07:00:00|Z07($|[^0:])|(^|[^01])5|Jan[a-tv-z]|Mon[a-ce-z]")?.is_match(layout) {
            return Err(Unsupported);
        }
        let time = array_of([Value::from(self.nanoseconds), self.zone.into(), layout.into()]);
        let written = text_of(&regorus("time.format", &[time])?)?.to_owned();
        if !layout.contains("MST") && !WITH_ZONE_NAME.contains(&layout) {
            return Ok(written);
        }
        if !self.is_utc() || layout.contains("07:00") {
            return Err(Unsupported);
        }
        Ok(written.replace("+00:00", "UTC"))
    }
}

/// Leaves a function of times to regorus, once each argument is known to be a time.
pub(super) fn of_instants(call: &Call<'_>) -> Outcome {
    for argument in call.arguments {
        Instant::read(argument)?;
    }
    delegate(call)
}

pub(super) fn format(call: &Call<'_>) -> Outcome {
    let instant = Instant::read(call.value(0)?)?;
    let layout = if instant.layout.is_empty() { RFC_3339_NANO } else { instant.layout };
    instant.write(layout).map(Value::from)
}

/// Go carries a day that a month lacks into the next one, so January 31 and a month is in March.
pub(super) fn add_date(call: &Call<'_>) -> Outcome {
    let given = Instant::read(call.value(0)?)?;
    // OPA takes a time in an array only where its compiler cannot see the type.
    if call.value(0)?.as_array().is_ok() {
        return Err(Unsupported);
    }
    let instant = Timestamp::from_nanosecond(given.nanoseconds.into()).or(Err(Unsupported))?;
    let start = Offset::UTC.to_datetime(instant);
    let months = call.integer(1)?.saturating_mul(12).saturating_add(call.integer(2)?);
    let days = call.integer(3)?.saturating_add(i64::from(start.day()) - 1);
    let add = || -> Result<Date, jiff::Error> {
        let month = start.date().first_of_month().checked_add(Span::new().try_months(months)?)?;
        month.checked_add(Span::new().try_days(days)?)
    };
    to_nanoseconds(add().or(Err(Unsupported))?.to_datetime(start.time()), Offset::UTC)
}

pub(super) fn parse_duration(call: &Call<'_>) -> Outcome {
    let syntax = pattern!(r"^[+-]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$")?;
    if syntax.is_match(call.text(0)?) { delegate(call) } else { Err(Undefined) }
}
