//! One side of the problem, users or items, and the half-step that solves it with the other held fixed.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use crate::basis::Basis;
use crate::direct::Direct;
use crate::gramian::{self, Gramian};
use crate::multiply::{mirror, rotate};
use crate::objective::Terms;
use crate::simd::{LINE, Line, dispatch, floats_mut};
use crate::waves::{Table, Waves};
use crate::{Csr, Error, Factors, Params, Peers, Row, Shards, Solver, cg, dot};

/// Ratings in one parallel task, and what a row costs beside its ratings, counted in ratings.
const TASK: (usize, usize) = (8192, 16);

/// This worker's rows of one side.
pub(crate) struct Side<'a> {
    ratings: Cow<'a, Csr>,
    pub shards: &'a Shards,
    pub factors: Factors,
    ridges: Vec<f32>,
    /// Rows longer than this are summed in pieces by the owners of their columns, so that one bestseller occupies
    /// every core of every worker, and nobody has to fetch all the factors that it refers to.
    longest: usize,
    /// The long rows of all workers, and the ratings of each that fall in this worker's columns.
    long_rows: Vec<usize>,
    long_ratings: Csr,
    /// Absent for a lone worker, which reads the other side's factors where they are.
    waves: Option<Waves>,
}

/// Consecutive rows for one task.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub table: &'a Factors,
    pub ridges: &'a [f32],
    offsets: &'a [usize],
    /// All of the side's ratings, with columns that index `table`.
    entries: Row<'a>,
    longest: usize,
}

impl<'a> Block<'a> {
    /// Row `i` of the block, unless it is a long one.
    #[inline(always)]
    pub fn row(&self, i: usize) -> Option<Row<'a>> {
        Some(self.span(i..i + 1)).filter(|row| row.len() <= self.longest)
    }

    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Row<'a> {
        let range = self.offsets[rows.start]..self.offsets[rows.end];
        Row { columns: &self.entries.columns[range.clone()], values: &self.entries.values[range] }
    }
}

/// The sizes that decide how a side's work is cut up.
#[derive(Clone)]
pub(crate) struct Limits {
    pub longest_row: usize,
    pub wave_columns: usize,
    pub table: Table,
}

impl<'a> Side<'a> {
    pub fn new(
        peers: &impl Peers,
        terms: &Terms,
        ratings: Cow<'a, Csr>,
        [shards, columns]: [&'a Shards; 2],
        factors: Factors,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (longest, first) = (limits.longest_row, shards.own(peers).start);
        let ridges = ratings.iter().map(|row| terms.ridge(row.values, columns.rows())).collect();
        let long: Vec<usize> = (0..ratings.rows()).filter(|&i| ratings.row(i).len() > longest).collect();
        let pieces_for =
            |peer| long.iter().map(|&i| ratings.row(i).within(columns.rows_of(peer, peers.count()))).collect();
        let long_ratings = Csr::concat(peers.exchange_rows(&(0..peers.count()).map(pieces_for).collect::<Vec<_>>())?);
        let long_rows = peers.gather(long.iter().map(|i| first + i).collect())?.concat();
        let waves = (peers.count() > 1)
            .then(|| Waves::plan(peers, &ratings, longest, columns, limits.wave_columns, limits.table));
        Ok(Side { waves: waves.transpose()?, ratings, shards, factors, ridges, longest, long_rows, long_ratings })
    }

    pub fn wave_count(&self) -> usize {
        self.waves.as_ref().map_or(1, Waves::count)
    }

    /// Solves every row, and returns the diagonal of the Gramian of `fixed` if it has become diagonal: both sides may
    /// end up in another basis, with the same scores. With `balance_with`, that of this side, they are balanced too.
    pub fn solve(
        &mut self,
        peers: &impl Peers,
        params: &Params,
        fixed: &mut Side<'_>,
        balance_with: Option<&[f64]>,
    ) -> Result<Option<Vec<f64>>, Error> {
        let (terms, sum) = (Terms::new(params), fixed.gramian(peers, params)?);
        // A change of basis would not keep factors non-negative.
        let basis = (params.solver != Solver::Nonnegative)
            .then(|| Basis::new(peers, &sum, params.rank, balance_with))
            .transpose()?;
        let gramian = match &basis {
            None => Gramian::dense(&sum, params.rank, terms.gramian),
            Some(basis) => {
                let blocks = fixed.factors.lines.par_chunks_mut(384 * basis.fixed.width);
                blocks.for_each(|rows| dispatch!(params.isa, s => rotate(s, rows, &basis.fixed)));
                Gramian::diagonal(&basis.diagonal, terms.gramian, fixed.shards.rows())
            }
        };

        let mut factors = std::mem::replace(&mut self.factors, Factors::zeros(0, params.rank));
        let (width, is_cancelled) = (factors.width, peers.cancelled());
        let solve_block = |direct: &mut Direct, (block, rows): (Block<'_>, &mut [Line])| {
            if is_cancelled() {
                return Err(Error::Interrupted);
            }
            if let (Solver::Cg, Gramian::Diagonal(diagonal), Some(basis)) = (params.solver, &gramian, &basis) {
                dispatch!(params.isa, s => rotate(s, rows, &basis.moving));
                cg::solve(params.isa, &terms, diagonal, params.cg_steps, block, rows);
                return Ok(());
            }
            rows.chunks_mut(width).enumerate().try_for_each(|(i, x)| match block.row(i) {
                Some(row) => direct.solve(&gramian, block.table, row, block.ridges[i], x),
                None => Ok(()),
            })
        };
        let solved = self.for_each_wave(peers, &fixed.factors, |blocks| {
            let first = blocks.first().map_or(0, |(rows, _)| rows.start);
            let mut rest = &mut factors.lines[first * width..];
            let tasks =
                blocks.into_iter().map(|(rows, block)| Some((block, rest.split_off_mut(..rows.len() * width)?)));
            let tasks: Vec<_> = tasks.flatten().collect();
            tasks.into_par_iter().with_max_len(4).try_for_each_init(|| Direct::new(params), solve_block)
        });
        self.factors = factors;
        solved?;

        for long in 0..self.long_rows.len() {
            if let Some((i, mut direct)) = self.sum_long_row(peers, params, fixed, long)? {
                direct.finish(&gramian, self.ridges[i], self.factors.padded_mut(i))?;
            }
        }
        Ok(basis.map(|basis| basis.diagonal))
    }

    pub fn gramian(&self, peers: &impl Peers, params: &Params) -> Result<Vec<f64>, Error> {
        gramian::sum(peers, params.isa, &self.factors, self.shards)
    }

    /// Calls `visit` with the blocks of each wave, once the factors that they refer to are at hand.
    fn for_each_wave(
        &self,
        peers: &impl Peers,
        fixed: &Factors,
        mut visit: impl FnMut(Vec<(Range<usize>, Block<'_>)>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let columns = self.waves.as_ref().map_or(self.ratings.columns(), |waves| &waves.places);
        let entries = Row { columns, values: self.ratings.values() };
        let mut wave = |rows: Range<usize>, table: &Factors| {
            let block = |rows: Range<usize>| {
                let (ridges, offsets) = (&self.ridges[rows.start..], &self.ratings.offsets()[rows.start..]);
                (rows, Block { table, ridges, offsets, entries, longest: self.longest })
            };
            visit(self.ratings.blocks(rows, TASK.0, TASK.1).into_iter().map(block).collect())
        };
        match &self.waves {
            Some(waves) => waves.for_each(peers, fixed, wave),
            None => wave(0..self.ratings.rows(), fixed),
        }
    }

    /// Sums the ratings' part of a long row's system. Its owner gets that, and the row's local number.
    fn sum_long_row(
        &self,
        peers: &impl Peers,
        params: &Params,
        fixed: &Side<'_>,
        long: usize,
    ) -> Result<Option<(usize, Direct)>, Error> {
        let (first, width) = (fixed.shards.own(peers).start, fixed.factors.width);
        let piece = |columns: Range<usize>| {
            let mut direct = Direct::new(params);
            let ratings = self.long_ratings.row(long).within(first + columns.start..first + columns.end);
            direct.sum_ratings(&fixed.factors, ratings, first);
            [direct.system.vector, direct.system.matrix].concat()
        };
        let sum = gramian::sum_by_shard(peers, fixed.shards, (1 + params.rank) * width * LINE, piece)?;

        let own = self.shards.own(peers);
        Ok(own.contains(&self.long_rows[long]).then(|| {
            let mut direct = Direct::new(params);
            direct.system.reset(params.rank, width);
            let into = floats_mut(&mut direct.system.vector).iter_mut().chain(floats_mut(&mut direct.system.matrix));
            into.zip(sum).for_each(|(to, from)| *to = from as f32);
            (self.long_rows[long] - own.start, direct)
        }))
    }

    /// This worker's `Σ ridge · |x|²`.
    pub fn penalty(&self) -> f64 {
        let penalty = |(i, ridge): (usize, &f32)| f64::from(*ridge) * self.factors.norm(i).powi(2);
        self.ridges.par_iter().enumerate().map(penalty).sum()
    }

    /// What this worker's ratings add to the loss, beyond what they would cost as unobserved pairs.
    pub fn rating_loss(&self, peers: &impl Peers, params: &Params, fixed: &Side<'_>) -> Result<f64, Error> {
        let terms = Terms::new(params);
        let mut loss: f64 = self.ratings.values().par_iter().map(|&rating| terms.loss_at_zero(rating)).sum();
        let block_loss = |(rows, block): (Range<usize>, Block<'_>)| {
            let mut loss = 0.0;
            for (i, x) in rows.map(|i| self.factors.row(i)).enumerate() {
                for (column, rating) in block.row(i).unwrap_or_default().iter() {
                    let score = dot(x, block.table.row(column as usize));
                    loss += score * (f64::from(terms.weight(rating)) * score - 2.0 * f64::from(terms.target(rating)));
                }
            }
            loss
        };
        self.for_each_wave(peers, &fixed.factors, |blocks| {
            loss += blocks.into_par_iter().map(block_loss).sum::<f64>();
            Ok(())
        })?;
        for long in 0..self.long_rows.len() {
            if let Some((i, Direct { mut system, .. })) = self.sum_long_row(peers, params, fixed, long)? {
                let (x, stride, matrix) = (self.factors.row(i), system.width * LINE, floats_mut(&mut system.matrix));
                mirror(matrix, stride, params.rank);
                loss += x.iter().zip(matrix.chunks(stride)).map(|(a, row)| f64::from(*a) * dot(x, row)).sum::<f64>();
                loss -= 2.0 * dot(x, floats_mut(&mut system.vector));
            }
        }
        Ok(loss)
    }
}
