//! Solving new rows against trained factors, and tracing a score back to the ratings behind it.

use std::borrow::Cow;

use rayon::prelude::*;

use crate::direct::Direct;
use crate::gramian::{self, Gramian};
use crate::objective::Terms;
use crate::simd::{floats, floats_mut};
use crate::{Alone, Csr, Error, Factors, Params, Row, Shards, Solver, dot};

/// The fixed side of a trained model: the items, to fold users in, or the other way round.
pub struct FoldIn<'a> {
    params: Params,
    terms: Terms,
    fixed: Cow<'a, Factors>,
    gramian: Gramian,
}

impl<'a> FoldIn<'a> {
    pub fn new(params: &Params, fixed: &'a Factors) -> Result<Self, Error> {
        FoldIn::of(params, Cow::Borrowed(fixed))
    }

    /// For a fold-in that outlives its model.
    pub fn owning(params: &Params, fixed: Factors) -> Result<FoldIn<'static>, Error> {
        FoldIn::of(params, Cow::Owned(fixed))
    }

    fn of(params: &Params, fixed: Cow<'a, Factors>) -> Result<Self, Error> {
        params.validate()?;
        let (terms, rank) = (Terms::new(params), fixed.rank());
        let sum = gramian::sum(&Alone, params.isa, &fixed, &Shards::even(fixed.len()))?;
        // Training leaves the items in their eigenbasis, where short rows have a much cheaper solution.
        let diagonal: Vec<f64> = sum.iter().step_by(rank + 1).copied().collect();
        let is_rounding = |i: usize, j: usize| sum[i * rank + j].powi(2) <= 1e-9 * diagonal[i] * diagonal[j];
        let gramian = match params.solver != Solver::Nonnegative && (0..rank).all(|i| (0..i).all(|j| is_rounding(i, j)))
        {
            true => Gramian::diagonal(&diagonal, terms.gramian, fixed.len().max(1)),
            false => Gramian::dense(&sum, rank, terms.gramian),
        };
        Ok(FoldIn { params: params.clone(), terms, fixed, gramian })
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    pub fn fixed(&self) -> &Factors {
        &self.fixed
    }

    /// The exact solution for each row, whose columns index the fixed factors.
    pub fn solve(&self, rows: &Csr) -> Result<Factors, Error> {
        self.check(rows.span(0..rows.rows()))?;
        let mut solved = Factors::zeros(rows.rows(), self.fixed.rank());
        solved.lines.par_chunks_mut(self.fixed.width).enumerate().with_min_len(16).try_for_each_init(
            || Direct::new(&self.params),
            |direct, (i, x)| direct.solve(&self.gramian, &self.fixed, rows.row(i), self.ridge(rows.row(i)), x),
        )?;
        if solved.is_finite() { Ok(solved) } else { Err(Error::Overflow) }
    }

    /// What each rating of `row`, whose factors are `x`, contributes to its score for column `candidate`.
    ///
    /// The score is `yᵀA⁻¹b`, and `b` is a sum over the ratings. The contributions add up to the score exactly: the
    /// little that an iterative solver left between `x` and `A⁻¹b` is shared among them in proportion to their size.
    pub fn contributions(&self, row: Row<'_>, x: &[f32], candidate: u32) -> Result<Vec<f64>, Error> {
        self.check(row)?;
        self.check(Row { columns: &[candidate], values: &[] })?;
        if row.values.iter().all(|&rating| self.terms.target(rating) == 0.0) {
            return Ok(vec![0.0; row.len()]);
        }
        let y = self.fixed.row(candidate as usize);
        let mut direct = Direct::new(&self.params);
        direct.sum_ratings(&self.fixed, row, 0);
        direct.complete(&self.gramian, self.ridge(row));
        floats_mut(&mut direct.system.vector)[..y.len()].copy_from_slice(y);
        // Factors that the constraint holds at zero take no part in the solution.
        for j in (0..y.len()).filter(|&j| self.params.solver == Solver::Nonnegative && x.get(j) == Some(&0.0)) {
            for other in 0..y.len() {
                *direct.system.at(j.min(other), j.max(other)) = f32::from(j == other);
            }
            floats_mut(&mut direct.system.vector)[j] = 0.0;
        }
        direct.factor_and_solve()?;

        let solved = floats(&direct.system.vector);
        let share =
            |(column, rating)| f64::from(self.terms.target(rating)) * dot(self.fixed.row(column as usize), solved);
        let shares: Vec<f64> = row.iter().map(share).collect();
        let missing = dot(x, y) - shares.iter().sum::<f64>();
        let size = shares.iter().map(|share| share.abs()).sum::<f64>().max(f64::MIN_POSITIVE);
        Ok(shares.iter().map(|share| share + missing * (share.abs() / size)).collect())
    }

    fn ridge(&self, row: Row<'_>) -> f32 {
        self.terms.ridge(row.values, self.fixed.len())
    }

    fn check(&self, row: Row<'_>) -> Result<(), Error> {
        let known = row.columns.iter().all(|&column| (column as usize) < self.fixed.len());
        if known { Ok(()) } else { Err(Error::Input("a column is out of range")) }
    }
}
