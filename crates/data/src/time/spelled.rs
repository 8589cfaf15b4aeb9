//! Dates and times in words and figures: ISO 8601 at speed, and the other usual spellings by their parts.

use super::{DAY, DateOrder, NoTime, Reading};
use crate::digits::digits;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[inline]
fn millis([year, month, day]: [i64; 3], [hour, minute, second]: [i64; 3]) -> Option<i64> {
    jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    // Counted from March, so that a leap day ends its year.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    let valid = (hour < 24 || (hour, minute, second) == (24, 0, 0)) && minute < 60 && second <= 60;
    valid.then_some(days * DAY + ((hour * 60 + minute) * 60 + second.min(59)) * 1000)
}

/// `2024-03-01 01:00:00`, with a `T`, a fraction and an offset if it likes.
#[inline]
pub(super) fn iso(text: &[u8]) -> Option<Reading> {
    let (head, rest) = text.split_first_chunk::<19>()?;
    let mut valid =
        (head[4], head[7], head[13], head[16]) == (b'-', b'-', b':', b':') && matches!(head[10], b'T' | b' ');
    let [century, year, month, day, hour, minute, second] = [0, 2, 5, 8, 11, 14, 17].map(|at| {
        let (tens, ones) = (head[at].wrapping_sub(b'0'), head[at + 1].wrapping_sub(b'0'));
        valid &= (tens < 10) & (ones < 10);
        i64::from(tens) * 10 + i64::from(ones)
    });
    let whole = millis([century * 100 + year, month, day], [hour, minute, second]).filter(|_| valid)?;
    let (fraction, rest) = fraction(rest);
    Some(Reading { millis: whole + fraction, offset: if rest.is_empty() { None } else { Some(offset(rest)?) } })
}

/// The milliseconds of a leading `.123456`, and what follows it.
#[inline]
fn fraction(text: &[u8]) -> (i64, &[u8]) {
    let [b'.' | b',', rest @ ..] = text else { return (0, text) };
    let (figures, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if figures.is_empty() {
        return (0, text);
    }
    (figures.iter().zip([100, 10, 1]).map(|(figure, worth)| i64::from(figure - b'0') * worth).sum(), rest)
}

/// `Z`, `+08`, `-0530` or `+05:30`, in milliseconds.
#[inline]
pub(super) fn offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match text {
        [b'Z' | b'z'] => return Some(0),
        [sign, hours @ .., b':', a, b] => (sign, hours, [*a, *b]),
        [sign, hours @ .., a, b] if hours.len() == 2 => (sign, hours, [*a, *b]),
        [sign, hours @ ..] => (sign, hours, *b"00"),
        [] => return None,
    };
    let (hours, minutes) = (digits(hours).filter(|&hours| hours < 24)?, digits(&minutes).filter(|&m| m < 60)?);
    let sign = [(b'+', 1), (b'-', -1)].into_iter().find(|(mark, _)| mark == sign)?.1;
    Some(sign * (hours * 60 + minutes) * 60_000)
}

/// `20240301`, `202403010100` or `20240301010000`.
pub(super) fn compact(number: i64) -> Option<Reading> {
    let number = number.checked_mul(10i64.pow(13u32.checked_sub(number.checked_ilog10()?)?))?;
    let pair = |place: u32| number / 100i64.pow(place) % 100;
    let millis = millis([number / 100i64.pow(5), pair(4), pair(3)], [pair(2), pair(1), pair(0)])?;
    Some(Reading { millis, offset: None })
}

/// What a text says, before the order of its date's figures is known.
#[derive(Default)]
struct Parts {
    /// Each figure of the date, and how many digits it has.
    figures: Vec<(i64, usize)>,
    month: Option<i64>,
    /// Points between the figures, which only day-first countries write.
    dotted: bool,
    /// 年月日, which come in that order.
    marked: bool,
    clock: Option<[i64; 3]>,
    fraction: i64,
    afternoon: Option<bool>,
    offset: Option<i64>,
}

impl Parts {
    fn scan(text: &str) -> Option<Parts> {
        let lower = text.to_lowercase().replace("a.m.", "am").replace("p.m.", "pm");
        let (mut parts, mut rest) = (Parts::default(), lower.as_str());
        let run = |text: &str, of: fn(char) -> bool| text.find(|c| !of(c)).unwrap_or(text.len());
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '0'..='9' => parts.figure(rest)?,
                '+' | '-' if parts.clock.is_some() => {
                    let length = 1 + run(&rest[1..], |c| c.is_ascii_digit() || c == ':');
                    parts.offset = Some(offset(&rest.as_bytes()[..length])?);
                    length
                }
                // JavaScript names the zone after its offset.
                '(' | '[' if parts.offset.is_some() => break,
                _ if first.is_alphabetic() => {
                    let length =
                        if first.is_ascii() { run(rest, |c| c.is_ascii_alphabetic()) } else { first.len_utf8() };
                    parts.word(&rest[..length])?;
                    length
                }
                '/' | '-' | '.' | ',' | ':' | '_' | '[' | ']' | '\'' => {
                    parts.dotted |= first == '.';
                    1
                }
                _ => Some(first.len_utf8()).filter(|_| first.is_whitespace())?,
            };
            rest = &rest[length..];
        }
        Some(parts)
    }

    /// Takes a figure of the date, or the whole time of day, and returns its length.
    fn figure(&mut self, text: &str) -> Option<usize> {
        let bytes = text.as_bytes();
        let length = |at: usize| bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (mut end, first) = (length(0), digits(&bytes[..length(0)])?);
        let date_is_whole = self.figures.len() + usize::from(self.month.is_some()) == 3;
        let mut clock = [first, 0, 0];
        if end == 8 && self.figures.is_empty() {
            self.figures.extend([(first / 10_000, 4), (first / 100 % 100, 2), (first % 100, 2)]);
            return Some(end);
        } else if end == 6 && date_is_whole {
            clock = [first / 10_000, first / 100 % 100, first % 100];
        } else if end > 2 || !(date_is_whole || bytes.get(end) == Some(&b':')) {
            self.figures.push((first, end));
            return Some(end);
        } else {
            for part in &mut clock[1..] {
                if matches!(bytes.get(end), Some(b':' | b'.')) && length(end + 1) > 0 {
                    *part = digits(&bytes[end + 1..][..length(end + 1)])?;
                    end += 1 + length(end + 1);
                }
            }
        }
        let (fraction, rest) = fraction(&bytes[end..]);
        self.fraction = fraction;
        self.clock.replace(clock).is_none().then_some(bytes.len() - rest.len())
    }

    fn word(&mut self, word: &str) -> Option<()> {
        let names = |name: &&str| word.len() >= 3 && name.starts_with(word);
        match word {
            "am" | "pm" | "上" | "下" => self.afternoon = Some(matches!(word, "pm" | "下")),
            "z" | "utc" | "gmt" => self.offset = self.offset.or(Some(0)),
            "年" | "月" | "日" => self.marked = true,
            "t" | "at" | "of" | "st" | "nd" | "rd" | "th" | "午" => {}
            _ if WEEKDAYS.iter().any(names) => {}
            _ => self.month = Some(MONTHS.iter().position(names)? as i64 + 1),
        }
        Some(())
    }

    fn date(&self, order: Option<DateOrder>, year: Option<i16>) -> Result<[i64; 3], NoTime> {
        let full = |year: i64| year + [2000, 1900, 0][usize::from(year > 68) + usize::from(year > 99)];
        let given = || year.map(i64::from).ok_or(NoTime::NeedsYear);
        let order = if self.marked { Some(DateOrder::Ymd) } else { order.or(self.dotted.then_some(DateOrder::Dmy)) };
        Ok(match (self.month, &self.figures[..], order) {
            (Some(month), &[(year, 4), (day, _)], _) => [year, month, day],
            (Some(month), &[(year, _), (day, ..=2)], Some(DateOrder::Ymd)) => [full(year), month, day],
            (Some(month), &[(day, _), (year, _)], _) => [full(year), month, day],
            (Some(month), &[(day, ..=2)], _) => [given()?, month, day],
            (None, &[(year, 4), (month, _), (day, _)], _) => [year, month, day],
            (None, &[(day, _), (month, _), (year, _)], Some(DateOrder::Dmy)) => [full(year), month, day],
            (None, &[(month, _), (day, _), (year, _)], Some(DateOrder::Mdy)) => [full(year), month, day],
            (None, &[(year, _), (month, _), (day, _)], Some(DateOrder::Ymd)) => [full(year), month, day],
            (None, &[(_, ..=2), (_, ..=2), (_, 2 | 4)], None) => return Err(NoTime::NeedsOrder),
            (None, &[(day, ..=2), (month, ..=2)], Some(DateOrder::Dmy)) => [given()?, month, day],
            (None, &[(month, ..=2), (day, ..=2)], _) => [given()?, month, day],
            _ => return Err(NoTime::Unreadable),
        })
    }
}

pub(super) fn any(text: &str, order: Option<DateOrder>, year: Option<i16>) -> Result<Reading, NoTime> {
    let parts = Parts::scan(text).ok_or(NoTime::Unreadable)?;
    let [hour, minute, second] = parts.clock.unwrap_or_default();
    let hour = parts.afternoon.filter(|_| hour <= 12).map_or(hour, |afternoon| hour % 12 + 12 * i64::from(afternoon));
    let whole = millis(parts.date(order, year)?, [hour, minute, second]).ok_or(NoTime::Unreadable)?;
    Ok(Reading { millis: whole + parts.fraction, offset: parts.offset })
}

/// The order that a date such as `13/04/2011` gives away, if any.
pub(crate) fn day_or_month_first(text: &[u8]) -> Option<DateOrder> {
    let text = std::str::from_utf8(text).ok()?;
    let parts = Parts::scan(text).filter(|parts| parts.month.is_none())?;
    match parts.figures[..] {
        // 24-03-01 may just as well start with its year.
        [(13..=31, _), (1..=12, _), (_, length)] if length == 4 || text.contains('/') => Some(DateOrder::Dmy),
        [(1..=12, _), (13..=31, _), _] => Some(DateOrder::Mdy),
        _ => None,
    }
}
