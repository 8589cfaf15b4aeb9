//! A Parquet file on disk or in S3, one row group at a time.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::storage::Input;
use crate::{Error, Result};

/// Bytes.
const SMALL_DICTIONARY: i64 = 48 << 10;

pub(crate) struct ParquetFile {
    pub(super) input: Input,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(input: &Input) -> Result<ParquetFile> {
        let tail = input.read(input.size.saturating_sub(8)..input.size)?;
        let length = match tail[..] {
            [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            _ => return Err(Error::reading(&input.location)("it is not a Parquet file, or it is cut short")),
        };
        let footer = input.read(input.size.saturating_sub(length + 8)..input.size - 8)?;
        // Without the writer's Arrow hints, each Parquet type has just one form in memory.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let decode = || {
            let metadata = Arc::new(ParquetMetaDataReader::decode_metadata(&footer)?);
            let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options.clone())?;
            // Views point into a page or its dictionary, so text is copied once and not twice.
            let form = |(root, field): (usize, &FieldRef)| match field.data_type() {
                DataType::Utf8 if has_few_values(&metadata, root) => {
                    let keys = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
                    Arc::new(field.as_ref().clone().with_data_type(keys))
                }
                DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
                _ => Arc::clone(field),
            };
            let schema = Schema::new(plain.schema().fields().iter().enumerate().map(form).collect::<Fields>());
            ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(schema)))
        };
        Ok(ParquetFile { input: input.clone(), metadata: guarded(input, decode)? })
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub(super) fn fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    /// Fetches some top-level columns of a row group.
    pub(super) fn row_group(
        &self,
        group: usize,
        roots: &[usize],
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied());
        let columns = self.metadata().row_group(group).columns().iter().enumerate();
        let wanted = columns.filter(|(leaf, _)| mask.leaf_included(*leaf));
        let chunks = wanted.map(|(_, column)| self.fetch(column)).collect::<Result<_>>()?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched(chunks), self.metadata.clone());
        guarded(&self.input, || {
            builder.with_row_groups(vec![group]).with_projection(mask).with_batch_size(batch_rows).build()
        })
    }

    fn fetch(&self, column: &ColumnChunkMetaData) -> Result<(u64, Bytes)> {
        let (start, length) = guarded(&self.input, || Ok(column.byte_range()))?;
        Ok((start, self.input.read(start..start.saturating_add(length))?.into()))
    }

    /// A top-level column of a row group, if it is one page that is stored as it stands.
    pub(super) fn plain_page(&self, group: usize, root: usize) -> Result<Option<Page>> {
        let column = leaf_of(self.metadata(), root).map(|leaf| self.metadata().row_group(group).column(leaf));
        let is_plain = |column: &&ColumnChunkMetaData| {
            column.compression() == Compression::UNCOMPRESSED && column.dictionary_page_offset().is_none()
        };
        let Some(column) = column.filter(is_plain) else { return Ok(None) };
        let chunk = Arc::new(Fetched(vec![self.fetch(column)?]));
        let page = guarded(&self.input, || SerializedPageReader::new(chunk, column, 0, None)?.get_next_page())?;
        Ok(page.filter(|page| i64::from(page.num_values()) == column.num_values()))
    }

    pub(super) fn next_batch(&self, reader: &mut ParquetRecordBatchReader) -> Result<Option<RecordBatch>> {
        guarded(&self.input, || Ok(reader.next().transpose()?))
    }
}

/// The first stored column of a top-level one.
fn leaf_of(metadata: &ParquetMetaData, root: usize) -> Option<usize> {
    let schema = metadata.file_metadata().schema_descr();
    (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root)
}

/// Whether a top-level column has a small dictionary in every row group. Writers give up only on large ones.
fn has_few_values(metadata: &ParquetMetaData, root: usize) -> bool {
    let is_small = |column: &ColumnChunkMetaData| {
        let size = column.dictionary_page_offset().map(|start| column.data_page_offset().saturating_sub(start));
        size.is_some_and(|size| (1..SMALL_DICTIONARY).contains(&size))
    };
    leaf_of(metadata, root).is_some_and(|leaf| metadata.row_groups().iter().all(|group| is_small(group.column(leaf))))
}

/// The library panics on some damaged files.
fn guarded<T>(input: &Input, decode: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let damaged = |_| Err(ParquetError::General("the file is damaged".into()));
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(damaged).map_err(Error::reading(&input.location))
}

/// Column chunks in memory, each with its place in the file.
struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    fn from(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let holds =
            |(at, bytes): &&(u64, Bytes)| *at <= start && start - at + length.max(1) as u64 <= bytes.len() as u64;
        let (at, bytes) =
            self.0.iter().find(holds).ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))?;
        Ok(bytes.slice((start - at) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.iter().map(|(at, bytes)| at + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.from(start, 0).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length == 0 { Ok(Bytes::new()) } else { Ok(self.from(start, length)?.slice(..length)) }
    }
}
