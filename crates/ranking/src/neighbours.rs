//! Tables of each item's neighbours, and choosing the best of many scores.

use std::ops::Range;

use rayon::prelude::*;
use recoflow_als::{Csr, Peers, Row, Shards};

use crate::Result;

/// An item's neighbours, or none if the table does not reach it.
#[inline(always)]
pub(crate) fn row_of(table: &Csr, item: u32) -> Row<'_> {
    if (item as usize) < table.rows() { table.row(item as usize) } else { Row::default() }
}

/// A score and an item as one number, so that of two the larger has the higher score, or else the lower item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scored(u64);

impl Scored {
    #[inline(always)]
    pub fn new(score: f32, item: u32) -> Scored {
        let bits = (score + 0.0).to_bits();
        Scored(u64::from(bits ^ (((bits as i32) >> 31) as u32 | 1 << 31)) << 32 | u64::from(!item))
    }

    #[inline(always)]
    pub fn item(self) -> u32 {
        !(self.0 as u32)
    }

    pub fn score(self) -> f32 {
        let ordered = (self.0 >> 32) as u32;
        f32::from_bits(ordered ^ (((!ordered as i32) >> 31) as u32 | 1 << 31))
    }
}

/// Keeps the `most` best, and puts them first to last.
pub(crate) fn keep_best(scored: &mut Vec<Scored>, most: usize) {
    if scored.len() > most {
        scored.select_nth_unstable_by(most, |a, b| b.cmp(a));
        scored.truncate(most);
    }
    scored.sort_unstable_by(|a, b| b.cmp(a));
}

/// Tables with a row for each of `items`. Each worker makes its share, a stretch of rows at a time, and gets them all.
pub(crate) fn tables<const N: usize, S>(
    peers: &impl Peers,
    items: usize,
    scratch: impl Fn() -> S + Sync + Send,
    rows: impl Fn(&mut S, Range<usize>) -> [Csr; N] + Sync + Send,
) -> Result<[Csr; N]> {
    let (own, cancelled) = (Shards::assigned(items, peers.index(), peers.count()), peers.cancelled());
    // Scratch space is as large as the catalogue, so stretches are few.
    let step = own.len().div_ceil(16 * rayon::current_num_threads()).max(64);
    let stretch = |scratch: &mut S, start: usize| {
        rows(scratch, start..if cancelled() { start } else { own.end.min(start + step) })
    };
    let mut stretches: Vec<[Csr; N]> = own.clone().into_par_iter().step_by(step).map_init(scratch, stretch).collect();
    let mut all = std::array::from_fn(|i| {
        Csr::concat(stretches.iter_mut().map(|tables| std::mem::take(&mut tables[i])).collect())
    });
    for table in &mut all {
        *table = gathered(peers, std::mem::take(table))?;
    }
    Ok(all)
}

/// The rows of all workers, in their order.
pub(crate) fn gathered(peers: &impl Peers, own: Csr) -> Result<Csr> {
    if peers.count() == 1 {
        return Ok(peers.gather::<u8>(Vec::new()).map(|_| own)?);
    }
    Ok(Csr::concat(peers.exchange_rows(&vec![own.iter().collect(); peers.count()])?))
}

/// Sums by item, for the few items of a large catalogue that one row touches.
pub(crate) struct Sums<const N: usize> {
    pub values: Vec<[f32; N]>,
    /// The items whose first value is not zero. It has room for one more than there are items.
    touched: Vec<u32>,
    count: usize,
}

impl<const N: usize> Sums<N> {
    pub fn new(items: usize) -> Self {
        Sums { values: vec![[0.0; N]; items], touched: vec![0; items + 1], count: 0 }
    }

    /// Adds amounts to items. The first of each must be above zero.
    #[inline(always)]
    pub fn add(&mut self, amounts: impl Iterator<Item = (u32, [f32; N])>) {
        let (values, touched, mut count) = (&mut self.values[..], &mut self.touched[..], self.count);
        for (item, amounts) in amounts {
            let sums = values[item as usize];
            values[item as usize] = std::array::from_fn(|i| sums[i] + amounts[i]);
            // Whether an item is new cannot be predicted, so there is no branch on it.
            touched[count] = item;
            count += usize::from(sums[0].to_bits() == 0);
        }
        self.count = count;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[f32; N])> {
        self.touched[..self.count].iter().map(|&item| (item, &self.values[item as usize]))
    }

    pub fn clear(&mut self) {
        self.touched[..self.count].iter().for_each(|&item| self.values[item as usize] = [0.0; N]);
        self.count = 0;
    }
}

/// The least that may be the first amount of [`Sums::add`].
pub(crate) const TINY: f32 = 1e-12;

/// Ends a row with the `most` best of `scored`, which it empties.
pub(crate) fn push_best(table: &mut Csr, scored: &mut Vec<Scored>, most: usize) {
    keep_best(scored, most);
    scored.drain(..).for_each(|best| table.push(best.item(), best.score()));
    table.end_row();
}

/// `2^-x` for `x` of 0 or more, to five digits and with the same bits on every host. It never falls below `2^-60`.
#[inline(always)]
pub(crate) fn fade(x: f32) -> f32 {
    // Adding this rounds to a whole number, which then stands in the lowest bits.
    const ROUND: f32 = (3 << 22) as f32;
    let x = if x < 60.0 { x } else { 60.0 };
    let rounded = x + ROUND;
    let r = ((rounded - ROUND) - x) * std::f32::consts::LN_2;
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0)))));
    series * f32::from_bits((127 - (rounded.to_bits() & 0x3F)) << 23)
}

#[cfg(test)]
mod tests {
    #[test]
    fn fading_agrees_with_the_standard_library() {
        assert_eq!([0.0, 1.0, 20.0].map(super::fade), [1.0, 0.5, 0.5f32.powi(20)]);
        (0..6000).map(|i| i as f32 / 100.3).for_each(|x| assert!((super::fade(x) / (-x).exp2() - 1.0).abs() < 1e-5));
    }
}
