//! Conjugate gradient for a block of rows, in a basis where the Gramian is diagonal.
//!
//! The row width `W` is a compile-time constant, so the vectors of a row live in registers.

#![allow(clippy::needless_range_loop, reason = "indexed loops over constant widths unroll into registers")]

use crate::factors::with_widths;
use crate::gramian::Diagonal;
use crate::objective::Terms;
use crate::side::Block;
use crate::simd::{Lanes, Line, dispatch};
use crate::sweep::Sweep;
use crate::{Isa, Row};

pub(crate) fn solve(isa: Isa, terms: &Terms, gramian: &Diagonal, steps: usize, block: Block<'_>, rows: &mut [Line]) {
    macro_rules! by_width {
        ($($width:literal),*) => {
            match block.table.width {
                $($width => solve_width::<$width>(isa, terms, gramian, steps, block, rows),)*
                _ => unreachable!("validated ranks have a compiled width"),
            }
        };
    }
    with_widths!(by_width)
}

fn solve_width<const W: usize>(
    isa: Isa,
    terms: &Terms,
    gramian: &Diagonal,
    steps: usize,
    block: Block<'_>,
    rows: &mut [Line],
) {
    let mut solver = RowSolver::<W> {
        terms: *terms,
        sweep: Sweep::new(block.table.lines.as_chunks().0, block.span(0..rows.len() / W)),
        gramian: &gramian.weighted.as_chunks().0[0],
        per_weight: &gramian.per_column.as_chunks().0[0],
        steps,
        // Whoever asks for more steps wants more digits.
        enough: 0.1f32.powi(steps.min(13) as i32 - 1),
    };
    dispatch!(isa, s => {
        for (i, x) in rows.as_chunks_mut::<W>().0.iter_mut().enumerate() {
            if let Some(row) = block.row(i) {
                solver.sweep.go_to(block.span(0..i).len());
                solver.solve(s, row, block.ridges[i], x);
            }
        }
    })
}

struct RowSolver<'a, const W: usize> {
    terms: Terms,
    sweep: Sweep<'a, W>,
    gramian: &'a [Line; W],
    per_weight: &'a [Line; W],
    steps: usize,
    /// A row stops once its squared, preconditioned residual has fallen to this share of where it began.
    enough: f32,
}

impl<const W: usize> RowSolver<'_, W> {
    #[inline(always)]
    fn solve<L: Lanes>(&mut self, s: L, row: Row<'_>, ridge: f32, out: &mut [Line; W]) {
        let zero = [s.splat(0.0); W];
        let (mut x, mut diagonal, mut residual) = (zero, zero, zero);
        for l in 0..W {
            x[l] = s.load(&out[l]);
            diagonal[l] = s.add(s.load(&self.gramian[l]), s.splat(ridge));
            residual[l] = s.mul(s.mul(diagonal[l], s.splat(-1.0)), x[l]);
        }
        let Some(total_weight) = self.sweep.take(&self.terms, row) else {
            // Nothing pulls the row from zero, and iterating would only approach it.
            *out = [Line::default(); W];
            return;
        };
        self.sweep.apply::<L, true>(s, &x, &mut residual);

        // The preconditioner takes the row's own outer products to be a scaled copy of the whole Gramian.
        let (mut inverse, mut direction) = (zero, zero);
        for l in 0..W {
            inverse[l] = s.div(s.splat(1.0), s.fma(s.splat(total_weight), s.load(&self.per_weight[l]), diagonal[l]));
            direction[l] = s.mul(inverse[l], residual[l]);
        }
        let mut size = dot(s, &residual, &direction);
        let enough = (size * self.enough).max(f32::MIN_POSITIVE);
        for step in 1..=self.steps {
            let is_last = step == self.steps;
            let mut image = zero;
            for l in 0..W {
                image[l] = s.mul(diagonal[l], direction[l]);
            }
            // The last step needs no new residual, and so only half of a pass.
            let curvature = if is_last {
                dot(s, &direction, &image) + self.sweep.curvature(s, &direction)
            } else {
                self.sweep.apply::<L, false>(s, &direction, &mut image);
                dot(s, &direction, &image)
            };
            // An overflow falls through as NaN, for the trainer to report.
            if curvature <= f32::MIN_POSITIVE {
                break;
            }
            let length = size / curvature;
            let mut scaled = zero;
            for l in 0..W {
                x[l] = s.fma(s.splat(length), direction[l], x[l]);
                residual[l] = s.fma(s.splat(-length), image[l], residual[l]);
                scaled[l] = s.mul(inverse[l], residual[l]);
            }
            if is_last {
                break;
            }
            let next = dot(s, &residual, &scaled);
            if next <= enough {
                break;
            }
            for l in 0..W {
                direction[l] = s.fma(s.splat(next / size), direction[l], scaled[l]);
            }
            size = next;
        }
        for l in 0..W {
            out[l] = s.store(x[l]);
        }
    }
}

#[inline(always)]
fn dot<L: Lanes, const W: usize>(s: L, a: &[L::V; W], b: &[L::V; W]) -> f32 {
    let mut sums = [s.splat(0.0); 2];
    for l in 0..W {
        sums[l % 2] = s.fma(a[l], b[l], sums[l % 2]);
    }
    s.sum(s.add(sums[0], sums[1]))
}
