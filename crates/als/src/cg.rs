//! Conjugate gradient for a block of rows, in a basis where the Gramian is diagonal.
//!
//! The row width `W` is a compile-time constant, so the vectors of a row live in registers, and one visit to a
//! column's factors does both the dot product and the scaled addition.

#![allow(clippy::needless_range_loop, reason = "indexed loops over constant widths unroll into registers")]

use crate::factors::with_widths;
use crate::gramian::Diagonal;
use crate::objective::Terms;
use crate::side::Block;
use crate::simd::{Lanes, Line, dispatch};
use crate::{Isa, Row};

/// How many ratings ahead factor rows are requested from memory.
const AHEAD: usize = 16;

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
        table: block.table.lines.as_chunks().0,
        gramian: &gramian.weighted.as_chunks().0[0],
        per_weight: &gramian.per_column.as_chunks().0[0],
        steps,
        // Whoever asks for more steps wants more digits.
        enough: 0.1f32.powi(steps.min(13) as i32 - 1),
        groups: Vec::new(),
    };
    dispatch!(isa, s => {
        for (i, x) in rows.as_chunks_mut::<W>().0.iter_mut().enumerate() {
            if let Some(row) = block.row(i) {
                solver.solve(s, row, block.columns_from(i), block.ridges[i], x);
            }
        }
    })
}

/// Four ratings, which share one horizontal sum. A short last group repeats a column at weight zero.
struct Group<'a, const W: usize> {
    columns: [&'a [Line; W]; 4],
    weights: [f32; 4],
}

struct RowSolver<'a, const W: usize> {
    terms: Terms,
    table: &'a [[Line; W]],
    gramian: &'a [Line; W],
    per_weight: &'a [Line; W],
    steps: usize,
    /// A row stops once its squared, preconditioned residual has fallen to this share of where it began.
    enough: f32,
    groups: Vec<Group<'a, W>>,
}

impl<const W: usize> RowSolver<'_, W> {
    /// `upcoming` starts with the row's columns and runs on into later rows.
    #[inline(always)]
    fn solve<L: Lanes>(&mut self, s: L, row: Row<'_>, upcoming: &[u32], ridge: f32, out: &mut [Line; W]) {
        let zero = [s.splat(0.0); W];
        let (mut x, mut diagonal, mut residual) = (zero, zero, zero);
        for l in 0..W {
            x[l] = s.load(&out[l]);
            diagonal[l] = s.add(s.load(&self.gramian[l]), s.splat(ridge));
            residual[l] = s.mul(s.mul(diagonal[l], s.splat(-1.0)), x[l]);
        }
        let Some(total_weight) = self.gather(s, row, upcoming, &x, &mut residual) else {
            // Nothing pulls the row from zero, and iterating would only approach it.
            *out = [Line::default(); W];
            return;
        };

        // The preconditioner takes the row's own outer products to be a scaled copy of the whole Gramian.
        let (mut inverse, mut direction) = (zero, zero);
        for l in 0..W {
            inverse[l] = s.div(s.splat(1.0), s.fma(s.splat(total_weight), s.load(&self.per_weight[l]), diagonal[l]));
            direction[l] = s.mul(inverse[l], residual[l]);
        }
        let mut size = dot(s, &residual, &direction);
        let enough = (size * self.enough).max(f32::MIN_POSITIVE);
        for step in 1..=self.steps {
            let mut image = zero;
            for l in 0..W {
                image[l] = s.mul(diagonal[l], direction[l]);
            }
            self.add_ratings(s, &direction, &mut image);
            let curvature = dot(s, &direction, &image);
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
            if step == self.steps {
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

    /// The first pass over a row: groups its ratings, and adds their part of the residual.
    /// Returns their summed weight, or nothing if the right-hand side is zero.
    #[inline(always)]
    fn gather<L: Lanes>(
        &mut self,
        s: L,
        row: Row<'_>,
        upcoming: &[u32],
        x: &[L::V; W],
        residual: &mut [L::V; W],
    ) -> Option<f32> {
        self.groups.clear();
        let (mut total, mut pull) = ([0.0; 4], [0.0; 4]);
        let (terms, table, length) = (self.terms, self.table, row.len());
        for start in (0..length).step_by(4) {
            let mut group = Group { columns: [&table[0]; 4], weights: [0.0; 4] };
            let mut targets = [0.0; 4];
            if let Some(ahead) = upcoming.get(start + AHEAD..start + AHEAD + 4) {
                for &column in ahead {
                    prefetch(s, table.as_ptr().wrapping_add(column as usize));
                }
            }
            if start + 4 <= length {
                let (columns, ratings) = (&row.columns[start..][..4], &row.values[start..][..4]);
                for j in 0..4 {
                    group.columns[j] = &table[columns[j] as usize];
                    (group.weights[j], targets[j]) = (terms.weight(ratings[j]), terms.target(ratings[j]));
                }
            } else {
                for j in 0..4 {
                    let at = (start + j).min(length - 1);
                    let real = f32::from(start + j < length);
                    group.columns[j] = &table[row.columns[at] as usize];
                    group.weights[j] = real * terms.weight(row.values[at]);
                    targets[j] = real * terms.target(row.values[at]);
                }
            }
            let mut scales = group.dots(s, x);
            for j in 0..4 {
                scales[j] = targets[j] - group.weights[j] * scales[j];
                total[j] += group.weights[j];
                pull[j] += targets[j].abs();
            }
            group.add_scaled(s, scales, residual);
            self.groups.push(group);
        }
        (pull.iter().sum::<f32>() != 0.0).then(|| total.iter().sum())
    }

    /// `image += Σ weight · y yᵀ · direction`
    #[inline(always)]
    fn add_ratings<L: Lanes>(&self, s: L, direction: &[L::V; W], image: &mut [L::V; W]) {
        // A short row's columns are still in the first-level cache from the pass before.
        let far = self.groups.len() * W > 128;
        for (i, group) in self.groups.iter().enumerate() {
            if far && let Some(ahead) = self.groups.get(i + AHEAD / 4) {
                for column in ahead.columns {
                    prefetch(s, column);
                }
            }
            let mut scales = group.dots(s, direction);
            for j in 0..4 {
                scales[j] *= group.weights[j];
            }
            group.add_scaled(s, scales, image);
        }
    }
}

impl<const W: usize> Group<'_, W> {
    #[inline(always)]
    fn dots<L: Lanes>(&self, s: L, v: &[L::V; W]) -> [f32; 4] {
        let mut sums = [s.splat(0.0); 4];
        for l in 0..W {
            for j in 0..4 {
                sums[j] = s.fma(s.load(&self.columns[j][l]), v[l], sums[j]);
            }
        }
        s.sum4(sums)
    }

    #[inline(always)]
    fn add_scaled<L: Lanes>(&self, s: L, scales: [f32; 4], into: &mut [L::V; W]) {
        let scales = [s.splat(scales[0]), s.splat(scales[1]), s.splat(scales[2]), s.splat(scales[3])];
        for l in 0..W {
            for j in 0..4 {
                into[l] = s.fma(scales[j], s.load(&self.columns[j][l]), into[l]);
            }
        }
    }
}

#[inline(always)]
fn prefetch<L: Lanes, const W: usize>(s: L, row: *const [Line; W]) {
    for l in 0..W.min(16) {
        s.prefetch(row.cast::<Line>().wrapping_add(l));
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
