//! The records of a log mostly differ in their values alone. Once the JSON library has read one, what stands
//! between its values is a stencil for the next. A line that fits no stencil, however valid, is left to the library.

use std::ops::Range;

use wide::u8x16;

use super::Span;

pub(super) struct Stencil {
    steps: Vec<Step>,
}

/// Up to 16 bytes that every record has, and what follows them.
struct Step {
    bytes: u8x16,
    length: usize,
    /// If that is a value, the columns that want it.
    value: Option<Vec<usize>>,
}

impl Stencil {
    /// The stencil of a `line` of `text` that is valid JSON. `found` has the place of each column's value.
    pub fn of(text: &[u8], line: Range<usize>, found: &[Option<Range<usize>>]) -> Option<Stencil> {
        let (mut steps, mut at, mut fixed_from, mut wanted) = (Vec::new(), line.start, line.start, 0);
        while at < line.end {
            if text[at].is_ascii_whitespace() || b"{}[],:".contains(&text[at]) {
                at += 1;
                continue;
            }
            let end = scalar(text, at)?.1;
            if !text[end..line.end].trim_ascii_start().starts_with(b":") {
                let columns = Vec::from_iter((0..found.len()).filter(|&column| found[column] == Some(at..end)));
                wanted += columns.len();
                push(&mut steps, &text[fixed_from..at], Some(columns));
                fixed_from = end;
            }
            at = end;
        }
        push(&mut steps, &text[fixed_from..line.end], None);
        // A wanted value may be a list or an object, which is no one scalar.
        (wanted == found.iter().flatten().count()).then_some(Stencil { steps })
    }

    /// Sets the cells of the columns that this stencil has, and says whether the line fits it.
    #[inline(always)]
    pub fn read(&self, text: &[u8], line: Range<usize>, cells: &mut [Span]) -> bool {
        let mut follow = || {
            let mut at = line.start;
            for Step { bytes, length, value } in &self.steps {
                let same = load(text, at)?.simd_eq(*bytes).to_bitmask();
                (same.trailing_ones() as usize >= *length).then_some(())?;
                at += length;
                if let Some(columns) = value {
                    let cell;
                    (cell, at) = scalar(text, at)?;
                    columns.iter().for_each(|&column| cells[column] = cell);
                }
            }
            Some(at)
        };
        follow() == Some(line.end)
    }
}

fn push(steps: &mut Vec<Step>, fixed: &[u8], value: Option<Vec<usize>>) {
    for piece in fixed.chunks(16) {
        let mut bytes = [0; 16];
        bytes[..piece.len()].copy_from_slice(piece);
        steps.push(Step { bytes: u8x16::from_array(bytes), length: piece.len(), value: None });
    }
    // In an object something stands before every value, and after the last.
    if let Some(last) = steps.last_mut() {
        last.value = value;
    }
}

#[inline(always)]
fn load(text: &[u8], at: usize) -> Option<u8x16> {
    text.get(at..)?.first_chunk().copied().map(u8x16::from_array)
}

/// The first place from `at` on whose byte `marks` marks.
#[inline(always)]
fn find(text: &[u8], mut at: usize, marks: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    loop {
        match marks(load(text, at)?).to_bitmask() {
            0 => at += 16,
            marked => return Some(at + marked.trailing_zeros() as usize),
        }
    }
}

/// The cell of the value at `start`, and where that ends, if it is a word, a string without escapes, or a number
/// without an exponent.
#[inline(always)]
fn scalar(text: &[u8], start: usize) -> Option<(Span, usize)> {
    let splat = u8x16::splat;
    let digits_end = |at: usize| {
        let beyond = |bytes: u8x16| bytes - splat(b'0');
        find(text, at, |bytes| beyond(bytes).max(splat(10)).simd_eq(beyond(bytes))).filter(|&end| end > at)
    };
    let end = match text.get(start..)? {
        [b'"', ..] => {
            let is_control = |bytes: u8x16| bytes.min(splat(0x1F)).simd_eq(bytes);
            let end = find(text, start + 1, |bytes| {
                bytes.simd_eq(splat(b'"')) | bytes.simd_eq(splat(b'\\')) | is_control(bytes)
            })?;
            return (text[end] == b'"').then(|| ((start + 1..end).into(), end + 1));
        }
        [b'n', b'u', b'l', b'l', ..] => return Some((Span::default(), start + 4)),
        [b't', b'r', b'u', b'e', ..] => start + 4,
        [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
        number => {
            let first = start + usize::from(number.first() == Some(&b'-'));
            let whole = digits_end(first).filter(|&end| text[first] != b'0' || end == first + 1)?;
            if text[whole] == b'.' { digits_end(whole + 1)? } else { whole }
        }
    };
    Some(((start..end).into(), end))
}
