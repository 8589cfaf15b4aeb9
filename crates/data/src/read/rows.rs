//! A block of rows, column by column, as every reader gives it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::time::{Clock, NoTime};

/// A cell's place in its block's text.
#[derive(Clone, Copy, Debug, Default, bytemuck::Zeroable)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

impl From<Range<usize>> for Span {
    #[inline(always)]
    fn from(range: Range<usize>) -> Span {
        Span { start: range.start as u32, end: range.end as u32 }
    }
}

/// One wanted column. Only numbers and times from a typed file come as anything but text.
#[derive(Clone, Debug, Default)]
pub enum Cells {
    #[default]
    Absent,
    Text(Vec<Span>),
    /// [`Cells::NULL`] where empty.
    Ints(Vec<i64>),
    /// NaN where empty.
    Floats(Vec<f64>),
    /// Milliseconds, on the source's own clock unless `utc`. [`Cells::NULL`] where empty.
    Times {
        millis: Vec<i64>,
        utc: bool,
    },
}

impl Cells {
    pub const NULL: i64 = i64::MIN;

    #[inline(always)]
    pub fn spans(&self) -> Option<&[Span]> {
        if let Cells::Text(spans) = self { Some(spans) } else { None }
    }

    #[inline(always)]
    pub fn is_absent(&self) -> bool {
        matches!(self, Cells::Absent)
    }
}

/// A row that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    pub line: u64,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Rows {
    pub text: Vec<u8>,
    /// In the order of the wanted columns.
    pub columns: Vec<Cells>,
    /// Each row's line, counted from `first_line`.
    pub(super) lines: Vec<u32>,
    pub(super) first_line: u64,
    /// One past the last line of the block.
    pub end_line: u64,
    pub rejects: Vec<Reject>,
    /// How much of the file the block stands for.
    pub bytes: u64,
}

impl Rows {
    /// A block with no rows yet, whose cells will be pieces of some whole lines.
    pub(super) fn over(text: Vec<u8>, first_line: u64, newline: u8) -> Rows {
        let end_line = first_line + memchr::memchr_iter(newline, &text).count() as u64;
        Rows { text, first_line, end_line, ..Rows::default() }
    }

    /// Makes room in the columns that `picks` has.
    pub(super) fn prepare<T>(&mut self, picks: &[Option<T>]) {
        let guess = self.text.len() / 24;
        let cells = |pick: &Option<T>| pick.as_ref().map_or(Cells::Absent, |_| Cells::Text(Vec::with_capacity(guess)));
        (self.columns, self.lines) = (picks.iter().map(cells).collect(), Vec::with_capacity(guess));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn line(&self, row: usize) -> u64 {
        self.first_line + u64::from(self.lines[row])
    }

    /// A text cell, or nothing for any other.
    #[inline]
    pub fn bytes(&self, column: usize, row: usize) -> &[u8] {
        self.columns[column].spans().map_or(&[], |spans| &self.text[spans[row].range()])
    }

    /// A cell of any kind, for a message.
    pub fn shown(&self, column: usize, row: usize) -> Vec<u8> {
        match &self.columns[column] {
            Cells::Ints(values) | Cells::Times { millis: values, .. } => values[row].to_string().into(),
            Cells::Floats(values) => values[row].to_string().into(),
            Cells::Absent | Cells::Text(_) => self.bytes(column, row).into(),
        }
    }

    pub fn str(&self, column: usize, row: usize) -> &str {
        std::str::from_utf8(self.bytes(column, row)).unwrap_or_default()
    }

    /// Adds a row, given each present column's span.
    #[inline(always)]
    pub(super) fn push(&mut self, line: u32, mut span: impl FnMut(usize) -> Span) {
        self.lines.push(line);
        for (column, cells) in self.columns.iter_mut().enumerate() {
            if let Cells::Text(spans) = cells {
                spans.push(span(column));
            }
        }
    }

    pub(super) fn reject(&mut self, line: u32, reason: String) {
        self.rejects.push(Reject { line: self.first_line + u64::from(line), reason });
    }

    /// Stores a cell that does not stand as such in the text.
    #[inline]
    pub(super) fn append(&mut self, cell: &[u8]) -> Span {
        self.text.extend_from_slice(cell);
        (self.text.len() - cell.len()..self.text.len()).into()
    }

    /// Rejects the rows with a cell that is not UTF-8, and returns the first one's line.
    pub(super) fn reject_broken_text(&mut self) -> Option<u64> {
        if simdutf8::basic::from_utf8(&self.text).is_ok() {
            return None;
        }
        let is_valid = |row| (0..self.columns.len()).all(|column| std::str::from_utf8(self.bytes(column, row)).is_ok());
        let valid: Vec<bool> = (0..self.len()).map(is_valid).collect();
        let first = self.line(valid.iter().position(|valid| !valid)?);
        for row in (0..self.len()).filter(|&row| !valid[row]) {
            self.reject(self.lines[row], "the text is not UTF-8".into());
        }
        retain(&mut self.lines, &valid);
        for cells in &mut self.columns {
            match cells {
                Cells::Absent => {}
                Cells::Text(spans) => retain(spans, &valid),
                Cells::Ints(values) | Cells::Times { millis: values, .. } => retain(values, &valid),
                Cells::Floats(values) => retain(values, &valid),
            }
        }
        Some(first)
    }

    /// A cell as a time, or nothing if it is empty or the column is absent.
    #[inline(always)]
    pub fn time(&self, column: usize, row: usize, clock: &Clock) -> Result<Option<i64>, NoTime> {
        match &self.columns[column] {
            Cells::Text(spans) if !spans[row].is_empty() => clock.parse(&self.text[spans[row].range()]),
            Cells::Ints(values) if values[row] != Cells::NULL => clock.whole_number(values[row]),
            Cells::Floats(values) if !values[row].is_nan() => clock.number(values[row]),
            Cells::Times { millis, utc } if millis[row] != Cells::NULL => clock.shown(millis[row], *utc),
            _ => return Ok(None),
        }
        .map(Some)
    }
}

/// Keeps the values of a column whose rows are marked.
pub fn retain<T: Copy>(values: &mut Vec<T>, is_kept: &[bool]) {
    let mut kept = 0;
    for (row, &is_kept) in is_kept.iter().enumerate().take(values.len()) {
        values[kept] = values[row];
        kept += usize::from(is_kept);
    }
    values.truncate(kept);
}
