//! Timestamps from the year 1 to 9999, and their parts in a time zone.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::{Library, leading_digits};
use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};
use crate::value::{Value, Value::Int, Value::Str};

pub const LIBRARY: Library = Library {
    signatures: "timestamp/1 .getFullYear/01 .getMonth/01 .getDayOfYear/01 .getDayOfMonth/01 .getDate/01 \
        .getDayOfWeek/01 .getHours/01 .getMinutes/01 .getSeconds/01 .getMilliseconds/01",
    call,
};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const FIRST_SECOND: i64 = -62_135_596_800;
const LAST_SECOND: i64 = 253_402_300_799;
const SECOND: i128 = 1_000_000_000;

#[derive(Debug, Clone, Copy)]
pub struct Timestamp {
    seconds: i64,
    nanos: i32,
    /// Seconds east of UTC, as it was written. Only `string()` shows it.
    offset: i32,
}

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    match (name, args) {
        ("timestamp", [Value::Timestamp(time)]) => Ok(Value::Timestamp(*time)),
        ("timestamp", [Int(seconds)]) => {
            Timestamp::new(i128::from(*seconds) * SECOND, 0).map(Value::Timestamp)
        }
        ("timestamp", [Str(text)]) => match parse(text) {
            Some((nanos, offset)) => Timestamp::new(nanos, offset).map(Value::Timestamp),
            None => fail("not a timestamp such as '2006-01-02T15:04:05Z'"),
        },
        (_, [Value::Timestamp(time)]) => part(name, time.civil(0)?),
        (_, [Value::Timestamp(time), Str(zone)]) => part(name, time.civil(time.offset_in(zone)?)?),
        _ => Err(Fault::NoOverload),
    }
}

fn part<'a>(name: &str, time: DateTime) -> Outcome<Value<'a>> {
    Ok(Int(match name {
        "getFullYear" => time.year().into(),
        "getMonth" => (time.month() - 1).into(),
        "getDayOfYear" => (time.day_of_year() - 1).into(),
        "getDayOfMonth" => (time.day() - 1).into(),
        "getDate" => time.day().into(),
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => time.millisecond().into(),
        _ => return Err(Fault::NoOverload),
    }))
}

impl Timestamp {
    fn new(nanos: i128, offset: i32) -> Outcome<Self> {
        match i64::try_from(nanos.div_euclid(SECOND)) {
            Ok(seconds @ FIRST_SECOND..=LAST_SECOND) => {
                Ok(Self { seconds, nanos: nanos.rem_euclid(SECOND) as i32, offset })
            }
            _ => fail("timestamp overflow"),
        }
    }

    pub fn seconds(self) -> i64 {
        self.seconds
    }

    pub fn nanos(self) -> i128 {
        i128::from(self.seconds) * SECOND + i128::from(self.nanos)
    }

    pub fn is_zero(self) -> bool {
        (self.seconds, self.nanos) == (FIRST_SECOND, 0)
    }

    pub fn plus(self, nanos: i128) -> Outcome<Self> {
        Self::new(self.nanos() + nanos, self.offset)
    }

    pub fn text(self) -> Outcome<String> {
        let (civil, minutes) = (self.civil(self.offset)?, self.offset.abs() / 60);
        let sign = if self.offset < 0 { '-' } else { '+' };
        Ok(match minutes {
            0 => format!("{civil}Z"),
            _ => format!("{civil}{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        })
    }

    fn civil(self, offset: i32) -> Outcome<DateTime> {
        let since_epoch = SignedDuration::new(self.seconds + i64::from(offset), self.nanos);
        EPOCH.checked_add(since_epoch).map_err(|_| Fault::new("timestamp overflow"))
    }

    fn offset_in(self, zone: &str) -> Outcome<i32> {
        let offset = match zone.split_once(':') {
            Some((hours, minutes)) => {
                hours.parse::<i16>().ok().zip(minutes.parse::<i16>().ok()).map(|(h, m)| {
                    60 * (60 * i32::from(h) + if zone.starts_with('-') { -i32::from(m) } else { m.into() })
                })
            }
            None if matches!(zone, "" | "UTC" | "Local") => Some(0),
            None => TimeZone::get(zone).ok().filter(|found| found.iana_name() == Some(zone)).map(|zone| {
                zone.to_offset(jiff::Timestamp::from_second(self.seconds).unwrap_or(jiff::Timestamp::MAX))
                    .seconds()
            }),
        };
        offset.ok_or_else(|| Fault::new(format!("unknown time zone {zone}")))
    }
}

/// Takes a number of just this many digits, and then a separator.
fn field<'t>(text: &'t str, width: usize, separator: &str) -> Option<(i16, &'t str)> {
    let (digits, rest) = leading_digits(text);
    Some((digits.parse().ok().filter(|_| digits.len() == width)?, rest.strip_prefix(separator)?))
}

/// Takes `YYYY-MM-DD`.
pub fn parse_date(text: &str) -> Option<(Date, &str)> {
    let (year, rest) = field(text, 4, "-")?;
    let (month, rest) = field(rest, 2, "-")?;
    let (day, rest) = field(rest, 2, "")?;
    Some((Date::new(year, month as i8, day as i8).ok()?, rest))
}

/// RFC 3339 as Go reads it, as nanoseconds since the epoch and an offset.
fn parse(text: &str) -> Option<(i128, i32)> {
    let (date, rest) = parse_date(text)?;
    let rest = rest.strip_prefix('T')?;
    let (hour, rest) = field(rest, 2, ":").or_else(|| field(rest, 1, ":"))?;
    let (minute, rest) = field(rest, 2, ":")?;
    let (second, rest) = field(rest, 2, "")?;
    let (fraction, zone) = rest.strip_prefix(['.', ',']).map_or(("0", rest), leading_digits);
    let nanos = format!("{fraction:0<9.9}").parse().ok().filter(|_| !fraction.is_empty())?;
    let offset = if zone == "Z" {
        0
    } else {
        let (hours, rest) =
            field(zone.strip_prefix(['+', '-'])?, 2, ":").filter(|(hours, _)| *hours <= 24)?;
        let (minutes, _) = field(rest, 2, "").filter(|(minutes, rest)| *minutes <= 60 && rest.is_empty())?;
        i32::from(hours * 60 + minutes) * if zone.starts_with('-') { -60 } else { 60 }
    };
    let time = jiff::civil::Time::new(hour as i8, minute as i8, second as i8, nanos).ok()?;
    Some((date.to_datetime(time).duration_since(EPOCH).as_nanos() - i128::from(offset) * SECOND, offset))
}
