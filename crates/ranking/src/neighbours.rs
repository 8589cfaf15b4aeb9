//! Tables of each item's neighbours, which all workers make together.

use std::ops::Range;

use rayon::prelude::*;
use recoflow_als::{Csr, Peers, Row, Shards};

use crate::{Person, Result};

/// An item's neighbours, or none if the table does not reach it.
#[inline(always)]
pub(crate) fn row_of(table: &Csr, item: u32) -> Row<'_> {
    if (item as usize) < table.rows() { table.row(item as usize) } else { Row::default() }
}

/// For each item, whether it is among the `depth` latest of any worker's `people`. With no people given, all are.
pub(crate) fn wanted(peers: &impl Peers, items: usize, people: Option<&[&Person]>, depth: usize) -> Result<Vec<bool>> {
    let Some(people) = people else { return Ok(vec![true; items]) };
    let mut own = vec![0u8; items];
    people.iter().flat_map(|person| person.latest(depth)).for_each(|visit| own[visit.item as usize] = 1);
    Ok(peers.total(own)?.into_iter().map(|workers| workers > 0).collect())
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
