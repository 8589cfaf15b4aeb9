//! A dense matrix with one aligned row for each user or item.

use ndarray::{ArrayView2, ShapeBuilder};
use rayon::prelude::*;

use crate::Isa;
use crate::simd::{LINE, Lanes, Line, dispatch, floats, floats_mut};

/// Passes the row widths, in lines, for which the conjugate-gradient kernel is compiled to a macro.
macro_rules! with_widths {
    ($apply:ident) => {
        $apply!(1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)
    };
}
pub(crate) use with_widths;

/// Lines in a row of this rank.
pub(crate) fn width(rank: usize) -> usize {
    macro_rules! list {
        ($($width:literal),*) => { [$($width),*] };
    }
    let needed = rank.div_ceil(LINE);
    with_widths!(list).into_iter().find(|&width| width >= needed).unwrap_or(needed)
}

/// Rows of `rank` floats, each padded with zeros to whole cache lines.
#[derive(Clone, Debug, PartialEq)]
pub struct Factors {
    rank: usize,
    pub(crate) width: usize,
    pub(crate) lines: Vec<Line>,
}

impl Factors {
    pub fn zeros(rows: usize, rank: usize) -> Self {
        let width = width(rank);
        Factors { rank, width, lines: bytemuck::zeroed_vec(rows * width) }
    }

    /// The matrix as a strided view, without a copy.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        let stride = if self.is_empty() { 0 } else { self.width * LINE };
        let shape = (self.len(), self.rank).strides((stride, usize::from(!self.is_empty())));
        ArrayView2::from_shape(shape, floats(&self.lines)).expect("the shape describes the buffer")
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn len(&self) -> usize {
        self.lines.len() / self.width
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    #[inline]
    pub fn row(&self, i: usize) -> &[f32] {
        &floats(self.padded(i))[..self.rank]
    }

    #[inline]
    pub fn row_mut(&mut self, i: usize) -> &mut [f32] {
        let rank = self.rank;
        &mut floats_mut(self.padded_mut(i))[..rank]
    }

    #[inline(always)]
    pub(crate) fn padded(&self, i: usize) -> &[Line] {
        &self.lines[i * self.width..][..self.width]
    }

    #[inline(always)]
    pub(crate) fn padded_mut(&mut self, i: usize) -> &mut [Line] {
        &mut self.lines[i * self.width..][..self.width]
    }

    /// Calls `fill` on every row, in parallel.
    pub fn fill(&mut self, fill: impl Fn(usize, &mut [f32]) + Sync) {
        let rank = self.rank;
        let rows = self.lines.par_chunks_mut(self.width).with_min_len(256);
        rows.enumerate().for_each(|(i, row)| fill(i, &mut floats_mut(row)[..rank]));
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[u32]) -> Factors {
        let mut selected = Factors::zeros(rows.len(), self.rank);
        selected.fill(|i, row| row.copy_from_slice(self.row(rows[i] as usize)));
        selected
    }

    /// Adds the rows of a matrix of the same rank.
    pub fn append(&mut self, other: &Factors) {
        self.lines.extend_from_slice(&other.lines);
    }

    /// Sets each of `scores` to the dot product of one of `rows` with row `query` of `queries`, of the same rank.
    pub fn scores(&self, isa: Isa, rows: &[u32], (queries, query): (&Factors, usize), scores: &mut [f32]) {
        let query = queries.padded(query);
        dispatch!(isa, s => {
            for (i, (score, &row)) in scores.iter_mut().zip(rows).enumerate() {
                let ahead = rows[(i + 8).min(rows.len() - 1)] as usize * self.width;
                (0..self.width).for_each(|line| s.prefetch(self.lines.as_ptr().wrapping_add(ahead + line)));
                *score = s.dot(query, self.padded(row as usize));
            }
        })
    }

    pub fn norm(&self, i: usize) -> f64 {
        dot(self.row(i), self.row(i)).sqrt()
    }

    /// A copy with rows of length one, whose dot products are cosines. Zero rows stay zero.
    pub fn normalized(&self) -> Factors {
        let mut unit = self.clone();
        unit.fill(|i, row| {
            let norm = self.norm(i).max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|x| *x = (f64::from(*x) / norm) as f32);
        });
        unit
    }

    pub fn is_finite(&self) -> bool {
        floats(&self.lines).par_chunks(1 << 14).all(|chunk| chunk.iter().fold(true, |all, x| all & x.is_finite()))
    }
}

/// The score of a user's row for an item's, summed in double precision.
pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    // Independent sums let the compiler use vector instructions.
    let mut sums = [0.0; 8];
    let mut add = |a: &[f32], b: &[f32]| {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += f64::from(*a) * f64::from(*b));
    };
    let whole = a.len().min(b.len()) / 8 * 8;
    a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).for_each(|(a, b)| add(a, b));
    add(&a[whole..], &b[whole..]);
    sums.iter().sum()
}
