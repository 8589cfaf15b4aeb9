//! `YᵀY`, summed over workers.

use std::ops::Range;

use rayon::prelude::*;

use crate::factors::width;
use crate::multiply::{add_outer, mirror, outer_block};
use crate::simd::{LINE, Line, dispatch, floats, floats_mut};
use crate::{Error, Factors, Isa, Peers, Shards};

/// The Gramian of the fixed side, times the objective's weight for it.
pub(crate) enum Gramian {
    Diagonal(Diagonal),
    Dense(Factors),
}

pub(crate) struct Diagonal {
    pub weighted: Vec<Line>,
    /// Unweighted, over the number of columns: what a rating of weight one adds on average. Never zero.
    pub per_column: Vec<Line>,
}

impl Gramian {
    pub fn dense(sum: &[f64], rank: usize, weight: f32) -> Gramian {
        Gramian::Dense(square(rank, |i, j| sum[i * rank + j] * f64::from(weight)))
    }

    pub fn diagonal(values: &[f64], weight: f32, columns: usize) -> Gramian {
        let mut weighted = vec![Line::default(); width(values.len())];
        let mut per_column = vec![Line([1.0; LINE]); weighted.len()];
        for (j, value) in values.iter().enumerate() {
            floats_mut(&mut weighted)[j] = weight * *value as f32;
            floats_mut(&mut per_column)[j] = (value.max(values[0] * 1e-7) / columns as f64).max(1e-20) as f32;
        }
        Gramian::Diagonal(Diagonal { weighted, per_column })
    }
}

pub(crate) fn square(rank: usize, entry: impl Fn(usize, usize) -> f64) -> Factors {
    let mut matrix = Factors::zeros(rank, rank);
    for i in 0..rank {
        matrix.row_mut(i).iter_mut().enumerate().for_each(|(j, to)| *to = entry(i, j) as f32);
    }
    matrix
}

/// The Gramian of all workers' rows, `rank × rank`, on every worker.
pub(crate) fn sum(peers: &impl Peers, isa: Isa, own: &Factors, shards: &Shards) -> Result<Vec<f64>, Error> {
    let rank = own.rank();
    let total = sum_by_shard(peers, shards, own.width * LINE * rank, |rows| partial(isa, own, rows))?;
    let mut sum: Vec<f64> = total.chunks(own.width * LINE).flat_map(|row| &row[..rank]).copied().collect();
    mirror(&mut sum, rank, rank);
    if sum.iter().all(|&x| (x as f32).is_finite()) { Ok(sum) } else { Err(Error::Overflow) }
}

fn partial(isa: Isa, factors: &Factors, rows: Range<usize>) -> Vec<Line> {
    let (width, rank) = (factors.width, factors.rank());
    let mut sum = vec![Line::default(); rank.next_multiple_of(8) * width];
    dispatch!(isa, s => {
        for block in factors.lines[rows.start * width..rows.end * width].chunks(outer_block(width) * width) {
            add_outer(s, &mut sum, block, block, width, rank);
        }
    });
    sum
}

/// Adds up the first `length` floats of `partial` for every shard, in the order of the shards, so that the bits do
/// not depend on who owns which. `partial` gets a range of this worker's own rows.
pub(crate) fn sum_by_shard(
    peers: &impl Peers,
    shards: &Shards,
    length: usize,
    partial: impl Fn(Range<usize>) -> Vec<Line> + Sync,
) -> Result<Vec<f64>, Error> {
    let partials: Vec<Vec<Line>> = shards.local(peers).into_par_iter().map(&partial).collect();
    peers.add_up(&Vec::from_iter(partials.iter().map(|part| floats(part))), length)
}
