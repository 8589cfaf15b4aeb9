//! A length of time in a setting.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::DAY;

const UNITS: [(&str, i64); 6] = [("w", 7 * DAY), ("d", DAY), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A length in milliseconds, spelled `30d`, `12h` and so on, or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Option<i64>);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_lowercase();
        if plain == "none" {
            return Ok(Period(None));
        }
        let (number, unit) = plain.split_at(plain.find(char::is_alphabetic).unwrap_or(0));
        let unit = ["week", "day", "hour", "minute", "second"]
            .into_iter()
            .find(|word| unit.trim_end_matches('s') == *word)
            .map_or(unit, |word| &word[..1]);
        let unit = UNITS.iter().find(|(name, _)| *name == unit).map(|(_, millis)| *millis as f64);
        match number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit) {
            Some(millis @ 1000.0..1e15) => Ok(Period(Some(millis.round() as i64))),
            _ => Err(format!("`{text}` is not a length of a second or more: write 30d, 12h, 15m, 90s or none")),
        }
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let exact = |millis: i64| {
            UNITS[1..].iter().find(|(_, unit)| millis % unit == 0).map(|(name, unit)| (millis / unit, name))
        };
        match self.0.and_then(exact) {
            Some((count, name)) => write!(f, "{count}{name}"),
            None => f.write_str("none"),
        }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        period.to_string()
    }
}
