//! Solving a row by building its system, for the exact and non-negative solvers, very long rows and fold-in.

use crate::cholesky::System;
use crate::gramian::Gramian;
use crate::multiply::{add_outer, outer_block};
use crate::nonnegative::Pivoting;
use crate::objective::Terms;
use crate::simd::{LINE, Lanes, Line, dispatch, floats, floats_mut};
use crate::{Error, Factors, Isa, Params, Row, Solver};

/// Scratch space for one thread.
pub(crate) struct Direct {
    isa: Isa,
    terms: Terms,
    nonnegative: bool,
    pub system: System,
    pivoting: Pivoting,
    plain: Vec<Line>,
    weighted: Vec<Line>,
}

impl Direct {
    pub fn new(params: &Params) -> Self {
        Direct {
            isa: params.isa,
            terms: Terms::new(params),
            nonnegative: params.solver == Solver::Nonnegative,
            system: System::default(),
            pivoting: Pivoting::default(),
            plain: Vec::new(),
            weighted: Vec::new(),
        }
    }

    /// Solves for a row whose columns index `table`.
    pub fn solve(
        &mut self,
        gramian: &Gramian,
        table: &Factors,
        row: Row<'_>,
        ridge: f32,
        x: &mut [Line],
    ) -> Result<(), Error> {
        match gramian {
            _ if row.values.iter().all(|&rating| self.terms.target(rating) == 0.0) => {
                x.fill(Line::default());
                Ok(())
            }
            Gramian::Diagonal(diagonal) if ridge > 0.0 && row.len() * 4 <= table.rank() * 3 => {
                dispatch!(self.isa, s => self.solve_short(s, &diagonal.weighted, table, row, ridge, x))
            }
            _ => {
                self.sum_ratings(table, row, 0);
                self.finish(gramian, ridge, x)
            }
        }
    }

    /// Sets the system to the ratings' part of it. The first row of `table` is column `first`.
    pub fn sum_ratings(&mut self, table: &Factors, row: Row<'_>, first: usize) {
        let (width, block) = (table.width, outer_block(table.width));
        self.system.reset(table.rank(), width);
        self.plain.resize(self.plain.len().max(block * width), Line::default());
        self.weighted.resize(self.weighted.len().max(block * width), Line::default());
        dispatch!(self.isa, s => {
            for start in (0..row.len()).step_by(block) {
                let count = block.min(row.len() - start);
                for i in 0..count {
                    let (y, rating) = (table.padded(row.columns[start + i] as usize - first), row.values[start + i]);
                    let ahead = row.columns[(start + i + 16).min(row.len() - 1)] as usize - first;
                    let weight = s.splat(self.terms.weight(rating));
                    let copies = self.plain[i * width..].iter_mut().zip(&mut self.weighted[i * width..]);
                    for (l, (y, (plain, weighted))) in y.iter().zip(copies).enumerate() {
                        s.prefetch(table.lines.as_ptr().wrapping_add(ahead * width + l));
                        (*plain, *weighted) = (*y, s.store(s.mul(weight, s.load(y))));
                    }
                    s.add_scaled(&mut self.system.vector, self.terms.target(rating), y);
                }
                let (weighted, plain) = (&self.weighted[..count * width], &self.plain[..count * width]);
                add_outer(s, &mut self.system.matrix, weighted, plain, width, table.rank());
            }
        })
    }

    /// Adds the rest of the matrix to what [`Self::sum_ratings`] left.
    pub fn complete(&mut self, gramian: &Gramian, ridge: f32) {
        let system = &mut self.system;
        match gramian {
            Gramian::Diagonal(diagonal) => {
                (0..system.size).for_each(|j| *system.at(j, j) += floats(&diagonal.weighted)[j] + ridge);
            }
            Gramian::Dense(weighted) => {
                dispatch!(self.isa, s => s.add_scaled(&mut system.matrix, 1.0, &weighted.lines));
                (0..system.size).for_each(|j| *system.at(j, j) += ridge);
            }
        }
    }

    /// Completes the system and solves it.
    pub fn finish(&mut self, gramian: &Gramian, ridge: f32, x: &mut [Line]) -> Result<(), Error> {
        self.complete(gramian, ridge);
        if self.nonnegative {
            return dispatch!(self.isa, s => self.pivoting.solve(s, &mut self.system, x));
        }
        self.factor_and_solve()?;
        x.copy_from_slice(&self.system.vector);
        Ok(())
    }

    pub fn factor_and_solve(&mut self) -> Result<(), Error> {
        dispatch!(self.isa, s => self.system.solve(s))
    }

    /// Woodbury's identity: with a diagonal `D` and `U = √weight · Y · D^-½`, a row of `n` ratings needs only the
    /// `n × n` system `(I + UUᵀ) z = target / √weight`, and then `x = D^-½ Uᵀ z`.
    #[inline(always)]
    fn solve_short<L: Lanes>(
        &mut self,
        s: L,
        gramian: &[Line],
        table: &Factors,
        row: Row<'_>,
        ridge: f32,
        x: &mut [Line],
    ) -> Result<(), Error> {
        let (rank, n, width) = (table.rank(), row.len(), row.len().div_ceil(LINE));
        self.system.reset(n, width);
        self.weighted.clear();
        self.weighted.extend_from_slice(gramian);
        floats_mut(&mut self.weighted).iter_mut().for_each(|d| *d = 1.0 / (*d + ridge).sqrt());
        let scales = floats(&self.weighted);
        // The floor keeps the division finite, and is too small to change the sum.
        let root_weight = |rating: f32| self.terms.weight(rating).max(1e-16).sqrt();

        self.plain.clear();
        self.plain.resize(rank * width, Line::default());
        for (j, (column, rating)) in row.iter().enumerate() {
            let root = root_weight(rating);
            let transposed = floats_mut(&mut self.plain).chunks_exact_mut(width * LINE);
            for ((u, y), scale) in transposed.zip(table.row(column as usize)).zip(scales) {
                u[j] = root * scale * y;
            }
            *self.system.at(j, j) = 1.0;
            floats_mut(&mut self.system.vector)[j] = self.terms.target(rating) / root;
        }
        add_outer(s, &mut self.system.matrix, &self.plain, &self.plain, width, n);
        self.system.solve(s)?;

        x.fill(Line::default());
        for ((column, rating), z) in row.iter().zip(floats(&self.system.vector)) {
            s.add_scaled(x, z * root_weight(rating), table.padded(column as usize));
        }
        floats_mut(x).iter_mut().zip(scales).for_each(|(x, scale)| *x *= scale * scale);
        Ok(())
    }
}
