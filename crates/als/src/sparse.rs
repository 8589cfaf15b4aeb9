//! Compressed sparse rows: ratings, and ranked lists.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

/// Rows of (column, value) entries. Row `i` is `offsets[i]..offsets[i + 1]` of the other two.
#[derive(Clone, Debug, PartialEq)]
pub struct Csr {
    offsets: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f32>,
}

/// One row of a [`Csr`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Row<'a> {
    pub columns: &'a [u32],
    pub values: &'a [f32],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.columns.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (u32, f32)> + 'a {
        self.columns.iter().copied().zip(self.values.iter().copied())
    }

    /// The entries of a sorted row whose columns lie in `range`.
    pub(crate) fn within(self, range: Range<usize>) -> Row<'a> {
        let [start, end] = [range.start, range.end].map(|at| self.columns.partition_point(|&c| (c as usize) < at));
        Row { columns: &self.columns[start..end], values: &self.values[start..end] }
    }
}

impl Default for Csr {
    fn default() -> Self {
        Csr::with_capacity(0, 0)
    }
}

impl Csr {
    pub fn with_capacity(rows: usize, entries: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Csr { offsets, columns: Vec::with_capacity(entries), values: Vec::with_capacity(entries) }
    }

    pub fn from_rows<R: IntoIterator<Item = (u32, f32)>>(rows: impl IntoIterator<Item = R>) -> Self {
        let mut matrix = Csr::default();
        for row in rows {
            row.into_iter().for_each(|(column, value)| matrix.push(column, value));
            matrix.end_row();
        }
        matrix
    }

    /// `places` has the row and the column of each of `values`, in order of row.
    pub fn from_sorted(rows: usize, places: &[[u32; 2]], values: Vec<f32>) -> Self {
        let mut offsets = vec![0; rows + 1];
        places.iter().zip(1..).for_each(|(&[row, _], end)| offsets[row as usize + 1] = end);
        (0..rows).for_each(|row| offsets[row + 1] = offsets[row + 1].max(offsets[row]));
        Csr { offsets, columns: places.iter().map(|&[_, column]| column).collect(), values }
    }

    /// The rows of all the parts, in order. Each part is freed once it is copied.
    pub fn concat(parts: Vec<Csr>) -> Self {
        let (mut offsets, mut total) = (vec![0], 0);
        for part in &parts {
            offsets.extend(part.offsets[1..].iter().map(|offset| total + offset));
            total += part.entries();
        }
        let (mut columns, mut values) = (vec![0; total], vec![0.0; total]);
        let (mut columns_left, mut values_left) = (&mut columns[..], &mut values[..]);
        let place = |part: Csr| {
            Some((columns_left.split_off_mut(..part.entries())?, values_left.split_off_mut(..part.entries())?, part))
        };
        let places: Vec<_> = parts.into_iter().filter_map(place).collect();
        places.into_par_iter().with_min_len(16).for_each(|(columns, values, part)| {
            columns.copy_from_slice(&part.columns);
            values.copy_from_slice(&part.values);
        });
        Csr { offsets, columns, values }
    }

    /// Adds an entry to the row being built.
    #[inline]
    pub fn push(&mut self, column: u32, value: f32) {
        self.columns.push(column);
        self.values.push(value);
    }

    /// Adds entries to the row being built.
    #[inline]
    pub fn extend(&mut self, row: Row<'_>) {
        self.columns.extend_from_slice(row.columns);
        self.values.extend_from_slice(row.values);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.offsets.push(self.columns.len());
    }

    pub fn drop_empty_rows(&mut self) {
        self.offsets.dedup();
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    #[inline]
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    #[inline]
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    pub fn columns_mut(&mut self) -> &mut [u32] {
        &mut self.columns
    }

    #[inline]
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    #[inline]
    pub fn row(&self, i: usize) -> Row<'_> {
        self.span(i..i + 1)
    }

    /// The entries of consecutive rows.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> Row<'_> {
        let range = self.offsets[rows.start]..self.offsets[rows.end];
        Row { columns: &self.columns[range.clone()], values: &self.values[range] }
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.rows()).map(|i| self.row(i))
    }

    /// Cuts `rows` into runs of about `size`, where a row counts as its entries plus `overhead`.
    pub fn blocks(&self, rows: Range<usize>, size: usize, overhead: usize) -> Vec<Range<usize>> {
        let mut blocks = Vec::new();
        let mut start = rows.start;
        for end in rows.start + 1..=rows.end {
            if end == rows.end || self.offsets[end] - self.offsets[start] + (end - start) * overhead >= size {
                blocks.push(start..end);
                start = end;
            }
        }
        blocks
    }

    /// The transpose, with sorted rows. Row `i` of this matrix becomes column `first + i`.
    pub fn transpose(&self, columns: usize, first: u32) -> Csr {
        // Each block needs a cursor for every column, which bounds how many are worth having.
        let parts = rayon::current_num_threads().min(self.entries() / (columns + 1) + 1);
        let blocks = self.blocks(0..self.rows(), self.entries() / parts + 1, 0);
        let count = |rows: &Range<usize>| {
            let mut counts = vec![0; columns];
            self.span(rows.clone()).columns.iter().for_each(|&column| counts[column as usize] += 1);
            counts
        };
        let mut cursors: Vec<Vec<usize>> = blocks.par_iter().map(count).collect();
        let mut offsets = vec![0; columns + 1];
        let mut total = 0;
        for column in 0..columns {
            for cursor in &mut cursors {
                total += std::mem::replace(&mut cursor[column], total);
            }
            offsets[column + 1] = total;
        }

        // Blocks write to interleaved but distinct places. Relaxed atomics say so in safe code, and cost nothing.
        let [rows_out, values_out] = [(); 2].map(|()| (0..total).map(|_| AtomicU32::new(0)).collect::<Vec<_>>());
        blocks.into_par_iter().zip(cursors).for_each(|(rows, mut cursor)| {
            for i in rows {
                for (column, value) in self.row(i).iter() {
                    let at = &mut cursor[column as usize];
                    rows_out[*at].store(first + i as u32, Relaxed);
                    values_out[*at].store(value.to_bits(), Relaxed);
                    *at += 1;
                }
            }
        });
        Csr {
            offsets,
            columns: rows_out.into_iter().map(AtomicU32::into_inner).collect(),
            values: values_out.into_iter().map(|bits| f32::from_bits(bits.into_inner())).collect(),
        }
    }
}
