//! Batches as Parquet pages.
//!
//! The library's column writers hash every id to rebuild a dictionary that we already have, and take list levels
//! value by value. Laying the pages out here is several times faster. Headers and the footer remain the library's.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{ConvertedType, Encoding, Repetition, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as Node};

use super::{Column, Schema, Type};
use crate::read::parquet_file::ParquetFile;
use crate::storage::{Input, Location, Sink};
use crate::vectorised::vectorised;
use crate::{Error, Ids, Interner, Spelled};

/// One column of one row group.
pub(super) struct Chunk {
    bytes: Bytes,
    metadata: ColumnChunkMetaData,
    rows: usize,
}

pub(super) fn describe(schema: &Schema<'_>) -> Result<SchemaDescriptor> {
    let leaf = |name, physical| Node::primitive_type_builder(name, physical).with_repetition(Repetition::REQUIRED);
    let list = |name, physical| {
        let element = vec![Arc::new(leaf("element", physical).build()?)];
        let list =
            Node::group_type_builder("list").with_repetition(Repetition::REPEATED).with_fields(element).build()?;
        let outer = Node::group_type_builder(name).with_repetition(Repetition::REQUIRED);
        outer.with_converted_type(ConvertedType::LIST).with_fields(vec![Arc::new(list)]).build()
    };
    let fields = schema.iter().map(|&(name, kind)| match kind {
        Type::Text => leaf(name, Physical::BYTE_ARRAY).with_converted_type(ConvertedType::UTF8).build(),
        Type::Int => leaf(name, Physical::INT32).build(),
        Type::Long => leaf(name, Physical::INT64).build(),
        Type::Float => leaf(name, Physical::FLOAT).build(),
        Type::IntList => list(name, Physical::INT32),
        Type::FloatList => list(name, Physical::FLOAT),
    });
    let fields = fields.map(|field| field.map(Arc::new)).collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Arc::new(Node::group_type_builder("schema").with_fields(fields).build()?)))
}

pub(super) fn encode(schema: &SchemaDescriptor, columns: &[Column<'_>]) -> Result<Vec<Chunk>> {
    let pages = |column: &Column<'_>| match column {
        Column::Text(ids, rows) => dictionary(rows, |out, row| ids.write_with_length(row as usize, out)),
        Column::Runs(ids, runs) => repeated(ids, runs),
        Column::Each(texts) => {
            let mut distinct = Interner::default();
            let codes: Vec<u32> =
                texts.iter().map(|text| distinct.number(Spelled::new(text.as_bytes(), 0..text.len()))).collect();
            let distinct = distinct.into_ids();
            dictionary(&codes, |out, code| distinct.write_with_length(code as usize, out))
        }
        Column::Int(values) if values.iter().all(|value| (0..1 << 16).contains(value)) => {
            dictionary(bytemuck::cast_slice(values), |out, value| out.extend_from_slice(&value.to_le_bytes()))
        }
        Column::Int(values) => plain(values),
        Column::Long(values) => plain(values),
        Column::Float(values) => plain(values),
        Column::Lists(lists) => vec![nested(lists)],
    };
    let filled = columns.iter().zip(schema.columns()).filter(|(column, _)| column.len() > 0);
    filled.map(|(column, descriptor)| chunk(descriptor.clone(), pages(column), column.len())).collect()
}

fn data_page(bytes: Vec<u8>, values: usize, encoding: Encoding) -> Page {
    Page::DataPage {
        buf: bytes.into(),
        num_values: values as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    }
}

fn plain<T: bytemuck::Pod>(values: &[T]) -> Vec<Page> {
    const { assert!(cfg!(target_endian = "little"), "Parquet values are copied as they lie in memory") };
    vec![data_page(bytemuck::cast_slice(values).to_vec(), values.len(), Encoding::PLAIN)]
}

/// A dictionary of the codes in use, and the column as indices into it.
fn dictionary(codes: &[u32], write_value: impl Fn(&mut Vec<u8>, u32)) -> Vec<Page> {
    let (least, most) = vectorised(
        #[inline(always)]
        || codes.iter().fold((u32::MAX, 0), |(least, most), &code| (code.min(least), code.max(most))),
    );
    let mut indices = vec![0u32; (most - least) as usize + 1];
    codes.iter().for_each(|code| indices[(code - least) as usize] = 1);
    // Which codes are in use is too random to branch on.
    let (mut used, mut count) = (vec![0; indices.len().min(codes.len()) + 1], 0);
    for (index, code) in indices.iter_mut().zip(least..) {
        used[count as usize] = code;
        count += std::mem::replace(index, count);
    }
    let mut values = Vec::with_capacity(12 * count as usize);
    used[..count as usize].iter().for_each(|&code| write_value(&mut values, code));

    let (bits, groups) = (index_bits(count as usize), codes.len().div_ceil(8));
    let mut out = vec![bits as u8];
    varint(&mut out, groups << 1 | 1);
    let start = out.len();
    out.resize(start + groups * bits + 16, 0);
    vectorised(
        #[inline(always)]
        || pack(codes, |code| indices[(code - least) as usize], bits, &mut out[start..]),
    );
    out.truncate(start + groups * bits);
    with_dictionary(values, count as usize, out, codes.len())
}

/// Packs each code's index into `bits` bits. Eight fill whole bytes, so no group waits for the one before.
#[inline(always)]
fn pack(codes: &[u32], index: impl Fn(u32) -> u32, bits: usize, out: &mut [u8]) {
    let (whole, rest) = codes.as_chunks::<8>();
    let last = [std::array::from_fn(|i| *rest.get(i).unwrap_or(&codes[0]))];
    for (group, eight) in whole.iter().chain(&last[..rest.len().min(1)]).enumerate() {
        let two = |at: usize| u128::from(u64::from(index(eight[at])) | u64::from(index(eight[at + 1])) << bits);
        let [low, high] = [two(0) | two(2) << (2 * bits), two(4) | two(6) << (2 * bits)];
        let (at, half) = (group * bits, bits / 2);
        out[at..][..16].copy_from_slice(&low.to_le_bytes());
        // An odd width leaves half a byte to the second four.
        let high = if bits.is_multiple_of(2) { high } else { high << 4 | u128::from(low.to_le_bytes()[half % 16]) };
        out[at + half..][..16].copy_from_slice(&high.to_le_bytes());
    }
}

/// Each run has an entry of its own in the dictionary.
fn repeated(ids: &Ids, runs: &[(usize, usize)]) -> Vec<Page> {
    let runs = Vec::from_iter(runs.iter().filter(|(_, count)| *count > 0));
    let (mut values, bits) = (Vec::new(), index_bits(runs.len()));
    let mut out = vec![bits as u8];
    for (&&(row, count), index) in runs.iter().zip(0..) {
        ids.write_with_length(row, &mut values);
        run(&mut out, count, index, bits);
    }
    with_dictionary(values, runs.len(), out, runs.iter().map(|(_, count)| count).sum())
}

fn index_bits(entries: usize) -> usize {
    entries.next_power_of_two().ilog2().max(1) as usize
}

fn with_dictionary(values: Vec<u8>, entries: usize, indices: Vec<u8>, rows: usize) -> Vec<Page> {
    let (buf, num_values) = (values.into(), entries as u32);
    let values = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
    vec![values, data_page(indices, rows, Encoding::RLE_DICTIONARY)]
}

fn nested(lists: &[&[u32]]) -> Page {
    let (mut repetition, mut definition) = (Vec::new(), Vec::new());
    for list in lists {
        run(&mut repetition, 1, 0, 1);
        run(&mut repetition, list.len().saturating_sub(1), 1, 1);
    }
    for alike in lists.chunk_by(|a, b| a.is_empty() == b.is_empty()) {
        run(&mut definition, alike.iter().map(|list| list.len().max(1)).sum(), u32::from(!alike[0].is_empty()), 1);
    }
    let levels = lists.iter().map(|list| list.len().max(1)).sum();
    let mut out = Vec::with_capacity(repetition.len() + definition.len() + 8 + 4 * levels);
    for levels in [repetition, definition] {
        out.extend_from_slice(&(levels.len() as u32).to_le_bytes());
        out.extend_from_slice(&levels);
    }
    lists.iter().for_each(|list| out.extend_from_slice(bytemuck::cast_slice(list)));
    data_page(out, levels, Encoding::PLAIN)
}

#[inline]
fn run(out: &mut Vec<u8>, length: usize, value: u32, bits: usize) {
    if length > 0 {
        varint(out, length << 1);
        out.extend((0..bits.div_ceil(8)).map(|byte| (value >> (8 * byte)) as u8));
    }
}

#[inline]
fn varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn chunk(descriptor: ColumnDescPtr, pages: Vec<Page>, rows: usize) -> Result<Chunk> {
    let mut bytes = TrackedWrite::new(Vec::with_capacity(pages.iter().map(|page| page.buffer().len() + 64).sum()));
    let mut metadata = ColumnChunkMetaData::builder(descriptor);
    let mut encodings = vec![Encoding::RLE];
    for page in pages {
        let (offset, size) = (bytes.bytes_written() as i64, page.buffer().len());
        encodings.push(page.encoding());
        metadata = match page {
            Page::DictionaryPage { .. } => metadata.set_dictionary_page_offset(Some(offset)),
            _ => metadata.set_data_page_offset(offset).set_num_values(page.num_values().into()),
        };
        SerializedPageWriter::new(&mut bytes).write_page(CompressedPage::new(page, size))?;
    }
    let size = bytes.bytes_written() as i64;
    let metadata = metadata.set_encodings(encodings).set_total_compressed_size(size).set_total_uncompressed_size(size);
    Ok(Chunk { bytes: bytes.into_inner()?.into(), metadata: metadata.build()?, rows })
}

pub(super) fn append(writer: &mut SerializedFileWriter<Sink>, chunks: Vec<Chunk>) -> Result<()> {
    if chunks.is_empty() {
        return Ok(());
    }
    let mut group = writer.next_row_group()?;
    for Chunk { bytes, metadata, rows } in chunks {
        let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        let closed =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        group.append_column(&bytes, closed)?;
    }
    group.close().map(drop)
}

/// The library wraps I/O errors, such as a full disk, in words of its own.
pub(super) fn cause(error: ParquetError) -> std::io::Error {
    match error {
        ParquetError::External(cause) => std::io::Error::other(cause),
        other => other.into(),
    }
}

/// Copies the row groups of the parts into one file, without decoding them.
pub(super) fn join(parts: &[Input], whole: &Location) -> crate::Result<()> {
    let files = parts.iter().map(ParquetFile::open).collect::<crate::Result<Vec<_>>>()?;
    let schema = files[0].metadata().file_metadata().schema_descr().root_schema_ptr();
    let mut writer =
        SerializedFileWriter::new(whole.create()?, schema, Default::default()).map_err(Error::writing(whole))?;
    for (file, part) in files.iter().zip(parts) {
        for group in file.metadata().row_groups() {
            let chunk = |column: &ColumnChunkMetaData| {
                let (start, length) = column.byte_range();
                let moved =
                    column.clone().into_builder().set_data_page_offset(column.data_page_offset() - start as i64);
                let moved = moved.set_dictionary_page_offset(column.dictionary_page_offset().map(|_| 0)).build();
                let (bytes, rows) = (part.read(start..start + length)?.into(), group.num_rows() as usize);
                Ok(Chunk { bytes, metadata: moved.map_err(Error::writing(whole))?, rows })
            };
            let chunks = group.columns().iter().map(chunk).collect::<crate::Result<_>>()?;
            append(&mut writer, chunks).map_err(cause).map_err(Error::writing(whole))?;
        }
    }
    writer.into_inner().map_err(cause).and_then(Sink::finish).map_err(Error::writing(whole))
}

#[cfg(test)]
mod tests {
    #[test]
    fn indices_of_every_width_are_packed_bit_by_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        for (bits, count) in (1..=32).flat_map(|bits| [1, 8, 29].map(|count| (bits, count))) {
            let codes = Vec::from_iter((0..count).map(|_| random.u32(..) >> (32 - bits)));
            let mut out = vec![0; 4 * bits + 16];
            super::pack(&codes, |code| code, bits, &mut out);
            let bit = |at: usize| u32::from(out[at / 8] >> (at % 8) & 1);
            let unpacked = (0..count).map(|i| (0..bits).map(|j| bit(i * bits + j) << j).sum::<u32>());
            assert_eq!(Vec::from_iter(unpacked), codes, "{bits} bits");
        }
    }
}
