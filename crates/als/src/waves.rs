//! Fetching the factor rows that a worker's ratings refer to, a bounded number at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use crate::simd::floats;
use crate::{Csr, Error, Factors, Peers, Shards};

/// Bytes of factor rows that a worker takes in with one exchange, which bounds the copies in flight.
const EXCHANGE_BYTES: usize = 2 << 20;

/// Consecutive rows whose columns' factors fit the budget together.
struct Wave {
    rows: Range<usize>,
    /// For each worker, how many of its factor rows this one needs.
    needs: Vec<usize>,
    /// For each worker, which of this one's factor rows it needs.
    supplies: Vec<Vec<u32>>,
    /// The most rows that any worker needs from any other.
    longest: usize,
}

/// The fetched rows. Both sides use the one buffer, in turn, from iteration to iteration.
pub(crate) type Table = Arc<Mutex<Factors>>;

/// The waves of one side, the same for every iteration.
pub(crate) struct Waves {
    waves: Vec<Wave>,
    table: Table,
    /// For each rating, the place of its column in its wave's table.
    pub places: Vec<u32>,
}

impl Waves {
    /// Cuts the rows into waves of about `capacity` distinct columns. Rows longer than `longest` fetch nothing.
    pub fn plan(
        peers: &impl Peers,
        ratings: &Csr,
        longest: usize,
        columns: &Shards,
        capacity: usize,
        table: Table,
    ) -> Result<Waves, Error> {
        let columns_of = |i: usize| Some(ratings.row(i).columns).filter(|row| row.len() <= longest).unwrap_or(&[]);
        let mut wanted = ColumnSet::new(columns.rows());
        let mut plan = Waves { waves: Vec::new(), table, places: vec![0; ratings.entries()] };
        let mut next = 0;
        // Every worker takes part in every wave, if only to supply the others.
        while peers.total(vec![ratings.rows() - next])?[0] > 0 {
            let start = next;
            wanted.clear();
            while next < ratings.rows() && (next == start || wanted.count + columns_of(next).len() <= capacity) {
                columns_of(next).iter().for_each(|&column| wanted.insert(column));
                next += 1;
            }
            let sorted = wanted.number();
            for i in start..next {
                let places = plan.places[ratings.offsets()[i]..].iter_mut();
                places.zip(columns_of(i)).for_each(|(place, &column)| *place = wanted.place(column));
            }
            let requests: Vec<Vec<u32>> = (0..peers.count())
                .map(|peer| {
                    let owned = columns.rows_of(peer, peers.count());
                    let [from, to] = [owned.start, owned.end].map(|at| sorted.partition_point(|&c| (c as usize) < at));
                    sorted[from..to].iter().map(|&column| column - owned.start as u32).collect()
                })
                .collect();
            let needs: Vec<usize> = requests.iter().map(Vec::len).collect();
            let longest = peers.gather(needs.clone())?.concat().into_iter().max().unwrap_or(0);
            plan.waves.push(Wave { rows: start..next, needs, supplies: peers.exchange(requests)?, longest });
        }
        Ok(plan)
    }

    pub fn count(&self) -> usize {
        self.waves.len()
    }

    /// Calls `visit` with each wave's rows and the table that their places index. `own` is this worker's factors.
    pub fn for_each(
        &self,
        peers: &impl Peers,
        own: &Factors,
        mut visit: impl FnMut(Range<usize>, &Factors) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let largest = self.waves.iter().map(|wave| wave.needs.iter().sum()).max().unwrap_or(0);
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if table.len() < largest {
            table.lines = Vec::new();
            *table = Factors::zeros(largest, own.rank());
        }
        for wave in &self.waves {
            wave.fetch(peers, own, &mut table)?;
            visit(wave.rows.clone(), &table)?;
        }
        Ok(())
    }
}

impl Wave {
    fn fetch(&self, peers: &impl Peers, own: &Factors, table: &mut Factors) -> Result<(), Error> {
        let (rank, me) = (own.rank(), peers.index());
        let step = (EXCHANGE_BYTES / (4 * rank * peers.count().min(8))).max(1);
        let starts: Vec<usize> = (0..peers.count()).map(|peer| self.needs[..peer].iter().sum()).collect();
        for done in (0..self.longest).step_by(step) {
            let block_for = |(peer, rows): (usize, &Vec<u32>)| {
                let rows = if peer == me { &[] } else { &rows[done.min(rows.len())..(done + step).min(rows.len())] };
                let mut block = Vec::with_capacity(rows.len() * rank);
                rows.iter().for_each(|&i| block.extend_from_slice(&floats(own.padded(i as usize))[..rank]));
                block
            };
            let blocks = peers.exchange(self.supplies.par_iter().enumerate().map(block_for).collect())?;
            for (block, start) in blocks.iter().zip(&starts) {
                block
                    .chunks(rank)
                    .enumerate()
                    .for_each(|(i, row)| table.row_mut(start + done + i).copy_from_slice(row));
            }
        }
        let local = table.lines[starts[me] * own.width..].par_chunks_mut(own.width).zip(&self.supplies[me]);
        local.with_min_len(1024).for_each(|(to, &i)| to.copy_from_slice(own.padded(i as usize)));
        Ok(())
    }
}

/// A set of columns that can tell each member's place in their order, in under two bits for each possible column.
struct ColumnSet {
    words: Vec<u64>,
    before: Vec<u32>,
    count: usize,
}

impl ColumnSet {
    fn new(columns: usize) -> Self {
        ColumnSet { words: vec![0; columns.div_ceil(64)], before: vec![0; columns.div_ceil(64)], count: 0 }
    }

    fn clear(&mut self) {
        self.words.fill(0);
        self.count = 0;
    }

    fn insert(&mut self, column: u32) {
        let (word, bit) = (&mut self.words[column as usize / 64], 1 << (column % 64));
        self.count += usize::from(*word & bit == 0);
        *word |= bit;
    }

    /// Prepares [`Self::place`], and returns the members in order.
    fn number(&mut self) -> Vec<u32> {
        let mut members = Vec::with_capacity(self.count);
        for (i, &word) in self.words.iter().enumerate() {
            self.before[i] = members.len() as u32;
            let mut rest = word;
            while rest != 0 {
                members.push(i as u32 * 64 + rest.trailing_zeros());
                rest &= rest - 1;
            }
        }
        members
    }

    fn place(&self, column: u32) -> u32 {
        let i = column as usize / 64;
        self.before[i] + (self.words[i] & ((1 << (column % 64)) - 1)).count_ones()
    }
}
