//! A table that the caller holds in memory, as Arrow batches. It is read where it lies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::RecordBatch;

use super::arrays::cells;
use super::{Blocks, Opened, Rows, Selection, Wanted};
use crate::{Error, Result};

const BLOCK_ROWS: usize = 8192;

#[derive(Clone)]
pub struct Frame {
    /// Each with the number of its first row, from 1.
    blocks: Arc<[(u64, RecordBatch)]>,
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Frame").finish_non_exhaustive()
    }
}

impl Frame {
    pub fn new(batches: &[RecordBatch]) -> Result<Frame> {
        let (mut blocks, mut line) = (Vec::new(), 1);
        for batch in batches {
            if batch.schema_ref().fields() != batches[0].schema_ref().fields() {
                return Err(Error::Data("the table's batches have different columns".into()));
            }
            for start in (0..batch.num_rows()).step_by(BLOCK_ROWS) {
                blocks.push((line + start as u64, batch.slice(start, BLOCK_ROWS.min(batch.num_rows() - start))));
            }
            line += batch.num_rows() as u64;
        }
        Ok(Frame { blocks: blocks.into() })
    }

    pub(super) fn open(&self, wanted: &Wanted) -> Result<Opened> {
        let Some((_, first)) = self.blocks.first() else { return Ok(None) };
        let names = Vec::from_iter(first.schema_ref().fields().iter().map(|field| field.name().clone()));
        let selection = wanted.select(&names)?;
        let reader = FrameRows { frame: self.clone(), selection: selection.clone(), next: AtomicUsize::new(0) };
        Ok(Some((Box::new(reader), selection)))
    }
}

struct FrameRows {
    frame: Frame,
    selection: Selection,
    next: AtomicUsize,
}

impl Blocks for FrameRows {
    fn next(&self) -> Result<Option<Rows>> {
        let Some((first_line, batch)) = self.frame.blocks.get(self.next.fetch_add(1, Relaxed)) else { return Ok(None) };
        let lines = (0..batch.num_rows() as u32).collect();
        let mut rows = Rows { lines, first_line: *first_line, ..Rows::default() };
        for (pick, &kind) in self.selection.picks.iter().zip(&self.selection.kinds) {
            let cells = pick.map(|column| cells(batch.column(column), kind, &mut rows.text)).transpose()?;
            rows.columns.push(cells.unwrap_or_default());
        }
        Ok(Some(rows))
    }
}
