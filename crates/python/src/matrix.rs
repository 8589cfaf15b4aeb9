//! A SciPy matrix as ratings. Its row and column numbers are the ids, so it trains as the same table of ratings would.

use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use rayon::prelude::*;
use recoflow_als::Csr;
use recoflow_data::Ids;
use recoflow_engine::{Ratings, Team};
use recoflow_pipeline::{Context, Error, Result, Settings};

use crate::waiting::raised;

#[pyclass(frozen, module = "recoflow._native")]
pub struct Matrix {
    offsets: Py<PyArray1<i64>>,
    columns: Py<PyArray1<i32>>,
    values: Py<PyArray1<f32>>,
    width: usize,
}

#[pymethods]
impl Matrix {
    #[new]
    fn new(offsets: Py<PyArray1<i64>>, columns: Py<PyArray1<i32>>, values: Py<PyArray1<f32>>, width: u32) -> Matrix {
        Matrix { offsets, columns, values, width: width as usize }
    }
}

impl Matrix {
    pub fn ratings(&self, py: Python<'_>, settings: &Settings) -> PyResult<Ratings> {
        let (offsets, columns) = (self.offsets.bind(py).try_readonly()?, self.columns.bind(py).try_readonly()?);
        let values = self.values.bind(py).try_readonly()?;
        let (offsets, columns, values) = (offsets.as_slice()?, columns.as_slice()?, values.as_slice()?);
        let renumber = |team: &Team| renumbered(team, offsets, columns, values, self.width);
        py.detach(|| Context::new(settings.clone(), Arc::default())?.alone(renumber)).map_err(raised)
    }
}

/// The rows and columns that have entries, in the order of their ids' hashes. Repeated entries add up, as in SciPy.
fn renumbered(team: &Team, offsets: &[i64], columns: &[i32], values: &[f32], width: usize) -> Result<Ratings> {
    let malformed = || Error::Failed("the matrix is malformed: its indices do not fit its shape".into());
    let end = offsets.last().and_then(|&end| usize::try_from(end).ok());
    let end = end.filter(|&end| offsets[0] == 0 && offsets.is_sorted() && end <= columns.len().min(values.len()));
    let columns = &columns[..end.ok_or_else(malformed)?];
    if columns.is_empty() {
        return Err(Error::Failed("the matrix is empty: it has no entries".into()));
    }
    let mut places = vec![0u32; width];
    for &column in columns {
        *places.get_mut(column as usize).ok_or_else(malformed)? = 1;
    }
    let span = |row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    let ((users, rows), (items, used)) = rayon::join(
        || in_hash_order((0..offsets.len() - 1).filter(|&row| !span(row).is_empty()).collect()),
        || in_hash_order((0..width).filter(|&column| places[column] != 0).collect()),
    );
    used.iter().zip(0..).for_each(|(&column, place)| places[column] = place);

    let block = |rows: &[usize]| {
        let entries = rows.iter().map(|&row| span(row).len()).sum();
        let (mut block, mut keys) = (Csr::with_capacity(rows.len(), entries), Vec::<u64>::new());
        for &row in rows {
            let key = |at: usize| u64::from(places[columns[at] as usize]) << 32 | u64::from(values[at].to_bits());
            keys.clear();
            keys.extend(span(row).map(key));
            keys.sort_unstable();
            for repeats in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
                block.push((repeats[0] >> 32) as u32, repeats.iter().map(|&key| f32::from_bits(key as u32)).sum());
            }
            block.end_row();
        }
        block
    };
    Ratings::new(team, users, items, Csr::concat(rows.par_chunks(1024).map(block).collect()))
}

fn in_hash_order(numbers: Vec<usize>) -> (Ids, Vec<usize>) {
    let ids: Ids = numbers.iter().map(usize::to_string).collect();
    let (ids, order) = ids.in_hash_order();
    (ids, order.iter().map(|&i| numbers[i as usize]).collect())
}
