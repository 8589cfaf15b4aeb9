//! Batches as CSV and JSON Lines.

use std::io::{BufRead, BufReader};

use super::{Column, Schema};
use crate::storage::{Input, Location};
use crate::{Error, Result};

pub(crate) fn csv_field(out: &mut Vec<u8>, text: &[u8]) {
    // Readers trim spaces outside quotes, and take a lone carriage return for a line end.
    let padded = text.first() == Some(&b' ') || text.last() == Some(&b' ');
    if !padded && !text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for &byte in text {
        out.extend_from_slice(&[byte, byte][..1 + usize::from(byte == b'"')]);
    }
    out.push(b'"');
}

fn json<T: serde::Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    serde_json::to_writer(out, value).expect("text and numbers can always be written to memory");
}

/// For each column of runs, the row of its ids that each cell has.
fn spread(columns: &[Column<'_>]) -> Vec<Vec<usize>> {
    let spread = |column: &Column<'_>| match column {
        Column::Runs(_, runs) => runs.iter().flat_map(|&(row, count)| std::iter::repeat_n(row, count)).collect(),
        _ => Vec::new(),
    };
    columns.iter().map(spread).collect()
}

#[inline(always)]
fn cell(out: &mut Vec<u8>, (column, spread): (&Column<'_>, &[usize]), row: usize, text: impl Fn(&mut Vec<u8>, &str)) {
    match column {
        Column::Text(ids, rows) => text(out, ids.get(rows[row] as usize)),
        Column::Runs(ids, _) => text(out, ids.get(spread[row])),
        Column::Each(texts) => text(out, texts.get(row)),
        Column::Int(values) => json(out, &values[row]),
        Column::Long(values) => json(out, &values[row]),
        Column::Float(values) => json(out, &values[row]),
        Column::Lists(_) => unreachable!("lists are only written to Parquet"),
    }
}

pub(super) fn csv(columns: &[Column<'_>]) -> Vec<u8> {
    let (rows, spread) = (columns.first().map_or(0, Column::len), spread(columns));
    let mut out = Vec::with_capacity(rows * columns.len() * 10);
    for row in 0..rows {
        for (i, column) in columns.iter().enumerate() {
            cell(&mut out, (column, &spread[i]), row, |out, text| csv_field(out, text.as_bytes()));
            out.push(if i + 1 == columns.len() { b'\n' } else { b',' });
        }
    }
    out
}

pub(super) fn jsonl(schema: &Schema<'_>, columns: &[Column<'_>]) -> Vec<u8> {
    let key =
        |(i, (name, _)): (usize, &(&str, _))| format!("{}{}:", if i == 0 { '{' } else { ',' }, serde_json::json!(name));
    let keys: Vec<String> = schema.iter().enumerate().map(key).collect();
    let (mut out, spread) = (Vec::new(), spread(columns));
    for row in 0..columns.first().map_or(0, Column::len) {
        for ((key, column), spread) in keys.iter().zip(columns).zip(&spread) {
            out.extend_from_slice(key.as_bytes());
            cell(&mut out, (column, spread), row, json::<str>);
        }
        out.extend_from_slice(b"}\n");
    }
    out
}

/// Writes the parts one after another, with only the first one's header.
pub(super) fn join(parts: &[Input], whole: &Location, have_headers: bool) -> Result<()> {
    let mut sink = whole.create()?;
    for (i, part) in parts.iter().enumerate() {
        let mut reader = BufReader::new(part.reader(0..part.size)?);
        if have_headers && i > 0 {
            reader.skip_until(b'\n').map_err(Error::reading(&part.location))?;
        }
        std::io::copy(&mut reader, &mut sink).map_err(Error::writing(whole))?;
    }
    sink.finish().map_err(Error::writing(whole))
}
