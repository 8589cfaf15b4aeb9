//! Parquet tables with an id and lists of numbers in each row, as models are stored.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type};

use super::arrays::spell;
use super::parquet_file::ParquetFile;
use super::plain_lists;
use crate::in_order::in_order;
use crate::storage::Input;
use crate::{Error, Ids, Result};

/// Consecutive rows of such a table.
pub struct Vectors {
    columns: Vec<(String, ArrayRef)>,
}

impl Vectors {
    fn column(&self, name: &str) -> Option<&ArrayRef> {
        self.columns.iter().find(|(known, _)| known == name).map(|(_, column)| column)
    }

    /// Appends a column, as text, to `ids`.
    pub fn append_ids(&self, column: &str, ids: &mut Ids) -> Result<()> {
        let mut text = Vec::new();
        let spans = spell(self.column(column).ok_or_else(|| lacks(column))?, &mut text)?;
        ids.extend(spans.iter().map(|span| String::from_utf8_lossy(&text[span.range()])));
        Ok(())
    }

    pub fn floats(&self, column: &str) -> Result<impl Iterator<Item = &[f32]>> {
        self.lists::<Float32Type>(column)
    }

    pub fn ints(&self, column: &str) -> Result<impl Iterator<Item = &[i32]>> {
        self.lists::<Int32Type>(column)
    }

    fn lists<T: arrow_array::ArrowPrimitiveType>(&self, column: &str) -> Result<impl Iterator<Item = &[T::Native]>> {
        let lists = self.column(column).and_then(|array| array.as_list_opt::<i32>());
        let values = lists.and_then(|lists| lists.values().as_primitive_opt::<T>());
        let (lists, values) = lists.zip(values).ok_or_else(|| lacks(column))?;
        Ok(lists.offsets().windows(2).map(|ends| &values.values()[ends[0] as usize..ends[1] as usize]))
    }
}

fn lacks(column: &str) -> Error {
    Error::Data(format!("the column `{column}` is missing, or has another type"))
}

/// Calls `visit`, in order, with the given `rows` of the table that `parts` make up. Row groups decode in parallel.
pub fn read_vectors(
    parts: &[Input],
    rows: Range<usize>,
    mut visit: impl FnMut(&Vectors) -> Result<()> + Send,
) -> Result<()> {
    let files = parts.iter().map(ParquetFile::open).collect::<Result<Vec<_>>>()?;
    let (mut groups, mut first) = (Vec::new(), 0);
    for file in &files {
        for (group, metadata) in file.metadata().row_groups().iter().enumerate() {
            let count = metadata.num_rows() as usize;
            let wanted = rows.start.saturating_sub(first)..rows.end.saturating_sub(first).min(count);
            groups.extend((!wanted.is_empty()).then_some((file, group, wanted)));
            first = first.saturating_add(count);
        }
    }
    let decode = |i: usize| {
        let (file, group, wanted) = &groups[i];
        Ok((read_group(file, *group, wanted)?, &file.input.location))
    };
    in_order(groups.len(), decode, |(vectors, location)| visit(&vectors).map_err(|e| e.within(location)))
}

fn read_group(file: &ParquetFile, group: usize, wanted: &Range<usize>) -> Result<Vectors> {
    let (rows, mut columns, mut others) =
        (file.metadata().row_group(group).num_rows() as usize, Vec::new(), Vec::new());
    for (root, field) in file.fields().iter().enumerate() {
        let page = if field.data_type().is_nested() { file.plain_page(group, root)? } else { None };
        match page.and_then(|page| plain_lists::decode(&page, field, rows)) {
            Some(lists) => columns.push((field.name().clone(), lists)),
            None => others.push(root),
        }
    }
    let batch = file.next_batch(&mut file.row_group(group, &others, wanted.end)?)?;
    let batch = batch.filter(|batch| batch.num_rows() == wanted.end);
    let batch = batch.ok_or_else(|| Error::reading(&file.input.location)("a row group is cut short"))?;
    columns.extend(batch.schema().fields().iter().map(|field| field.name().clone()).zip(batch.columns().to_vec()));
    let slice = |(name, column): (String, ArrayRef)| (name, column.slice(wanted.start, wanted.len()));
    Ok(Vectors { columns: columns.into_iter().map(slice).collect() })
}
