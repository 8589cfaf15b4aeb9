//! Times as logs spell them, in milliseconds since 1970, and lengths of time as settings spell them.

mod period;
mod spelled;

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, fmt::strtime};
use serde::{Deserialize, Serialize};

pub use period::Period;
pub(crate) use spelled::day_or_month_first;

use crate::digits::digits;
use crate::spelling::quoted;
use crate::vectorised::mapped;
use crate::{Error, Result};

pub const DAY: i64 = 86_400_000;

/// No other unit puts a time between 1973 and 5138.
const SECONDS: std::ops::Range<i64> = 100_000_000..100_000_000_000;

/// The years 1 to 9998.
const RANGE: std::ops::Range<i64> = -62_135_596_800_000..253_370_764_800_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// What a time that is a bare number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    /// Days since 1899-12-30, local time.
    Excel,
}

/// Why a text gave no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoTime {
    Unreadable,
    NeedsOrder,
    NeedsYear,
    NeedsUnit,
}

impl NoTime {
    pub fn explain(self, text: &[u8]) -> String {
        let text = quoted(text);
        match self {
            NoTime::Unreadable => format!("{text} is not a time (for an unusual spelling, set `time_format`)"),
            NoTime::NeedsOrder => {
                format!("cannot tell the day from the month in {text}: set `date_order` to \"dmy\", \"mdy\" or \"ymd\"")
            }
            NoTime::NeedsYear => {
                format!("the date {text} has no year: set `year`, and `date_order` if the day is first")
            }
            NoTime::NeedsUnit => {
                format!(
                    "the time {text} may be a spreadsheet's day number or seconds: set `time_unit` to \"excel\" or \"s\""
                )
            }
        }
    }
}

/// How one source spells its times.
#[derive(Clone, Debug)]
pub struct Clock {
    pub zone: TimeZone,
    pub order: Option<DateOrder>,
    pub year: Option<i16>,
    pub unit: Option<TimeUnit>,
    pub format: Option<String>,
    /// The zone's offset in milliseconds, if it never changes.
    fixed: Option<i64>,
}

/// A time as written: milliseconds on the clock, and that clock's offset if the text gives one.
#[derive(Clone, Copy)]
struct Reading {
    millis: i64,
    offset: Option<i64>,
}

impl Clock {
    /// `zone` is an IANA name or an offset such as `+08:00`; by default, UTC.
    pub fn new(zone: Option<&str>) -> Result<Clock> {
        let name = zone.unwrap_or("+00:00");
        let fixed = spelled::offset(name.as_bytes()).and_then(|ms| Offset::from_seconds((ms / 1000) as i32).ok());
        let unknown =
            |_| Error::Settings(format!("unknown `time_zone` {}: use a name such as Asia/Shanghai", quoted(name)));
        let zone = fixed.map_or_else(|| TimeZone::get(name).map_err(unknown), |offset| Ok(offset.to_time_zone()))?;
        let fixed = zone.to_fixed_offset().ok().map(|offset| i64::from(offset.seconds()) * 1000);
        Ok(Clock { zone, order: None, year: None, unit: None, format: None, fixed })
    }

    #[inline(always)]
    pub fn parse(&self, text: &[u8]) -> Result<i64, NoTime> {
        if self.format.is_none() {
            if let Some(number) = digits(text) {
                return self.whole_number(number);
            } else if let Some(reading) = spelled::iso(text) {
                return self.place(reading);
            }
        }
        self.parse_other(text.trim_ascii())
    }

    fn parse_other(&self, text: &[u8]) -> Result<i64, NoTime> {
        let text = std::str::from_utf8(text).map_err(|_| NoTime::Unreadable)?;
        if let Some(format) = &self.format {
            let mut parts = strtime::parse(format, text).map_err(|_| NoTime::Unreadable)?;
            if parts.year().is_none() && self.year.is_some() {
                parts.set_year(self.year).map_err(|_| NoTime::Unreadable)?;
            }
            let instant = parts.to_timestamp().or_else(|_| self.zone.to_timestamp(parts.to_datetime()?));
            return instant.map(Timestamp::as_millisecond).map_err(|_| NoTime::Unreadable);
        }
        // A short number with a point, such as 4.15, is a date without its year.
        match (text.parse(), text.replacen(',', ".", 1).parse::<f64>()) {
            (Ok(whole), _) => self.whole_number(whole),
            (_, Ok(number)) if text.len() > 5 || self.unit.is_some() => self.number(number),
            _ => self.place(spelled::any(text, self.order, self.year)?),
        }
    }

    /// A time that is a whole number: its size tells the unit, or that it is a date without separators.
    #[inline(always)]
    pub fn whole_number(&self, number: i64) -> Result<i64, NoTime> {
        match (self.unit, number) {
            (None, _) if SECONDS.contains(&number) => Ok(number * 1000),
            _ => self.other_whole_number(number),
        }
    }

    /// [`Self::whole_number`] of each, if all are seconds since 1970 beyond doubt.
    pub(crate) fn all_seconds(&self, numbers: &[i64]) -> Option<Vec<i64>> {
        let is_plain = self.unit.is_none() && self.format.is_none();
        (is_plain && !mapped(numbers, |number| SECONDS.contains(number)).contains(&false))
            .then(|| mapped(numbers, |number| number * 1000))
    }

    fn other_whole_number(&self, number: i64) -> Result<i64, NoTime> {
        let millis = match (self.unit, number.unsigned_abs()) {
            (Some(TimeUnit::S), _) | (None, 100_000_000..100_000_000_000) => number.saturating_mul(1000),
            (
                None,
                19_000_101..=21_991_231 | 190_001_010_000..=219_912_312_359 | 19_000_101_000_000..=21_991_231_235_959,
            ) => {
                return self.place(spelled::compact(number).ok_or(NoTime::Unreadable)?);
            }
            (Some(TimeUnit::Excel), _) | (None, ..100_000_000) => return self.number(number as f64),
            (Some(TimeUnit::Ms), _) | (None, ..100_000_000_000_000) => number,
            (Some(TimeUnit::Us), _) | (None, ..100_000_000_000_000_000) => number.div_euclid(1000),
            (Some(TimeUnit::Ns) | None, _) => number.div_euclid(1_000_000),
        };
        self.place(Reading { millis, offset: Some(0) })
    }

    pub fn number(&self, number: f64) -> Result<i64, NoTime> {
        match (self.unit, number.abs()) {
            _ if !number.is_finite() => Err(NoTime::Unreadable),
            (Some(TimeUnit::Excel), _) => self.shown(((number - 25_569.0) * DAY as f64).round() as i64, false),
            (None, 32_874.0..73_051.0) => Err(NoTime::NeedsUnit),
            (None, 19_000_101.0..=21_991_231.0) => self.whole_number(number as i64),
            (Some(TimeUnit::S), _) | (None, ..1e11) => {
                self.place(Reading { millis: (number * 1e3).round() as i64, offset: Some(0) })
            }
            _ => self.whole_number(number as i64),
        }
    }

    /// The instant at which this zone's clocks, or those of UTC, show `millis`.
    #[inline]
    pub fn shown(&self, millis: i64, utc: bool) -> Result<i64, NoTime> {
        self.place(Reading { millis, offset: utc.then_some(0) })
    }

    #[inline]
    fn place(&self, reading: Reading) -> Result<i64, NoTime> {
        match reading.offset.or(self.fixed) {
            _ if !RANGE.contains(&reading.millis) => Err(NoTime::Unreadable),
            Some(offset) => Ok(reading.millis - offset),
            None => Timestamp::from_millisecond(reading.millis)
                .and_then(|shown| self.zone.to_timestamp(Offset::UTC.to_datetime(shown)))
                .map(Timestamp::as_millisecond)
                .map_err(|_| NoTime::Unreadable),
        }
    }

    /// The start of the calendar day that lies `days` before the one of `time`.
    pub fn day_start(&self, time: i64, days: u32) -> i64 {
        let start = || {
            let date = self.zone.to_datetime(Timestamp::from_millisecond(time)?).date();
            self.zone.to_timestamp(date.checked_sub(jiff::Span::new().try_days(days)?)?.into())
        };
        start().map_or(RANGE.start, Timestamp::as_millisecond)
    }
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// A time in RFC 3339, in UTC.
pub fn show(millis: i64) -> String {
    Timestamp::from_millisecond(millis).map_or_else(|_| millis.to_string(), |time| time.to_string())
}
