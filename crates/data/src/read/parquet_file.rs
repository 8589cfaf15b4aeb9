//! A Parquet file on disk or in S3, one row group at a time, and its columns as plain values.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch, downcast_integer_array};
use arrow_schema::{DataType, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::Cells;
use crate::digits::append_integer;
use crate::storage::Input;
use crate::time::{DAY, show};
use crate::{Error, Result};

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
            let viewed = |field: &FieldRef| match field.data_type() {
                DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
                _ => Arc::clone(field),
            };
            let schema = Schema::new(plain.schema().fields().iter().map(viewed).collect::<Fields>());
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
        let fetch = |(_, column): (usize, &parquet::file::metadata::ColumnChunkMetaData)| {
            let (start, length) = guarded(&self.input, || Ok(column.byte_range()))?;
            Ok((start, self.input.read(start..start.saturating_add(length))?.into()))
        };
        let chunks = columns.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(fetch).collect::<Result<_>>()?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched(chunks), self.metadata.clone());
        guarded(&self.input, || {
            builder.with_row_groups(vec![group]).with_projection(mask).with_batch_size(batch_rows).build()
        })
    }

    pub(super) fn next_batch(&self, reader: &mut ParquetRecordBatchReader) -> Result<Option<RecordBatch>> {
        guarded(&self.input, || Ok(reader.next().transpose()?))
    }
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

/// A column of numbers or times in its own form, if it is one.
pub(super) fn typed(array: &dyn Array) -> Option<Cells> {
    fn all<T: ArrowPrimitiveType, V: Copy>(array: &dyn Array, null: V, value: impl Fn(T::Native) -> V) -> Vec<V> {
        let mut values: Vec<V> = array.as_primitive::<T>().values().iter().map(|&x| value(x)).collect();
        if let Some(nulls) = array.nulls() {
            values.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(value, _)| *value = null);
        }
        values
    }
    const NULL: i64 = Cells::NULL;
    Some(match array.data_type() {
        DataType::Int32 => Cells::Ints(all::<Int32Type, _>(array, NULL, i64::from)),
        DataType::Int64 => Cells::Ints(all::<Int64Type, _>(array, NULL, |x| x)),
        DataType::Float32 => Cells::Floats(all::<Float32Type, _>(array, f64::NAN, f64::from)),
        DataType::Float64 => Cells::Floats(all::<Float64Type, _>(array, f64::NAN, |x| x)),
        DataType::Date32 => {
            Cells::Times { millis: all::<Date32Type, _>(array, NULL, |x| i64::from(x) * DAY), utc: false }
        }
        DataType::Timestamp(unit, zone) => {
            let millis = match unit {
                TimeUnit::Second => all::<TimestampSecondType, _>(array, NULL, |x| x.saturating_mul(1000)),
                TimeUnit::Millisecond => all::<TimestampMillisecondType, _>(array, NULL, |x| x),
                TimeUnit::Microsecond => all::<TimestampMicrosecondType, _>(array, NULL, |x| x.div_euclid(1000)),
                TimeUnit::Nanosecond => all::<TimestampNanosecondType, _>(array, NULL, |x| x.div_euclid(1_000_000)),
            };
            Cells::Times { millis, utc: zone.is_some() }
        }
        _ => return None,
    })
}

/// Appends a column's values to `text`, and returns where each ends. A null is empty, and a list is JSON.
pub(super) fn spell(array: &dyn Array, text: &mut Vec<u8>) -> Result<Vec<usize>> {
    fn each(array: &dyn Array, text: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) -> Vec<usize> {
        let nulls = array.nulls();
        let end = |row| {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                write(row, text);
            }
            text.len()
        };
        (0..array.len()).map(end).collect()
    }
    let mut each_text =
        |value: &dyn Fn(usize) -> String| each(array, text, |row, text| text.extend(value(row).bytes()));
    Ok(match (array.data_type(), typed(array).filter(|_| !array.data_type().is_integer())) {
        // Ids that a data frame turned into floats are whole numbers again.
        (_, Some(Cells::Floats(values))) => {
            each_text(&|row| if values[row].is_nan() { String::new() } else { values[row].to_string() })
        }
        (_, Some(Cells::Times { millis, utc })) => {
            each_text(&|row| show(millis[row]).replace('Z', if utc { "Z" } else { "" }))
        }
        (DataType::Null, _) => vec![text.len(); array.len()],
        (DataType::Boolean, _) => each_text(&|row| array.as_boolean().value(row).to_string()),
        (DataType::Decimal128(..), _) => each_text(&|row| array.as_primitive::<Decimal128Type>().value_as_string(row)),
        (DataType::FixedSizeBinary(16), _) => each_text(&|row| {
            let hex: String =
                array.as_fixed_size_binary().value(row).iter().map(|byte| format!("{byte:02x}")).collect();
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }),
        (DataType::List(_), _) => {
            let (lists, mut inner) = (array.as_list::<i32>(), Vec::new());
            let starts = [vec![0], spell(lists.values(), &mut inner)?].concat();
            each_text(&|row| {
                let places = lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
                serde_json::Value::from_iter(places.map(|i| String::from_utf8_lossy(&inner[starts[i]..starts[i + 1]])))
                    .to_string()
            })
        }
        (DataType::Utf8View, _) => {
            let values = array.as_string_view();
            each(array, text, |row, text| match values.views()[row] {
                // A short value lies in its view, after the length. A copy of fixed size needs no call.
                view if view as u32 <= 12 => {
                    let end = text.len() + view as u32 as usize;
                    text.extend_from_slice(&(view >> 32).to_le_bytes());
                    text.truncate(end);
                }
                _ => text.extend_from_slice(values.value(row).as_bytes()),
            })
        }
        (kind @ (DataType::Utf8 | DataType::Binary), _) => {
            let (offsets, bytes) = match kind {
                DataType::Utf8 => (array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data()),
                _ => (array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data()),
            };
            // The reader gives a null no bytes.
            let (base, first) = (text.len(), offsets[0] as usize);
            text.extend_from_slice(&bytes[first..offsets[array.len()] as usize]);
            offsets[1..].iter().map(|&end| base + end as usize - first).collect()
        }
        (other, _) => downcast_integer_array!(
            array => each(array, text, |row, text| append_integer(text, array.value(row))),
            _ => return Err(Error::Data(format!("columns of type {other} cannot be read")))
        ),
    })
}
