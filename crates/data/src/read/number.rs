//! Numbers with either decimal mark, and with their thousands grouped or not.

use super::{Cells, Rows};
use crate::digits::digits;
use crate::spelling::quoted;

/// Why a text gave no number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoNumber {
    Unreadable,
    /// `1,234`
    Ambiguous,
}

impl NoNumber {
    pub fn explain(self, text: &[u8]) -> String {
        match self {
            NoNumber::Unreadable => format!("{} is not a number", quoted(text)),
            NoNumber::Ambiguous => {
                format!(
                    "{} may have a decimal mark or grouped thousands: set `decimal` to \".\" or \",\"",
                    quoted(text)
                )
            }
        }
    }
}

/// A finite number, or nothing for an empty cell. `decimal` is the source's mark, if it is known.
#[inline]
pub fn parse_number(text: &[u8], decimal: Option<char>) -> Result<Option<f64>, NoNumber> {
    if let Some(whole) = digits(text) {
        return Ok(Some(whole as f64));
    }
    let text = std::str::from_utf8(text).map_err(|_| NoNumber::Unreadable)?.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let number = match text.parse::<f64>() {
        Ok(number) if decimal != Some(',') => number,
        _ => local(text, decimal)?,
    };
    if (number as f32).is_finite() { Ok(Some(number)) } else { Err(NoNumber::Unreadable) }
}

fn local(text: &str, decimal: Option<char>) -> Result<f64, NoNumber> {
    let text = text.replace(|c: char| c.is_whitespace() || matches!(c, '\'' | '’'), "").replace('−', "-");
    let last = text.rfind(['.', ',']);
    let mark = match (decimal, last.map(|at| (&text[..at], char::from(text.as_bytes()[at]), &text[at + 1..]))) {
        (Some(mark), _) => mark,
        (None, None) => '.',
        // A mark that repeats can only group thousands.
        (None, Some((before, mark, _))) if before.contains(mark) => [',', '.'][usize::from(mark == ',')],
        (None, Some((before, ',', after))) if after.len() == 3 && is_group(before) => return Err(NoNumber::Ambiguous),
        (None, Some((_, mark, _))) => mark,
    };
    let (whole, fraction) = text.split_once(mark).unwrap_or((&text, ""));
    let mut groups = whole.split(['.', ',']);
    if !groups.clone().skip(1).all(|group| group.len() == 3) {
        return Err(NoNumber::Unreadable);
    }
    format!("{}.{fraction}", groups.by_ref().collect::<String>()).parse().map_err(|_| NoNumber::Unreadable)
}

fn is_group(text: &str) -> bool {
    let text = text.trim_start_matches(['-', '+']);
    text.len() <= 3 && !text.starts_with('0') && digits(text.as_bytes()).is_some()
}

impl Rows {
    /// A cell as a number, or nothing if it is empty or the column is absent.
    #[inline(always)]
    pub fn number(&self, column: usize, row: usize, decimal: Option<char>) -> Result<Option<f64>, NoNumber> {
        match &self.columns[column] {
            Cells::Absent => Ok(None),
            Cells::Text(spans) => parse_number(&self.text[spans[row].range()], decimal),
            Cells::Ints(values) => Ok((values[row] != Cells::NULL).then_some(values[row] as f64)),
            Cells::Floats(values) if values[row].is_nan() => Ok(None),
            Cells::Floats(values) if (values[row] as f32).is_finite() => Ok(Some(values[row])),
            Cells::Floats(_) | Cells::Times { .. } => Err(NoNumber::Unreadable),
        }
    }
}
