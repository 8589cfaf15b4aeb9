//! A small symmetric system, and its solution by Cholesky factorisation.

use crate::Error;
use crate::multiply::product;
use crate::simd::{LINE, Lanes, Line, floats, floats_mut};

/// A pivot below this share of its diagonal entry is rounding error.
const SMALLEST_PIVOT: f32 = 2e-7;

/// `ABOVE[j]` is one in the lanes after `j`, and zero in the rest.
const ABOVE: [Line; LINE] = {
    let mut masks = [Line([0.0; LINE]); LINE];
    let mut i = 0;
    while i < LINE * LINE {
        masks[i / LINE].0[i % LINE] = (i % LINE > i / LINE) as u8 as f32;
        i += 1;
    }
    masks
};

/// `A x = b`. Only the upper triangle of `A` counts. The buffers are reused from row to row.
#[derive(Clone, Default)]
pub(crate) struct System {
    pub size: usize,
    /// Lines in a row of `matrix`, and in `vector`.
    pub width: usize,
    pub matrix: Vec<Line>,
    /// `b`, and after a solve `x`.
    pub vector: Vec<Line>,
    pivots: Vec<f32>,
}

impl System {
    /// Starts again with zeros.
    #[inline(always)]
    pub fn reset(&mut self, size: usize, width: usize) {
        (self.size, self.width) = (size, width);
        self.matrix.clear();
        self.matrix.resize(size.next_multiple_of(8) * width, Line::default());
        self.vector.clear();
        self.vector.resize(width, Line::default());
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[Line] {
        &self.matrix[i * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn at(&mut self, i: usize, j: usize) -> &mut f32 {
        &mut floats_mut(&mut self.matrix)[i * self.width * LINE + j]
    }

    /// Overwrites the matrix with its factor, and the vector with the solution.
    #[inline(always)]
    pub fn solve<L: Lanes>(&mut self, s: L) -> Result<(), Error> {
        self.factor(s)?;
        let lines = self.size.div_ceil(LINE);
        for j in 0..self.size {
            let z = floats(&self.vector)[j] * self.pivots[j];
            s.add_scaled(&mut self.vector[j / LINE..lines], -z, &self.matrix[j * self.width + j / LINE..]);
        }
        for j in (0..self.size).rev() {
            let known = s.dot(&self.vector[j / LINE..lines], &self.matrix[j * self.width + j / LINE..]);
            let x = &mut floats_mut(&mut self.vector)[j];
            *x = (*x * self.pivots[j] - known) * self.pivots[j];
        }
        Ok(())
    }

    /// `A = UᵀU`, four rows at a time. The matrix keeps `U` above its diagonal, and `pivots` the inverse diagonal.
    #[inline(always)]
    fn factor<L: Lanes>(&mut self, s: L) -> Result<(), Error> {
        let (size, width, lines) = (self.size, self.width, self.size.div_ceil(LINE));
        self.pivots.clear();
        self.pivots.extend(floats(&self.matrix).iter().step_by(width * LINE + 1).take(size));
        for first in (0..size).step_by(4) {
            let (done, rest) = self.matrix.split_at_mut(first * width);
            let (done, line) = (&*done, first / LINE);
            let (quads, _) = floats(done).as_chunks::<4>();
            let scales = |i: usize| {
                let [a, b, c, d] = quads[i * width * (LINE / 4) + first / 4];
                [-a, -b, -c, -d]
            };
            product::<L, 4, true>(s, rest, (done.len() / width, scales), done, width, line..lines);

            let count = (size - first).min(4);
            for r in 0..count {
                let (j, (row, below)) = (first + r, rest[r * width..].split_at_mut(width));
                let pivot = floats(row)[j];
                if !pivot.is_finite() {
                    return Err(Error::Overflow);
                } else if pivot <= self.pivots[j] * SMALLEST_PIVOT {
                    return Err(Error::Singular);
                }
                self.pivots[j] = 1.0 / pivot.sqrt();
                row[line] = s.store(s.mul(s.load(&row[line]), s.load(&ABOVE[j % LINE])));
                for part in &mut row[line..lines] {
                    *part = s.store(s.mul(s.load(part), s.splat(self.pivots[j])));
                }
                for later in 0..count - r - 1 {
                    let scale = -floats(row)[j + 1 + later];
                    s.add_scaled(&mut below[later * width + line..], scale, &row[line..lines]);
                }
            }
        }
        Ok(())
    }
}
