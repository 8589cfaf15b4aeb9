//! A Parquet column of lists in the form that we write: one plain page, whose levels come in runs.
//!
//! The library would spell out two levels for each number, which takes most of the time of reading a model.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, Int32Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use parquet::basic::Encoding;
use parquet::column::page::Page;

/// Nothing for a page of any other form, or with an empty list.
pub(super) fn decode(page: &Page, field: &Field, rows: usize) -> Option<ArrayRef> {
    let (Page::DataPage { buf, encoding, def_level_encoding, rep_level_encoding, .. }, DataType::List(element)) =
        (page, field.data_type())
    else {
        return None;
    };
    let is_plain =
        [*encoding, *def_level_encoding, *rep_level_encoding] == [Encoding::PLAIN, Encoding::RLE, Encoding::RLE];
    let mut rest = Some(&buf[..]).filter(|_| is_plain && !field.is_nullable() && !element.is_nullable())?;
    let (repetition, definition) = (runs(&mut rest)?, runs(&mut rest)?);
    let (count, mut starts, mut at) = (i32::try_from(rest.len() / 4).ok()?, Vec::new(), 0i32);
    for (length, level) in repetition {
        let end = at.checked_add(length).filter(|&end| end <= count)?;
        starts.extend((at..end).take(if level == 0 { usize::MAX } else { 0 }));
        at = end;
    }
    if at != count
        || rest.len() % 4 != 0
        || starts.len() != rows
        || starts.first() != Some(&0)
        || definition != [(count, 1)]
    {
        return None;
    }
    starts.push(count);
    let words = rest.as_chunks().0.iter().copied();
    let values: ArrayRef = match element.data_type() {
        DataType::Int32 => Arc::new(Int32Array::from(Vec::from_iter(words.map(i32::from_le_bytes)))),
        DataType::Float32 => Arc::new(Float32Array::from(Vec::from_iter(words.map(f32::from_le_bytes)))),
        _ => return None,
    };
    Some(Arc::new(ListArray::try_new(Arc::clone(element), OffsetBuffer::new(starts.into()), values, None).ok()?))
}

/// Takes a block of levels from the start of `page`, and returns each run's length and level.
fn runs(page: &mut &[u8]) -> Option<Vec<(i32, u8)>> {
    let length = u32::from_le_bytes(page.split_off(..4)?.try_into().ok()?);
    let (mut block, mut runs) = (page.split_off(..length as usize)?, Vec::new());
    while !block.is_empty() {
        // Postcard's integers are Parquet's variable-length ones. An odd header starts packed bits.
        let ((header, level), rest) = postcard::take_from_bytes::<(u32, u8)>(block).ok()?;
        runs.push((header.is_multiple_of(2).then_some(header as i32 >> 1).filter(|&length| length > 0)?, level));
        block = rest;
    }
    Some(runs)
}
