//! Delimited text. Vector compares find every separator of a chunk, and only unusual rows are read byte by byte.

use std::borrow::Cow;
use std::ops::Range;

use wide::u8x16;

use super::dialect::{Dialect, Field};
use super::layout::{Layout, layout};
use super::lines::{Split, Text};
use super::{Opened, Rows, Selection, Source, Span, Wanted};
use crate::Result;
use crate::vectorised::vectorised;

pub(super) const EXTENSIONS: [&str; 2] = ["csv", "tsv"];
pub(super) const OPEN_QUOTE: &str = "a quote is not closed at the end of its field";

pub(super) fn open(text: Text, source: &Source, wanted: &Wanted) -> Result<Opened> {
    let Some((format, selection, start)) = plan(text.sample(), text.newline, source, wanted)? else { return Ok(None) };
    Ok(Some((text.into_blocks(start, format)?, selection)))
}

/// How to read a text that begins with `sample`, and where in that its records start. Nothing if it is blank.
pub(super) fn plan(
    sample: &[u8],
    newline: u8,
    source: &Source,
    wanted: &Wanted,
) -> Result<Option<(Delimited, Selection, usize)>> {
    let Some(Layout { dialect, selection, names, first_line }) = layout(sample, newline, source, wanted)? else {
        return Ok(None);
    };
    let mut line_starts = [0].into_iter().chain(memchr::memchr_iter(newline, sample).map(|end| end + 1));
    let start = line_starts.nth(first_line).unwrap_or(sample.len());
    let named = names.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
    let needed = selection.picks.iter().flatten().map(|column| column + 1).fold(named, usize::max);
    Ok(Some((Delimited { dialect, picks: selection.picks.clone(), width: names.len(), needed }, selection, start)))
}

pub(super) struct Delimited {
    pub dialect: Dialect,
    picks: Vec<Option<usize>>,
    width: usize,
    /// Fields that a row must have: a header may end in unnamed ones.
    needed: usize,
}

impl Split for Delimited {
    fn whole(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    fn split(&self, rows: &mut Rows) -> Result<()> {
        rows.prepare(&self.picks);
        if let Cow::Owned(narrowed) = self.dialect.narrowed(&rows.text) {
            rows.text = narrowed;
        }
        let mut text = std::mem::take(&mut rows.text);
        let unescaped = self.fill(&text, rows);
        text.extend_from_slice(&unescaped);
        rows.text = text;
        Ok(())
    }
}

impl Delimited {
    /// Fills `rows`, and returns the text of the cells that had to be rewritten, which belongs after `text`.
    fn fill(&self, text: &[u8], rows: &mut Rows) -> Vec<u8> {
        let (dialect, width) = (&self.dialect, self.width);
        let ends = positions(text, [dialect.delimiter, dialect.newline]);
        let has_quotes = dialect.quotes() && memchr::memchr(b'"', text).is_some();
        if !has_quotes && !dialect.padded && self.split_regular(text, &ends, rows) {
            return Vec::new();
        }

        let quotes = if has_quotes { positions(text, [b'"'; 2]) } else { Vec::new() };
        let (mut ends, mut quotes, mut start, mut line) = (&ends[..], &quotes[..], 0, 0);
        let (mut spans, mut fields, mut unescaped) = (vec![Span::default(); width], Vec::new(), Vec::new());
        while start < text.len() {
            if let Some(next) = self.simple_row(text, start, ends, &mut quotes, &mut spans) {
                rows.push(line, |column| spans[self.picks[column].unwrap_or(0)]);
                (ends, start, line) = (&ends[width..], next, line + 1);
                continue;
            }
            let outcome = self.record_end(text, start, &mut fields);
            match outcome {
                Ok(_) => self.take(text, &fields, line, rows, &mut unescaped),
                Err(_) => rows.reject(line, OPEN_QUOTE.into()),
            }
            let next = outcome.unwrap_or_else(|next| next);
            line += memchr::memchr_iter(dialect.newline, &text[start..next]).count() as u32;
            for list in [&mut ends, &mut quotes] {
                *list = &list[list.iter().take_while(|&&at| (at as usize) < next).count()..];
            }
            start = next;
        }
        unescaped
    }

    /// Splits a whole chunk column by column, if every line of it has the right number of fields and is not blank.
    fn split_regular(&self, text: &[u8], ends: &[u32], rows: &mut Rows) -> bool {
        let (width, count) = (self.width, (rows.end_line - rows.first_line) as usize);
        let is_regular = |row: &[u32]| {
            text[row[width - 1] as usize] == self.dialect.newline && (row[width - 1] - row[0]) as usize > width
        };
        if width == 1 || count == 0 || ends.len() != count * width || !ends.chunks_exact(width).all(is_regular) {
            return false;
        }
        rows.lines.extend(0..count as u32);
        for (cells, pick) in rows.columns.iter_mut().zip(&self.picks) {
            let (super::Cells::Text(spans), &Some(column)) = (cells, pick) else { continue };
            spans.extend((column == 0).then(|| Span { start: 0, end: ends[0] }));
            let (before, own) =
                if column == 0 { (&ends[width - 1..], &ends[width..]) } else { (&ends[column - 1..], &ends[column..]) };
            spans.extend(
                (0..count - spans.len()).map(|row| Span { start: before[row * width] + 1, end: own[row * width] }),
            );
            if column + 1 == width {
                spans.iter_mut().for_each(|span| span.end -= u32::from(text[span.end as usize - 1] == b'\r'));
            }
        }
        true
    }

    /// Splits one line whose quotes, if any, just wrap whole fields. Returns where the next begins.
    #[inline]
    fn simple_row(
        &self,
        text: &[u8],
        start: usize,
        ends: &[u32],
        quotes: &mut &[u32],
        spans: &mut [Span],
    ) -> Option<usize> {
        let ends = ends.get(..self.width).filter(|_| !self.dialect.padded)?;
        let (mut from, mut rest, mut filled) = (start as u32, *quotes, false);
        for (i, (&end, span)) in ends.iter().zip(spans).enumerate() {
            let is_last = i + 1 == self.width;
            if (text[end as usize] == self.dialect.newline) != is_last {
                return None;
            }
            let to = end - u32::from(is_last && end > from && text[end as usize - 1] == b'\r');
            (*span, rest) = match rest {
                [open, close, rest @ ..] if *open == from && close + 1 == to => {
                    (Span { start: from + 1, end: *close }, rest)
                }
                [quote, ..] if *quote < end => return None,
                _ => (Span { start: from, end: to }, rest),
            };
            filled |= !span.is_empty() && text[span.start as usize] != b' ';
            from = end + 1;
        }
        filled.then(|| {
            *quotes = rest;
            from as usize
        })
    }

    /// Where the record after the one at `start` begins. `Err` if a quote in this one is not closed.
    pub fn record_end(&self, text: &[u8], start: usize, fields: &mut Vec<Field>) -> Result<usize, usize> {
        let next = self.dialect.record(text, start, fields).and_then(|next| self.check_quotes(text, start..next));
        next.map(|next| next.min(text.len())).map_err(|(next, _)| next.min(text.len()))
    }

    /// Two stray quotes, such as inch marks, make one field of all the rows between them. Those give it away by having
    /// the right number of fields each, and then only the first line is taken to be broken.
    fn check_quotes(&self, text: &[u8], record: Range<usize>) -> Result<usize, (usize, bool)> {
        let lines =
            || text[record.start..record.end.min(text.len())].split_inclusive(|&byte| byte == self.dialect.newline);
        let is_row = |line: &[u8]| memchr::memchr_iter(self.dialect.delimiter, line).count() + 1 == self.width;
        let is_swallowing = lines().count() >= if self.width > 2 { 3 } else { 10 } && lines().all(is_row);
        if is_swallowing { Err((record.start + lines().next().map_or(0, <[u8]>::len), false)) } else { Ok(record.end) }
    }

    fn take(&self, text: &[u8], fields: &[Field], line: u32, rows: &mut Rows, unescaped: &mut Vec<u8>) {
        let is_blank = |field: &Field| text[field.range.clone()].trim_ascii().is_empty();
        // An end-of-file mark from DOS is no row.
        if fields.iter().all(is_blank) || text[fields[0].range.clone()] == [0x1A] {
            return;
        } else if fields.len() < self.needed || !fields.iter().skip(self.width).all(is_blank) {
            return rows.reject(line, format!("{} field(s), where the file has {}", fields.len(), self.needed));
        }
        rows.push(line, |column| {
            let field = &fields[self.picks[column].unwrap_or(0)];
            let Cow::Owned(cell) = field.unescaped(text) else { return field.range.clone().into() };
            unescaped.extend_from_slice(&cell);
            (text.len() + unescaped.len() - cell.len()..text.len() + unescaped.len()).into()
        });
    }
}

/// The places of two bytes in a text.
fn positions(text: &[u8], bytes: [u8; 2]) -> Vec<u32> {
    // Newer processors count and clear bits in one instruction.
    vectorised(
        #[inline(always)]
        || find_positions(text, bytes),
    )
}

#[inline(always)]
fn find_positions(text: &[u8], bytes: [u8; 2]) -> Vec<u32> {
    let [a, b] = bytes.map(u8x16::splat);
    let (blocks, tail) = text.as_chunks::<64>();
    let (mut found, mut count) = (vec![0; text.len() / 4 + 64], 0);
    for (block, start) in blocks.iter().zip((0u32..).step_by(64)) {
        let mut bits = 0;
        for (i, lane) in block.as_chunks::<16>().0.iter().enumerate() {
            let lane = u8x16::from_array(*lane);
            bits |= u64::from((lane.simd_eq(a) | lane.simd_eq(b)).to_bitmask()) << (16 * i);
        }
        if found.len() < count + 72 {
            found.resize(2 * found.len() + 72, 0);
        }
        // Twelve at a time, wanted or not: a branch for each would be mispredicted at the end of every block.
        let total = bits.count_ones() as usize;
        for slots in found[count..][..72].as_chunks_mut::<12>().0 {
            for slot in slots {
                *slot = start + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            if bits == 0 {
                break;
            }
        }
        count += total;
    }
    found.truncate(count);
    found
        .extend(tail.iter().zip(64 * blocks.len() as u32..).filter(|(byte, _)| bytes.contains(byte)).map(|(_, at)| at));
    found
}
