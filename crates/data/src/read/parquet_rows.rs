//! Parquet as blocks of rows. Threads take turns on the open row groups, and open another when none is free.

use std::sync::Mutex;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Type;

use super::arrays::cells;
use super::parquet_file::ParquetFile;
use super::{Blocks, Cells, Kind, Opened, Rows, Share, Wanted};
use crate::storage::Input;
use crate::{Result, lock};

const BATCH_ROWS: usize = 8192;

/// Where a column's values come from.
#[derive(Clone)]
enum Place {
    /// A top-level field, and the way down through its structs.
    Field(usize, Vec<usize>),
    /// A `name=value` folder above the file.
    Partition(Vec<u8>),
}

pub(super) fn open(input: &Input, wanted: &Wanted, share: Share) -> Result<Opened> {
    let file = ParquetFile::open(input)?;
    let mut columns = Vec::new();
    flatten(file.fields(), "", &[], &mut columns);
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    for (name, value) in input.location.to_string().rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        let value = if value == "__HIVE_DEFAULT_PARTITION__" { String::new() } else { decoded(value) };
        if columns.iter().all(|(known, _)| known != name) {
            columns.push((decoded(name), Place::Partition(value.into_bytes())));
        }
    }
    let (names, places): (Vec<String>, Vec<Place>) = columns.into_iter().unzip();
    let selection = wanted.select(&names)?;
    let picks: Vec<_> = selection
        .picks
        .iter()
        .zip(&selection.kinds)
        .map(|(pick, kind)| Some((places[(*pick)?].clone(), *kind)))
        .collect();
    let is_picked = |root: &usize| {
        picks.iter().flatten().any(|(place, _)| matches!(place, Place::Field(field, _) if field == root))
    };
    let roots = (0..file.fields().len()).filter(is_picked).collect();

    let (mut groups, mut line) = (Vec::new(), 1);
    for (group, metadata) in file.metadata().row_groups().iter().enumerate() {
        groups.extend((group % share.count == share.index).then_some((group, line)));
        line += metadata.num_rows() as u64;
    }
    groups.reverse();
    let bytes_per_row = input.size as f64 / line as f64;
    Ok(Some((
        Box::new(ParquetRows { file, picks, roots, bytes_per_row, queue: Mutex::new((groups, Vec::new())) }),
        selection,
    )))
}

fn flatten(fields: &Fields, prefix: &str, path: &[usize], columns: &mut Vec<(String, Place)>) {
    for (i, field) in fields.iter().enumerate() {
        let (name, path) = (format!("{prefix}{}", field.name()), [path, &[i]].concat());
        match field.data_type() {
            DataType::Struct(inner) => flatten(inner, &format!("{name}."), &path, columns),
            _ => columns.push((name, Place::Field(path[0], path[1..].to_vec()))),
        }
    }
}

/// The row groups still to open, and the open ones that no thread holds, each with the number of its next row.
type Queue = (Vec<(usize, u64)>, Vec<(ParquetRecordBatchReader, u64)>);

struct ParquetRows {
    file: ParquetFile,
    picks: Vec<Option<(Place, Kind)>>,
    roots: Vec<usize>,
    bytes_per_row: f64,
    queue: Mutex<Queue>,
}

impl Blocks for ParquetRows {
    fn next(&self) -> Result<Option<Rows>> {
        loop {
            let mut queue = lock(&self.queue);
            let (mut reader, line) = match queue.1.pop() {
                Some(open) => {
                    drop(queue);
                    open
                }
                None => {
                    let Some((group, line)) = queue.0.pop() else { return Ok(None) };
                    drop(queue);
                    (self.file.row_group(group, &self.roots, BATCH_ROWS)?, line)
                }
            };
            if let Some(batch) = self.file.next_batch(&mut reader)? {
                lock(&self.queue).1.push((reader, line + batch.num_rows() as u64));
                return self.rows(&batch, line).map(Some);
            }
        }
    }
}

impl ParquetRows {
    fn rows(&self, batch: &RecordBatch, first_line: u64) -> Result<Rows> {
        let count = batch.num_rows();
        let bytes = (self.bytes_per_row * count as f64) as u64;
        let mut rows = Rows { lines: (0..count as u32).collect(), first_line, bytes, ..Rows::default() };
        for pick in &self.picks {
            let cells = match pick {
                None => Cells::Absent,
                Some((Place::Partition(value), _)) => Cells::Text(vec![rows.append(value); count]),
                Some((Place::Field(root, path), kind)) => {
                    let top: &ArrayRef = batch.column(self.roots.partition_point(|other| other < root));
                    let array = path.iter().fold(top, |array, &field| array.as_struct().column(field));
                    match cells(array, *kind, &mut rows.text)? {
                        Cells::Times { millis, utc } => Cells::Times { millis, utc: utc || self.is_int96(*root) },
                        cells => cells,
                    }
                }
            };
            rows.columns.push(cells);
        }
        Ok(rows)
    }

    /// Spark writes instants in this old type, which does not say that they are in UTC.
    fn is_int96(&self, root: usize) -> bool {
        let schema = self.file.metadata().file_metadata().schema_descr();
        (0..schema.num_columns())
            .any(|leaf| schema.get_column_root_idx(leaf) == root && schema.column(leaf).physical_type() == Type::INT96)
    }
}
