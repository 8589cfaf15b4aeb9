//! How a delimited file separates and quotes its fields, one record at a time.

use std::borrow::Cow;
use std::ops::Range;

use super::lines::MAX_RECORD;

/// Stands in for a delimiter of several bytes, so that the scanners need look for one.
const UNIT_SEPARATOR: u8 = 0x1F;

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub spelled: Vec<u8>,
    pub delimiter: u8,
    pub newline: u8,
    /// The file pads its fields with spaces, which are then no part of an id.
    pub padded: bool,
}

pub(super) struct Field {
    pub range: Range<usize>,
    /// What precedes a quote inside the field, if the field holds any.
    escape: Option<u8>,
}

impl Field {
    pub fn unescaped<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let (mut out, mut bytes) = (Vec::new(), text[self.range.clone()].iter());
        let Some(escape) = self.escape else { return bytes.as_slice().into() };
        while let Some(&byte) = bytes.next() {
            let escapes =
                byte == escape && bytes.as_slice().first().is_some_and(|&next| next == b'"' || next == escape);
            out.extend(if escapes { bytes.next().copied() } else { Some(byte) });
        }
        out.into()
    }
}

enum Quoted {
    /// The field, and the place of the delimiter or newline after it.
    Closed(Field, usize),
    /// The text ends first.
    Open,
    Broken,
}

impl Dialect {
    pub fn new(spelled: &[u8], newline: u8) -> Dialect {
        let delimiter = if let [byte] = spelled { *byte } else { UNIT_SEPARATOR };
        Dialect { spelled: spelled.to_vec(), delimiter, newline, padded: false }
    }

    /// The text with delimiters of one byte.
    pub fn narrowed<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.spelled.len() == 1 {
            return text.into();
        }
        let (mut out, mut copied) = (Vec::with_capacity(text.len() + 256), 0);
        for at in memchr::memmem::find_iter(text, &self.spelled) {
            out.extend_from_slice(&text[copied..at]);
            out.push(UNIT_SEPARATOR);
            copied = at + self.spelled.len();
        }
        out.extend_from_slice(&text[copied..]);
        out.into()
    }

    /// A file with a delimiter of several bytes does not quote.
    pub fn quotes(&self) -> bool {
        self.spelled.len() == 1
    }

    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t' | b'\r') && byte != self.delimiter && byte != self.newline
    }

    /// Reads the field whose quote opens at `open`: with doubled quotes as RFC 4180 has it, or else with backslashes.
    fn quoted(&self, text: &[u8], open: usize) -> Quoted {
        for escape in [b'"', b'\\'] {
            let (mut at, mut escaped) = (open + 1, None);
            loop {
                let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', escape, rest)) else {
                    return if text.len() - open > MAX_RECORD { Quoted::Broken } else { Quoted::Open };
                };
                at += found;
                if text[at] == escape && (escape == b'\\' || text.get(at + 1) == Some(&b'"')) {
                    (at, escaped) = (at + 2, Some(escape));
                    continue;
                }
                let end = at + 1 + text[at + 1..].iter().take_while(|&&byte| self.is_padding(byte)).count();
                if text.get(end).is_none_or(|&next| next == self.delimiter || next == self.newline) {
                    return Quoted::Closed(Field { range: open + 1..at, escape: escaped }, end);
                }
                break;
            }
        }
        Quoted::Broken
    }

    /// Splits the record at `start`, and returns where the next begins. A record whose quote never closes properly
    /// gives `Err`, and ends with that line; the flag says whether more text might close it.
    pub fn record(&self, text: &[u8], start: usize, fields: &mut Vec<Field>) -> Result<usize, (usize, bool)> {
        fields.clear();
        let mut at = start;
        loop {
            let first = at + text[at..].iter().take_while(|&&byte| self.is_padding(byte)).count();
            let until = |found: Option<usize>| found.map_or(text.len(), |found| first + found);
            let (field, end) = if text.get(first) == Some(&b'"') && self.quotes() {
                match self.quoted(text, first) {
                    Quoted::Closed(field, end) => (field, end),
                    other => {
                        return Err((
                            until(memchr::memchr(self.newline, &text[first..])) + 1,
                            matches!(other, Quoted::Open),
                        ));
                    }
                }
            } else {
                let end = until(memchr::memchr2(self.delimiter, self.newline, &text[first..]));
                let trailing = |byte: &&u8| if self.padded { self.is_padding(**byte) } else { **byte == b'\r' };
                let from = if self.padded { first } else { at };
                (
                    Field {
                        range: from..end - text[from..end].iter().rev().take_while(trailing).count(),
                        escape: None,
                    },
                    end,
                )
            };
            fields.push(field);
            if text.get(end) != Some(&self.delimiter) {
                return Ok(end + 1);
            }
            at = end + 1;
        }
    }

    /// How much of some whole lines is whole records.
    pub fn whole_records(&self, text: &[u8]) -> usize {
        // A quote between an ordinary character and a field's end leaves no field open, whatever came before.
        let is_ordinary =
            |byte: u8| ![b'"', b'\\', self.delimiter, self.newline].contains(&byte) && !self.is_padding(byte);
        let ends_field = |byte: u8| [self.delimiter, self.newline, b'\r'].contains(&byte);
        let settles = |at: usize| at > 0 && is_ordinary(text[at - 1]) && ends_field(text[at + 1]);
        if !self.quotes() || memchr::memrchr(b'"', text).is_none_or(settles) {
            return text.len();
        }
        let (mut at, mut fields) = (0, Vec::new());
        while at < text.len() {
            match self.record(text, at, &mut fields) {
                Ok(next) | Err((next, false)) => at = next,
                Err((_, true)) => return at,
            }
        }
        text.len()
    }
}
